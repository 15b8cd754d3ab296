"""Everything that a front end can see or do, behind one object."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from weakref import WeakKeyDictionary

from ..clusters.directories import PrivateDirectory
from ..clusters.lifetime import Host, ManagedCluster
from ..link.peer import MAX_MESSAGE
from ..model.cells import KernelWork, build_cells
from ..model.diagnosis import ClusterSnapshot
from ..model.errors import RayLabError
from ..model.policy import Policy
from ..model.units import format_duration
from ..model.wire import (
    CancelRequest,
    CancelResult,
    Cluster,
    Problem,
    ReleaseRequest,
    Selection,
    Update,
)
from ..watching.details import Details
from ..watching.kernel import AttachedKernel
from .changes import Changes
from .cluster_services import ClusterServices
from .jobs import Jobs
from .kernel_connection import KernelConnection
from .manager import ClusterManager

_LOST_KERNELS = 20
"""How many departed kernels' unfinished work stays on show."""
_RECENT = 5
"""Seconds for which a request for the queue counts as watching."""


class Service:
    """Create and use it on one event loop."""

    def __init__(
        self,
        policy: Policy,
        log: logging.Logger,
        *,
        dashboard_prefix: str | None = None,
        notebook_paths: Callable[[], Awaitable[dict[str, str | None]]] | None = None,
        on_event: Callable[[str, dict[str, object]], None] = lambda *_: None,
    ) -> None:
        self.changes = Changes()
        self.members: list[AttachedKernel] = []
        host = Host(dashboard_prefix, self._on_cluster_change, self._evict_all, self._notify)
        self.manager = ClusterManager(policy, host, self._attached)
        self.stations: dict[ManagedCluster, ClusterServices] = {}
        self._notebook_paths = notebook_paths
        self._on_event = on_event
        self._log = log
        self._lost: list[KernelWork] = []
        self._states: WeakKeyDictionary[ManagedCluster, str] = WeakKeyDictionary()
        self._panels = 0
        self._recent: asyncio.TimerHandle | None = None
        self._snapshot: tuple[int, Update] | None = None
        self._link: tuple[asyncio.Server, PrivateDirectory] | None = None
        self._endpoints: set[KernelConnection] = set()

    async def listen(self) -> str:
        """Open the socket for kernels, and return its path."""
        directory = PrivateDirectory(os.environ)
        path = directory.path / "link"
        self._link = await asyncio.start_unix_server(self.serve, path, limit=MAX_MESSAGE), directory
        return str(path)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._endpoints.add(endpoint := KernelConnection(self, reader, writer))
        try:
            await endpoint.run()
        finally:
            self._endpoints.discard(endpoint)

    async def close(self) -> None:
        ids = [cluster.record.id for cluster in self.manager.clusters]
        await asyncio.gather(*(self.manager.stop(i, "The Jupyter server stopped.") for i in ids))
        for endpoint in self._endpoints:
            endpoint.peer.close()
        if self._link:
            self._link[0].close()
            self._link[1].remove()
            self._link = None

    # Seeing

    def clusters(self) -> list[Cluster]:
        return [self.describe(cluster) for cluster in self.manager.clusters]

    def cluster(self, cluster_id: str) -> ManagedCluster:
        for cluster in self.manager.clusters:
            if cluster.record.id == cluster_id:
                return cluster
        raise not_running(cluster_id)

    def station(self, cluster: ManagedCluster) -> ClusterServices:
        if cluster not in self.stations:
            raise not_running(cluster.record.id)
        return self.stations[cluster]

    def jobs(self, cluster_id: str) -> Jobs:
        return self.station(self.cluster(cluster_id)).jobs

    def describe(self, cluster: ManagedCluster) -> Cluster:
        record = cluster.record.model_copy(update={"attached": self._attached(cluster)})
        if not record.error and cluster in self.stations:
            record.error = self.stations[cluster].problem
        return record

    def snapshot(self) -> Update:
        if not self._snapshot or self._snapshot[0] != self.changes.version:
            update = Update(
                type="snapshot",
                now=0,
                clusters=self.clusters(),
                selection=self.manager.picked,
                nodes=[],
                jobs=[job for station in self.stations.values() for job in station.jobs.listed],
                cells=build_cells(self._lost, ClusterSnapshot(), None),
            )
            for cluster, station in self.stations.items():
                snapshot, kernels = (
                    station.monitor.snapshot,
                    [m.work for m in self._members(cluster)],
                )
                update.nodes = [
                    *(update.nodes or ()),
                    *cluster.usage.nodes(snapshot, cluster.record.id),
                ]
                update.cells += build_cells(
                    kernels, snapshot, _caveat(self.describe(cluster).error)
                )
            self._snapshot = self.changes.version, update
        return self._snapshot[1].model_copy(update={"now": time.time()})

    async def refresh(self) -> None:
        """Bring the queue up to date for a client that asks for it rather than listens."""
        resting = [station for station in self.stations.values() if not station.is_polling]
        if self._recent:
            self._recent.cancel()
        self._recent = asyncio.get_running_loop().call_later(_RECENT, self._forget_request)
        self._steer_polling()
        await self.refresh_paths()
        with suppress(TimeoutError):
            polls = asyncio.gather(*(station.monitor.refresh() for station in resting))
            await asyncio.wait_for(asyncio.shield(polls), 3)

    async def refresh_paths(self) -> None:
        """Notebooks get renamed, and what one lost is of no interest once it is shut down."""
        paths = await self._notebook_paths() if self._notebook_paths else None
        if paths is None:
            return
        if len(kept := [work for work in self._lost if work.kernel_id in paths]) < len(self._lost):
            self._lost = kept
            self.changes.announce()
        for member in self.members:
            path = paths.get(member.work.kernel_id)
            if path and path != member.work.path:
                member.work.path = path
                self.note_activity(member.cluster)

    @property
    def has_panel(self) -> bool:
        return self._panels > 0

    @contextmanager
    def panel(self) -> Iterator[None]:
        """Held by each open events socket."""
        self._count_panels(1)
        try:
            yield
        finally:
            self._count_panels(-1)

    def details(self, kernel_id: str) -> tuple[Details, AttachedKernel]:
        member = self._member(kernel_id)
        return self.station(member.cluster).details, member

    # Doing

    def select(self, selection: Selection) -> None:
        self.manager.selection = selection
        self.changes.announce()

    async def cancel(self, request: CancelRequest) -> CancelResult:
        member = self._member(request.kernel_id)
        arguments = request.model_dump(exclude={"kernel_id"})
        if request.force:
            self.station(member.cluster).thaw(request.kernel_id, request.cell_id)
        return CancelResult.model_validate(await member.ask("cancel", timeout=120, **arguments))

    async def release(self, request: ReleaseRequest) -> None:
        member = self._member(request.kernel_id)
        await member.ask("release", id=request.id)
        self.note_activity(member.cluster)

    # Kernels coming and going

    async def admit(self, member: AttachedKernel) -> None:
        self._lost = [work for work in self._lost if work.kernel_id != member.work.kernel_id]
        self.members.append(member)
        await self.refresh_paths()
        self.note_activity(member.cluster)

    def dismiss(self, member: AttachedKernel, reason: str) -> None:
        if member in self.members:
            self.members.remove(member)
            member.work.lost = reason
            self._lost = [*self._lost, member.work][-_LOST_KERNELS:]
            self.note_activity(member.cluster)

    async def evict(self, member: AttachedKernel, reason: str) -> None:
        self.dismiss(member, reason)
        with suppress(RayLabError):
            await member.ask("detach", attachment_id=member.attachment_id, reason=reason, timeout=8)

    def note_activity(self, cluster: ManagedCluster) -> None:
        if cluster in self.stations:
            self.stations[cluster].note_use()
        self.changes.announce()

    async def _evict_all(self, cluster: ManagedCluster, reason: str) -> None:
        """Ray ends a driver's process when its cluster vanishes, so kernels leave first."""
        await asyncio.gather(*(self.evict(member, reason) for member in self._members(cluster)))

    def _notify(self, cluster: ManagedCluster, op: str) -> None:
        for member in self._members(cluster):
            member.peer.notify(op)

    def _member(self, kernel_id: str) -> AttachedKernel:
        for member in self.members:
            if member.work.kernel_id == kernel_id:
                return member
        raise RayLabError(
            "not_found", "That kernel is not attached to a cluster.", "Its work has ended with it."
        )

    def _members(self, cluster: ManagedCluster) -> list[AttachedKernel]:
        return [member for member in self.members if member.cluster is cluster]

    def _attached(self, cluster: ManagedCluster) -> list[str]:
        return [member.work.path for member in self._members(cluster)]

    # Clusters coming and going

    def _on_cluster_change(self, cluster: ManagedCluster) -> None:
        if cluster.is_serving and cluster not in self.stations:
            self.stations[cluster] = self._new_station(cluster)
            self._steer_polling()
        elif cluster in self.stations and not cluster.is_serving:
            self.stations.pop(cluster).close()
        self._report_state(cluster)
        self.changes.announce()

    def _new_station(self, cluster: ManagedCluster) -> ClusterServices:
        id_, timeout = cluster.record.id, self.manager.policy.idle_timeout

        def on_job(action: str, job_id: str) -> None:
            self._on_event("job", {"action": action, "cluster_id": id_, "job_id": job_id})

        members = partial(self._members, cluster)
        station = ClusterServices(cluster, members, self.changes.announce, on_job, self._log)
        if timeout and not cluster.record.existing:
            reason = f"The cluster was stopped after {format_duration(timeout)} without work."
            station.stop_when_idle(timeout, partial(self.manager.stop, id_, reason))
        return station

    def _report_state(self, cluster: ManagedCluster) -> None:
        record = cluster.record
        state = "stopped" if cluster.has_stopped else record.state
        if self._states.get(cluster) != state:
            self._states[cluster] = state
            reason = record.error.message if record.error else cluster.stop_reason
            facts = record.model_dump(include={"profile", "simulated", "existing"})
            self._on_event(
                "cluster", {"state": state, "cluster_id": record.id, "reason": reason, **facts}
            )

    # Polling

    def _count_panels(self, step: int) -> None:
        self._panels += step
        for member in self.members:
            member.peer.notify("watched", watched=self.has_panel)
        self._steer_polling()

    def _forget_request(self) -> None:
        self._recent = None
        self._steer_polling()

    def _steer_polling(self) -> None:
        for station in self.stations.values():
            station.steer(bool(self._panels or self._recent))


def _caveat(problem: Problem | None) -> str | None:
    return f"{problem.message} These counts may be out of date." if problem else None


def not_running(cluster_id: str) -> RayLabError:
    message = f"No cluster named {cluster_id[:80]!r} is running."
    return RayLabError("not_found", message, "Start one in the Ray panel, or with %ray_init.")
