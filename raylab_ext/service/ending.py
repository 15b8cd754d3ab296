"""Cancel, release and delete anything in a cluster's tree of work."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from ..clusters.dashboard import Row
from ..clusters.provider import Provider
from ..jobs.service import Jobs
from ..libraries.workloads import UNFINISHED
from ..link.messages import CancelTasks, EndWork, Release
from ..queue.reader import ClusterReader
from ..records.endings import Endings, TaskEnding
from ..records.errors import RayLabError
from ..records.wire import CancelResult
from ..records.work import actor_created_by
from ..tasks.service.job_tasks import JobTasks, is_constructor
from ..tasks.service.kernel import AttachedKernel
from ..tasks.service.scope import Scope

_TIMEOUT = 120
_STALE_AFTER, _SCAN_TIMEOUT = 2, 1
_PAUSES = (0, 0.5, 1.5, 3)
"""Ray lists new tasks late, so a cancel looks for descendants again after each of these pauses."""


class Ending:
    def __init__(
        self, provider: Provider, reader: ClusterReader, jobs: Jobs, on_done: Callable[[], None]
    ) -> None:
        self._provider = provider
        self._reader = reader
        self._jobs = jobs
        self._on_done = on_done
        self._background: set[asyncio.Task[None]] = set()

    def close(self) -> None:
        for task in self._background:
            task.cancel()

    async def cancel(self, scope: Scope, task_id: str | None, *, force: bool) -> CancelResult:
        """The kernel cancels its own tasks at once. Those below them follow in the background."""
        tasks, kernel = scope.tasks, scope.kernel
        is_stale = time.monotonic() - tasks.scanned_at > _STALE_AFTER
        if is_stale and not (kernel and kernel.has_high_task_rate):
            await asyncio.wait([self._spawn(_scan_before_cancel(tasks))], timeout=_SCAN_TIMEOUT)
        cancellation = _Cancellation(scope, task_id, force)
        rows = cancellation.find_new()
        result = CancelResult(requested=0, actors=[])
        if force:
            self._resume_workers(scope)
        if kernel:
            message = CancelTasks(
                cell_id=scope.cell_id, run_id=scope.run_id, task_id=task_id, force=force
            )
            result = await kernel.ask(message, timeout=_TIMEOUT)
        self._spawn(self._cancel_below(cancellation, rows))
        actors = {row["actor_id"] for row in rows if row["actor_id"] and row["state"] == "RUNNING"}
        return CancelResult(
            requested=result.requested + len(rows), actors=sorted({*result.actors, *actors})
        )

    async def release(self, id_: str, kernel: AttachedKernel | None) -> None:
        reader = self._reader
        owner = next((k for k in reader.drivers if id_ in k.created_ids), None)
        if not owner and id_ in reader.releasable_ids():
            is_actor = id_ in reader.snapshot.actors
            await self._end(Endings(actors=[id_]) if is_actor else Endings(placement_groups=[id_]))
        elif kernel := owner or kernel:
            await kernel.ask(Release(id=id_))
        else:
            raise RayLabError("not_found", "The cluster has no such actor or placement group.")
        self._on_done()

    async def delete_application(self, name: str) -> None:
        await self._end(Endings(calls=[self._reader.applications.deletion(name)]))
        self._on_done()

    async def _cancel_below(self, cancellation: "_Cancellation", rows: list[Row]) -> None:
        scope = cancellation.scope
        with suppress(RayLabError):  # What is left stays on show, with its Cancel button.
            await self._end(cancellation.endings(rows))
            if cancellation.force and not cancellation.task_id:
                await self._end(self._managed_by_libraries(scope))
            for pause in _PAUSES:
                await asyncio.sleep(pause)
                if not scope.tasks.lists_only_failures:
                    await scope.tasks.scan(all_unfinished=True)
                await self._end(cancellation.endings(cancellation.find_new()))
                self._on_done()

    def _managed_by_libraries(self, scope: Scope) -> Endings:
        work, snapshot = scope.tasks.work, self._reader.snapshot
        run_ids = {run.run_id for run in work.with_children(scope.runs) if run.library}
        ids = [id_ for id_, run_id in work.nested_holders.items() if run_id in run_ids]
        return Endings(
            actors=[id_ for id_ in ids if id_ in snapshot.actors],
            placement_groups=[id_ for id_ in ids if id_ in snapshot.placement_groups],
        )

    async def _end(self, endings: Endings) -> None:
        """Only a driver can do this. It is any attached kernel, or else a small job."""
        if endings.is_empty:
            return
        kernels = [kernel for kernel in self._reader.drivers if not kernel.work.is_silent]
        if kernels:
            await kernels[0].ask(EndWork(endings=endings), timeout=_TIMEOUT)
        else:
            await self._jobs.run_endings(endings)

    def _resume_workers(self, scope: Scope) -> None:
        """Ray forces a task to stop by asking its worker to exit, which a frozen one can't do."""
        run_ids = {run.run_id for run in scope.tasks.work.with_children(scope.runs)}
        own = [h for h in self._reader.snapshot.holdings if h.job_id == scope.tasks.job_id]
        frozen = [h for h in own if h.is_frozen and (h.run_id in run_ids or not scope.kernel)]
        self._provider.resume_workers([holding.pid for holding in frozen if holding.pid])

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task


