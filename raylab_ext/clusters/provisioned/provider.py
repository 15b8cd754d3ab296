"""The part of a provider that keeps a cluster at the size that was asked for."""

import asyncio
import json
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Generic, Self, TypeVar

from ...hardware.machine import Machine
from ...profiles.config import NodeConfig, parse_profile
from ...profiles.plan import Settings
from ...profiles.policy import Policy
from ...profiles.sizes import kind_of_node, name_of, offered_times, parse_size, too_many
from ...records.concurrency import at_most
from ...records.errors import RayLabError
from ...records.units import format_duration, plural
from ...records.versions import Versions
from ...records.wire import Finding, Profile
from ...records.work import Node
from ..provider import ClusterCallbacks, ClusterFacts, ClusterRequest, Health, Provider
from . import commands
from .members import Member, problem_of, progress_of
from .profile import ProvisionedConfig

Config = TypeVar("Config", bound=ProvisionedConfig)

_PRINT_VERSIONS = (
    "import importlib.metadata as m, json, platform;"
    "print(); print(json.dumps([m.version('ray'), platform.python_version()]))"
)


class ProvisionedProvider(Provider, Generic[Config]):
    """A subclass says how to get, watch and release machines, with the abstract methods below.

    `_add`, `_remove` and `_refresh` are never called at the same time.
    """

    is_owned = True
    is_shared = False
    is_remote = True
    can_scale = True
    poll_interval = 2

    kind: ClassVar[str]
    """The profile's `kind`."""
    title: ClassVar[str]
    """The back end's name, for users."""
    config_type: type[Config]
    has_node_time_limits: ClassVar[bool] = False
    """Whether the back end ends each node when its time is up. Otherwise, call `limit_time`."""

    def __init__(self, request: ClusterRequest) -> None:
        super().__init__(request)
        self.members: list[Member] = []
        self._changing = asyncio.Lock()
        self._changed = asyncio.Event()
        self._callbacks = ClusterCallbacks()
        self._doubt: str | None = None
        self._is_verified = self._has_started = False
        self._deadline: float | None = None

    # What a subclass provides

    @abstractmethod
    async def _verify(self) -> None:
        """Raise if the back end can never supply `self.wanted` for `self.seconds`."""

    @abstractmethod
    async def _open(self) -> None:
        """Acquire what must exist before the first node."""

    @abstractmethod
    async def _add(self, kinds: Sequence[NodeConfig]) -> None:
        """Ask for a node of each kind, and add it to `members`."""

    @abstractmethod
    async def _remove(self, members: Sequence[Member]) -> None:
        """Release those nodes, which may be lost already."""

    @abstractmethod
    async def _refresh(self) -> None:
        """Bring `members` up to date. Raise if the back end can't be asked."""

    @abstractmethod
    async def _complete(self) -> None:
        """Set `dashboard`, `usage` and the rest of `facts`, now that every node runs."""

    @abstractmethod
    async def _poll_head(self, *, is_thorough: bool) -> Health:
        """Like `poll`, for all but the worker nodes."""

    @abstractmethod
    def _checks(self) -> AsyncIterator[str]:
        """The doctor's checks. Yield a sentence for each that passes, and raise if one fails."""

    # Profiles

    @classmethod
    def accepts(cls, config: object) -> bool:
        return isinstance(config, Mapping) and config.get("kind") == cls.kind

    @classmethod
    def validate(cls, profile_name: str, policy: Policy) -> None:
        name, config = cls.parse(profile_name, policy)
        config.nodes_for(name, None)

    @classmethod
    def parse(cls, profile: object, policy: Policy) -> tuple[str, Config]:
        return parse_profile(cls.config_type, f"A {cls.title} profile", profile, policy.profiles)

    @classmethod
    def describe(cls, profile_name: str, policy: Policy, machine: Machine) -> Profile:
        profile = Profile(name=profile_name, description="", available=True, reason=None)
        profile.remote = True
        try:
            name, config = cls.parse(profile_name, policy)
            nodes = config.nodes_for(name, None)
        except RayLabError as error:
            profile.available, profile.reason = False, error.message
            return profile
        limit = f"Up to {plural(config.limit, 'node')}, through {cls.title}."
        profile.description = config.description or limit
        profile.nodes, profile.gpus = len(nodes), sum(node.gpus for node in nodes)
        profile.gpu_models = Counter(n.gpu_type or "GPU" for n in nodes for _ in range(n.gpus))
        profile.sizes, profile.times = config.offered_sizes(), offered_times(config.time)
        return profile

    async def diagnose(self) -> Finding | None:
        check, passed = f"Cluster {self.request.settings.profile}", []
        try:
            await self.check()
            await self._read_versions()
            async for sentence in self._checks():
                passed.append(sentence)
        except RayLabError as error:
            if error.code == "not_allowed":  # This server doesn't offer the profile.
                return None
            return Finding(check=check, status="error", message=error.message, fix=error.hint)
        return Finding(check=check, status="ok", message=" ".join(passed))

    # Starting

    async def check(self) -> None:
        settings, policy = self.request.settings, self.request.policy
        name, self.config = self.parse(settings.profile, policy)
        self.facts = ClusterFacts(profile=name, kernel_name=self.request.interpreter.kernel_name)
        policy.check(name, is_local=False)
        if shaping := settings.shaping:
            message = f"The profile {name} fixes its nodes, so it takes no {', '.join(shaping)}."
            raise RayLabError("bad_request", message, "Leave that out. To resize it, give a size.")
        self.wanted = self.config.nodes_for(name, settings.size)
        self.seconds = self.config.seconds_for(name, settings.time)

    async def verify(self) -> None:
        if not self._is_verified:
            await self._read_versions()
            await self._verify()
            self._is_verified = True

    def differences(self, wanted: Self) -> list[str]:
        """The number of nodes is no difference, since a request that joins changes it."""
        theirs, lines = wanted.request.settings, []
        if wanted.config != self.config:
            lines.append("The profile's settings differ.")
        kinds = [*self.wanted, *(member.kind for member in self._live)]
        if theirs.size and not all(map(parse_size(theirs.size).describes, kinds)):
            running = self.facts.size if self._live else name_of(self.wanted)
            lines.append(f"size: running {running}; asked for {theirs.size}")
        if theirs.time and wanted.seconds != self.seconds and not self._can_take_another_time:
            limit = format_duration(self.seconds) if self.seconds else "no limit"
            lines.append(f"time: running with {limit}; asked for {theirs.time}")
        return lines

    def keep_size_of(self, running: Self) -> None:
        if running.config == self.config:
            # An autoscaler's nodes are there for work, which a restart ends.
            current = [] if self.config.autoscale else running._live or running.members
            self.wanted = [member.kind for member in current] or running.wanted
            self._amend_settings(size=running.request.settings.size)

    def accept_join(self, asked: Settings) -> int | None:
        name, live = self.facts.profile, len(self._live)
        if asked.time and self._can_take_another_time:
            self.seconds = self.config.seconds_for(name, asked.time)
            self._amend_settings(time=asked.time)
        if not asked.size:
            is_empty = self._has_started and not (live or self.config.autoscale)
            return len(self.members or self.wanted) if is_empty else None
        count = len(self.config.nodes_for(name, asked.size))
        if not self._has_started:
            return None if count == (live or len(self.wanted)) else count
        return None if self.config.autoscale and count <= live else count

    @property
    def _can_take_another_time(self) -> bool:
        """Where each node has a time of its own, the next nodes may get another."""
        return self._has_started and not self._live and self.has_node_time_limits

    def _amend_settings(self, **changes: str | None) -> None:
        settings = self.request.settings.model_copy(update=changes)
        self.request = replace(self.request, settings=settings)

    async def start(self, callbacks: ClusterCallbacks) -> None:
        self._callbacks = callbacks
        callbacks.on_progress(f"Asking {self.title}")
        await self.verify()
        await self._open()
        async with self._changing:
            await self._add(self.wanted)
        await self.wait_for_nodes()
        await self._complete()
        self._has_started = True
        self._publish()

    async def wait_for_nodes(self) -> None:
        """Return once every node runs, or raise the reason why one never will."""
        awaited = [member for member in self.members if member.state != "lost"]
        while True:
            self._changed.clear()
            await self._update()
            self._callbacks.on_progress(self.facts.progress)
            # A node that was removed meanwhile is no longer waited for.
            if error := next((m.error for m in awaited if m.error and not m.is_removed), None):
                raise error
            if all(member.state == "running" for member in self._live) and self._is_head_ready:
                return
            awaited = self._live
            await at_most(self.poll_interval, self._changed.wait())

    # Running

    async def poll(self, *, is_thorough: bool = False) -> Health:
        if self._deadline and time.time() > self._deadline:
            message = f"The cluster's time of {format_duration(self.seconds or 0)} is up."
            raise RayLabError("time_up", message, "Its nodes were released. Start it again.")
        health = await self._poll_head(is_thorough=is_thorough)
        await self._update()
        return health if health.problem else health._replace(problem=problem_of(self.members))

    async def scale(self, count: int, busy: Collection[str] | None, *, force: bool) -> None:
        if count > self.config.limit:
            raise too_many(self.facts.profile, count, self.config.limit)
        async with self._changing:
            live = self._live
            if not (self._has_started or 0 < count <= len(live)):
                message = "While the cluster starts, it can only go on with some of its nodes."
                raise RayLabError("conflict", message, "Wait until it runs, or stop it.")
            surplus = self._least_used(live, busy)[: max(0, len(live) - count)]
            working = [m.name for m in surplus if m.node_id and (busy is None or m.node_id in busy)]
            if working and not force:
                does = "may be running work" if busy is None else "run work"
                raise RayLabError(
                    "nodes_busy",
                    f"Too few nodes are idle. These {does}, which would end: {', '.join(working)}.",
                    f"To remove them anyway, run %ray_scale {count} --force.",
                )
            lost = [member for member in self.members if member.state == "lost"]
            kinds = self._next_kinds(count)
            try:
                await self.remove([*lost, *surplus])
                await self._add(kinds[: max(0, count - len(live))])
            finally:
                self.note_change()

    async def change(self, added: Sequence[NodeConfig], removed: Sequence[Member]) -> None:
        """Do what an autoscaler has decided."""
        async with self._changing:
            try:
                await self.remove(removed)
                await self._add(added[: self.config.limit - len(self._live)])
            finally:
                self.note_change()

    async def remove(self, members: Sequence[Member]) -> None:
        if members:
            await self._remove(members)
            for member in members:
                member.is_removed = True
            self.members = [member for member in self.members if member not in members]

    def note_change(self) -> None:
        """Call this when a member has changed, other than in `_refresh`."""
        self._publish()
        self._changed.set()
        self._callbacks.poll_now()

    def limit_time(self) -> None:
        """Start the clock, for a back end that has no time limit of its own."""
        if self.seconds and not self._deadline:
            self._deadline = time.time() + self.seconds

    @property
    def _is_head_ready(self) -> bool:
        return True

    @property
    def _live(self) -> list[Member]:
        return [member for member in self.members if member.state != "lost"]

    def _next_kinds(self, count: int) -> list[NodeConfig]:
        """Lost nodes are replaced first, and then any others of the first size that are missing."""
        missing = list(self.wanted)
        for member in self.members:
            if member.kind in missing:
                missing.remove(member.kind)
        lost = [member.kind for member in self.members if member.state == "lost"]
        return [*lost, *missing, *[self.wanted[0]] * count]

    def _least_used(self, members: Sequence[Member], busy: Collection[str] | None) -> list[Member]:
        """Those that have yet to join come first, then idle ones. Among equals, the newest do."""

        def use(member: Member) -> tuple[bool, bool, bool]:
            node_id = member.node_id if self._has_started else None
            has_objects = bool(node_id and self.usage.has_objects(node_id))
            return member.state == "running", member.node_id in (busy or ()), has_objects

        return sorted(members, key=use, reverse=True)[::-1]

    async def _update(self) -> None:
        async with self._changing:
            try:
                await self._refresh()
                self._doubt = None
            except RayLabError as error:
                if error.code == "cluster_failed":
                    raise
                self._doubt = error.message
        self._publish()

    def _publish(self) -> None:
        facts, live, limit = self.facts, self._live, self.config.limit
        facts.worker_nodes = [member.record(self._doubt) for member in self.members]
        facts.progress = progress_of(facts.worker_nodes)
        facts.size = name_of([member.kind for member in live]) if live else "0"
        facts.max_nodes, facts.autoscales = limit, self.config.autoscale
        times = [self._deadline, *(member.expires_at for member in live)]
        facts.expires_at = min(filter(None, times), default=None)
        kinds = self.kinds_to_add()
        is_growing = any(member.state != "running" for member in live)
        has_room = len(live) < limit
        facts.addable = kinds if is_growing or (self.config.autoscale and has_room) else []
        facts.spare = kinds[:1] if has_room and not self.config.autoscale else []

    def kinds_to_add(self) -> list[Node]:
        return [kind_of_node(n, kind, self.config.limit) for n, kind in enumerate(self.kinds)]

    @property
    def kinds(self) -> list[NodeConfig]:
        """Each kind of node in `wanted`, once."""
        return list({repr(kind): kind for kind in self.wanted}.values())

    async def _read_versions(self) -> None:
        """Every node needs the versions of the environment that the kernels run in."""
        interpreter = self.request.interpreter
        command = [interpreter.python, "-c", _PRINT_VERSIONS]
        printed = await commands.run(command, environ=interpreter.environ)
        self.versions = Versions(*json.loads(printed.splitlines()[-1]))
