"""All that the service keeps for a cluster while it serves."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import psutil

from ..clusters.lifetime import ManagedCluster
from ..model.errors import RayLabError
from ..model.wire import Problem
from ..model.work import is_helper
from ..watching.details import Details
from ..watching.kernel import AttachedKernel
from ..watching.poller import Poller
from .jobs import Jobs


class ClusterServices:
    def __init__(
        self,
        cluster: ManagedCluster,
        members: Callable[[], Sequence[AttachedKernel]],
        on_change: Callable[[], None],
        on_job: Callable[[str, str], None],
        log: logging.Logger,
    ) -> None:
        self.cluster = cluster
        self.jobs = Jobs(cluster, self._on_job)
        self.monitor = Poller(cluster, members, self.jobs, on_change, log)
        self.details = Details(self.monitor)
        self._members = members
        self._report_job = on_job
        self._used_at = time.monotonic()
        self._polling: asyncio.Task[None] | None = None
        self._culling: asyncio.Task[None] | None = None

    @property
    def is_polling(self) -> bool:
        return self._polling is not None

    @property
    def problem(self) -> Problem | None:
        """Why polls fail. Once they have stopped, nothing would say that it has passed."""
        return self.monitor.problem if self.is_polling else None

    def note_use(self) -> None:
        self._used_at = time.monotonic()
        self.monitor.note_activity()

    def thaw(self, kernel_id: str, cell_id: str) -> None:
        """Ray forces a task to stop by asking its worker to exit, which a frozen one can't."""
        for holding in self.monitor.snapshot.holdings:
            cell = holding.holder.cell
            if (
                holding.is_frozen
                and cell
                and (cell.kernel_id, cell.cell_id) == (kernel_id, cell_id)
            ):
                with suppress(psutil.Error):
                    psutil.Process(holding.pid).resume()

    def steer(self, is_watched: bool) -> None:
        if is_watched:
            self._polling = self._polling or asyncio.create_task(self.monitor.run())
        elif self._polling:
            self._polling.cancel()
            self._polling = self.monitor.problem = None

    def stop_when_idle(self, timeout: float, stop: Callable[[], Awaitable[None]]) -> None:
        async def cull() -> None:
            while True:
                await asyncio.sleep(min(30, max(0.5, timeout / 10)))
                if not await self._is_idle():
                    self._used_at = time.monotonic()
                elif time.monotonic() - self._used_at > timeout:
                    await asyncio.shield(stop())

        self._culling = asyncio.create_task(cull())

    def close(self) -> None:
        self.steer(False)
        if self._culling:
            self._culling.cancel()

    def _on_job(self, action: str, job_id: str) -> None:
        self.note_use()
        self._report_job(action, job_id)

    async def _is_idle(self) -> bool:
        """False if Ray can't say. Drivers that are not notebooks count too."""
        runs = [run for member in self._members() for run in member.work.runs.values()]
        if any(run.counts.unfinished for run in runs):
            return False
        rows = self.cluster.dashboard.rows
        with suppress(RayLabError):
            await self.jobs.poll(at_once=True)
            actors = await rows("actors", detail=False, state="!DEAD")
            return not (
                self.jobs.has_active
                or any(not is_helper(actor["class_name"]) for actor in actors)
                or await rows("placement_groups", detail=False, state="!REMOVED")
                or await rows("tasks", detail=False, state="RUNNING")
            )
        return False
