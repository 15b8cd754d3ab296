"""The object that a Jupyter server, or a script without one, creates in order to host RayLab."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable

from cachetools import LRUCache

from ..clusters.directories import PrivateDirectory
from ..link.messages import Interpreter
from ..link.peer import MAX_MESSAGE, Peer
from ..profiles.policy import Policy
from ..records.errors import RayLabError
from ..records.wire import CancelRequest, CancelResult, ReleaseRequest, Selection
from ..run_history.history import History, default_store
from ..run_history.saved_runs import run_id_of
from ..tasks.service.drivers import AttachedKernel
from ..tasks.service.scope import Scope
from .cluster_services import ClusterServices, ServiceOptions
from .kernel_connection import KernelConnection
from .managed_cluster import ClusterContext, ManagedCluster
from .manager import ClusterManager, own_interpreter
from .overview import NotebookPaths, Overview

_REMEMBERED_KERNELS = 10_000


class Service:
    """Ties the cluster manager, the overview and the kernels' links together.

    Create it and use it on one event loop.
    """

    def __init__(
        self,
        policy: Policy,
        log: logging.Logger,
        *,
        dashboard_prefix: str | None = None,
        notebook_paths: NotebookPaths | None = None,
        default_interpreter: Callable[[], Awaitable[Interpreter]] = own_interpreter,
        on_cluster_change: Callable[[ManagedCluster], None] = lambda cluster: None,
        options: ServiceOptions = ServiceOptions(),  # noqa: B008 - it is immutable
    ) -> None:
        def on_change(cluster: ManagedCluster) -> None:
            on_cluster_change(cluster)
            self.overview.on_cluster_change()

        self.history = options.history or History(default_store(), 0, log)
        context = ClusterContext(
            log,
            on_change,
            lambda work: self.overview.on_kernel_left(work),
            dashboard_prefix,
            options,
        )
        self.manager = ClusterManager(policy, context, default_interpreter)
        self.overview = Overview(self.manager, notebook_paths, self.history)
        self._last_used = LRUCache[str, str](_REMEMBERED_KERNELS)
        self._connections: set[KernelConnection] = set()
        self._listener: tuple[asyncio.Server, PrivateDirectory] | None = None

    @property
    def has_running_work(self) -> bool:
        return any(c.is_serving and c.services.has_running_work for c in self.manager.clusters)

    async def listen(self) -> str:
        """Open the socket for kernels, and return its path."""
        directory = PrivateDirectory(os.environ)
        path = directory.path / "link"
        server = await asyncio.start_unix_server(self.serve, path, limit=MAX_MESSAGE)
        self._listener = server, directory
        return str(path)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer one kernel until its link closes."""
        peer = Peer(reader, writer, "server")
        connection = KernelConnection(peer, self.manager, self.overview, self._last_used)
        self._connections.add(connection)
        try:
            await connection.run()
        finally:
            self._connections.discard(connection)

    async def close(self) -> None:
        ids = [cluster.id for cluster in self.manager.clusters]
        await asyncio.gather(
            *(self.manager.stop(id_, "The Jupyter server stopped.") for id_ in ids),
            return_exceptions=True,  # A cluster that could not be released has logged that.
        )
        for connection in self._connections:
            connection.peer.close()
        await self.history.flush()
        await self.manager.wait_until_released()
        if self._listener:
            server, directory = self._listener
            server.close()
            directory.remove()
            self._listener = None

    async def release_machines(self) -> None:
        """Stop the clusters whose machines were requested from elsewhere."""
        clusters = [cluster for cluster in self.manager.clusters if cluster.provider.can_scale]
        await asyncio.gather(*(cluster.stop("The process is exiting.") for cluster in clusters))

    def find_kernel(self, kernel_id: str) -> tuple[ClusterServices, AttachedKernel]:
        for cluster in self.manager.clusters:
            for kernel in cluster.kernels:
                if kernel.work.kernel_id == kernel_id:
                    return cluster.services, kernel
        raise RayLabError(
            "not_found", "That kernel is not attached to a cluster.", "Its work has ended with it."
        )

    def select(self, selection: Selection) -> None:
        self.manager.select(selection)
        self.overview.changes.announce()

    def find_scope(
        self, kernel_id: str | None, cell_id: str | None, run: str | None
    ) -> tuple[ClusterServices, Scope]:
        """Find what a request names, either by `run` or by `kernel_id` and `cell_id`."""
        if run is not None:
            for cluster in self.manager.clusters:
                if cluster.is_serving and (scope := cluster.services.find_run(run)):
                    return cluster.services, scope
            raise RayLabError("not_found", "No running cluster has that run.")
        if kernel_id is None or cell_id is None:
            raise RayLabError(
                "bad_request", "The request names no work.", "Give kernel_id and cell_id, or run."
            )
        services, kernel = self.find_kernel(kernel_id)
        if not kernel.job_id:
            raise RayLabError("not_found", "That kernel is still attaching.")
        return services, Scope(services.reader.scanner(kernel), cell_id)

    def is_deleted(self, services: ClusterServices, scope: Scope) -> bool:
        """Whether a run or a job that a cluster still has was deleted from the history."""
        listed, ids = services.reader.job_list, [run.id for run in scope.runs[-1:]]
        ids += [
            run_id_of(job)
            for job in listed.jobs
            if listed.driver_ids.get(job.id) == scope.driver.job_id
        ]
        return any(map(self.history.is_deleted, ids))

    async def cancel(self, request: CancelRequest) -> CancelResult:
        services, scope = self.find_scope(request.kernel_id, request.cell_id, request.run)
        return await services.canceller.cancel(scope, request.task_id, force=request.force)

    async def release(self, request: ReleaseRequest) -> None:
        if request.cluster_id is not None:
            services, kernel = self.manager.get(request.cluster_id).services, None
        elif request.kernel_id is not None:
            services, kernel = self.find_kernel(request.kernel_id)
        else:
            raise RayLabError(
                "bad_request", "The request names no cluster.", "Give kernel_id or cluster_id."
            )
        await services.canceller.release(request.id, kernel)
