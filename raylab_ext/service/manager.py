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
from ..profiles.config import Overrides, find_configured
from ..profiles.plan import Settings
from ..profiles.policy import Policy
from ..records.errors import RayLabError, unsupported_platform
from ..records.wire import Selection
from .managed_cluster import ClusterContext, ManagedCluster, Requester, not_running


class Target(NamedTuple):
    """The cluster that a request is for."""

    cluster_id: str
    kind: type[Provider]
    settings: Settings
    """The request's settings, with those that it left open filled in."""
    policy: Policy


async def own_interpreter() -> Interpreter:
    return Interpreter(python=sys.executable, environ=dict(os.environ))


class ClusterManager:
    """Keeps at most one cluster for each id, and knows which of them a bare request means."""

    def __init__(
        self,
        policy: Policy,
        context: ClusterContext,
        default_interpreter: Callable[[], Awaitable[Interpreter]] = own_interpreter,
    ) -> None:
        self.policy = policy
        self.lock = asyncio.Lock()
        """Held while a request decides what to join or start, and not while it waits for that."""
        self._context = context
        self._default_interpreter = default_interpreter
        self._clusters: dict[str, ManagedCluster] = {}
        self._unreleased: set[asyncio.Task[None]] = set()
        self._pick = Selection()
        self._last_used: Selection | None = None
        self._pick_is_latest = False

    @property
    def clusters(self) -> list[ManagedCluster]:
        """The one that was last asked for comes first."""
        return [c for c in reversed(self._clusters.values()) if not c.has_stopped]

    @property
    def pick(self) -> Selection:
        """The panel's pick, or else the default profile."""
        profile = self._pick.profile or self.policy.default
        return self._pick.model_copy(update={"profile": profile})

    @property
    def selection(self) -> Selection:
        """The pick, unless a profile has been started or joined by name since."""
        return self._last_used or self.pick

    @property
    def current_id(self) -> str:
        """The id of the cluster that the panel shows and a bare request means. It may not run."""
        public = [cluster.id for cluster in self.clusters if not cluster.is_private]
        if public and not self._pick_is_latest:
            return public[0]
        return self.target(Settings(**dict(self.selection))).cluster_id

    def select(self, pick: Selection) -> None:
        self._pick, self._last_used = pick, None
        self._pick_is_latest = pick.profile is not None

    def get(self, cluster_id: str) -> ManagedCluster:
        cluster = self._clusters.get(cluster_id)
        if not cluster or cluster.has_stopped:
            raise not_running(cluster_id)
        return cluster

    def live(self, cluster_id: str) -> ManagedCluster | None:
        cluster = self._clusters.get(cluster_id)
        return cluster if cluster and cluster.is_live else None

    def target(self, asked: Settings, own: ManagedCluster | None = None) -> Target:
        """`own` is the cluster that the asking kernel uses, if there is one."""
        if asked.profile is None:
            return self._complete(asked, own)
        profile, configured = asked.profile, self.policy.profiles
        name = "custom"
        if isinstance(profile, str):
            name = find_configured(profile, configured) or profile
        kind = provider_for(profile, configured)
        return Target(kind.cluster_id(name), kind, asked, self.policy)

    async def obtain(
        self,
        asked: Settings,
        *,
        requester: Requester = "user",
        restart: bool = False,
        is_move: bool = False,
        own: ManagedCluster | None = None,
        interpreter: Interpreter | None = None,
    ) -> tuple[ManagedCluster, bool]:
        """Return the cluster once it takes work, and whether this call started it or connected.

        Args:
            restart: Replace the running cluster, if it is RayLab's own.
            is_move: The restart only moves a kernel here from elsewhere, so it must end no work.
            own: The cluster that the asking kernel uses.
        """
        if sys.platform == "win32":
            raise unsupported_platform()
        is_named_choice = requester == "user" and asked.profile is not None
        async with self.lock:
            target = self.target(asked, own)
            before = self.live(target.cluster_id)
            provider = await self._provider_to_start(target, asked, restart, is_move, interpreter)
            if provider:
                cluster = await self.start(target.cluster_id, provider)
                cluster.is_private = before is not None and before.is_private
            else:
                cluster = self._clusters[target.cluster_id]
            cluster.requesters.add(requester)
            if is_named_choice:
                cluster.is_private = False
            if is_named_choice or (provider and requester == "user"):
                self.make_current(cluster)
        await (cluster.wait_until_ready() if provider else join(cluster, asked))
        if is_named_choice and isinstance(asked.profile, str):
            used = cluster.provider.request.settings
            self._last_used = Selection(
                profile=cluster.record.profile,
                simulate=asked.simulate,
                size=asked.size or used.size,
                time=used.time,
            )
            self._context.on_change(cluster)
        return cluster, provider is not None

    async def start(self, cluster_id: str, provider: Provider) -> ManagedCluster:
        """Begin to start a checked provider, in place of any cluster with that id. Hold `lock`."""
        await self.stop(cluster_id, "The cluster was restarted.")
        cluster = ManagedCluster(cluster_id, provider, self._context)
        self._clusters = {cluster_id: cluster, **self._clusters}
        self._unreleased.add(cluster.released)
        cluster.released.add_done_callback(self._unreleased.discard)
        return cluster

    async def take_over_left_behind(self) -> None:
        """Find the clusters that an earlier server left running."""
        interpreter = None
        for name in self._scalable_profiles():
            kind = provider_for(name, self.policy.profiles)
            try:
                interpreter = interpreter or await self._default_interpreter()
                request = ClusterRequest(Settings(profile=name), self.policy, interpreter)
                async with self.lock:
                    if not self.live(name) and (provider := await kind.find_left_behind(request)):
                        cluster = await self.start(name, provider)
                        cluster.requesters.add("user")
                        self.make_current(cluster)
            except RayLabError as error:
                self._context.log.warning("RayLab can't look for a running %s. %s", name, error)

    def _scalable_profiles(self) -> list[str]:
        policy = self.policy
        return [n for n in policy.remote_profiles if provider_for(n, policy.profiles).can_scale]

    def make_current(self, cluster: ManagedCluster) -> None:
        if not cluster.is_private:
            self._clusters[cluster.id] = self._clusters.pop(cluster.id)
            self._pick_is_latest = False
            self._context.on_change(cluster)

    async def stop(self, cluster_id: str, reason: str) -> None:
        """Stop a cluster, disconnect from one, or dismiss one that has failed."""
        if cluster := self._clusters.get(cluster_id):
            await self.dismiss(cluster, reason)

    async def dismiss(self, cluster: ManagedCluster, reason: str = "") -> None:
        """Like `stop`, but this can't reach another cluster that has taken the id since."""
        was_live = cluster.is_live
        await cluster.stop(reason)
        if was_live and cluster.release_error:
            raise cluster.release_error
        if self._clusters.get(cluster.id) is cluster:
            del self._clusters[cluster.id]
            self._context.on_change(cluster)

    async def wait_until_released(self) -> None:
        """Wait for the stopped clusters that live on until a busy kernel has left."""
        await asyncio.gather(*self._unreleased)

    def _complete(self, asked: Settings, own: ManagedCluster | None) -> Target:
        """Take the profile of the kernel's own cluster, of the current one, or of the selection."""
        automatic = self.target(Settings(profile="auto"))
        selected = self.target(Settings(**dict(self.selection)))
        candidates = [own, self.live(self.current_id)]
        if asked.simulate:
            candidates.append(self.live(automatic.cluster_id))
        bases = [_target_of(cluster) for cluster in candidates if cluster and cluster.is_live]
        # Only a cluster on this machine can be simulated.
        base = next(
            b for b in (*bases, selected, automatic) if not (asked.simulate and b.kind.is_remote)
        )
        overrides = {
            **dict(base.settings.overrides),
            **asked.overrides.model_dump(exclude_none=True),
        }
        simulate = asked.simulate or (base.settings.simulate and not base.kind.is_remote)
        changes = {"simulate": simulate, "overrides": Overrides(**overrides)}
        changes |= asked.model_dump(include={"size", "time"}, exclude_none=True)
        return base._replace(settings=base.settings.model_copy(update=changes))

    async def _provider_to_start(
        self,
        target: Target,
        asked: Settings,
        restart: bool,
        is_move: bool,
        interpreter: Interpreter | None,
    ) -> Provider | None:
        """A checked provider for the request, or None if it joins the cluster that is running."""
        live = self.live(target.cluster_id)
        if interpreter is None:
            if live:
                interpreter = live.provider.request.interpreter
            elif not target.kind.is_owned:
                interpreter = await own_interpreter()
            else:
                interpreter = await self._default_interpreter()
        replaces = restart and target.kind.is_owned and not is_move
        if live and not replaces and asked == Settings() and live.provider.suits(interpreter):
            return None
        if (target.settings.size or target.settings.time) and not target.kind.can_scale:
            message = "Only a Slurm, SSH or KubeRay profile takes a size or a time."
            hint = "This server has none. Add one to c.RayLab.profiles, or leave those out."
            if names := self._scalable_profiles():
                hint = f"Name {' or '.join(names)}, or leave those out."
            raise RayLabError("bad_request", message, hint)
        wanted = target.kind(ClusterRequest(target.settings, target.policy, interpreter))
        await wanted.check()
        if not (live and live.is_live):
            await wanted.verify()
            return wanted
        if replaces:
            if not asked.size:
                wanted.keep_size_of(live.provider)
            await wanted.verify()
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
        if is_move and await live.is_unused():
            return wanted
        raise _conflict(live, wanted, asked, differences, is_move=is_move)


async def join(cluster: ManagedCluster, asked: Settings) -> None:
    """Return once a cluster that someone has started takes work, with the size that was asked."""
    count = cluster.provider.accept_join(asked)
    if count and cluster.is_starting and count < len(cluster.provider.facts.worker_nodes):
        await cluster.scale(count, force=False)
        count = None
    await cluster.wait_until_ready()
    if count:
        await cluster.scale(count, force=False)
        await cluster.wait_for_nodes()


def _target_of(cluster: ManagedCluster) -> Target:
    request = cluster.provider.request
    return Target(cluster.id, type(cluster.provider), request.settings, request.policy)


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
        flags = [f"--{key}={value}" for key in ("size", "time") if (value := getattr(asked, key))]
        way = f"run %ray_init {shlex.join([wanted.facts.profile, *flags])}{simulate} --restart"
    hint = f"To replace it, which ends its tasks and actors, {way}. To join it, name no profile."
    return RayLabError("conflict", "\n".join(lines), hint)
