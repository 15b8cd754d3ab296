"""Why work waits: a pure function of its demand, the nodes and who holds what."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from .feasibility import (
    EPSILON,
    can_place,
    could_run,
    fits,
    subtract,
    sum_amounts,
    why_group_impossible,
    why_impossible,
)
from .units import format_amount
from .wire import CellRef, Holder, Reason, Waiting
from .work import Actor, Amounts, Demand, GroupReport, Holding, Node, PlacementGroup

_NAMED_HOLDERS = 3


@dataclass(frozen=True)
class Scene:
    """A cluster at one moment."""

    nodes: Sequence[Node] = ()
    holdings: Sequence[Holding] = ()
    actors: Mapping[str, Actor] = field(default_factory=dict)
    placement_groups: Mapping[str, PlacementGroup] = field(default_factory=dict)
    addable: Sequence[Node] = ()
    """The kinds of node that an autoscaler may add."""


@dataclass
class _Pool:
    """A node, or a placement group's bundles: somewhere that work draws resources from."""

    node: Node
    free: Amounts
    holders: list[Holder]


class Diagnosis:
    """Explains a scene's waiting work. Ask oldest first: what is free goes to the first to ask."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._pools: dict[str | None, list[_Pool]] = {None: []}
        self._actors: dict[str, Waiting] = {}
        for node in scene.nodes:
            here = [h for h in scene.holdings if h.node_id == node.id and not h.placement_group]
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
                reasons += self._place(group.demand, ready, cell)
        return [reason.model_copy(update={"name": group.name}) for reason in reasons]

    def actor(self, actor: Actor, cell: CellRef | None = None) -> Waiting:
        """Why an actor that is not alive yet waits."""
        if actor.id not in self._actors:
            reason = self._place(actor.demand, 1, cell)[0]
            if reason.reason == "starting":
                reason.message = f"The actor {actor.name} is starting."
            self._actors[actor.id] = reason.model_copy(update={"count": 0, "name": actor.name})
        return self._actors[actor.id]

    def placement_group(self, group: PlacementGroup, cell: CellRef | None = None) -> Waiting:
        pools, scene = self._pools[None], self._scene
        if text := why_group_impossible(group.bundles, group.strategy, scene.nodes):
            grown = [node.total for node in [*scene.nodes, *[*scene.addable] * len(group.bundles)]]
            can_grow = scene.addable and can_place(group.bundles, group.strategy, grown)
            reason = _scaling(0) if can_grow else _waiting("infeasible", 0, text)
        elif can_place(group.bundles, group.strategy, [pool.free for pool in pools]):
            reason = _waiting("starting", 0, "The placement group is being reserved.")
        else:
            need = sum_amounts(group.bundles)
            supply = sum_amounts([pool.free for pool in pools])
            short = [name for name in need if not fits({name: need[name]}, supply)] or list(need)
            name = min(short, key=lambda name: name != "GPU")
            reason = _busy(0, name, need[name], pools, cell)
        return reason.model_copy(update={"name": group.name})

    def _call(self, group: GroupReport, cell: CellRef | None) -> Waiting:
        actor = self._scene.actors.get(group.actor_id or "")
        if actor and actor.state == "pending":
            reason = self.actor(actor, cell)
            if reason.reason != "starting":
                return reason
            return _waiting("actor", 0, f"Waiting for the actor {actor.name} to start.")
        name = actor.name if actor else group.name.partition(".")[0]
        if actor and actor.state == "restarting":
            return _waiting("actor", 0, f"Waiting for the actor {name} to restart.")
        text = f"Queued on the actor {name}. To run more at once, add actors or max_concurrency."
        return _waiting("actor", 0, text)

    def _never(self, demand: Demand) -> Waiting | None:
        if group := self._scene.placement_groups.get(demand.placement_group or ""):
            reason = self.placement_group(group) if group.state == "pending" else None
            return reason if reason and reason.reason == "infeasible" else None
        if demand.placement_group or any(could_run(demand, n) for n in self._scene.addable):
            return None
        text = why_impossible(demand, self._scene.nodes)
        return _waiting("infeasible", 0, text) if text else None

    def _place(self, demand: Demand, count: int, cell: CellRef | None) -> list[Waiting]:
        if never := self._never(demand):
            return [never.model_copy(update={"count": count})]
        group = self._scene.placement_groups.get(demand.placement_group or "")
        if group and group.state == "pending":
            return [self.placement_group(group, cell).model_copy(update={"count": count})]
        pools = self._candidates(demand, group)
        need = demand.resources
        starting = 0 if pools else count
        for pool in pools:
            room = min(((pool.free[k] + EPSILON) // n for k, n in need.items() if n), default=count)
            taken = max(0, min(int(room), count - starting))
            pool.free = subtract(pool.free, need, taken)
            starting += taken
        addable = not group and any(could_run(demand, node) for node in self._scene.addable)
        if addable and not pools:
            return [_scaling(count)]
        reasons = [_waiting("starting", starting, "Starting a worker.")] if starting else []
        if rest := count - starting:
            short = [k for k in need if any(not fits({k: need[k]}, pool.free) for pool in pools)]
            name = min(short, key=lambda name: name != "GPU")
            reasons.append(
                _scaling(rest) if addable else _busy(rest, name, need[name], pools, cell)
            )
        return reasons

    def _candidates(self, demand: Demand, group: PlacementGroup | None) -> list[_Pool]:
        if not demand.placement_group:
            return [pool for pool in self._pools[None] if could_run(demand, pool.node)]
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
        inside = [h for h in self._scene.holdings if h.placement_group == group.id]
        # Ray doesn't say which bundle a task got if it asked for any, so those fill what is left.
        for holding in sorted(inside, key=lambda holding: holding.bundle_index < 0):
            held = holding.holder.resources
            choices = pools if holding.bundle_index < 0 else [pools[holding.bundle_index]]
            pool = next((pool for pool in choices if fits(held, pool.free)), choices[0])
            pool.free = subtract(pool.free, held)
            pool.holders.append(holding.holder)
        return pools


def merge_holders(holders: Iterable[Holder]) -> list[Holder]:
    """One entry for the tasks of a function and cell, and one for a placement group's bundles."""
    merged: dict[object, Holder] = {}
    for holder in holders:
        cell = holder.cell and (holder.cell.kernel_id, holder.cell.cell_id)
        key = (holder.name, cell) if holder.kind == "task" else holder.id
        if known := merged.get(key):
            resources = sum_amounts([known.resources, holder.resources])
            count = known.count + (holder.kind == "task")
            holder = known.model_copy(update={"count": count, "resources": resources})
        merged[key] = holder
    return list(merged.values())


