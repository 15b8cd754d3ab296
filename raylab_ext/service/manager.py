"""Decide whether a request joins the local cluster, starts it, replaces it, or conflicts."""

import asyncio
import shlex
import sys
from collections.abc import Awaitable, Callable, Mapping

from ..cluster.owner import Interpreter
from ..hardware.detect import detect
from ..model.errors import RayLabError, unsupported_platform
from ..model.plan import Plan, Settings, make_plan
from ..model.wire import Selection
from .local_cluster import LocalCluster

InterpreterSource = Callable[[], Awaitable[Interpreter]]


class ClusterManager:
    def __init__(
        self,
        profiles: Mapping[str, object],
        default_profile: str,
        create: Callable[..., LocalCluster],
        attached: Callable[[], list[str]],
    ) -> None:
        self.profiles = profiles
        self.selection = Selection(profile=default_profile)
        self._create = create
        self._attached = attached
        self._cluster: LocalCluster | None = None
        self._lock = asyncio.Lock()

    @property
    def cluster(self) -> LocalCluster | None:
        """A failed cluster stays, with its error, until it is stopped or replaced."""
        return None if not self._cluster or self._cluster.has_stopped else self._cluster

    @property
    def running(self) -> LocalCluster | None:
        return self._cluster if self._cluster and self._cluster.record.state == "running" else None

    async def init(
        self,
        settings: Settings,
        *,
        restart: bool,
        interpreter: Interpreter | None,
        default_interpreter: InterpreterSource | None = None,
    ) -> tuple[LocalCluster, bool]:
        """The cluster, once it takes work, and whether this call started it."""
        if sys.platform == "win32":
            raise unsupported_platform()
        async with self._lock:
            live = self._cluster if self._cluster and self._cluster.is_live else None
            if not interpreter:
                assert default_interpreter
                interpreter = live.interpreter if live else await default_interpreter()
            cluster = await self._decide(settings, restart, interpreter, live)
        await cluster.started()
        return cluster, cluster is not live

    async def stop(self, reason: str) -> None:
        if cluster := self._cluster:
            await cluster.stop(reason)
            if self._cluster is cluster:
                self._cluster = None

    async def _decide(
        self, asked: Settings, restart: bool, interpreter: Interpreter, live: LocalCluster | None
    ) -> LocalCluster:
        if live and not restart and asked == Settings():
            visible = [
                i.environ.get("CUDA_VISIBLE_DEVICES") for i in (interpreter, live.interpreter)
            ]
            if visible[0] in (None, visible[1]):
                return live
        settings = self._complete(asked, live)
        machine = await asyncio.to_thread(detect, interpreter.environ)
        plan = make_plan(settings, machine, self.profiles)
        if live and live.is_live:
            differences = live.plan.differences(plan)
            if differences and not restart:
                raise self._conflict(live.plan, plan, asked, differences)
            # A cluster that is still starting is as fresh as a restart would make it.
            if not differences and (not restart or live.record.state == "starting"):
                return live
        await self.stop("The cluster was restarted.")
        self._cluster = self._create(settings, plan, machine, interpreter)
        return self._cluster

    def _complete(self, asked: Settings, live: LocalCluster | None) -> Settings:
        if asked.profile is not None:
            return asked
        base = live.settings if live else Settings(**dict(self.selection))
        return Settings(
            profile=base.profile,
            simulate=base.simulate or asked.simulate,
            overrides=base.overrides.model_copy(
                update=asked.overrides.model_dump(exclude_none=True)
            ),
        )

    def _conflict(
        self, running: Plan, wanted: Plan, asked: Settings, differences: list[str]
    ) -> RayLabError:
        lines = [f"Ray is already running as {running.profile}, with other settings."]
        lines += [f"  {difference}" for difference in differences]
        if attached := self._attached():
            lines.append(f"Attached: {', '.join(attached)}.")
        if isinstance(asked.profile, dict) or asked.overrides != Settings().overrides:
            way = "pass restart=True (--restart for %ray_init)"
        else:
            simulate = " --simulate" if wanted.simulated else ""
            way = f"run %ray_init {shlex.quote(wanted.profile)}{simulate} --restart"
        hint = (
            f"To replace it, which ends its tasks and actors, {way}. To join it, name no profile."
        )
        return RayLabError("conflict", "\n".join(lines), hint)
