"""Get every CPU of a node, even while small tasks keep arriving.

A request for all of a node's CPUs is granted at once on an idle node and never on a busy one. So
if that hasn't started soon, a node is drained: one-CPU holders, which compete fairly with the small
tasks, take its CPUs as they come free, and the call runs beside them.
"""

import asyncio
import itertools
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .race import Options, Race, ask

_TIMEOUT = 1
"""Seconds for which the plain request is tried alone."""
_FIRST_DRAIN = 20
"""Seconds after which a drain moves to another node. It doubles, so that one finishes."""
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def _raylab_hold_cpu(broker: str, race_id: str, drain_number: int) -> None:
    ask(broker, "hold", race_id, drain_number)


_holder = ray.remote(num_cpus=1, max_retries=0)(_raylab_hold_cpu)


def with_threads(options: Options, cpus: int) -> Options:
    """Libraries read these when they load, so they are part of the worker's environment."""
    environment = dict(options.get("runtime_env") or {})
    threads = dict.fromkeys(_THREAD_VARIABLES, str(cpus))
    environment["env_vars"] = {**threads, **environment.get("env_vars", {})}
    return {**options, "runtime_env": environment}


class Drain:
    def __init__(self, broker: str, race: Race, options: Options, node: Any, number: int) -> None:
        self.node_id: str = node["NodeID"]
        self.number = number
        self.began = time.monotonic()
        self._broker, self._race = broker, race
        self._missing = int(node["Resources"]["CPU"])
        self._holders: list[Any] = []
        self._full, self._over = asyncio.Event(), asyncio.Event()
        self._pin = NodeAffinitySchedulingStrategy(self.node_id, soft=False)
        self._name = options["name"]
        # Two drains of a node would each get some CPUs and wait for ever. More than half of the
        # node's own resource serves as a lock among all drivers, which Ray frees if one dies.
        lock = {f"node:{node['NodeManagerAddress']}": 0.51}
        own = {
            "num_cpus": 0,
            "resources": {**(options.get("resources") or {}), **lock},
            "label_selector": None,
            "scheduling_strategy": self._pin,
        }
        self.entry = race.enter({**with_threads(options, self._missing), **own}, self._fill)

    async def hold(self) -> None:
        self._missing -= 1
        if not self._missing:
            self._full.set()
        await self._over.wait()

    def end(self) -> None:
        if self._race.winner != self.entry:
            self._race.withdraw(self.entry)
        self._full.set()
        self._over.set()
        while self._holders:
            ray.cancel(self._holders.pop(), recursive=False)

    async def _fill(self) -> None:
        holder = _holder.options(name=self._name, scheduling_strategy=self._pin)
        for _ in range(self._missing):
            self._holders.append(ref := holder.remote(self._broker, self._race.id, self.number))
            self._race.tell("support", ref.task_id().hex())
            asyncio.ensure_future(ref).add_done_callback(lambda ended: ended.exception())
        await self._full.wait()


class Drains:
    """A broker's drains, by race."""

    def __init__(self) -> None:
        self._drains: dict[str, Drain] = {}
        self._numbers = itertools.count()
        self._held: asyncio.Future[set[str]] | None = None
        self._held_at = 0.0

    async def hold(self, race_id: str, number: int) -> None:
        if (drain := self._drains.get(race_id)) and drain.number == number:
            await drain.hold()

    async def assist(self, broker: str, race: Race, options: Options, ids: Sequence[str]) -> None:
        """Drain one of those nodes after another until the race is won. Cancel this to end it."""
        limit, tried = _FIRST_DRAIN, []  # type: ignore[var-annotated]
        await asyncio.sleep(_TIMEOUT)
        while race.winner is None:
            drain = self._drains.get(race.id)
            if not drain or (len(ids) > 1 and time.monotonic() - drain.began > limit):
                nodes = await self._choices(ids)
                if nodes and race.winner is None:
                    limit *= 2 if drain else 1
                    self.end(race)
                    node = min(nodes, key=lambda node: tried.count(node["NodeID"]))
                    tried.append(node["NodeID"])
                    self._drains[race.id] = Drain(broker, race, options, node, next(self._numbers))
            await asyncio.sleep(0.25)
        if (drain := self._drains.get(race.id)) and drain.entry != race.winner:
            self.end(race)

    def end(self, race: Race) -> None:
        if drain := self._drains.pop(race.id, None):
            drain.end()

    async def _choices(self, ids: Sequence[str]) -> list[Any]:
        """The smallest nodes first, since each CPU costs a process."""
        if not set(ids) - {drain.node_id for drain in self._drains.values()}:
            return []
        if not self._held or (self._held.done() and time.monotonic() - self._held_at > 1):
            self._held = asyncio.ensure_future(asyncio.to_thread(_held_for_good))
            self._held_at = time.monotonic()
        held = await asyncio.shield(self._held)
        taken = held | {drain.node_id for drain in self._drains.values()}
        nodes = [n for n in ray.nodes() if n["Alive"] and n["NodeID"] in set(ids) - taken]
        return sorted(nodes, key=lambda node: node["Resources"]["CPU"])


def _held_for_good() -> set[str]:
    """Nodes on which an actor or a placement group has CPUs. A drain there would only block it."""
    nodes = set()
    with suppress(Exception):  # The cluster may have no dashboard to ask.
        from ray.util import state

        query = {"detail": True, "limit": 10_000, "timeout": 3}
        for actor in state.list_actors(filters=[("state", "=", "ALIVE")], **query):
            if actor.required_resources.get("CPU"):
                nodes.add(actor.node_id)
        for group in state.list_placement_groups(filters=[("state", "=", "CREATED")], **query):
            nodes |= {b["node_id"] for b in group.bundles if b["unit_resources"].get("CPU")}
    return nodes