def _pool(node: Node, holdings: Sequence[Holding]) -> _Pool:
    holders = [holding.holder for holding in holdings]
    return _Pool(node, subtract(node.total, sum_amounts([h.resources for h in holders])), holders)


def _waiting(reason: Reason, count: int, message: str) -> Waiting:
    return Waiting(reason=reason, count=count, message=message)


def _scaling(count: int) -> Waiting:
    return _waiting("scaling", count, "Waiting for the autoscaler to add a node that fits.")


def _busy(
    count: int, resource: str, amount: float, pools: Sequence[_Pool], cell: CellRef | None
) -> Waiting:
    holders = merge_holders(h for pool in pools for h in pool.holders if h.resources.get(resource))
    # What will never let go by itself comes first.
    holders.sort(key=lambda holder: (not holder.idle, holder.kind == "task"))
    names = [_name(holder, cell) for holder in holders[:_NAMED_HOLDERS]]
    if more := holders[_NAMED_HOLDERS:]:
        names.append(f"{len(more)} more")
    one = amount == 1 and resource in ("CPU", "GPU")
    text = f"Waiting for {f'a {resource}' if one else format_amount(resource, amount)}"
    if not holders:
        text += ", behind tasks that are starting."
    else:
        text += f", held by {', '.join(names[:-1])}{' and ' if names[1:] else ''}{names[-1]}."
        if any(holder.kind != "task" for holder in holders):
            text += " Release it to go on." if len(holders) == 1 else " Release one to go on."
        elif any(not _is_cell(holder, cell) for holder in holders):
            text += " Let that end, or cancel it."
    return Waiting(reason="busy", count=count, message=text, holders=holders[:_NAMED_HOLDERS])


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
