"""What an opened strip shows: a cell's tasks, timeline, errors and logs."""

import asyncio
from typing import Any
from urllib.parse import urlencode

from cachetools import LRUCache

from ..clusters.provider import Provider
from ..link.messages import ListErrors, ListTasks
from ..model.errors import RayLabError
from ..model.wire import ErrorGroup, Task, TaskLog, TaskPage, TaskState
from ..model.work import creation_task_id
from .kernel import AttachedKernel

PAGE_LIMIT = 200
LOG_LINES = 10_000
_CACHED = 2000
_MARKERS = (":task_name:", ":actor_name:", ":job_id:")


class Details:
    """The kernel knows which tasks a cell has, so Ray is asked only about those on the page."""

    def __init__(self, provider: Provider) -> None:
        self._dashboard = provider.dashboard
        self._usage = provider.usage
        self._ended = LRUCache[str, dict[str, Any]](_CACHED)
        self._requests = asyncio.Semaphore(4)

    async def tasks(
        self, kernel: AttachedKernel, cell_id: str, state: TaskState | None, offset: int, limit: int
    ) -> TaskPage:
        states = [state] if state else None
        return await self._page(
            kernel, ListTasks(cell_id=cell_id, states=states, offset=offset, limit=limit)
        )

    async def timeline(self, kernel: AttachedKernel, cell_id: str) -> TaskPage:
        """The latest tasks that have left the queue."""
        states: list[TaskState] = ["running", "finished", "failed", "cancelled"]
        return await self._page(
            kernel, ListTasks(cell_id=cell_id, states=states, offset=-PAGE_LIMIT, limit=PAGE_LIMIT)
        )

    async def errors(self, kernel: AttachedKernel, cell_id: str) -> list[ErrorGroup]:
        return await kernel.ask(ListErrors(cell_id=cell_id))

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

    async def _page(self, kernel: AttachedKernel, query: ListTasks) -> TaskPage:
        page = await kernel.ask(query)
        self._usage.refresh_assignments()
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
        usage = self._usage
        holder_id = creation_task_id(row["actor_id"]) if row["actor_id"] else task.id
        facts = {
            "name": row["name"] or task.name,
            "started_at": row["start_time_ms"] and row["start_time_ms"] / 1000,
            "ended_at": row["end_time_ms"] and row["end_time_ms"] / 1000,
            "node": usage.node_name(row["node_id"]),
            "pid": row["worker_pid"],
            "gpus": usage.gpu_labels(holder_id, row["node_id"], row["worker_pid"]),
        }
        if task.state == "running":
            query = {key: row[key] for key in ("task_id", "attempt_number", "node_id")}
            facts["stack_url"] = f"task/traceback?{urlencode(query)}"
        elif facts["ended_at"] and facts["started_at"]:
            self._ended[task.id] = facts
        return task.model_copy(update=facts)
