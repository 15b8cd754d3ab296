"""Cancel, release and delete anything in a cluster's tree of work."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from ..clusters.provider import Provider
from ..jobs.service import Jobs
from ..link.messages import CancelTasks, EndWork, PlanCancel, Release
from ..queue.reader import ClusterReader
from ..records.cancel_plan import CancelPlan
from ..records.errors import RayLabError
from ..records.wire import CancelResult
from ..tasks.service.drivers import AttachedKernel
from ..tasks.service.scope import Scope

_TIMEOUT = 120
_STALE_AFTER, _SCAN_TIMEOUT = 2, 1
_PAUSES = (0.1, 0.5, 1.5, 3)
"""Tasks submit others as they are cancelled, so a cancel is planned again after each pause."""


class Canceller:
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
        """A kernel cancels its own tasks at once. Those below them follow in the background."""
        driver, scanner = scope.driver, scope.scanner
        is_stale = time.monotonic() - scanner.scanned_at > _STALE_AFTER
        if is_stale and not driver.has_high_task_rate:
            await asyncio.wait([self._spawn(_look_for_tasks(scope))], timeout=_SCAN_TIMEOUT)
        request = PlanCancel(**scope.about, task_id=task_id, force=force, pressed_at=time.time())
        if force:
            self._resume_workers(scope)
        plan = await driver.ask(request, timeout=_TIMEOUT)
        own = CancelResult(requested=0, actors=[])
        if driver.is_kernel:
            message = CancelTasks(**scope.about, task_id=task_id, force=force)
            own = await driver.ask(message, timeout=_TIMEOUT)
        self._spawn(self._cancel_below(scope, request, plan))
        actors = sorted({*own.actors, *plan.busy_actors})
        return CancelResult(requested=own.requested + len(plan.tasks), actors=actors)

    async def release(self, id_: str, kernel: AttachedKernel | None) -> None:
        reader = self._reader
        owner = next((k for k in reader.drivers if id_ in k.created_ids), None)
        if not owner and (kind := reader.releasable().get(id_)):
            plan = (
                CancelPlan(actors=[id_]) if kind == "actor" else CancelPlan(placement_groups=[id_])
            )
            await self._carry_out(plan)
        elif kernel := owner or kernel:
            await kernel.ask(Release(id=id_))
        else:
            raise RayLabError("not_found", "The cluster has no such actor or placement group.")
        self._on_done()

    async def delete_application(self, name: str) -> None:
        await self._carry_out(CancelPlan(calls=[self._reader.applications.deletion(name)]))
        self._on_done()

    async def _cancel_below(self, scope: Scope, request: PlanCancel, plan: CancelPlan) -> None:
        with suppress(RayLabError):  # What is left stays on show, with its Cancel button.
            await self._carry_out(plan)
            if request.force and not request.task_id:
                await self._carry_out(_managed_by_libraries(scope))
            for pause in _PAUSES:
                await asyncio.sleep(pause)
                await _look_for_tasks(scope)
                await self._carry_out(await scope.driver.ask(request, timeout=_TIMEOUT))
                self._on_done()

    async def _carry_out(self, plan: CancelPlan) -> None:
        """Only a driver can do this. It is any attached kernel, or else a small job."""
        if plan.is_empty:
            return
        if kernels := [kernel for kernel in self._reader.drivers if not kernel.work.is_silent]:
            await kernels[0].ask(EndWork(plan=plan), timeout=_TIMEOUT)
        else:
            await self._jobs.carry_out(plan)

    def _resume_workers(self, scope: Scope) -> None:
        """Ray forces a task to stop by asking its worker to exit, which a frozen one can't do."""
        driver, run_ids = scope.driver, {run.run_id for run in scope.work.with_children(scope.runs)}
        own = [h for h in self._reader.snapshot.holdings if h.job_id == driver.job_id]
        frozen = [h for h in own if h.is_frozen and (h.run_id in run_ids or not driver.is_kernel)]
        self._provider.resume_workers([holding.pid for holding in frozen if holding.pid])

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task


async def _look_for_tasks(scope: Scope) -> None:
    """Without a probe, only Ray's lists tell of the tasks to cancel, and of how they ended."""
    scanner, driver = scope.scanner, scope.driver
    # Listing the queue of a kernel's own that is being cancelled would take long and find nothing.
    has_others = not driver.is_kernel or any(run.nested.groups for run in scope.runs)
    if has_others or not (driver.has_probe or scanner.is_large):
        with suppress(RayLabError):
            await scanner.scan(all_unfinished=True)


def _managed_by_libraries(scope: Scope) -> CancelPlan:
    nested = [run.nested for run in scope.work.with_children(scope.runs) if run.library]
    return CancelPlan(
        actors=[actor.id for one in nested for actor in one.actors],
        placement_groups=[group.id for one in nested for group in one.placement_groups],
    )
