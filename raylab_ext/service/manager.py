"""Decide whether a request joins a cluster, starts one, replaces one, or conflicts with one."""

import asyncio
import os
import shlex
import sys
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ..clusters.provider import ClusterRequest, Provider
from ..clusters.registry import provider_for
from ..link.messages import Interpreter
from ..model.errors import RayLabError, unsupported_platform
from ..model.plan import Settings
from ..model.policy import Policy
from ..model.profiles import Overrides, find_configured
from ..model.wire import Selection
from .managed_cluster import ClusterContext, ManagedCluster, not_running


class Target(NamedTuple):
    """The cluster that a request is for."""

    cluster_id: str
    kind: type[Provider]
    settings: Settings
    """The request's settings, with those that it left open filled in."""


async def own_interpreter() -> Interpreter:
    return Interpreter(python=sys.executable, environ=dict(os.environ))


class ClusterManager:
    """Keeps at most one cluster for each id. A lock makes requests decide one after the other."""

    def __init__(
        self,
        policy: Policy,
        context: ClusterContext,
        default_interpreter: Callable[[], Awaitable[Interpreter]] = own_interpreter,
    ) -> None:
        self.policy = policy
        self.selection = Selection()
        self._context = context
        self._default_interpreter = default_interpreter
        self._clusters: dict[str, ManagedCluster] = {}
        self._unreleased: set[asyncio.Task[None]] = set()
        self._lock = asyncio.Lock()

    @property
    def clusters(self) -> list[ManagedCluster]:
        """The one that was last asked for comes first."""
        return [c for c in reversed(self._clusters.values()) if not c.has_stopped]

    @property
    def picked(self) -> Selection:
        """The panel's pick, or else the default profile."""
        profile = self.selection.profile or self.policy.default
        return Selection(profile=profile, simulate=self.selection.simulate)

    def get(self, cluster_id: str) -> ManagedCluster:
        cluster = self._clusters.get(cluster_id)
        if not cluster or cluster.has_stopped:
            raise not_running(cluster_id)
        return cluster

    def target(self, asked: Settings, own: ManagedCluster | None = None) -> Target:
        """`own` is the cluster that the asking kernel uses, if there is one."""
        settings = asked if asked.profile is not None else self._complete(asked, own)
        profile, configured = settings.profile, self.policy.profiles
        name = (
            (find_configured(profile, configured) or profile) if isinstance(profile, str) else None
        )
        kind = provider_for(profile, configured)
        return Target(kind.cluster_id(name or "custom"), kind, settings)

    async def obtain(
        self,
        asked: Settings,
        *,
        restart: bool = False,
        is_move: bool = False,
        own: ManagedCluster | None = None,
        interpreter: Interpreter | None = None,
    ) -> tuple[ManagedCluster, bool]:
        """Return the cluster once it takes work, and whether this call started or connected it.

        Args:
            restart: Replace the running cluster, if it is RayLab's own.
            is_move: The restart only moves a kernel here from elsewhere, so it must end no work.
            own: The cluster that the asking kernel uses.
        """
        if sys.platform == "win32":
            raise unsupported_platform()
        async with self._lock:
            target = self.target(asked, own)
            provider = await self._provider_to_start(target, asked, restart, is_move, interpreter)
            if provider:
                await self.stop(target.cluster_id, "The cluster was restarted.")
                cluster = ManagedCluster(target.cluster_id, provider, self._context)
                self._unreleased.add(cluster.released)
                cluster.released.add_done_callback(self._unreleased.discard)
            else:
                cluster = self._clusters[target.cluster_id]
            if provider or asked.profile is not None:
                self._clusters.pop(cluster.id, None)
                self._clusters[cluster.id] = cluster
                self._context.on_change(cluster)
        await cluster.wait_until_ready()
        return cluster, provider is not None

    async def stop(self, cluster_id: str, reason: str) -> None:
        """Stop a cluster, disconnect from one, or dismiss one that has failed."""
        if cluster := self._clusters.get(cluster_id):
            await cluster.stop(reason)
            if self._clusters.get(cluster_id) is cluster:
                del self._clusters[cluster_id]
                self._context.on_change(cluster)

    async def wait_until_released(self) -> None:
        """Wait for the stopped clusters that live on until a busy kernel has left."""
        await asyncio.gather(*self._unreleased)

    def _live(self, cluster_id: str) -> ManagedCluster | None:
        cluster = self._clusters.get(cluster_id)
        return cluster if cluster and cluster.is_live else None

    def _complete(self, asked: Settings, own: ManagedCluster | None) -> Settings:
        """Take the profile of the kernel's cluster, of the latest cluster, or of the pick."""
        running = [c.provider.request.settings for c in (own, *self.clusters) if c and c.is_live]
        for base in (*running, Settings(**dict(self.picked)), Settings(profile="auto")):
            is_remote = provider_for(base.profile, self.policy.profiles).is_remote
            if not (asked.simulate and is_remote):
                break
        overrides = {**dict(base.overrides), **asked.overrides.model_dump(exclude_none=True)}
        return Settings(
            profile=base.profile,
            simulate=asked.simulate or (base.simulate and not is_remote),
            overrides=Overrides(**overrides),
        )

    async def _provider_to_start(
        self,
        target: Target,
        asked: Settings,
        restart: bool,
        is_move: bool,
        interpreter: Interpreter | None,
    ) -> Provider | None:
        """A checked provider for the request, or None if it joins the cluster that is running."""
        live = self._live(target.cluster_id)
        if interpreter is None:
            if live:
                interpreter = live.provider.request.interpreter
            elif target.kind.is_remote:
                interpreter = await own_interpreter()
            else:
                interpreter = await self._default_interpreter()
        replaces = restart and target.kind.is_owned and not is_move
        if live and not replaces and asked == Settings() and live.provider.suits(interpreter):
            return None
        wanted = target.kind(ClusterRequest(target.settings, self.policy, interpreter))
        await wanted.check()
        if not (live and live.is_live):
            return wanted
        differences = live.provider.differences(wanted)
        if not differences:
            # A cluster that is still starting is as fresh as a restart would make it.
            return wanted if replaces and not live.is_starting else None
        if replaces:
            return wanted
        if not target.kind.is_owned:
            if live.kernels:
                raise _name_in_use(live)
            return wanted
        if is_move and live.is_serving and not live.kernels and await live.services.is_idle_now():
            return wanted
        raise _conflict(live, wanted, asked, differences, is_move=is_move)


