"""Find out why work waits, from its demand, the cluster's nodes, and who holds what."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement
from math import comb

from ..records.wire import CellRef
from ..records.work import (
    Actor,
    Amounts,
    ApplicationReading,
    Demand,
    GroupReport,
    Holding,
    Node,
    PlacementGroup,
)
from .blockers import Blockers, find_lack, is_from_cell
from .facts import Step, Subject, Wait
from .feasibility import (
    could_run,
    fits,
    sum_amounts,
    why_gang_impossible,
    why_group_impossible,
    why_impossible,
)
from .packing import can_place
from .pools import Pool
from .slow_starts import SlowStarts

_MOST_MIXES = 50
"""With more ways than this to mix the kinds of new node, each kind is given all of the room."""


@dataclass(frozen=True)
class ClusterSnapshot:
    """A cluster at one moment."""

    nodes: Sequence[Node] = ()
    holdings: Sequence[Holding] = ()
    actors: Mapping[str, Actor] = field(default_factory=dict)
    placement_groups: Mapping[str, PlacementGroup] = field(default_factory=dict)
    addable: Sequence[Node] = ()
    """The kinds of node that an autoscaler may add."""
    detached: Mapping[str, str] = field(default_factory=dict)
    """The command that ends each detached holder whose notebook has gone, by its id."""
    applications: ApplicationReading = field(default_factory=ApplicationReading)
    taken_at: float = 0
    spare: Sequence[Node] = ()
    """The kind of node that the user can add, if the cluster is below its limit."""
    refused: Sequence[Amounts] = ()
    """The needs for which the autoscaler has said that it has no node."""
    has_listing: bool = True
    """Whether Ray has listed the work. A new cluster takes work before its dashboard can."""
    slow_starts: SlowStarts = field(default_factory=SlowStarts, compare=False)
    """This lasts from one snapshot of a cluster to the next."""
    _held_pools: dict[str, Pool] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def holdings_by_node(self) -> dict[str | None, list[Holding]]:
        by_node: dict[str | None, list[Holding]] = {}
        for holding in self.holdings:
            by_node.setdefault(holding.node_id, []).append(holding)
        return by_node

    def pool(self, node: Node) -> Pool:
        """A node with its holdings. Take from a copy of it."""
        if node.id not in self._held_pools:
            here = [h for h in self.holdings_by_node.get(node.id, ()) if not h.placement_group]
            pool = self._held_pools[node.id] = Pool.of(node, here)
            # There are two figures for what is free, and each can be too low. Ray's own figure
            # leaves out what it reserved for a starting worker, whose task still counts as waiting.
            # The figure from the holdings misses the CPUs that a task lends out while it is blocked
            # in `ray.get`. The larger figure is right in both cases.
            if not any(holding.is_new for holding in here):  # Ray's figure may not have that yet.
                pool.free = {name: max(n, node.free.get(name, 0)) for name, n in pool.free.items()}
        return self._held_pools[node.id]

    def with_holdings(self, holdings: Sequence[Holding]) -> "ClusterSnapshot":
        """The pools of the nodes that this leaves unchanged are kept."""
        new, before = replace(self, holdings=holdings), self.holdings_by_node
        for id_, pool in self._held_pools.items():
            if new.holdings_by_node.get(id_) == before.get(id_):
                new._held_pools[id_] = pool
        return new

    @cached_property
    def holdings_by_id(self) -> dict[str, Holding]:
        return {holding.id: holding for holding in self.holdings}


class Diagnosis:
    """Explains waiting work.

    Ask about the oldest work first. Work that fits is counted as starting, and the resources that
    it takes are no longer free for the work that is asked about later.
    """

    def __init__(self, snapshot: ClusterSnapshot) -> None:
        self._snapshot = snapshot
        self._bundle_pools: dict[str, list[Pool]] = {}
        self._starting_actors: set[str] = set()

    @cached_property
    def _node_pools(self) -> list[Pool]:
        return [self._snapshot.pool(node).copy() for node in self._snapshot.nodes]

    def take_running(self, group: GroupReport) -> None:
        """Takes the resources of running calls on the broker, which only Ray's lists place."""
        if group.counts.running and group.demand.kind != "plain" and not group.actor_id:
            self._place(group.demand, group.counts.running, None)

    def tasks(self, group: GroupReport, cell: CellRef | None = None) -> list[Wait]:
        """Returns waits whose counts add up to the group's waiting tasks."""
        if not group.counts.waiting:
            return []
        subject = Subject("task", group.name)
        if group.demand.is_unknown:
            return [Wait(Step("unknown"), group.counts.waiting, subject=subject)]
        impossible = None if group.actor_id else self._why_impossible(group.demand)
        if impossible:
            return [replace(impossible, count=group.counts.waiting, subject=subject)]
        waits = [Wait(Step("arguments"), group.blocked)] if group.blocked else []
        ready = group.counts.waiting - group.blocked
        if ready and group.actor_id:
            waits.append(replace(self._actor_call(group, cell), count=ready))
        elif ready:
            diagnosis = self._without_own_reservations(group, cell)
            waits += diagnosis._place(group.demand, ready, cell, set(group.ancestors))
        if not group.actor_id:
            started = group.counts.total - group.counts.waiting
            waits = [self._unless_overdue(wait, _key(cell, group), started) for wait in waits]
        return [replace(wait, subject=subject) for wait in waits]

    def actor(self, actor: Actor, cell: CellRef | None = None) -> Wait:
        """Explains an actor that is not alive yet."""
        subject = Subject("actor", actor.name)
        # A starting actor is remembered, so that its resources are subtracted only once. Any other
        # is explained again each time, because its holders are described relative to `cell`.
        if actor.id not in self._starting_actors:
            wait = self._place(actor.demand, 1, cell)[0]
            if wait.reason != "starting":
                return replace(wait, count=0, subject=subject)
            self._starting_actors.add(actor.id)
        demand = actor.demand
        cause = _new_worker(demand) if demand.environment else Step("actor_starting", actor.name)
        wait = Wait(cause, subject=subject)
        return wait if actor.is_busy else self._unless_overdue(wait, actor.id, 0)

    def placement_group(self, group: PlacementGroup, cell: CellRef | None = None) -> Wait:
        pools, snapshot = self._node_pools, self._snapshot
        if impossible := why_group_impossible(group.bundles, group.strategy, snapshot.nodes):
            wait = Wait(impossible)
            if self._fits_with(group, snapshot.addable):
                wait = Wait(self._new_node)
            elif self._fits_with(group, snapshot.spare):
                wait = Wait(Step("more_nodes"), can_add_node=True)
        elif can_place(group.bundles, group.strategy, [pool.free for pool in pools]):
            wait = Wait(Step("group_reservation"))
        else:

            def fits_without(ids: Collection[str]) -> bool:
                free = [pool.without(ids).free for pool in pools]
                return bool(can_place(group.bundles, group.strategy, free))

            lack = find_lack(sum_amounts(group.bundles), pools)
            wait = Blockers([lack], cell, fits_without, snapshot.detached).wait()
            wait = replace(wait, can_add_node=bool(snapshot.spare))
        return replace(wait, subject=Subject(group.form, group.label))

    def _unless_overdue(self, wait: Wait, work: Hashable, started: int) -> Wait:
        """Packages and an actor's arguments may rightly take long, so only a failure is told."""
        if wait.reason != "starting" or not self._snapshot.has_listing:
            return wait
        cause = self._snapshot.slow_starts.explain(work, started, self._snapshot.taken_at)
        if cause and (cause.reason == "no_worker" or wait.cause == Step("new_worker")):
            return replace(wait, cause=cause)
        return wait

    def _without_own_reservations(self, group: GroupReport, cell: CellRef | None) -> "Diagnosis":
        """Leaves out what the broker reserved for the cell's tasks, since it doesn't block them."""
        if group.demand.kind == "plain":
            return self
        others = [
            holding
            for holding in self._snapshot.holdings
            if not (holding.is_preparing and is_from_cell(holding.holder, cell))
        ]
        if len(others) == len(self._snapshot.holdings):
            return self
        return Diagnosis(replace(self._snapshot, holdings=others))

    def _actor_call(self, group: GroupReport, cell: CellRef | None) -> Wait:
        actor = self._snapshot.actors.get(group.actor_id or "")
        if actor and actor.state == "pending":
            wait = self.actor(actor, cell)
            is_starting = wait.cause == Step("actor_starting", actor.name)
            return Wait(Step("call_before_start", actor.name)) if is_starting else wait
        name = actor.name if actor else group.name.partition(".")[0]
        if group.demand.kind == "gang":
            return Wait(Step("call_on_group", name))
        if actor and actor.state == "restarting":
            return Wait(Step("call_before_restart", name))
        # The actors of a pool are between calls at different moments. All count as busy if one of
        # their class is, so that the calls on the whole pool are merged into one line.
        if any(other.is_busy and other.name == name for other in self._snapshot.actors.values()):
            return Wait(Step("call_behind_others", name))
        return Wait(Step("call_queued", name))

    def _why_impossible(self, demand: Demand) -> Wait | None:
        snapshot = self._snapshot
        if group := snapshot.placement_groups.get(demand.placement_group or ""):
            wait = self.placement_group(group) if group.state == "pending" else None
            return wait if wait and wait.reason == "infeasible" else None
        if self._can_scale(demand) or not (impossible := why_impossible(demand, snapshot.nodes)):
            return None
        is_too_large = demand.ranks and why_gang_impossible(demand, snapshot.nodes, snapshot.spare)
        if _could_run_on_any(demand, snapshot.spare) and not is_too_large:
            return Wait(Step("more_nodes"), can_add_node=True)
        return Wait(impossible)

    @property
    def _new_node(self) -> Step:
        return Step("any_node" if any(n.is_any for n in self._snapshot.addable) else "new_node")

    def _can_scale(self, demand: Demand) -> bool:
        """Whether a node that could run the demand may be added without the user's help."""
        snapshot = self._snapshot
        return demand.resources not in snapshot.refused and _could_run_on_any(
            demand, snapshot.addable
        )

    def _fits_with(self, group: PlacementGroup, kinds: Sequence[Node]) -> bool:
        """Whether adding nodes of those kinds could make room for a group."""
        nodes = self._snapshot.nodes
        workers = sum(bool(node.total.get("CPU")) for node in nodes)
        # A group never needs more new nodes than it has bundles. The limit counts all kinds.
        room = min([len(group.bundles), *(k.most - workers for k in kinds if k.most is not None)])
        if room <= 0 or not kinds:
            return False
        mixes: Iterable[Sequence[Node]] = combinations_with_replacement(kinds, room)
        if room == len(group.bundles) or comb(len(kinds) + room - 1, room) > _MOST_MIXES:
            mixes = [[*kinds] * room]
        bundles, strategy = group.bundles, group.strategy
        return any(not why_group_impossible(bundles, strategy, [*nodes, *mix]) for mix in mixes)

    def _place(
        self, demand: Demand, count: int, cell: CellRef | None, ancestors: Collection[str] = ()
    ) -> list[Wait]:
        """Takes resources for as many of `count` requests as fit, and explains the others."""
        if impossible := self._why_impossible(demand):
            return [replace(impossible, count=count)]
        group = self._snapshot.placement_groups.get(demand.placement_group or "")
        if group and group.state == "pending":
            return [replace(self.placement_group(group, cell), count=count)]
        choices = []
        for option in demand.alternatives or [demand]:
            if pools := self._candidates(option):
                choices.append((option.resources, pools))
        if not choices:
            # It waits for a new node, or for Ray to list its placement group.
            return [Wait(self._new_node if self._can_scale(demand) else _new_worker(demand), count)]
        ranks = demand.ranks or 1
        room = sum(pool.room(need, count * ranks) for need, pools in choices for pool in pools)
        starting = min(count, room // ranks)
        unplaced = starting * ranks
        for need, pools in choices:
            for pool in pools:
                taken = pool.room(need, unplaced)
                pool.take(need, taken)
                unplaced -= taken
        # Alternatives may compete for one resource, so their room may have been counted twice.
        starting -= unplaced // ranks
        waits = [Wait(_new_worker(demand), starting)] if starting else []
        if starting < count:

            def fits_without(ids: Collection[str]) -> bool:
                rooms = (p.without(ids).room(need, ranks) for need, pools in choices for p in pools)
                return sum(rooms) >= ranks

            lacks = [find_lack(need, pools, ranks) for need, pools in choices]
            blockers = Blockers(lacks, cell, fits_without, self._snapshot.detached, ancestors)
            # The holders are named even if a node could be added, since the autoscaler may already
            # be at its limit.
            may_scale = self._can_scale(demand) and self._new_node.kind == "new_node"
            busy = blockers.wait(demand.kind, may_scale)
            can_add_node = _could_run_on_any(demand, self._snapshot.spare)
            waits.append(replace(busy, count=count - starting, can_add_node=can_add_node))
        return waits

    def _candidates(self, demand: Demand) -> list[Pool]:
        if not demand.placement_group:
            return [pool for pool in self._node_pools if could_run(demand, pool.node)]
        group = self._snapshot.placement_groups.get(demand.placement_group)
        if not group:
            return []
        if group.id not in self._bundle_pools:
            self._bundle_pools[group.id] = self._bundles(group)
        return [
            pool
            for index, pool in enumerate(self._bundle_pools[group.id])
            if demand.bundle_index in (-1, index) and fits(demand.resources, pool.node.total)
        ]

    def _bundles(self, group: PlacementGroup) -> list[Pool]:
        pools = [Pool.of(Node(id=group.id, total=bundle)) for bundle in group.bundles]
        inside = [h for h in self._snapshot.holdings if h.placement_group == group.id]
        # Ray doesn't say which bundle a task got if it would take any. Such tasks are assigned
        # last, to the first bundle that still has room.
        for holding in sorted(inside, key=lambda holding: holding.bundle_index < 0):
            held = holding.holder.resources
            choices = pools if holding.bundle_index < 0 else [pools[holding.bundle_index]]
            pool = next((pool for pool in choices if fits(held, pool.free)), choices[0])
            pool.hold(holding.holder)
        return pools


def _key(cell: CellRef | None, group: GroupReport) -> Hashable:
    return cell and (cell.kernel_id, cell.path, cell.execution_count), group.name


def _could_run_on_any(demand: Demand, nodes: Sequence[Node]) -> bool:
    options = () if demand.placement_group else demand.alternatives or [demand]
    return any(could_run(option, node) for option in options for node in nodes)


def _new_worker(demand: Demand) -> Step:
    if environment := demand.environment:
        return Step("new_environment", environment.tool, environment.packages)
    return Step("new_worker")
