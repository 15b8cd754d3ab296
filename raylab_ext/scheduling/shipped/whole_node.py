"""Reserve every CPU of a node, even while small tasks keep arriving.

Ray grants a request for all of a node's CPUs at once on an idle node, and never on a node that
stays busy. If the request has not started soon, a node is therefore drained: placeholder tasks of
one CPU each take its CPUs as they become free. Once they hold all of them, the call runs on that
node without reserving any CPU itself.

A raylet groups waiting tasks into scheduling classes by what they ask for. It passes over a class
that runs more than its share, and serves the others in an arbitrary order that changes only with
the set of classes. So each placeholder is in a class of its own, and a drain that is slow adds
spare ones. Otherwise a stream of small tasks could keep the last CPU for ever.
"""

import asyncio
import itertools
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...ray_internals.core_calls import cancel_soon
from .race import Options, Race, call_broker

_DRAIN_DELAY = 1
"""How many seconds the plain request is given before a node is drained."""
_FIRST_DRAIN_TIMEOUT = 20
"""After this many seconds a drain is given up for one on another node.

The timeout doubles each time, so that some drain finishes in the end.
"""
_SPARE_HOLDERS = 30
"""The most placeholders that a drain submits beyond one for each CPU."""
_SPARE_INTERVAL = 0.25
"""How many seconds a drain waits before each spare placeholder."""
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def _raylab_hold_cpu(broker: str, race_id: str, drain_number: int) -> None:
    call_broker(broker, "hold_cpu", race_id, drain_number)


_cpu_holder = ray.remote(num_cpus=1, max_retries=0)(_raylab_hold_cpu)


def _raylab_find_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


async def for_new_node(options: Options) -> Options:
    """Wait until the cluster has a node for a task, and return the request for all its CPUs."""
    names = ("num_gpus", "memory", "resources", "accelerator_type", "label_selector")
    needs = {name: options[name] for name in names if name in options}
    finding = ray.remote(num_cpus=1, **needs)(_raylab_find_node).remote()
    try:
        node_id = await finding
    except asyncio.CancelledError:
        cancel_soon(finding)
        raise
    cpus = next(node["Resources"]["CPU"] for node in ray.nodes() if node["NodeID"] == node_id)
    return {
        **options,
        "num_cpus": int(cpus),
        "label_selector": {"ray.io/node-id": f"in({node_id})"},
    }


def with_thread_counts(options: Options, cpus: int) -> Options:
    """Sets how many threads numerical libraries use.

    They read these variables when they load, so the variables must be in the worker's environment.
    """
    environment = dict(options.get("runtime_env") or {})
    threads = dict.fromkeys(_THREAD_VARIABLES, str(cpus))
    environment["env_vars"] = {**threads, **environment.get("env_vars", {})}
    return {**options, "runtime_env": environment}