def _name_in_use(live: ManagedCluster) -> RayLabError:
    message = f"Another cluster is in use as {live.id}, by {', '.join(live.record.attached)}."
    return RayLabError("conflict", message, "Run %ray_shutdown there first.")


def _conflict(
    live: ManagedCluster,
    wanted: Provider,
    asked: Settings,
    differences: list[str],
    *,
    is_move: bool,
) -> RayLabError:
    record = live.record
    lines = [f"Ray is already running as {record.profile}, with other settings."]
    lines += [f"  {difference}" for difference in differences]
    if record.attached:
        lines.append(f"Attached: {', '.join(record.attached)}.")
    if is_move:
        return RayLabError(
            "conflict",
            "\n".join([*lines, "It is in use, so nothing was changed."]),
            "To join it, ask for the settings that it has. To replace it, which ends its tasks and "
            "actors, stop it in the Ray panel first.",
        )
    if isinstance(asked.profile, dict) or asked.overrides != Overrides():
        way = "pass restart=True (--restart for %ray_init)"
    else:
        simulate = " --simulate" if wanted.facts.simulated else ""
        way = f"run %ray_init {shlex.quote(wanted.facts.profile)}{simulate} --restart"
    hint = f"To replace it, which ends its tasks and actors, {way}. To join it, name no profile."
    return RayLabError("conflict", "\n".join(lines), hint)
