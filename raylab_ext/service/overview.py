"""The clusters and the queue as front ends see them, kept up to date while someone watches."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from cachetools import LRUCache

from ..link.messages import KernelIdentity, PanelChanged
from ..queue.cells import build_cells
from ..records.concurrency import Changes, at_most
from ..records.user_text import without_values
from ..records.wire import Cell, Cluster, Job, NodeUsage, Update
from ..run_history.history import History
from ..run_history.saved_runs import run_id_of
from ..tasks.service.driver_work import DriverWork
from ..tasks.service.drivers import AttachedKernel
from ..waiting.blockers import merge_holders
from ..waiting.diagnosis import ClusterSnapshot
from .managed_cluster import ManagedCluster
from .manager import ClusterManager

NotebookPaths = Callable[[], Awaitable[dict[str, str | None]]]
"""Gives the path of each of the server's kernels, by its id. A kernel may have no notebook."""

_MOST_DEPARTED = 20
"""How many departed kernels' unfinished work stays on show."""
_MOST_DELETED = 5000
_REQUEST_WATCH = 5
"""Seconds for which a request for the queue counts as watching."""


class Overview:
    def __init__(
        self, manager: ClusterManager, notebook_paths: NotebookPaths | None, history: History
    ) -> None:
        self.changes = Changes()
        self.history = history
        history.on_change = self.changes.announce
        self._manager = manager
        self._notebook_paths = notebook_paths
        self._departed: list[DriverWork] = []
        self._deleted = LRUCache[str, tuple[Cell, Cell]](_MOST_DELETED)
        """The cell of each deleted run, as it was built and as it is shown."""
        self._panels = 0
        self._request_timer: asyncio.TimerHandle | None = None
        self._cached: tuple[int, Update] | None = None

    @property
    def has_panel(self) -> bool:
        return self._panels > 0

    @property
    def kernels(self) -> list[AttachedKernel]:
        return [kernel for cluster in self._manager.clusters for kernel in cluster.kernels]

    def snapshot(self) -> Update:
        if not self._cached or self._cached[0] != self.changes.version:
            self._cached = self.changes.version, self._build()
        return self._cached[1].model_copy(update={"now": time.time()})

    @contextmanager
    def panel(self) -> Iterator[None]:
        """Each open events socket holds this."""
        self._count_panels(1)
        try:
            yield
        finally:
            self._count_panels(-1)

    async def refresh(self) -> None:
        """Bring the queue up to date for a client that asks for it, and doesn't listen for it."""
        pollers = [cluster.services.poller for cluster in self._serving()]
        stale = [poller for poller in pollers if not poller.is_live]
        if self._request_timer:
            self._request_timer.cancel()
        loop = asyncio.get_running_loop()
        self._request_timer = loop.call_later(_REQUEST_WATCH, self._forget_request)
        self._set_polling()
        await self.refresh_paths()
        await at_most(3, asyncio.shield(asyncio.gather(*(poller.refresh() for poller in stale))))

    async def refresh_paths(self) -> None:
        """Follow renamed notebooks, and drop the lost work of those that were shut down."""
        if not self._notebook_paths:
            return
        paths = await self._notebook_paths()
        kept = [work for work in self._departed if work.kernel_id in paths]
        if len(kept) < len(self._departed):
            self._departed = kept
            self.changes.announce()
        for cluster in self._serving():
            job_list = cluster.services.reader.job_list
            job_list.notebook_paths |= {id_: path for id_, path in paths.items() if path}
            for work in (kernel.work for kernel in cluster.kernels):
                if path := paths.get(work.kernel_id):
                    work.location = self.history.locate(path)
                if path and path != work.path:
                    work.path = path
                    cluster.services.poller.note_activity()  # Holders carry the path too.
                    self.changes.announce()

    async def location_of(self, identity: KernelIdentity) -> str:
        """The absolute path of a kernel's notebook, which may have been renamed since it began."""
        paths = await self._notebook_paths() if self._notebook_paths else {}
        path = paths.get(identity.kernel_id)
        return self.history.locate(path) if path else identity.location

    def on_cluster_change(self) -> None:
        self._set_polling()
        self.changes.announce()

    def on_kernel_joined(self, kernel_id: str) -> None:
        self._departed = [work for work in self._departed if work.kernel_id != kernel_id]

    def on_kernel_left(self, work: DriverWork) -> None:
        self._departed = [*self._departed, work][-_MOST_DEPARTED:]

    def _serving(self) -> list[ManagedCluster]:
        return [cluster for cluster in self._manager.clusters if cluster.is_serving]

    def _build(self) -> Update:
        nodes: list[NodeUsage] = []
        jobs: list[Job] = []
        leaving = [kernel.work for kernel in self.kernels if kernel.work.lost]
        cells: list[Cell] = build_cells([*self._departed, *leaving], ClusterSnapshot(), None)
        for cluster in reversed(self._serving()):
            reader = cluster.services.reader
            works = [kernel.work for kernel in cluster.kernels]
            nodes += reader.nodes
            jobs += reader.job_list.jobs
            cells += build_cells(works, reader.snapshot, _caveat(cluster))
        return Update(
            type="snapshot",
            now=0,
            clusters=[record_with_work(cluster) for cluster in self._manager.clusters],
            selection=self._manager.selection,
            current=self._manager.current_id,
            nodes=nodes,
            jobs=list(map(self.shown_job, jobs)),
            history_version=self.history.version,
            cells=list(map(self._shown_cell, cells)),
        )

    def _shown_cell(self, cell: Cell) -> Cell:
        if self.history.is_deleted(cell.id):
            # A cell that has not changed stays the same object, and is not sent again.
            if self._deleted.get(cell.id, (None,))[0] is not cell:
                shown = Cell.model_validate(without_values(cell) | {"is_deleted": True})
                shown.time_by_line = []
                self._deleted[cell.id] = cell, shown
            cell = self._deleted[cell.id][1]
        if cell.earlier_runs:
            earlier = list(map(self._shown_cell, cell.earlier_runs))
            return cell.model_copy(update={"earlier_runs": earlier})
        return cell

    def shown_job(self, job: Job) -> Job:
        """A job that was deleted from the history has no message and no log."""
        if progress := job.notebook:
            path = {"copy_path": self.history.server_path(progress.copy_path)}
            job = job.model_copy(update={"notebook": progress.model_copy(update=path)})
        is_deleted = self.history.is_deleted(run_id_of(job))
        return job.model_copy(update={"message": "", "log_path": None}) if is_deleted else job

    def _count_panels(self, step: int) -> None:
        self._panels += step
        for kernel in self.kernels:
            kernel.peer.notify(PanelChanged(has_panel=self.has_panel, has_closed=step < 0))
        self.on_cluster_change()

    def _forget_request(self) -> None:
        self._request_timer = None
        self._set_polling()

    def _set_polling(self) -> None:
        is_watched = self.has_panel or self._request_timer is not None
        for cluster in self._serving():
            cluster.services.set_live_polling(self.changes.announce if is_watched else None)


def record_with_work(cluster: ManagedCluster) -> Cluster:
    """A cluster's record, with the work that no cell shows."""
    record = cluster.record
    if cluster.is_serving:
        reader = cluster.services.reader
        record.programs = reader.program_cells(_caveat(cluster))
        record.applications = reader.application_records()
        listed = {holder.id for program in record.programs for holder in program.held}
        record.detached = merge_holders(
            holding.holder
            for holding in reader.snapshot.holdings
            if holding.holder.releasable and holding.run_id is None and holding.id not in listed
        )
    return record


def _caveat(cluster: ManagedCluster) -> str | None:
    """Why the counts and reasons of a cluster's cells may be wrong."""
    if problem := cluster.record.error:
        return f"{problem.message} These counts may be out of date."
    if cluster.services.reader.live.is_cut:
        return "Ray lists only some of the cluster's work, so these reasons may be incomplete."
    return None
