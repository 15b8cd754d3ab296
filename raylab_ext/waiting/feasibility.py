"""Whether a request could ever be placed on a cluster and, if not, what prevents it."""

import re
from collections.abc import Mapping, Sequence

from ..profiles.config import KNOWN_MODELS, model_key
from ..records.errors import closest
from ..records.work import ACCELERATOR_PREFIX, NODE_ID_LABEL, Amounts, Demand, Node, is_shown
from . import facts
from .facts import Amount, Impossible
from .packing import can_place

EPSILON = 1e-6
_COUNT_OF_DEVICES = re.compile(r"(?:n(?:um)?_?)?([cg])pus?", re.IGNORECASE)


def fits(need: Amounts, supply: Amounts) -> bool:
    return all(amount <= supply.get(name, 0) + EPSILON for name, amount in need.items())


def subtract(supply: Amounts, need: Amounts, times: float = 1) -> Amounts:
    return {name: amount - times * need.get(name, 0) for name, amount in supply.items()}


def is_selected(demand: Demand, node: Node) -> bool:
    return not demand.selectors or any(
        all(_matches(node.labels.get(key), wanted) for key, wanted in selector.items())
        for selector in demand.selectors
    )


def could_run(demand: Demand, node: Node) -> bool:
    return node.is_any or (is_selected(demand, node) and fits(demand.resources, node.total))


def why_impossible(demand: Demand, nodes: Sequence[Node]) -> Impossible | None:
    """Returns None if some node could run the demand once that node is idle.

    A task runs on one node, so what several nodes have together doesn't count.
    """
    if any(node.is_any for node in nodes):
        return None
    if demand.ranks:
        return why_gang_impossible(demand, nodes)
    options = demand.alternatives or [demand]
    if not nodes or any(o.placement_group or could_run(o, n) for o in options for n in nodes):
        return None
    return Impossible("task_or_actor", _obstacle(options[0], nodes))