class Drain:
    """One attempt to collect all the CPUs of one node for a call."""

    def __init__(self, broker: str, race: Race, options: Options, node: Any, number: int) -> None:
        self.node_id: str = node["NodeID"]
        self.number = number
        self.started_at = time.monotonic()
        self._broker, self._race = broker, race
        self._missing_cpus = int(node["Resources"]["CPU"])
        self._holders: list[Any] = []
        self._has_all_cpus, self._ended = asyncio.Event(), asyncio.Event()
        self._affinity = NodeAffinitySchedulingStrategy(self.node_id, soft=False)
        self._name = options["name"]
        # Two drains of one node would each get some of its CPUs and wait for ever. Reserving more
        # than half of the node's `node:<address>` resource prevents that. It acts as a lock among
        # all drivers, and Ray frees it if its owner dies.
        lock = {f"node:{node['NodeManagerAddress']}": 0.51}
        overrides = {
            "num_cpus": 0,
            "resources": {**(options.get("resources") or {}), **lock},
            "label_selector": None,
            "scheduling_strategy": self._affinity,
        }
        self.request = race.submit(
            {**with_thread_counts(options, self._missing_cpus), **overrides}, self._collect_cpus
        )

    async def hold_cpu(self) -> None:
        """Counts a placeholder task that has started, and keeps it waiting until the end."""
        self._missing_cpus -= 1
        if not self._missing_cpus:
            self._has_all_cpus.set()
        await self._ended.wait()

    def end(self) -> None:
        if self._race.winner != self.request:
            self._race.cancel_request(self.request)
        self._has_all_cpus.set()
        self._ended.set()
        while self._holders:
            cancel_soon(self._holders.pop(), recursive=False)

    async def _collect_cpus(self) -> None:
        for _ in range(self._missing_cpus):
            self._submit_holder()
        for _ in range(_SPARE_HOLDERS):
            with suppress(TimeoutError):
                async with asyncio.timeout(_SPARE_INTERVAL):
                    await self._has_all_cpus.wait()
            if self._has_all_cpus.is_set():
                return
            self._submit_holder()
        await self._has_all_cpus.wait()

    def _submit_holder(self) -> None:
        ref = _cpu_holder.options(
            name=self._name,
            scheduling_strategy=self._affinity,
            # Every node matches this selector, which only sets the scheduling class apart.
            label_selector={"raylab.io/unused": f"!{len(self._holders)}"},
        ).remote(self._broker, self._race.id, self.number)
        self._holders.append(ref)
        self._race.report("support", ref.task_id().hex())
        asyncio.ensure_future(ref).add_done_callback(lambda ended: ended.exception())


class DrainManager:
    """Chooses the nodes that a broker drains. Each race has at most one drain at a time."""

    def __init__(self) -> None:
        self._drains: dict[str, Drain] = {}
        self._numbers = itertools.count()
        self._excluded: asyncio.Future[set[str]] | None = None
        self._excluded_at = 0.0

    async def hold_cpu(self, race_id: str, number: int) -> None:
        drain = self._drains.get(race_id)
        if drain and drain.number == number:
            await drain.hold_cpu()

    async def drain_until_won(
        self, broker: str, race: Race, options: Options, node_ids: Sequence[str]
    ) -> None:
        """Drains one of the nodes after another, until the race is won or this is cancelled."""
        timeout = _FIRST_DRAIN_TIMEOUT
        tried: list[str] = []
        await asyncio.sleep(_DRAIN_DELAY)
        while race.winner is None:
            drain = self._drains.get(race.id)
            if not drain or (len(node_ids) > 1 and time.monotonic() - drain.started_at > timeout):
                nodes = await self._drainable_nodes(node_ids)
                if nodes and race.winner is None:
                    if drain:
                        timeout *= 2
                    self.end(race)
                    node = min(nodes, key=lambda node: tried.count(node["NodeID"]))
                    tried.append(node["NodeID"])
                    self._drains[race.id] = Drain(broker, race, options, node, next(self._numbers))
            await asyncio.sleep(0.25)
        drain = self._drains.get(race.id)
        if drain and drain.request != race.winner:
            self.end(race)

    def end(self, race: Race) -> None:
        if drain := self._drains.pop(race.id, None):
            drain.end()

    async def _drainable_nodes(self, node_ids: Sequence[str]) -> list[Any]:
        """Returns the smallest nodes first, since holding each CPU takes a worker process."""
        if not set(node_ids) - {drain.node_id for drain in self._drains.values()}:
            return []
        if not self._excluded or (
            self._excluded.done() and time.monotonic() - self._excluded_at > 1
        ):
            self._excluded = asyncio.ensure_future(asyncio.to_thread(_nodes_with_lasting_holders))
            self._excluded_at = time.monotonic()
        held = await asyncio.shield(self._excluded)
        unavailable = held | {drain.node_id for drain in self._drains.values()}
        nodes = [
            n for n in ray.nodes() if n["Alive"] and n["NodeID"] in set(node_ids) - unavailable
        ]
        return sorted(nodes, key=lambda node: node["Resources"]["CPU"])


def _nodes_with_lasting_holders() -> set[str]:
    """Returns the nodes on which an actor or a placement group has CPUs.

    A drain would never finish on such a node, and would only block other work there.
    """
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
