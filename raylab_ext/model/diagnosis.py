"""Why work waits: a pure function of its demand, the nodes and who holds what."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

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
from .holders import make_holder
from .units import format_amount
from .wire import CellRef, Holder, Reason, Waiting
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
    """A node, or a placement group's bundles: somewhere that work draws resources from."""

    node: Node
    free: Amounts
    holders: list[Holder]
    cards: list[float]
    """What each GPU has free. A share must fit on one card, and a whole GPU needs all of one."""

    def room(self, need: Amounts, most: int) -> int:
        if gpus := need.get("GPU"):
            pieces = sum(int((free + EPSILON) // min(1, gpus)) for free in self.cards)
            most = min(most, int(pieces // max(1, gpus)))
        return room_for(need, self.free, most)

    def take(self, need: Amounts, times: int = 1, slots: Sequence[int] = ()) -> None:
        """Without `slots`, on the fullest cards that have room, as Ray chooses."""
        self.free = subtract(self.free, need, times)
        share, cards = min(1, gpus := need.get("GPU", 0)), self.cards
        for piece in range(times * math.ceil(gpus)):
            fitting = [slot for slot, free in enumerate(cards) if free + EPSILON >= share]
            if fitting := [slot for slot in slots[piece : piece + 1] if slot in fitting] or fitting:
                cards[min(fitting, key=cards.__getitem__)] -= share


class _Lack(NamedTuple):
    resource: str
    amount: float
    holders: list[Holder]


class Diagnosis:
    """Explains waiting work. Ask about the oldest first, since it takes what is free."""

    def __init__(self, snapshot: ClusterSnapshot) -> None:
        self._snapshot = snapshot
        self._pools: dict[str | None, list[_Pool]] = {None: []}
        self._actors: dict[str, Waiting] = {}
        for node in snapshot.nodes:
            here = [h for h in snapshot.holdings if h.node_id == node.id and not h.placement_group]
            pool = _pool(node, here)
            # Ray reserves for a worker that is starting before any task reports from it, and a
            # task blocked in `ray.get` lends its CPUs out. The larger figure is right in each case.
            pool.free = {name: max(n, node.free.get(name, 0)) for name, n in pool.free.items()}
            self._pools[None].append(pool)

    def tasks(self, group: GroupReport, cell: CellRef | None = None) -> list[Waiting]:
        """Reasons whose counts add up to the group's waiting tasks."""
        if not group.counts.waiting:
            return []
        if not group.actor_id and (never := self._never(group.demand)):
            return [never.model_copy(update={"count": group.counts.waiting, "name": group.name})]
        reasons = []
        if group.blocked:
            text = "Waiting for the tasks whose results it takes as arguments."
            reasons.append(_waiting("dependency", group.blocked, text))
        if ready := group.counts.waiting - group.blocked:
            if group.actor_id:
                reasons.append(self._call(group, cell).model_copy(update={"count": ready}))
            else:
                reasons += self._without_own(group, cell)._place(group.demand, ready, cell)
        return [reason.model_copy(update={"name": group.name}) for reason in reasons]

    def actor(self, actor: Actor, cell: CellRef | None = None) -> Waiting:
        """Why an actor that is not alive yet waits."""
        # Only one that is starting has taken anything. Others are worded anew for each cell.
        if actor.id not in self._actors or self._actors[actor.id].reason != "starting":
            reason = self._place(actor.demand, 1, cell)[0]
            if reason.reason == "starting":
                reason.message = f"The actor {actor.name} is starting."
            self._actors[actor.id] = reason.model_copy(update={"count": 0, "name": actor.name})
        return self._actors[actor.id]

    def placement_group(self, group: PlacementGroup, cell: CellRef | None = None) -> Waiting:
        pools, snapshot = self._pools[None], self._snapshot
        if text := why_group_impossible(group.bundles, group.strategy, snapshot.nodes):
            grown = [
                node.total for node in [*snapshot.nodes, *[*snapshot.addable] * len(group.bundles)]
            ]
            can_grow = snapshot.addable and can_place(group.bundles, group.strategy, grown)
            reason = _scaling(0) if can_grow else _waiting("infeasible", 0, text)
        elif can_place(group.bundles, group.strategy, [pool.free for pool in pools]):
            reason = _waiting("starting", 0, "The placement group is being reserved.")
        else:
            reason = _busy(0, [_lack(sum_amounts(group.bundles), pools)], cell, snapshot)
        name = make_holder(group.form, group.id, group.label).name
        return reason.model_copy(update={"name": name})

    def _without_own(self, group: GroupReport, cell: CellRef | None) -> "Diagnosis":
        """What the broker has gathered for a task doesn't keep that task waiting."""
        others = [
            holding
            for holding in self._snapshot.holdings
            if not (holding.is_preparing and _is_cell(holding.holder, cell))
        ]
        if group.demand.kind == "plain" or len(others) == len(self._snapshot.holdings):
            return self
        return Diagnosis(replace(self._snapshot, holdings=others))

    def _call(self, group: GroupReport, cell: CellRef | None) -> Waiting:
        actor = self._snapshot.actors.get(group.actor_id or "")
        if actor and actor.state == "pending":
            reason = self.actor(actor, cell)
            if reason.reason != "starting":
                return reason
            return _waiting("actor", 0, f"Waiting for the actor {actor.name} to start.")
        name = actor.name if actor else group.name.partition(".")[0]
        if group.demand.kind == "gang":
            return _waiting("actor", 0, f"Queued on the actor group {name}.")
        if actor and actor.state == "restarting":
            return _waiting("actor", 0, f"Waiting for the actor {name} to restart.")
        text = f"Queued on the actor {name}."
        # A pool gets one sentence, though its actors are between calls at different moments.
        if any(other.is_busy and other.name == name for other in self._snapshot.actors.values()):
            text += " To run more at once, add actors or max_concurrency."
        return _waiting("actor", 0, text)

    def _never(self, demand: Demand) -> Waiting | None:
        snapshot = self._snapshot
        if group := snapshot.placement_groups.get(demand.placement_group or ""):
            reason = self.placement_group(group) if group.state == "pending" else None
            return reason if reason and reason.reason == "infeasible" else None
        text = None if self._can_grow(demand) else why_impossible(demand, snapshot.nodes)
        return _waiting("infeasible", 0, text) if text else None

    def _can_grow(self, demand: Demand) -> bool:
        options = [] if demand.placement_group else demand.alternatives or [demand]
        return any(could_run(option, node) for option in options for node in self._snapshot.addable)

    def _place(self, demand: Demand, count: int, cell: CellRef | None) -> list[Waiting]:
        if never := self._never(demand):
            return [never.model_copy(update={"count": count})]
        group = self._snapshot.placement_groups.get(demand.placement_group or "")
        if group and group.state == "pending":
            return [self.placement_group(group, cell).model_copy(update={"count": count})]
        ranks = demand.ranks or 1
        choices = [
            (option.resources, pools)
            for option in demand.alternatives or [demand]
            if (pools := self._candidates(option))
        ]
        room = sum(p.room(need, count * ranks) for need, pools in choices for p in pools)
        # With no candidate it waits for a new node, or for a placement group to be listed.
        starting = min(count, room // ranks) if choices or self._can_grow(demand) else count
        left = starting * ranks
        for need, pools in choices:
            for pool in pools:
                pool.take(need, taken := pool.room(need, left))
                left -= taken
        # Alternatives may compete for one resource, so there may be less room than each saw.
        starting -= left // ranks if choices else 0
        reasons = [_waiting("starting", starting, "Starting a worker.")] if starting else []
        if rest := count - starting:
            lacks = [_lack(need, pools, ranks) for need, pools in choices]
            reason = (
                _busy(rest, lacks, cell, self._snapshot, demand.kind) if lacks else _scaling(rest)
            )
            if lacks and self._can_grow(demand):  # The autoscaler may be at its limit.
                reason.reason = "scaling"
                reason.message += " The autoscaler may also add a node that fits."
            reasons.append(reason)
        return reasons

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
        # Ray doesn't say which bundle a task got if it asked for any, so those fill what is left.
        for holding in sorted(inside, key=lambda holding: holding.bundle_index < 0):
            held = holding.holder.resources
            choices = pools if holding.bundle_index < 0 else [pools[holding.bundle_index]]
            pool = next((pool for pool in choices if fits(held, pool.free)), choices[0])
            pool.take(held)
            pool.holders.append(holding.holder)
        return pools


def merge_holders(holders: Iterable[Holder]) -> list[Holder]:
    """One entry for the tasks of a function and cell, and one for a placement group's bundles."""
    merged: dict[object, Holder] = {}
    seen = set()
    for holder in holders:
        cell = holder.cell and (holder.cell.kernel_id, holder.cell.cell_id)
        key = (holder.name, cell) if holder.kind == "task" else holder.id
        if known := merged.get(key):
            resources = sum_amounts([known.resources, holder.resources])
            count = known.count + (holder.id not in seen)
            holder = known.model_copy(update={"count": count, "resources": resources})
        merged[key] = holder
        seen.add(holder.id)
    return list(merged.values())


def _pool(node: Node, holdings: Sequence[Holding]) -> _Pool:
    whole, part = divmod(node.total.get("GPU", 0), 1)  # A bundle may have a fraction.
    holders = [holding.holder for holding in holdings]
    pool = _Pool(node, node.total, holders, [1.0] * int(whole) + [part] * bool(part))
    for holding in sorted(holdings, key=lambda holding: "GPU" not in holding.slots):
        pool.take(holding.holder.resources, slots=holding.slots.get("GPU", ()))
    return pool


def _waiting(reason: Reason, count: int, message: str) -> Waiting:
    return Waiting(reason=reason, count=count, message=message)


def _scaling(count: int) -> Waiting:
    return _waiting("scaling", count, "Waiting for the autoscaler to add a node that fits.")


def _lack(need: Amounts, pools: Sequence[_Pool], ranks: int = 1) -> _Lack:
    """The resource that is scarcest for a need, and of two equally scarce the rarer kind."""

    def scarcity(name: str) -> tuple[int, bool]:
        return sum(p.room({name: need[name]}, ranks) for p in pools), name == "CPU"

    name = min(filter(is_shown, in_order(need)), key=scarcity, default=next(iter(need)))
    holders = [holder for pool in pools for holder in pool.holders if holder.resources.get(name)]
    return _Lack(name, need[name] * ranks, holders)


def _busy(
    count: int,
    lacks: Sequence[_Lack],
    cell: CellRef | None,
    snapshot: ClusterSnapshot,
    kind: Kind = "plain",
) -> Waiting:
    holders = merge_holders({id(h): h for lack in lacks for h in lack.holders}.values())
    # What will never let go by itself comes first.
    holders.sort(key=lambda holder: (not holder.idle, holder.kind == "task"))
    alike = Counter(_name(holder, cell) for holder in holders)
    names = [_plural(name, n) for name, n in list(alike.items())[:_NAMED_HOLDERS]]
    if more := sum(list(alike.values())[_NAMED_HOLDERS:]):
        names.append(f"{more} more")
    wants = [
        f"a {resource}"
        if amount == 1 and resource in ("CPU", "GPU")
        else format_amount(resource, amount)
        for resource, amount, _ in lacks
    ]
    what = "a whole node" if kind == "whole_node" else " or ".join(dict.fromkeys(wants))
    text = f"Waiting for {what}{' at once' if kind == 'gang' else ''}"
    if not holders:
        text += ", behind work that is starting."
    else:
        text += f", held by {', '.join(names[:-1])}{' and ' if names[1:] else ''}{names[-1]}."
        if any(holder.releasable for holder in holders):
            text += " Release it to go on." if len(holders) == 1 else " Release one to go on."
            if lacks[0].resource == "CPU" and any(map(_is_gpu_actor, holders)):
                text += " An actor with a GPU takes a CPU too, unless it has num_cpus=0."
        elif left := next((holder for holder in holders if holder.id in snapshot.detached), None):
            which = "It" if len(holders) == 1 else "One"
            text += f" {which} is detached, so it stays until you run {snapshot.detached[left.id]}."
        elif any(not _is_cell(holder, cell) for holder in holders):
            text += " Let that end, or cancel it."
    return Waiting(reason="busy", count=count, message=text, holders=holders[:_NAMED_HOLDERS])


def _is_gpu_actor(holder: Holder) -> bool:
    return holder.kind == "actor" and "GPU" in holder.resources


def _plural(name: str, count: int) -> str:
    if count == 1:
        return name
    name = re.sub(r"^the (placement|actor) group ", rf"{count} \1 groups ", name)
    return re.sub(r"^the (idle )?actor (\S+)", rf"{count} \1\2 actors", name)


def _is_cell(holder: Holder, cell: CellRef | None) -> bool:
    theirs = holder.cell
    return bool(
        cell and theirs and (theirs.kernel_id, theirs.cell_id) == (cell.kernel_id, cell.cell_id)
    )


def _name(holder: Holder, cell: CellRef | None) -> str:
    if holder.kind == "task":
        what = holder.name if holder.count == 1 else f"{holder.count} {holder.name} tasks"
    elif holder.kind == "actor":
        what = f"the {'idle ' if holder.idle else ''}actor {holder.name}"
    else:
        what = f"the {holder.name}"
    if not holder.cell:
        return f"{what} from another job"
    if _is_cell(holder, cell):
        return f"{what} from this cell"
    path = holder.cell.path
    if holder.cell.execution_count is None:
        return f"{what} from {path}"
    elsewhere = "" if cell and cell.kernel_id == holder.cell.kernel_id else f" of {path}"
    return f"{what} from cell [{holder.cell.execution_count}]{elsewhere}"
