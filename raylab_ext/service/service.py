"""Everything that a front end can see or do, behind one object."""

import asyncio
import logging
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ..cluster.directories import private_directory
from ..model.cells import KernelWork, build_cells
from ..model.diagnosis import Scene
from ..model.errors import RayLabError
from ..model.wire import CancelRequest, Cluster, ReleaseRequest, Selection, Update
from .changes import Changes
from .details import Details
from .endpoint import Endpoint
from .link import MAX_MESSAGE
from .local_cluster import LocalCluster
from .manager import ClusterManager
from .member import Member
from .monitor import Monitor

_LOST_KERNELS = 20
"""How many departed kernels' unfinished work stays on show."""
_RECENT = 5
"""Seconds for which a request for the queue counts as watching."""


class Service:
    """Create and use it on one event loop."""

    def __init__(
        self,
        *,
        profiles: Mapping[str, object],
        default_profile: str,
        dashboard_path: str | None,
        notebook_path: Callable[[str], Awaitable[str | None]] | None,
        log: logging.Logger,
    ) -> None:
        self.changes = Changes()
        self.members: list[Member] = []
        create = partial(
            LocalCluster,
            dashboard_path=dashboard_path,
            on_change=self._on_cluster_change,
            evict=self._evict,
        )
        self.manager = ClusterManager(profiles, default_profile, create, self._attached)
        self.monitor: Monitor | None = None
        self._details: Details | None = None
        self._notebook_path = notebook_path
        self._default_profile = default_profile
        self._log = log
        self._lost: list[KernelWork] = []
        self._panels = 0
        self._recent: asyncio.TimerHandle | None = None
        self._polling: asyncio.Task[None] | None = None
        self._snapshot: tuple[int, Update] | None = None
        self._link: tuple[asyncio.Server, Path] | None = None
        self._endpoints: set[Endpoint] = set()

    async def listen(self) -> str:
        """Open the socket for kernels, and return its path."""
        path = private_directory(os.environ) / "link"
        self._link = await asyncio.start_unix_server(self.serve, path, limit=MAX_MESSAGE), path
        return str(path)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._endpoints.add(endpoint := Endpoint(self, reader, writer))
        try:
            await endpoint.run()
        finally:
            self._endpoints.discard(endpoint)

    async def close(self) -> None:
        await self.stop_cluster("The Jupyter server stopped.")
        for endpoint in self._endpoints:
            endpoint.peer.close()
        if self._link:
            self._link[0].close()
            shutil.rmtree(self._link[1].parent, ignore_errors=True)

    # Seeing

    def clusters(self) -> list[Cluster]:
        return [self.describe(cluster)] if (cluster := self.manager.cluster) else []

    def cluster(self, cluster_id: str) -> LocalCluster:
        cluster = self.manager.cluster
        if cluster and cluster.record.id == cluster_id:
            return cluster
        message = f"No cluster named {cluster_id[:80]!r} is running."
        raise RayLabError("not_found", message, "Start one in the Ray panel, or with %ray_init.")

    def describe(self, cluster: LocalCluster) -> Cluster:
        return cluster.record.model_copy(update={"attached": self._attached()})

    def snapshot(self) -> Update:
        if not self._snapshot or self._snapshot[0] != self.changes.version:
            monitor = self.monitor
            scene = monitor.scene if monitor else Scene()
            kernels = [*self._lost, *(member.work for member in self.members)]
            update = Update(
                type="snapshot",
                now=0,
                clusters=self.clusters(),
                selection=self.manager.selection,
                nodes=monitor.usage.nodes(scene) if monitor else [],
                cells=build_cells(kernels, scene, monitor.problem if monitor else None),
            )
            self._snapshot = self.changes.version, update
        return self._snapshot[1].model_copy(update={"now": time.time()})

    async def refresh(self) -> None:
        """Bring the queue up to date for a client that asks for it rather than listens."""
        was_polling = self._polling is not None
        if self._recent:
            self._recent.cancel()
        self._recent = asyncio.get_running_loop().call_later(_RECENT, self._forget_request)
        self._steer_polling()
        await self.refresh_paths()
        if self.monitor and not was_polling:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self.monitor.refresh()), 10)

    async def refresh_paths(self) -> None:
        """Notebooks get renamed."""
        for member in list(self.members):
            path = self._notebook_path and await self._notebook_path(member.work.kernel_id)
            if path and path != member.work.path:
                member.work.path = path
                self.note_activity()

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

    def details(self, kernel_id: str) -> tuple[Details, Member]:
        member = self._member(kernel_id)
        assert self._details
        return self._details, member

    # Doing

    def select(self, selection: Selection) -> None:
        profile = self._default_profile if selection.profile is None else selection.profile
        self.manager.selection = Selection(profile=profile, simulate=selection.simulate)
        self.changes.announce()

    async def stop_cluster(self, reason: str) -> None:
        await self.manager.stop(reason)
        self.changes.announce()

    async def cancel(self, request: CancelRequest) -> int:
        member = self._member(request.kernel_id)
        arguments = request.model_dump(exclude={"kernel_id"})
        return int(await member.ask("cancel", patience=120, **arguments))

    async def release(self, request: ReleaseRequest) -> None:
        await self._member(request.kernel_id).ask("release", id=request.id)
        self.note_activity()

    # Kernels coming and going

    async def admit(self, member: Member) -> None:
        self._lost = [work for work in self._lost if work.kernel_id != member.work.kernel_id]
        self.members.append(member)
        await self.refresh_paths()
        self.changes.announce()

    def dismiss(self, member: Member, reason: str) -> None:
        if member in self.members:
            self.members.remove(member)
            member.work.lost = reason
            self._lost = [*self._lost, member.work][-_LOST_KERNELS:]
            self.note_activity()

    def note_activity(self) -> None:
        if self.monitor:
            self.monitor.note_activity()
        self.changes.announce()

    async def _evict(self, cluster: LocalCluster, reason: str) -> None:
        """Ray ends a driver's process when its cluster vanishes, so kernels leave first."""
        members = [member for member in self.members if member.cluster is cluster]
        for member in members:
            self.dismiss(member, reason)
        leaving = [member.ask("detach", reason=reason, patience=8) for member in members]
        await asyncio.gather(*leaving, return_exceptions=True)

    def _member(self, kernel_id: str) -> Member:
        for member in self.members:
            if member.work.kernel_id == kernel_id:
                return member
        raise RayLabError(
            "not_found", "That kernel is not attached to a cluster.", "Its work has ended with it."
        )

    def _attached(self) -> list[str]:
        return [member.work.path for member in self.members]

    # Polling

    def _on_cluster_change(self) -> None:
        running = self.manager.running
        if running is not (self.monitor and self.monitor.cluster):
            self.monitor = self._details = None
            self._steer_polling()
            if running:
                self.monitor = Monitor(
                    running, lambda: self.members, self.changes.announce, self._log
                )
                self._details = Details(self.monitor)
                self._steer_polling()
        self.changes.announce()

    def _count_panels(self, step: int) -> None:
        self._panels += step
        for member in self.members:
            member.peer.notify("watched", watched=self.has_panel)
        self._steer_polling()

    def _forget_request(self) -> None:
        self._recent = None
        self._steer_polling()

    def _steer_polling(self) -> None:
        if self.monitor and (self._panels or self._recent):
            self._polling = self._polling or asyncio.create_task(self.monitor.run())
        elif self._polling:
            self._polling.cancel()
            self._polling = None
