"""Find out why work waits, from its demand, the cluster's nodes, and who holds what."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from . import facts
from .facts import Subject, Wait
from .feasibility import (
    EPSILON,
    can_place,
    could_run,
    fits,
    in_order,
    room_for,
    subtract,
    sum_amounts,
    why_group_impossible,
    why_impossible,
)
from .wire import CellRef, Holder
from .work import Actor, Amounts, Demand, GroupReport, Holding, Kind, Node, PlacementGroup, is_shown

_NAMED_HOLDERS = 3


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


@dataclass
class _Pool:
    """A node or a placement group's bundle, from which work takes its resources."""

    node: Node
    free: Amounts
    holders: list[Holder]
    cards: list[float]
    """The free fraction of each GPU. A request for a fraction must fit on a single GPU."""

    def room(self, need: Amounts, most: int) -> int:
        if gpus := need.get("GPU"):
            pieces = sum(int((free + EPSILON) // min(1, gpus)) for free in self.cards)
            most = min(most, int(pieces // max(1, gpus)))
        return room_for(need, self.free, most)

    def take(self, need: Amounts, times: int = 1, slots: Sequence[int] = ()) -> None:
        """Subtracts a need, `times` times.

        `slots` says which GPUs it is on. Without them it goes on the fullest GPUs that have room,
        which is how Ray chooses.
        """
        self.free = subtract(self.free, need, times)
        gpus = need.get("GPU", 0)
        share = min(1, gpus)
        for piece in range(times * math.ceil(gpus)):
            fitting = [slot for slot, free in enumerate(self.cards) if free + EPSILON >= share]
            if piece < len(slots) and slots[piece] in fitting:
                self.cards[slots[piece]] -= share
            elif fitting:
                self.cards[min(fitting, key=lambda slot: self.cards[slot])] -= share


class _Lack(NamedTuple):
    resource: str
    amount: float
    holders: list[Holder]


class Diagnosis:
    """Explains waiting work.

    Ask about the oldest work first. Work that fits is counted as starting, and the resources that
    it takes are no longer free for the work that is asked about later.
    """

    def __init__(self, snapshot: ClusterSnapshot) -> None:
        self._snapshot = snapshot
        self._pools: dict[str | None, list[_Pool]] = {None: []}
        self._starting_actors: set[str] = set()
        for node in snapshot.nodes:
            here = [h for h in snapshot.holdings if h.node_id == node.id and not h.placement_group]
            pool = _pool(node, here)
            # There are two figures for what is free, and each can be too low. Ray's own figure
            # leaves out what it reserved for a starting worker, whose task still counts as waiting.
            # The figure from the holdings misses the CPUs that a task lends out while it is blocked
            # in `ray.get`. The larger figure is right in both cases.
            pool.free = {name: max(n, node.free.get(name, 0)) for name, n in pool.free.items()}
            self._pools[None].append(pool)

    def tasks(self, group: GroupReport, cell: CellRef | None = None) -> list[Wait]:
        """Returns waits whose counts add up to the group's waiting tasks."""
        if not group.counts.waiting:
            return []
        subject = Subject("task", group.name)
        impossible = None if group.actor_id else self._why_impossible(group.demand)
        if impossible:
            return [Wait(impossible, group.counts.waiting, subject=subject)]
        waits = [Wait("arguments", group.blocked)] if group.blocked else []
        ready = group.counts.waiting - group.blocked
        if ready and group.actor_id:
            waits.append(replace(self._actor_call(group, cell), count=ready))
        elif ready:
            waits += self._without_own_reservations(group, cell)._place(group.demand, ready, cell)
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
        return Wait(facts.ActorStarting(actor.name), subject=subject)

    def placement_group(self, group: PlacementGroup, cell: CellRef | None = None) -> Wait:
        pools, snapshot = self._pools[None], self._snapshot
        if impossible := why_group_impossible(group.bundles, group.strategy, snapshot.nodes):
            wait = Wait("new_node") if self._can_scale_for_group(group) else Wait(impossible)
        elif can_place(group.bundles, group.strategy, [pool.free for pool in pools]):
            wait = Wait("group_reservation")
        else:
            wait = _busy([_lack(sum_amounts(group.bundles), pools)], cell, snapshot)
        return replace(wait, subject=Subject(group.form, group.label))

    def _without_own_reservations(self, group: GroupReport, cell: CellRef | None) -> "Diagnosis":
        """Leaves out what the broker reserved for the cell's tasks, since it doesn't block them."""
        others = [
            holding
            for holding in self._snapshot.holdings
            if not (holding.is_preparing and _is_from_cell(holding.holder, cell))
        ]
        if group.demand.kind == "plain" or len(others) == len(self._snapshot.holdings):
            return self
        return Diagnosis(replace(self._snapshot, holdings=others))

    def _actor_call(self, group: GroupReport, cell: CellRef | None) -> Wait:
        actor = self._snapshot.actors.get(group.actor_id or "")
        if actor and actor.state == "pending":
            wait = self.actor(actor, cell)
            if wait.reason != "starting":
                return wait
            return Wait(facts.CallQueued(actor.name, "starting"))
        name = actor.name if actor else group.name.partition(".")[0]
        if group.demand.kind == "gang":
            return Wait(facts.CallQueued(name, "group"))
        if actor and actor.state == "restarting":
            return Wait(facts.CallQueued(name, "restarting"))
        # The actors of a pool are between calls at different moments. All count as busy if one of
        # their class is, so that the calls on the whole pool are merged into one line.
        if any(other.is_busy and other.name == name for other in self._snapshot.actors.values()):
            return Wait(facts.CallQueued(name, "busy"))
        return Wait(facts.CallQueued(name, "alive"))

    def _why_impossible(self, demand: Demand) -> facts.Impossible | None:
        group = self._snapshot.placement_groups.get(demand.placement_group or "")
        if not group:
            return None if self._can_scale(demand) else why_impossible(demand, self._snapshot.nodes)
        if group.state != "pending":
            return None
        cause = self.placement_group(group).cause
        return cause if isinstance(cause, facts.Impossible) else None

    def _can_scale(self, demand: Demand) -> bool:
        """Whether an autoscaler may add a node that could run the demand."""
        if demand.placement_group:
            return False
        options = demand.alternatives or [demand]
        return any(could_run(option, node) for option in options for node in self._snapshot.addable)

    def _can_scale_for_group(self, group: PlacementGroup) -> bool:
        if not self._snapshot.addable:
            return False
        # A group never needs more new nodes of one kind than it has bundles.
        added = list(self._snapshot.addable) * len(group.bundles)
        supplies = [node.total for node in [*self._snapshot.nodes, *added]]
        return can_place(group.bundles, group.strategy, supplies)

    def _place(self, demand: Demand, count: int, cell: CellRef | None) -> list[Wait]:
        """Takes resources for as many of `count` requests as fit, and explains the others."""
        if impossible := self._why_impossible(demand):
            return [Wait(impossible, count)]
        group = self._snapshot.placement_groups.get(demand.placement_group or "")
        if group and group.state == "pending":
            return [replace(self.placement_group(group, cell), count=count)]
        choices = []
        for option in demand.alternatives or [demand]:
            if pools := self._candidates(option):
                choices.append((option.resources, pools))
        if not choices:
            # It waits for a new node, or for Ray to list its placement group.
            return [Wait("new_node" if self._can_scale(demand) else "new_worker", count)]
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
        waits = [Wait("new_worker", starting)] if starting else []
        if starting < count:
            lacks = [_lack(need, pools, ranks) for need, pools in choices]
            # The holders are named even if a node could be added, since the autoscaler may already
            # be at its limit.
            busy = _busy(lacks, cell, self._snapshot, demand.kind, self._can_scale(demand))
            waits.append(replace(busy, count=count - starting))
        return waits

    def _candidates(self, demand: Demand) -> list[_Pool]:
        if not demand.placement_group:
            return [pool for pool in self._pools[None] if could_run(demand, pool.node)]
        group = self._snapshot.placement_groups.get(demand.placement_group)
        if not group:
            return []
        if group.id not in self._pools:
            self._pools[group.id] = self._bundles(group)
        return [
            pool
            for index, pool in enumerate(self._pools[group.id])
            if demand.bundle_index in (-1, index) and fits(demand.resources, pool.node.total)
        ]

    def _bundles(self, group: PlacementGroup) -> list[_Pool]:
        pools = [_pool(Node(id=group.id, total=bundle), []) for bundle in group.bundles]
        inside = [h for h in self._snapshot.holdings if h.placement_group == group.id]
        # Ray doesn't say which bundle a task got if it would take any. Such tasks are assigned
        # last, to the first bundle that still has room.
        for holding in sorted(inside, key=lambda holding: holding.bundle_index < 0):
            held = holding.holder.resources
            choices = pools if holding.bundle_index < 0 else [pools[holding.bundle_index]]
            pool = next((pool for pool in choices if fits(held, pool.free)), choices[0])
            pool.take(held)
            pool.holders.append(holding.holder)
        return pools


def merge_holders(holders: Iterable[Holder]) -> list[Holder]:
    """Merges the tasks of each function and cell, and the bundles of each placement group."""
    merged: dict[object, Holder] = {}
    seen = set()
    for holder in holders:
        cell = holder.cell and (holder.cell.kernel_id, holder.cell.cell_id)
        key = (holder.label, cell) if holder.kind == "task" else holder.id
        if known := merged.get(key):
            resources = sum_amounts([known.resources, holder.resources])
            count = known.count if holder.id in seen else known.count + 1
            holder = known.model_copy(update={"count": count, "resources": resources})
        merged[key] = holder
        seen.add(holder.id)
    return list(merged.values())


def _pool(node: Node, holdings: Sequence[Holding]) -> _Pool:
    whole, fraction = divmod(node.total.get("GPU", 0), 1)
    cards = [1.0] * int(whole)
    if fraction:  # A bundle may have a fraction of a GPU.
        cards.append(fraction)
    pool = _Pool(node, node.total, [holding.holder for holding in holdings], cards)
    # Holdings whose GPUs are known go first, so that the others are fitted around them.
    for holding in sorted(holdings, key=lambda holding: "GPU" not in holding.slots):
        pool.take(holding.holder.resources, slots=holding.slots.get("GPU", ()))
    return pool


def _lack(need: Amounts, pools: Sequence[_Pool], ranks: int = 1) -> _Lack:
    """Finds the scarcest resource of a need. CPUs are chosen last among equally scarce ones."""

    def scarcity(name: str) -> tuple[int, bool]:
        return sum(p.room({name: need[name]}, ranks) for p in pools), name == "CPU"

    name = min(filter(is_shown, in_order(need)), key=scarcity, default=next(iter(need)))
    holders = [holder for pool in pools for holder in pool.holders if holder.resources.get(name)]
    return _Lack(name, need[name] * ranks, holders)


def _busy(
    lacks: Sequence[_Lack],
    cell: CellRef | None,
    snapshot: ClusterSnapshot,
    kind: Kind = "plain",
    may_scale: bool = False,
) -> Wait:
    # Several alternatives may lack what the same holder has, and it must be counted only once.
    holders = merge_holders({id(h): h for lack in lacks for h in lack.holders}.values())
    # Holders that will never end by themselves come first: idle actors, then all but tasks.
    holders.sort(key=lambda holder: (not holder.idle, holder.kind == "task"))
    alike: dict[facts.HolderGroup, list[Holder]] = {}
    for holder in holders:
        is_idle = holder.idle and holder.kind == "actor"
        key = facts.HolderGroup(Subject(holder.form, holder.label), is_idle, _origin(holder, cell))
        alike.setdefault(key, []).append(holder)
    groups = list(alike.items())
    amounts = dict.fromkeys(facts.Amount.rounded(lack.resource, lack.amount) for lack in lacks)
    busy = facts.Busy(
        # Alternatives that lack the same resource read like a plain request, and merge with one.
        kind="plain" if kind == "any_of" else kind,
        lacks=() if kind == "whole_node" else tuple(amounts),
        held_by=tuple(
            replace(group, count=sum(holder.count for holder in members))
            for group, members in groups[:_NAMED_HOLDERS]
        ),
        more_holders=sum(len(members) for _, members in groups[_NAMED_HOLDERS:]),
        way_out=_way_out(holders, lacks[0].resource, cell, snapshot.detached),
        may_scale=may_scale,
    )
    return Wait(busy, holders=holders[:_NAMED_HOLDERS])


def _way_out(
    holders: Sequence[Holder], resource: str, cell: CellRef | None, detached: Mapping[str, str]
) -> facts.WayOut | None:
    """Returns None if the cell waits only for its own work, or for work that is starting."""
    is_only_holder = len(holders) == 1
    if any(holder.releasable for holder in holders):
        has_gpu_actor = any(h.kind == "actor" and "GPU" in h.resources for h in holders)
        return facts.Release(is_only_holder, resource == "CPU" and has_gpu_actor)
    for holder in holders:
        if holder.id in detached:
            return facts.EndDetached(is_only_holder, detached[holder.id])
    if all(_is_from_cell(holder, cell) for holder in holders):
        return None
    return facts.WaitOrCancel()


def _is_from_cell(holder: Holder, cell: CellRef | None) -> bool:
    if not (cell and holder.cell):
        return False
    return (holder.cell.kernel_id, holder.cell.cell_id) == (cell.kernel_id, cell.cell_id)


def _origin(holder: Holder, cell: CellRef | None) -> facts.Origin:
    if not holder.cell:
        return facts.Origin("other_job")
    if _is_from_cell(holder, cell):
        return facts.Origin("this_cell")
    if holder.cell.execution_count is None:
        return facts.Origin("notebook", path=holder.cell.path)
    if cell and cell.kernel_id == holder.cell.kernel_id:
        return facts.Origin("other_cell", holder.cell.execution_count)
    return facts.Origin("other_cell", holder.cell.execution_count, holder.cell.path)
