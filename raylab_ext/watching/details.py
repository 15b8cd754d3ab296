"""What an opened strip shows: a cell's tasks, timeline, errors and logs."""

import asyncio
from collections import OrderedDict
from typing import Any
from urllib.parse import urlencode

from ..model.errors import RayLabError
from ..model.wire import ErrorGroup, Task, TaskLog, TaskPage, TaskState
from ..model.work import creation_task_id
from .kernel import AttachedKernel
from .poller import Poller

PAGE_LIMIT = 200
LOG_LINES = 10_000
_CACHED = 2000
_MARKERS = (":task_name:", ":actor_name:", ":job_id:")


class Details:
    """The kernel knows which tasks a cell has; Ray is asked about those on the page alone."""

    def __init__(self, monitor: Poller) -> None:
        self._monitor = monitor
        self._dashboard = monitor.cluster.dashboard
        self._ended: OrderedDict[str, dict[str, Any]] = OrderedDict()
        self._requests = asyncio.Semaphore(4)

    async def tasks(
        self, member: AttachedKernel, cell_id: str, state: TaskState | None, offset: int, limit: int
    ) -> TaskPage:
        states = [state] if state else None
        return await self._page(member, cell_id=cell_id, states=states, offset=offset, limit=limit)

    async def timeline(self, member: AttachedKernel, cell_id: str) -> TaskPage:
        """The latest tasks that have left the queue."""
        states = ["running", "finished", "failed", "cancelled"]
        return await self._page(
            member, cell_id=cell_id, states=states, offset=-PAGE_LIMIT, limit=PAGE_LIMIT
        )

    async def errors(self, member: AttachedKernel, cell_id: str) -> list[ErrorGroup]:
        return [ErrorGroup(**group) for group in await member.ask("errors", cell_id=cell_id)]

    async def log(self, task_id: str) -> TaskLog:
        row = await self._dashboard.task(task_id)
        if not row:
            message = "Ray has no record of this task. It keeps those of the latest 100,000."
            raise RayLabError("not_found", message)
        if not (row["task_log_info"] and row["worker_id"]):  # It has yet to start.
            return TaskLog(out="", err="", truncated=False)
        query = {
            "task_id": task_id,
            "attempt_number": row["attempt_number"],
            "lines": LOG_LINES + 1,
        }
        texts = [await self._dashboard.log(**query, suffix=suffix) for suffix in ("out", "err")]
        out, err = (
            [line for line in text.splitlines() if not line.startswith(_MARKERS)] for text in texts
        )
        return TaskLog(
            out="\n".join(out[-LOG_LINES:]),
            err="\n".join(err[-LOG_LINES:]),
            truncated=max(len(out), len(err)) > LOG_LINES,
        )

    async def _page(self, member: AttachedKernel, **query: Any) -> TaskPage:
        page = TaskPage.model_validate(await member.ask("tasks", **query))
        self._monitor.cluster.usage.refresh_assignments()
        page.tasks = await asyncio.gather(*map(self._describe, page.tasks))
        return page

    async def _describe(self, task: Task) -> Task:
        if task.state == "waiting":
            return task
        if task.id in self._ended:
            return task.model_copy(update=self._ended[task.id])
        async with self._requests:
            row = await self._dashboard.task(task.id)
        if not row:
            return task
        usage = self._monitor.cluster.usage
        holder_id = creation_task_id(row["actor_id"]) if row["actor_id"] else task.id
        facts = {
            "name": row["name"] or task.name,
            "started_at": row["start_time_ms"] and row["start_time_ms"] / 1000,
            "ended_at": row["end_time_ms"] and row["end_time_ms"] / 1000,
            "node": usage.node_name(row["node_id"]),
            "pid": row["worker_pid"],
            "gpus": usage.labels(holder_id, row["node_id"], row["worker_pid"]),
        }
        if task.state == "running":
            query = {key: row[key] for key in ("task_id", "attempt_number", "node_id")}
            facts["stack_url"] = f"task/traceback?{urlencode(query)}"
        elif facts["ended_at"] and facts["started_at"]:
            self._ended[task.id] = facts
            if len(self._ended) > _CACHED:
                self._ended.popitem(last=False)
        return task.model_copy(update=facts)
