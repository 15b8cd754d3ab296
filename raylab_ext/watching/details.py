"""What an opened strip shows: a run's tasks, timeline, errors and logs."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, get_args
from urllib.parse import urlencode

from cachetools import LRUCache

from ..clusters.provider import Provider
from ..link.messages import ListErrors, ListTasks
from ..model.errors import RayLabError
from ..model.failures import Failure
from ..model.wire import ErrorGroup, Task, TaskLog, TaskPage, TaskState, Workload
from ..model.work import PartReport, RunReport, WorkloadReport, creation_task_id
from ..worker.log_monitor import without_markers
from .job_tasks import is_constructor
from .scope import Scope

PAGE_LIMIT = 200
LOG_LINES = 10_000
_CACHED = 2000
_MAX_CAUSES = 50
_MARKERS = (":task_name:", ":actor_name:", ":job_id:")
_CONSTRUCTOR = creation_task_id("")


class Details:
    """A kernel knows which tasks a cell has, so Ray is asked only about those on the page."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._dashboard = provider.dashboard
        self._usage = provider.usage
        self._ended = LRUCache[str, dict[str, Any]](_CACHED)
        self._requests = asyncio.Semaphore(4)

    async def tasks(
        self, scope: Scope, state: TaskState | None, offset: int, limit: int
    ) -> TaskPage:
        states = [state] if state else list(get_args(TaskState))
        own = await self._own_tasks(scope, states, offset, limit)
        others = _other_tasks(scope, states, own.total)
        page = others[max(0, offset - own.total) : max(0, offset + limit - own.total)]
        return await self._described([*own.tasks, *page], own.total + len(others))

    async def timeline(self, scope: Scope) -> TaskPage:
        """The latest tasks that have left the queue."""
        states: list[TaskState] = ["running", "finished", "failed", "cancelled"]
        own = await self._own_tasks(scope, states, -PAGE_LIMIT, PAGE_LIMIT)
        others = _other_tasks(scope, states, own.total)
        room = max(PAGE_LIMIT // 2, PAGE_LIMIT - len(own.tasks))
        tasks = [*own.tasks, *others[-room:]][-PAGE_LIMIT:]
        return await self._described(tasks, own.total + len(others))

    async def errors(self, scope: Scope, applications: Sequence[Workload]) -> list[ErrorGroup]:
        """`applications` are Serve's, which know more of a failure than the call that deployed."""
        groups = []
        if scope.kernel:
            groups = await scope.kernel.ask(ListErrors(cell_id=scope.cell_id, run_id=scope.run_id))
        for run in scope.shown:
            groups += self._workload_errors(run, applications)
        with suppress(RayLabError):  # The kernel's errors are known without the dashboard.
            listed = await self._listed_errors(scope)
            # A call on an actor whose constructor failed has the constructor's error already.
            causes = {group.cause for group in groups}
            groups += [
                group
                for group in listed
                if not (group.task_id.startswith(_CONSTRUCTOR) and group.cause in causes)
            ]
        return groups

    async def log(self, task_id: str, attempt: int | None = None) -> TaskLog:
        """The id of an actor's constructor stands for all that the actor has printed."""
        query: dict[str, Any] = {"actor_id": task_id.removeprefix(_CONSTRUCTOR)}
        row = await self._dashboard.task(task_id, attempt)
        if not row and not task_id.startswith(_CONSTRUCTOR):
            message = "Ray has no record of this task. It keeps those of the latest 100,000."
            raise RayLabError("not_found", message)
        if row and not is_constructor(row):
            if not (row["task_log_info"] and row["worker_id"]):  # It has yet to start.
                return TaskLog(out="", err="", truncated=False)
            query = {"task_id": task_id, "attempt_number": row["attempt_number"]}
        texts = [
            await self._dashboard.log(**query, lines=LOG_LINES + 1, suffix=suffix)
            for suffix in ("out", "err")
        ]
        out, err = (
            [line for line in text.splitlines() if not line.startswith(_MARKERS)]
            for text in map(without_markers, texts)
        )
        return TaskLog(
            out="\n".join(out[-LOG_LINES:]),
            err="\n".join(err[-LOG_LINES:]),
            truncated=max(len(out), len(err)) > LOG_LINES,
        )

    async def _own_tasks(
        self, scope: Scope, states: list[TaskState], offset: int, limit: int
    ) -> TaskPage:
        if not scope.kernel:
            return TaskPage(tasks=[], total=0)
        return await scope.kernel.ask(
            ListTasks(
                cell_id=scope.cell_id,
                run_id=scope.run_id,
                states=states,
                offset=offset,
                limit=limit,
            )
        )

    async def _listed_errors(self, scope: Scope) -> list[ErrorGroup]:
        groups: dict[tuple[str, str], ErrorGroup] = {}
        for row, failure in await scope.tasks.failures(scope.listed_rows):
            function = row["func_or_class_name"]
            key = function, failure.key
            if key not in groups and len(groups) >= _MAX_CAUSES:
                key, function, failure = ("", ""), "", Failure("OTHER_CAUSES", failure.traceback)
            if key not in groups:
                demand = None if row["actor_id"] else await scope.tasks.demand(row["task_id"])
                gpus = demand.resources.get("GPU", 0) if demand else None
                groups[key] = self._group(function, row["task_id"], failure, gpus)
            groups[key].count += 1
        return sorted(groups.values(), key=lambda group: -group.count)

    def _workload_errors(
        self, run: RunReport, applications: Sequence[Workload]
    ) -> list[ErrorGroup]:
        if not (workload := run.workload):
            return []
        for application in applications if run.library == "serve" else ():
            if application.name == run.label and application.error:
                workload = WorkloadReport.model_validate(application.model_dump())
        failed = [part for part in workload.parts if part.error]
        whole = PartReport(**workload.model_dump(include={"name", "state", "error", "traceback"}))
        groups: dict[str, ErrorGroup] = {}
        for source in failed or [whole]:
            if source.error:
                actor_ids = source.actor_ids
                task_id = creation_task_id(actor_ids[0]) if len(actor_ids) == 1 else ""
                failure = Failure("TASK_EXECUTION_EXCEPTION", source.traceback or source.error)
                group = self._group(source.name, task_id, failure, None)
                group.cause = source.error
                groups.setdefault(source.error, group).count += 1
        return list(groups.values())[:_MAX_CAUSES]

    def _group(
        self, function: str, task_id: str, failure: Failure, gpus: float | None
    ) -> ErrorGroup:
        return ErrorGroup(
            cause=failure.cause,
            function=function,
            count=0,
            task_id=task_id,
            traceback=failure.traceback,
            hint=failure.hint(gpus, self._provider.facts.simulated),
        )

    async def _described(self, tasks: list[Task], total: int) -> TaskPage:
        self._usage.refresh_assignments()
        return TaskPage(tasks=await asyncio.gather(*map(self._describe, tasks)), total=total)

    async def _describe(self, task: Task) -> Task:
        if task.state == "waiting":
            return task
        if task.id in self._ended:
            return task.model_copy(update=self._ended[task.id])
        async with self._requests:
            row = await self._dashboard.task(task.id)
        if not row:
            return task
        usage = self._usage
        holder_id = creation_task_id(row["actor_id"]) if row["actor_id"] else task.id
        facts = {
            "attempt": row["attempt_number"],
            "started_at": row["start_time_ms"] and row["start_time_ms"] / 1000,
            "node": usage.node_name(row["node_id"]),
            "pid": row["worker_pid"],
            "gpus": usage.gpu_labels(holder_id, row["node_id"], row["worker_pid"]),
        }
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
        return task.model_copy(update=facts)


def _other_tasks(scope: Scope, states: Collection[TaskState], first_index: int) -> list[Task]:
    """The ranks of a run's training runs, and then the tasks that no ledger counts."""
    tasks = scope.tasks
    found: list[dict[str, Any]] = [
        {
            "id": creation_task_id(p.actor_ids[0]),
            "name": run.label,
            "state": p.state,
            "rank": p.rank,
        }
        for run in scope.shown
        for p in (run.workload.parts if run.workload else ())
        if p.rank is not None and p.actor_ids
    ]
    # Ray lists tasks in no particular order, and a page must not change between two requests.
    for row in sorted(scope.listed_rows, key=lambda row: (row["name"], row["task_id"])):
        if not is_constructor(row):
            fields = {"id": row["task_id"], "name": row["name"], "state": tasks.state(row)}
            found.append({**fields, "is_nested": tasks.has_parent(row)})
    return [
        Task(**fields, index=index, job_id=tasks.job_id)
        for index, fields in enumerate(found, first_index)
        if fields["state"] in states
    ]
