"""A run's tasks and timeline, with the times and places that only Ray knows."""

import asyncio
from typing import Any
from urllib.parse import urlencode

from cachetools import LRUCache

from ..clusters.dashboard import Row
from ..clusters.provider import Provider
from ..link.messages import ListStartedTasks, ListTasks
from ..records.concurrency import run_all
from ..records.wire import Task, TaskPage, TaskState
from ..records.work import creation_task_id
from ..tasks.service.job_tasks import failure_of, is_constructor
from ..tasks.service.other_tasks import add_arguments, other_tasks
from ..tasks.service.scope import Scope

PAGE_LIMIT = 200
_CACHED = 2000


class Details:
    """A kernel knows which tasks a cell has, so Ray is asked only about those on the page."""

    def __init__(self, provider: Provider) -> None:
        self._dashboard = provider.dashboard
        self._usage = provider.usage
        self._ended = LRUCache[str, dict[str, Any]](_CACHED)
        self._silent = LRUCache[str, bool](_CACHED)
        self._requests = asyncio.Semaphore(4)

    async def tasks(
        self,
        scope: Scope,
        state: TaskState | None,
        offset: int,
        limit: int,
        *,
        asks_ray: bool = True,
    ) -> TaskPage:
        own = TaskPage(tasks=[], total=0)
        if scope.kernel:
            states = [state] if state else None
            own = await scope.kernel.ask(
                ListTasks(
                    cell_id=scope.cell_id,
                    run_id=scope.run_id,
                    states=states,
                    offset=offset,
                    limit=limit,
                )
            )
        others = [task for task in other_tasks(scope) if state in (None, task.state)]
        page = others[max(0, offset - own.total) : max(0, offset + limit - own.total)]
        await add_arguments(scope, page)
        tasks = [*own.tasks, *page]
        if asks_ray:
            tasks = await self._described(scope, tasks)
        return TaskPage(tasks=tasks, total=own.total + len(others))

    async def timeline(self, scope: Scope) -> TaskPage:
        """The latest tasks that have started, with those in which a library runs users' code."""
        own = TaskPage(tasks=[], total=0)
        if scope.kernel:
            with_logs = (r for r in scope.shown if r.workload and r.workload.has_task_logs)
            for run_id in [*(run.run_id for run in with_logs), scope.run_id]:
                message = ListStartedTasks(cell_id=scope.cell_id, run_id=run_id, limit=PAGE_LIMIT)
                page = await scope.kernel.ask(message)
                own.tasks, own.total = (
                    (own.tasks + page.tasks)[-PAGE_LIMIT:],
                    own.total + page.total,
                )
        others = [
            task
            for task in other_tasks(scope)
            if task.state != "waiting" and not _was_dropped(task, scope.tasks.rows.get(task.id))
        ]
        latest = others[-max(PAGE_LIMIT // 2, PAGE_LIMIT - len(own.tasks)) :]
        await add_arguments(scope, latest)
        tasks = await self._described(scope, [*own.tasks, *latest])
        tasks = [task for task in tasks if task.started_at or task.state != "cancelled"]
        meters = scope.kernel.work.gpu_meters if scope.kernel else {}
        return TaskPage(
            tasks=tasks[-PAGE_LIMIT:],
            total=max(len(tasks), own.total + len(others)),
            utilization=[
                c for r in scope.shown if r.run_id in meters for c in meters[r.run_id].curves
            ],
        )

    def has_printed_nothing(self, task_id: str) -> bool:
        """Whether that is known of a task which has ended, and was on a recent page."""
        return task_id in self._silent

    async def _described(self, scope: Scope, tasks: list[Task]) -> list[Task]:
        self._usage.refresh_assignments()
        pauses = [pause for run in scope.shown for pause in run.pauses if not pause.is_stepping]
        tasks = await run_all(*map(self._describe, tasks))
        for task in tasks:
            task.paused = any(pause.task_id == task.id for pause in pauses)
        return tasks

    async def _describe(self, task: Task) -> Task:
        if task.state == "waiting":
            return task
        if task.id in self._ended:
            return task.model_copy(update=self._ended[task.id])
        async with self._requests:
            row = await self._dashboard.task(task.id)
        if not row:
            return task
        if is_constructor(row) and not row["node_id"]:  # A library turns off its actors' records.
            actor = await self._dashboard.actor(row["actor_id"]) or {}
            row |= {"node_id": actor.get("node_id"), "worker_pid": actor.get("pid")}
        usage = self._usage
        holder_id = creation_task_id(row["actor_id"]) if row["actor_id"] else task.id
        facts = {
            "attempt": row["attempt_number"],
            "started_at": row["start_time_ms"] and row["start_time_ms"] / 1000,
            "node": usage.node_name(row["node_id"]),
            "pid": row["worker_pid"],
            "gpus": usage.gpu_labels(holder_id, row["node_id"], row["worker_pid"]),
        }
        if task.state == "failed" and not task.error and row["state"] == "FAILED":
            facts["error"] = failure_of(row).cause
        path, keys = (
            "task/traceback",
            {key: key for key in ("task_id", "attempt_number", "node_id")},
        )
        if is_constructor(row):  # It stands for a rank's actor, which outlives its constructor.
            path, keys = "worker/traceback", {"pid": "worker_pid", "node_id": "node_id"}
        else:
            facts["name"] = row["name"] or task.name
            facts["ended_at"] = row["end_time_ms"] and row["end_time_ms"] / 1000
        if task.state == "running":
            query = urlencode({name: row[key] for name, key in keys.items()})
            facts["stack_url"] = f"{path}?{query}"
        elif facts.get("ended_at") and facts["started_at"]:
            self._ended[task.id] = facts
            if _has_empty_log(row):
                self._silent[task.id] = True
        return task.model_copy(update=facts)


def _was_dropped(task: Task, row: Row | None) -> bool:
    """Whether a task was cancelled before it reached a worker."""
    return task.state == "cancelled" and row is not None and not row["worker_id"]


def _has_empty_log(row: Row) -> bool:
    log = row["task_log_info"] or {}
    return all(log.get(f"std{s}_start", 0) == log.get(f"std{s}_end") for s in ("out", "err"))
