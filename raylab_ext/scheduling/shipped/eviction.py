"""Choose the idle loaded workers that must end, because other work waits for what they hold."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...ray_internals.worker.waiting_requests import Request

Amounts = Mapping[str, float]
_EPSILON = 1e-5


class Place(NamedTuple):
    """Where a worker runs, and what it holds there."""

    node_id: str
    resources: Amounts
    gpus: Collection[int] = ()


@dataclass
class NodeRoom:
    id: str
    total: Amounts
    free: Amounts
    labels: Mapping[str, str] = field(default_factory=dict)


def choose_evicted(
    requests: Sequence[Request],
    nodes: Sequence[NodeRoom],
    idle: Mapping[str, Place],
    evicted: Iterable[Place] = (),
) -> list[str]:
    """Returns the ids of as few workers as will serve the requests.

    Args:
        idle: By id, with the worker that has been idle longest first.
        evicted: Workers that ended so recently that the requests which they served may still be
            listed.
    """
    plan = _Plan(nodes, idle, evicted)
    impossible = {request.group for request in requests if not plan.nodes_for(request)}
    for group in {request.group for request in requests} - {None}:
        if not _could_ever_fit([request for request in requests if request.group == group], nodes):
            impossible.add(group)
    for request in requests:
        if request.group is None or request.group not in impossible:
            for _ in range(request.amount):
                if not plan.serve(request):
                    break
    return [id_ for id_ in idle if id_ not in plan.idle]


class _Plan:
    def __init__(
        self, nodes: Sequence[NodeRoom], idle: Mapping[str, Place], evicted: Iterable[Place]
    ) -> None:
        self.idle = dict(idle)
        self._nodes = nodes
        self._free = {node.id: dict(node.free) for node in nodes}
        self._freed: dict[str, set[str]] = {node.id: set() for node in nodes}
        """The resources of each node that evictions have freed some of."""
        self._spread: set[tuple[str | None, str]] = set()
        for place in evicted:
            if place.node_id in self._free:
                self._release(place)

    def nodes_for(self, request: Request) -> list[str]:
        """The nodes that could run a request if they were idle. Its own comes first."""
        ids = [
            node.id
            for node in self._nodes
            if _fits(request.needs, node.total) and _matches(request, node.labels)
            if (request.group, node.id) not in self._spread
        ]
        return sorted(ids, key=lambda id_: id_ != request.node_id)

    def serve(self, request: Request) -> bool:
        """Makes room for one instance of a request. Returns False if that is not possible."""
        nodes = self.nodes_for(request)
        roomy = [node for node in nodes if self._has_room(request, node)]
        # Ray would have moved a request to any node with room, unless it is tied to its own node.
        made = [node for node in roomy if node == request.node_id or self._freed[node]]
        if made or (roomy and request.node_id not in nodes):
            return self._take(request, (made or roomy)[0])
        for node in nodes[:1] if roomy else nodes:
            while not self._has_room(request, node) and self._evict_one(request, node):
                pass
            if self._has_room(request, node):
                return self._take(request, node)
        return False

    def _lacks(self, request: Request, node: str) -> set[str]:
        free = self._free[node]
        lacks = {
            name for name, need in request.needs.items() if need > free.get(name, 0) + _EPSILON
        }
        gpus = {name for name in request.needs if name.startswith("GPU")}
        # What a node has free may be parts of several GPUs, which can't serve one request.
        if not lacks and node == request.node_id and not self._freed[node] & gpus:
            places = (place for place in self.idle.values() if place.node_id == node)
            return {name for place in places for name in gpus if place.resources.get(name, 0) % 1}
        return lacks

    def _has_room(self, request: Request, node: str) -> bool:
        return not self._lacks(request, node)

    def _evict_one(self, request: Request, node: str) -> bool:
        lacks = self._lacks(request, node)
        here = {id_: place for id_, place in self.idle.items() if place.node_id == node}
        first = next((id_ for id_, place in here.items() if lacks & {*place.resources}), None)
        if first is None:
            return False
        needs_whole_gpus = any(
            name.startswith("GPU") and request.needs[name] >= 1 for name in lacks
        )
        for id_, place in here.items():
            if id_ == first or (needs_whole_gpus and {*place.gpus} & {*here[first].gpus}):
                self._release(self.idle.pop(id_))
        return True

    def _release(self, place: Place) -> None:
        free = self._free[place.node_id]
        for name, amount in place.resources.items():
            free[name] = free.get(name, 0) + amount
        self._freed[place.node_id] |= {*place.resources}

    def _take(self, request: Request, node: str) -> bool:
        for name, amount in request.needs.items():
            self._free[node][name] = self._free[node].get(name, 0) - amount
        if request.is_spread:
            self._spread.add((request.group, node))
        return True


def _fits(needs: Amounts, supply: Amounts) -> bool:
    return all(need <= supply.get(name, 0) + _EPSILON for name, need in needs.items())


def _matches(request: Request, labels: Mapping[str, str]) -> bool:
    return not request.selectors or any(
        all((labels.get(name) in values) == is_in for name, is_in, values in selector)
        for selector in request.selectors
    )


def _could_ever_fit(bundles: Sequence[Request], nodes: Sequence[NodeRoom]) -> bool:
    needs, total = Counter[str](), Counter[str]()
    for bundle in bundles:
        needs.update(bundle.needs)
    for node in nodes:
        total.update(node.total)
    return _fits(needs, total) and not (bundles[0].is_spread and len(bundles) > len(nodes))
