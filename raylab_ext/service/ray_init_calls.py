"""Choose the cluster for a notebook's plain `ray.init()`. No choice here ends anyone's work."""

import itertools
from dataclasses import replace

from ..clusters.provider import ClusterRequest, Provider
from ..clusters.registry import profile_for_driver, provider_for
from ..link.messages import Interpreter, RayInitCall
from ..profiles.config import Overrides
from ..profiles.plan import Settings
from ..records.errors import RayLabError
from .managed_cluster import ManagedCluster
from .manager import ClusterManager, join


class RayInitCalls:
    """Serves one call. A `RayLabError` makes the kernel fall back on Ray's own `ray.init`."""

    def __init__(self, manager: ClusterManager, overrides: Overrides, interpreter: Interpreter):
        self.is_beside_another = False
        """Whether the cluster was started for this notebook while another runs on the machine."""
        self._manager = manager
        self._overrides = overrides
        self._interpreter = interpreter

    async def serve(self, call: RayInitCall) -> ManagedCluster:
        """Return the cluster once it takes work."""
        if call.wants == "watching":
            return await self._watch(call)
        async with self._manager.lock:
            if call.wants == "running":
                cluster = self._find_running(call.address)
            elif call.wants == "any" and self._overrides == Overrides():
                cluster = await self._join_or_start()
            else:
                cluster = await self._with_shape(is_own=call.wants == "own")
        await self._wait_for(cluster)
        return cluster

    async def _wait_for(self, cluster: ManagedCluster) -> None:
        cluster.requesters.add("ray.init")
        try:
            await join(cluster, Settings())
        except RayLabError:
            # The kernel reports this failure, so the panel doesn't keep it on show.
            if cluster.requesters == {"ray.init"} and not cluster.kernels:
                await self._manager.dismiss(cluster)
            raise

    def _find_running(self, address: str | None) -> ManagedCluster:
        """The cluster on this machine that has the address, or without one, the public one."""
        for cluster in self._clusters_here():
            if cluster.provider.facts.address == address or not (address or cluster.is_private):
                return cluster
        raise RayLabError("not_found", "RayLab runs no such cluster.")

    async def _join_or_start(self) -> ManagedCluster:
        manager = self._manager
        picked = manager.target(Settings(**dict(manager.pick)))
        # The current cluster may only be there for a job, or may have no address to attach to.
        for cluster_id in (manager.current_id, picked.cluster_id):
            cluster = manager.live(cluster_id)
            if cluster and self._may_join(cluster, is_picked=cluster_id == picked.cluster_id):
                return cluster
            if cluster_id == picked.cluster_id and not cluster:
                provider = picked.kind(self._request(picked.settings))
                await provider.check()
                if provider.facts.address or provider.is_owned:
                    return await self._start(cluster_id, provider, is_private=False)
        for cluster in self._clusters_here():
            if self._may_join(cluster, is_picked=False):
                return cluster
        return await self._with_shape(is_own=False)

    def _may_join(self, cluster: ManagedCluster, *, is_picked: bool) -> bool:
        provider = cluster.provider
        if cluster.is_private or not provider.suits(self._interpreter):
            return False
        if not (provider.is_owned or provider.facts.address):
            return False
        is_chosen = is_picked or "user" in cluster.requesters
        return is_chosen or not (provider.is_remote or provider.facts.simulated)

    async def _with_shape(self, *, is_own: bool) -> ManagedCluster:
        """Join or start a cluster on this machine that is the one that Ray would start."""
        settings = Settings(profile="auto", overrides=self._overrides, like_ray=True)
        target = self._manager.target(settings)
        provider = target.kind(self._request(settings))
        await provider.check()
        running = self._manager.live(target.cluster_id)
        if not (is_own or provider.facts.simulated):
            if running and not running.provider.differences(provider):
                return running
            if not running or await running.is_unused():
                return await self._start(target.cluster_id, provider, is_private=False)
        self.is_beside_another = bool(self._clusters_here())
        ids = (f"{target.cluster_id}-{number}" for number in itertools.count(2))
        free_id = next(id_ for id_ in ids if not self._manager.live(id_))
        return await self._start(free_id, provider, is_private=True)

    async def _watch(self, call: RayInitCall) -> ManagedCluster:
        """Connect to the cluster that the kernel is a driver of, trying each dashboard in turn."""
        assert call.address
        manager, environ = self._manager, self._interpreter.environ
        error = RayLabError("dashboard_unavailable", "It has no dashboard.")
        for dashboard_url in call.dashboard_urls:
            try:
                name, profile = profile_for_driver(
                    call.address, dashboard_url, environ, manager.policy.profiles
                )
                async with manager.lock:
                    cluster = manager.live(name) or await self._connect(name, profile)
                await self._wait_for(cluster)
                return cluster
            except RayLabError as failure:
                error = failure
        raise error

    async def _connect(self, name: str, profile: object | None) -> ManagedCluster:
        """`profile` is None if the config has one of that name."""
        request = self._request(Settings(profile=name))
        if profile:
            policy = replace(request.policy, profiles={**request.policy.profiles, name: profile})
            request = replace(request, policy=policy, environ=self._interpreter.environ)
        provider = provider_for(name, request.policy.profiles)(request)
        await provider.check()
        return await self._start(name, provider, is_private=True)

    async def _start(self, id_: str, provider: Provider, *, is_private: bool) -> ManagedCluster:
        cluster = await self._manager.start(id_, provider)
        cluster.is_private = is_private
        self._manager.make_current(cluster)
        return cluster

    def _request(self, settings: Settings) -> ClusterRequest:
        return ClusterRequest(settings, self._manager.policy, self._interpreter)

    def _clusters_here(self) -> list[ManagedCluster]:
        return [c for c in self._manager.clusters if c.is_live and not c.provider.is_remote]
