"""Create a RayCluster, and use it as an existing cluster is used."""

import asyncio
import json
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from typing import Self

from ...link.messages import ConnectionInfo
from ...profiles.config import NodeConfig
from ...records.errors import RayLabError
from ...records.units import plural
from ...records.work import Node
from ..existing import ExistingProvider
from ..provider import ClusterRequest, Health
from ..provisioned.members import Member
from ..provisioned.profile import RemoteNode
from ..provisioned.provider import ProvisionedProvider
from . import kueue, manifest, ownership, preflight, reasons
from .api import Kubernetes, Resource
from .head import Head
from .profile import KubeRayConfig
from .ray_cluster import RayCluster, Reading
from .workers import Workers, new_member


class KubeRayProvider(ProvisionedProvider[KubeRayConfig]):
    kind, title, config_type = "kuberay", "KubeRay", KubeRayConfig

    def __init__(self, request: ClusterRequest) -> None:
        super().__init__(request)
        self._found: Resource | None = None
        """The RayCluster that an earlier server left, if this one takes it over."""
        self._kubernetes: Kubernetes | None = None
        self._reading: Reading | None = None
        self._has_first_nodes = False
        self._is_ours_to_delete = False

    @classmethod
    async def find_left_behind(cls, request: ClusterRequest) -> Self | None:
        await (provider := cls(request)).check()
        selector = ownership.selector(provider.facts.profile, request.environ)
        provider._kubernetes = await provider._log_in()
        clusters = await provider._kubernetes.list("rayclusters", labelSelector=selector)
        if not (found := next(filter(ownership.is_abandoned, clusters), None)):
            return None
        saved = json.loads(found["metadata"]["annotations"][ownership.SETTINGS])
        provider.wanted = [RemoteNode.model_construct(**kind) for kind in saved["nodes"]]
        provider.seconds, provider._found = saved["seconds"], found
        return provider

    # Starting

    async def _log_in(self) -> Kubernetes:
        return await Kubernetes.connect(self.config.context, self.config.namespace)

    async def _verify(self) -> None:
        self._kubernetes = kubernetes = self._kubernetes or await self._log_in()
        body = self._found or self._manifest()
        self._cluster = RayCluster(kubernetes, self.config, body, self.seconds)
        if not self._found:
            await preflight.check_manifest(kubernetes, body)
            await preflight.check_permissions(kubernetes)
            await self._cluster.lease.check()
            gpus = sum(kind.gpus for kind in self.wanted)
            await preflight.check_quota(kubernetes, self.config.gpu_resource, gpus)

    async def _checks(self) -> AsyncIterator[str]:
        self._kubernetes = await self._log_in()
        await preflight.check_permissions(self._kubernetes)
        await self._verify()
        yield f"Kubernetes would accept its RayCluster in {self._kubernetes.namespace}."
        yield "The image's versions are checked as it starts."

    def _manifest(self) -> Resource:
        metadata = ownership.new_metadata(self.facts.profile, self.request.environ)
        saved = {"nodes": [kind.model_dump() for kind in self.wanted], "seconds": self.seconds}
        metadata["annotations"][ownership.SETTINGS] = json.dumps(saved)
        groups = [(kind, self.wanted.count(kind)) for kind in self.kinds]
        return manifest.ray_cluster(self.config, metadata, groups, self.versions)

    async def _open(self) -> None:
        cluster = self._cluster
        self.acquired.push_async_callback(self._release)
        self._workers = Workers(self.kinds)
        # A cluster that is taken over may be for another environment.
        versions = None if self._found else self.versions
        # The head gets a client of its own, so that no refused call can close its port-forwards.
        kubernetes = await self._log_in()
        self._head = Head(kubernetes, cluster.name, self.request, self.facts.profile, versions)
        self.acquired.push_async_callback(self._head.close)
        if self._found:
            await cluster.adopt()
            self._is_ours_to_delete, self._deadline = True, cluster.lease.ends_at
        else:
            self._is_ours_to_delete = True
            await cluster.create(self._callbacks.on_progress)

    async def wait_for_nodes(self) -> None:
        if not self._is_adopting:
            await super().wait_for_nodes()
            return
        # A cluster that is taken over may be at work, so a missing worker must not hold it up.
        await self._update()
        while not self._is_head_ready:
            self._callbacks.on_progress(self.facts.progress)
            await asyncio.sleep(self.poll_interval)
            await self._update()

    @property
    def _is_adopting(self) -> bool:
        return self._found is not None and not self.facts.address

    @property
    def _is_head_ready(self) -> bool:
        return self._head.connection is not None

    @property
    def _connection(self) -> ExistingProvider:
        assert self._head.connection
        return self._head.connection

    async def _complete(self) -> None:
        facts, theirs = self.facts, self._connection.facts
        self.dashboard, self.usage = self._connection.dashboard, self._connection.usage
        facts.address, facts.session = theirs.address, theirs.session
        facts.python_version, facts.ray_version = theirs.python_version, theirs.ray_version
        self.limit_time()
        self._cluster.lease.ends_at = self._deadline
        await self._cluster.lease.renew()

    # Resizing

    async def scale(self, count: int, busy: Collection[str] | None, *, force: bool) -> None:
        if self._is_adopting:
            message = "The cluster is being taken over, so its busy nodes are not known yet."
            raise RayLabError("conflict", message, "Wait until it runs.")
        reading = await self._cluster.read() if self.members or self._reading else None
        if reading and reading.has_fixed_size and count != reading.size:
            raise RayLabError(
                "profile_unavailable",
                f"Kueue holds this cluster at {plural(reading.size, 'node')}. It would answer "
                "another size by suspending the cluster, which ends all its work.",
                f"Start anew with %ray_init {self.facts.profile} --restart --size {max(1, count)}. "
                f"To allow resizing, add {kueue.ELASTIC_ANNOTATION} to the profile.",
            )
        await super().scale(count, busy, force=force)

    async def _add(self, kinds: Sequence[NodeConfig]) -> None:
        if kinds and self._has_first_nodes:
            await self._resize(kinds, [])
        self._has_first_nodes = True  # The RayCluster was created with those.
        self.members += map(new_member, kinds)

    async def _remove(self, members: Sequence[Member]) -> None:
        await self._resize([], members)

    async def _resize(self, added: Sequence[NodeConfig], removed: Sequence[Member]) -> None:
        kept = [member for member in self._live if member not in removed]
        kinds = [*(member.kind for member in kept), *added]
        await self._cluster.resize(
            [kinds.count(kind) for kind in self.kinds],
            removed=[member.id for member in removed],
            kept=[member.id for member in kept],
        )

    def kinds_to_add(self) -> list[Node]:
        most = {"most": self._most_nodes}
        return [kind.model_copy(update=most) for kind in super().kinds_to_add()]

    def _publish(self) -> None:
        super()._publish()
        self.facts.max_nodes = self._most_nodes
        if self._reading and self._reading.has_fixed_size:
            self.facts.spare = []

    @property
    def _most_nodes(self) -> int:
        reading = self._reading
        return reading.size if reading and reading.has_fixed_size else self.config.limit

    # Watching

    async def _update(self) -> None:
        if self._is_head_ready and not self.facts.address:
            await self._poll_head(is_thorough=False)
        await super()._update()

    async def _refresh(self) -> None:
        self._reading = reading = await self._cluster.read()
        if not self._is_head_ready:
            cluster = reading.cluster
            if cause := reasons.why_invalid(cluster, reading.warning_for(cluster)):
                raise RayLabError("cluster_failed", cause, "Correct the profile.")
            await self._head.follow(reading)
            if connection := self._head.connection:
                self.facts.nodes = connection.facts.nodes
        node_ids = {node.host: node.id for node in self.facts.nodes}
        self.members = self._workers.follow(self.members, reading, node_ids)
        await self._cluster.correct(reading, [m.id for m in self.members if m.state == "running"])

    async def _poll_head(self, *, is_thorough: bool) -> Health:
        health = await self._connection.poll(is_thorough=is_thorough)
        self.facts.session = self._connection.facts.session
        if not health.problem:
            with suppress(RayLabError):
                self.facts.nodes = await self._connection.list_nodes()
            return health._replace(problem=self._cluster.lease.problem)
        if self._reading and self._reading.is_suspended:
            hint = "Its work has ended. Wait until it is admitted again, or stop it."
            return health._replace(
                problem=RayLabError(health.problem.code, reasons.SUSPENDED, hint)
            )
        return health

    def connection_info(self) -> ConnectionInfo:
        changes = {"addable": self.kinds_to_add(), "needs_uploads": True}
        return self._connection.connection_info().model_copy(update=changes)

    async def read_nodes(self) -> list[Node]:
        return self.facts.nodes

    # Stopping

    async def prepare_to_stop(self, failure: RayLabError | None) -> None:
        """A failure to take a cluster over is no reason to end the jobs that it runs."""
        if failure and self._is_adopting and self._is_ours_to_delete and not self._cluster.is_gone:
            self._is_ours_to_delete = False
            failure.hint += (
                f" The RayCluster was left running. {self._cluster.lease.outlook} "
                f"To end it now, run: {self._cluster.delete_command}"
            )

    async def end_work(self) -> None:
        await self._release()

    async def _release(self) -> None:
        await self._cluster.lease.stop_renewing()
        if self._is_ours_to_delete:
            await self._cluster.delete()