def room_for(need: Amounts, supply: Amounts, most: int) -> int:
    """Returns how many copies of `need` fit in `supply`, up to `most`."""
    times = [int((supply.get(name, 0) + EPSILON) // n) for name, n in need.items() if n]
    return max(0, min([most, *times]))


def why_gang_impossible(
    demand: Demand, nodes: Sequence[Node], addable: Sequence[Node] = ()
) -> Impossible | None:
    kinds = [node for node in addable if could_run(demand, node)]
    if any(node.most is None for node in kinds):
        return None
    nodes = [node for node in kinds[:1] for _ in range(node.most or 0)] or nodes
    rank = demand.model_copy(update={"ranks": 0})
    fitting = [node for node in nodes if could_run(rank, node)]
    room = sum(room_for(rank.resources, node.total, demand.ranks) for node in fitting)
    if not nodes or room >= demand.ranks:
        return None
    if not fitting:
        return Impossible("rank", _obstacle(rank, nodes))
    return Impossible("gang", facts.TooManyRanks(demand.ranks, _needs(rank.resources), room))


def why_group_impossible(
    bundles: Sequence[Amounts], strategy: str, nodes: Sequence[Node]
) -> Impossible | None:
    if any(node.is_any for node in nodes):
        return None
    if not nodes or can_place(bundles, strategy, [node.total for node in nodes]) is not False:
        return None
    together = sum_amounts(bundles)
    for bundle in bundles:
        if not any(fits(bundle, node.total) for node in nodes):
            return Impossible("bundle", _obstacle(Demand(resources=bundle), nodes))
    supply = sum_amounts([node.total for node in nodes])
    short = [name for name in in_order(together) if not fits({name: together[name]}, supply)]
    obstacle: facts.GroupObstacle
    if short:
        name = short[0]
        obstacle = facts.TooManyBundles(Amount.rounded(name, together[name]), supply[name])
    elif strategy == "STRICT_PACK":
        obstacle = facts.CannotPack(_needs(together))
    elif strategy == "STRICT_SPREAD":
        obstacle = facts.CannotSpread(len(bundles), len(nodes))
    else:
        obstacle = facts.CannotDivide()
    return Impossible("placement_group", obstacle)


def sum_amounts(parts: Sequence[Amounts]) -> Amounts:
    total: Amounts = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total.get(name, 0) + amount
    return total


def in_order(need: Amounts) -> Amounts:
    """Sorts resources with GPUs first and the rest by name.

    Ray lists resources in an order that differs between processes.
    """
    return {name: need[name] for name in sorted(need, key=lambda name: (name != "GPU", name))}


def _needs(resources: Amounts) -> tuple[Amount, ...]:
    return tuple(Amount.rounded(name, amount) for name, amount in in_order(resources).items())


def _obstacle(demand: Demand, nodes: Sequence[Node]) -> facts.NodeObstacle:
    """Finds the first thing that keeps a demand off every node."""
    selected = [node for node in nodes if is_selected(demand, node)]
    if not selected:
        return _label_obstacle(demand.selectors[0], nodes)
    is_narrowed = len(selected) < len(nodes)
    for name, amount in in_order(demand.resources).items():
        supplies = [node.total.get(name, 0) for node in selected]
        largest = max(supplies)
        if amount <= largest + EPSILON:
            continue
        need = Amount.rounded(name, amount)
        if not largest:
            return _missing_resource(need, demand, selected, is_narrowed)
        can_span_nodes = name in ("GPU", "CPU") and amount <= sum(supplies)
        return facts.NodesTooSmall(need, largest, is_narrowed, can_span_nodes)
    return facts.ResourcesOnDifferentNodes(_needs(demand.resources))


def _missing_resource(
    need: Amount, demand: Demand, nodes: Sequence[Node], is_narrowed: bool
) -> facts.NodeObstacle:
    name = need.resource
    known = {resource for node in nodes for resource in node.total}
    types = {r.partition(":")[2] for r in known if r.startswith(ACCELERATOR_PREFIX)}
    if name.startswith(ACCELERATOR_PREFIX):
        wanted = name.removeprefix(ACCELERATOR_PREFIX)
        return facts.MissingGpuType(wanted, is_narrowed, _choices(wanted, types))
    if name in ("CPU", "GPU"):
        return facts.MissingResource(need, is_narrowed)
    if devices := _COUNT_OF_DEVICES.fullmatch(name):
        return facts.MistakenResource(need, "CPU" if devices[1] in "cC" else "GPU")
    gpu_type = next((one for one in sorted(types) if model_key(one) == model_key(name)), None)
    if gpu_type or name.upper() in KNOWN_MODELS:
        others = () if gpu_type else tuple(sorted(types))
        has_gpus = demand.resources.get("GPU")
        return facts.MistakenResource(need, None if has_gpus else "GPU", gpu_type, others)
    custom = {r for r in known if is_shown(r)} - {"CPU", "GPU", "memory", "object_store_memory"}
    return facts.MissingResource(need, is_narrowed, _choices(name, custom))


def _label_obstacle(selector: Mapping[str, str], nodes: Sequence[Node]) -> facts.NodeObstacle:
    for key, wanted in selector.items():
        if any(_matches(node.labels.get(key), wanted) for node in nodes):
            continue
        if key == NODE_ID_LABEL:
            return facts.MissingNode(wanted)
        if values := {node.labels[key] for node in nodes if key in node.labels}:
            return facts.MissingLabel(key, wanted, _choices(wanted, values))
        keys = {name for node in nodes for name in node.labels}
        return facts.MissingLabel(key, wanted, _choices(key, keys))
    return facts.LabelsOnDifferentNodes(tuple(selector.items()))


def _choices(wanted: str, known: set[str]) -> facts.Choices:
    if guess := closest(wanted, known):
        return facts.Choices(guess=guess)
    return facts.Choices(known=tuple(sorted(known)))


def _matches(value: str | None, wanted: str) -> bool:
    """Whether a label's value satisfies one of Ray's forms: `a`, `!a`, `in(a,b)` or `!in(a,b)`."""
    plain = wanted.removeprefix("!")
    listed = re.fullmatch(r"in\((.*)\)", plain)
    options = [option.strip() for option in listed[1].split(",")] if listed else [plain]
    return (value in options) != wanted.startswith("!")
