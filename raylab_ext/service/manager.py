"""Decide whether a request joins a cluster, starts one, replaces one, or conflicts."""

import asyncio
import shlex
import sys
from collections.abc import Awaitable, Callable

from ..clusters.existing import ExistingCluster
from ..clusters.lifetime import Host, ManagedCluster
from ..clusters.local.head_process import Interpreter
from ..clusters.local.provider import LOCAL_ID, LocalCluster
from ..hardware.detect import detect
from ..model.errors import RayLabError, unsupported_platform
from ..model.existing import ExistingConfig, find_existing
from ..model.plan import Plan, Settings, make_plan
from ..model.policy import Policy
from ..model.profiles import Overrides
from ..model.wire import Selection

InterpreterSource = Callable[[], Awaitable[Interpreter]]


class ClusterManager:
    def __init__(
        self, policy: Policy, host: Host, attached: Callable[[ManagedCluster], list[str]]
    ) -> None:
        self.policy = policy
        self.selection = Selection()
        self._host = host
        self._attached = attached
        self._clusters: dict[str, ManagedCluster] = {}
        self._lock = asyncio.Lock()

    @property
    def clusters(self) -> list[ManagedCluster]:
        """The last to be asked for first. A failed one stays until it is stopped or replaced."""
        return [c for c in reversed(self._clusters.values()) if not c.has_stopped]

    @property
    def picked(self) -> Selection:
        profile = self.selection.profile or self.policy.default
        return Selection(profile=profile, simulate=self.selection.simulate)

    def target(self, asked: Settings, own: ManagedCluster | None = None) -> str:
        """The id of the cluster that a request is for. `own` is the one that its kernel has."""
        existing = self._existing(asked, own)
        return existing[0] if existing else LOCAL_ID

    async def init(
        self,
        asked: Settings,
        *,
        restart: bool = False,
        own: ManagedCluster | None = None,
        interpreter: Interpreter | None = None,
        default_interpreter: InterpreterSource | None = None,
    ) -> tuple[ManagedCluster, bool]:
        """The cluster, once it takes work, and whether this call started it or connected to it."""
        if sys.platform == "win32":
            raise unsupported_platform()
        async with self._lock:
            before = self.clusters
            if existing := self._existing(asked, own):
                cluster: ManagedCluster = await self._connect(asked, *existing)
            else:
                live = next((c for c in before if isinstance(c, LocalCluster) and c.is_live), None)
                if not interpreter:
                    assert default_interpreter
                    interpreter = live.interpreter if live else await default_interpreter()
                cluster = await self._start_or_join(asked, restart, interpreter, live)
            if cluster not in before or asked.profile is not None:
                self._clusters.pop(cluster.record.id, None)
                self._clusters[cluster.record.id] = cluster
                self._host.on_change(cluster)
        await cluster.started()
        return cluster, cluster not in before

    async def stop(self, cluster_id: str, reason: str) -> None:
        if cluster := self._clusters.get(cluster_id):
            await cluster.stop(reason)
            if self._clusters.get(cluster_id) is cluster:
                del self._clusters[cluster_id]
                self._host.on_change(cluster)

    def _existing(
        self, asked: Settings, own: ManagedCluster | None
    ) -> tuple[str, ExistingConfig] | None:
        profile = asked.profile
        if profile is None:
            if asked.simulate:
                return None
            live = next((c for c in (own, *self.clusters) if c and c.is_live), None)
            profile = live.settings.profile if live else self.picked.profile
        return find_existing(profile, self.policy.profiles)

    async def _connect(self, asked: Settings, name: str, config: ExistingConfig) -> ExistingCluster:
        self.policy.check(name, is_local=False)
        shaping = [*["simulate"] * asked.simulate, *asked.overrides.model_dump(exclude_none=True)]
        if shaping:
            message = f"{name} is an existing cluster, which {', '.join(shaping)} can't change."
            raise RayLabError("bad_request", message, "Leave that out, or name a local profile.")
        known = self._clusters.get(name)
        if isinstance(known, ExistingCluster) and known.is_live:
            if known.config == config:
                return known
            if attached := self._attached(known):
                message = f"Another cluster is in use as {name}, by {', '.join(attached)}."
                raise RayLabError("conflict", message, "Run %ray_shutdown there first.")
        await self.stop(name, "The cluster was replaced.")
        profile = config.model_dump() if name not in self.policy.profiles else name
        return ExistingCluster(Settings(profile=profile), name, config, self._host)

    async def _start_or_join(
        self, asked: Settings, restart: bool, interpreter: Interpreter, live: LocalCluster | None
    ) -> LocalCluster:
        if live and not restart and asked == Settings():
            visible = [
                i.environ.get("CUDA_VISIBLE_DEVICES") for i in (interpreter, live.interpreter)
            ]
            if visible[0] in (None, visible[1]):
                return live
        if not self.policy.allow_local:
            self.policy.check(LOCAL_ID, is_local=True)
        settings = self._complete(asked, live)
        machine = await asyncio.to_thread(detect, interpreter.environ)
        plan = make_plan(settings, machine, self.policy.profiles)
        self.policy.check(plan.profile, is_local=True, simulated=plan.simulated)
        if live and live.is_live:
            differences = live.plan.differences(plan)
            if differences and not restart:
                raise self._conflict(live, plan, asked, differences)
            # A cluster that is still starting is as fresh as a restart would make it.
            if not differences and (not restart or live.record.state == "starting"):
                return live
        await self.stop(LOCAL_ID, "The cluster was restarted.")
        return LocalCluster(settings, plan, machine, interpreter, self._host)

    def _complete(self, asked: Settings, live: LocalCluster | None) -> Settings:
        if asked.profile is not None:
            return asked
        base = live.settings if live else Settings(**dict(self.picked))
        if find_existing(base.profile, self.policy.profiles):
            base = Settings(profile="auto")
        overrides = {**dict(base.overrides), **asked.overrides.model_dump(exclude_none=True)}
        simulate = base.simulate or asked.simulate
        return Settings(profile=base.profile, simulate=simulate, overrides=Overrides(**overrides))

    def _conflict(
        self, live: LocalCluster, wanted: Plan, asked: Settings, differences: list[str]
    ) -> RayLabError:
        lines = [f"Ray is already running as {live.plan.profile}, with other settings."]
        lines += [f"  {difference}" for difference in differences]
        if attached := self._attached(live):
            lines.append(f"Attached: {', '.join(attached)}.")
        if isinstance(asked.profile, dict) or asked.overrides != Overrides():
            way = "pass restart=True (--restart for %ray_init)"
        else:
            simulate = " --simulate" if wanted.simulated else ""
            way = f"run %ray_init {shlex.quote(wanted.profile)}{simulate} --restart"
        hint = (
            f"To replace it, which ends its tasks and actors, {way}. To join it, name no profile."
        )
        return RayLabError("conflict", "\n".join(lines), hint)
