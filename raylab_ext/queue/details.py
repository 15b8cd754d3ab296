"""A run's tasks and timeline, with the times and places that only Ray knows."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from cachetools import LRUCache

from ..clusters.dashboard import Row
from ..clusters.provider import Provider
from ..debugging.service.stacks import link_to_cells
from ..link.messages import ListNumbers, ListSamples, ListStartedTasks, ListTasks, ReadOutput
from ..records.concurrency import run_all
from ..records.spec import creation_task_id
from ..records.wire import Sample, Task, TaskLog, TaskPage, TaskState
from ..records.work import RunningTask
from ..tasks.service.rows import failure_of, is_constructor
from ..tasks.service.scope import Scope
from ..usage.service.charts import UsageLog

PAGE_LIMIT = 200
_CACHED = 2000
_CHARTED_NODES = 8


class Details:
    """A table knows which tasks a cell has, so Ray is asked only about those on the page."""

    def __init__(self, provider: Provider, usage_log: UsageLog) -> None:
        self._usage_log = usage_log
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
        states = [state] if state else None
        message = ListTasks(**scope.about, states=states, offset=offset, limit=limit)
        page = await scope.driver.ask(message)
        if asks_ray:
            page.tasks = await self.describe(page.tasks, scope.running)
        return _with_gpu_peaks(scope, page)

    async def numbers(self, scope: Scope) -> TaskPage:
        return _with_gpu_peaks(scope, await scope.driver.ask(ListNumbers(**scope.about)))

    async def samples(self, scope: Scope) -> list[Sample]:
        """Only a notebook's workers are sampled."""
        samples = (
            await scope.driver.ask(ListSamples(**scope.about)) if scope.driver.is_kernel else []
        )
        await link_to_cells(scope, [frame for sample in samples for frame in sample.frames])
        return samples

    async def output(self, scope: Scope) -> TaskLog:
        if not scope.driver.is_kernel:
            return TaskLog(out="", err="", truncated=False)
        return await scope.driver.ask(ReadOutput(**scope.about))

    async def timeline(self, scope: Scope) -> TaskPage:
        """The latest tasks that have started, with those in which a library runs users' code."""
        with_logs = (r for r in scope.shown if r.workload and r.workload.has_task_logs)
        tasks: list[Task] = []
        total = 0
        for run_id in [*(run.run_id for run in with_logs), scope.run_id]:
            message = ListStartedTasks(cell_id=scope.cell_id, run_id=run_id, limit=PAGE_LIMIT)
            page = await scope.driver.ask(message)
            tasks, total = tasks[-PAGE_LIMIT:] + page.tasks, total + page.total
        tasks = await self.describe(tasks[-2 * PAGE_LIMIT :], scope.running)
        tasks = [task for task in tasks if task.started_at or task.state != "cancelled"]
        meters = scope.work.gpu_meters
        shown, now = tasks[-PAGE_LIMIT:], time.time()
        since = min((task.started_at or now for task in shown), default=now)
        is_over = all(task.state != "running" for task in shown)
        until = max((task.ended_at or 0 for task in shown), default=0) if is_over else now
        names = list(dict.fromkeys(task.node for task in shown if task.node))[:_CHARTED_NODES]
        margin = 2 * self._usage.interval
        page = TaskPage(
            tasks=shown,
            total=max(len(tasks), total),
            nodes=self._usage_log.of_nodes(names, since - margin, until + margin),
            utilization=[
                c for r in scope.shown if r.run_id in meters for c in meters[r.run_id].curves
            ],
        )
        return _with_gpu_peaks(scope, page)

    def has_printed_nothing(self, task_id: str) -> bool:
        """Whether that is known of a task which has ended, and was on a recent page."""
        return task_id in self._silent

    async def describe(self, tasks: list[Task], running: Mapping[str, RunningTask]) -> list[Task]:
        self._usage.refresh_assignments()
        return await run_all(*(self._describe(task, running.get(task.id)) for task in tasks))

    async def _describe(self, task: Task, running: RunningTask | None) -> Task:
        if task.state == "waiting":
            return task
        if task.id in self._ended:
            return task.model_copy(update=self._ended[task.id])
        async with self._requests:
            row = await self._dashboard.task(task.id)
        if running and not (row and row["start_time_ms"] and row["attempt_number"] >= task.attempt):
            return self._as_reported(task, running)
        if not row:
            return task
        if is_constructor(row) and not row["node_id"]:  # A library turns off its actors' records.
            actor = await self._dashboard.actor(row["actor_id"]) or {}
            row |= {"node_id": actor.get("node_id"), "worker_pid": actor.get("pid")}
        usage = self._usage
        holder_id = creation_task_id(row["actor_id"]) if row["actor_id"] else task.id
        facts = {
            "attempt": row["attempt_number"],
            "started_at": row["start_time_ms"] / 1000 if row["start_time_ms"] else task.started_at,
            "node": usage.node_name(row["node_id"]),
            "node_id": row["node_id"],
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

    def _as_reported(self, task: Task, running: RunningTask) -> Task:
        """Ray has yet to list the start that the task's worker has reported."""
        node_id, pid = running.node_id, running.pid
        holder_id = creation_task_id(running.actor_id) if running.actor_id else task.id
        query = urlencode({"task_id": task.id, "attempt_number": task.attempt, "node_id": node_id})
        task.node, task.stack_url = self._usage.node_name(node_id), f"task/traceback?{query}"
        task.gpus = self._usage.gpu_labels(holder_id, node_id, pid)
        return task


def _with_gpu_peaks(scope: Scope, page: TaskPage) -> TaskPage:
    """The driver's readings see every library, and torch's own count sees every moment."""
    if not (meters := scope.work.gpu_meters):
        return page
    for meter in (meters[run.run_id] for run in scope.shown if run.run_id in meters):
        for task in page.tasks:
            peaks = task.peak_gpu_memory or 0, meter.task_peaks.get(task.id, 0)
            task.peak_gpu_memory = max(peaks) or None
    return page


def _has_empty_log(row: Row) -> bool:
    log = row["task_log_info"] or {}
    return all(log.get(f"std{s}_start", 0) == log.get(f"std{s}_end") for s in ("out", "err"))