async def _scan_before_cancel(tasks: JobTasks) -> None:
    if not tasks.lists_only_failures:
        with suppress(RayLabError):
            await tasks.scan()


class _Cancellation:
    """The tasks that one press of Cancel ends, apart from those that a ledger counts."""

    def __init__(self, scope: Scope, task_id: str | None, force: bool) -> None:
        self.scope, self.task_id, self.force = scope, task_id, force
        tasks = scope.tasks
        self._run_ids = [run.run_id for run in scope.runs]
        self._asked: set[str] = set()
        self._roots = {task_id} if task_id else set()
        """These tasks and all that descend from them are meant. Later submissions are not."""
        if not task_id:
            rows = [row for row in self._rows() if not is_constructor(row)]
            own = [id_ for id_, row in tasks.rows.items() if not tasks.has_parent(row)]
            self._roots = {*(row["task_id"] for row in rows), *own}
            self._roots -= {id_ for id_ in own if actor_created_by(id_)}

    def find_new(self) -> list[Row]:
        """The unfinished tasks that have not been returned before. Waiting ones come first."""
        tasks = self.scope.tasks
        rows = [
            row
            for row in self._rows()
            if tasks.state(row) in UNFINISHED and not is_constructor(row)
            if row["task_id"] not in self._asked
            if row["task_id"] in self._roots or not self._roots.isdisjoint(tasks.ancestors(row))
        ]
        for row in rows:
            self._asked.add(row["task_id"])
            tasks.note_cancelled(row["task_id"])
        return sorted(rows, key=lambda row: row["state"] == "RUNNING")

    def endings(self, rows: Sequence[Row]) -> Endings:
        tasks, endings, parents = self.scope.tasks, Endings(), {}
        for row in rows:
            parent = tasks.rows.get(row["parent_task_id"]) or {}
            worker_id = _worker_of(parent, tasks)
            # The constructor also stands as the parent of what an async or threaded actor submits.
            actor_id = actor_created_by(row["parent_task_id"] or "")
            if row["parent_task_id"] != tasks.driver_task_id and not (worker_id or actor_id):
                # The task's owner is unknown unless Ray lists the parent, which it may do later.
                self._asked.discard(row["task_id"])
                continue
            # Ray ends its process if it is asked to force an actor's call.
            force = self.force and not row["actor_id"]
            endings.tasks.append(
                TaskEnding(
                    task_id=row["task_id"], worker_id=worker_id, actor_id=actor_id, force=force
                )
            )
            if worker_id and not actor_id and row["task_id"] != self.task_id:
                force = self.force and not parent["actor_id"] and parent["state"] != "RUNNING"
                parents[parent["task_id"]] = TaskEnding(
                    task_id=parent["task_id"], worker_id=worker_id, force=force
                )
        endings.parents = list(parents.values())
        return endings

    def _rows(self) -> list[Row]:
        return [row for id_ in self._run_ids for row in self.scope.tasks.by_run.get(id_, ())]


def _worker_of(parent: Row, tasks: JobTasks) -> str | None:
    return parent.get("worker_id") if parent.get("task_id") != tasks.driver_task_id else None
