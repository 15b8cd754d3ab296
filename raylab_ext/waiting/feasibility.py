"""Whether a request could ever be placed on a cluster and, if not, what prevents it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..profiles.config import KNOWN_MODELS, model_key
from ..records.errors import closest
from ..records.spec import ACCELERATOR_PREFIX, NODE_ID_LABEL
from ..records.work import Amounts, Demand, Node, is_shown
from .facts import BUNDLE, RANK, Amount, Impossible, Obstacle
from .packing import can_place

EPSILON = 1e-6
_SHARE_OF_TYPE = 0.001
"""How much of the resource for a type of GPU Ray asks for, given `accelerator_type`."""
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
    return _obstacle(options[0], nodes)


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
        return replace(_obstacle(rank, nodes), requester=RANK)
    return Impossible("too_many_ranks", _needs(rank.resources), room, demand.ranks)


def why_group_impossible(
    bundles: Sequence[Amounts], strategy: str, nodes: Sequence[Node]
) -> Impossible | None:
    if any(node.is_any for node in nodes):
        return None
    if not nodes or can_place(bundles, strategy, [node.total for node in nodes]) is not False:
        return None
    return replace(_group_obstacle(bundles, strategy, nodes), requester=BUNDLE)


def _group_obstacle(bundles: Sequence[Amounts], strategy: str, nodes: Sequence[Node]) -> Impossible:
    for bundle in bundles:
        if not any(fits(bundle, node.total) for node in nodes):
            return _obstacle(Demand(resources=bundle), nodes)
    together, supply = sum_amounts(bundles), sum_amounts([node.total for node in nodes])
    for name, amount in in_order(together).items():
        if not fits({name: amount}, supply):
            return Impossible("too_many_bundles", _needs({name: amount}), supply[name])
    if strategy == "STRICT_PACK":
        return Impossible("cannot_pack", _needs(together))
    if strategy == "STRICT_SPREAD":
        return Impossible("cannot_spread", available=len(nodes), count=len(bundles))
    return Impossible("cannot_divide")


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


def _obstacle(demand: Demand, nodes: Sequence[Node]) -> Impossible:
    """Finds the first thing that keeps a demand off every node."""
    selected = [node for node in nodes if is_selected(demand, node)]
    if not selected:
        return _label_obstacle(demand.selectors[0], nodes)
    for name, amount in in_order(demand.resources).items():
        supplies = [node.total.get(name, 0) for node in selected]
        if amount <= max(supplies) + EPSILON:
            continue
        if not any(supplies):
            verdict = _missing_resource(name, demand, selected)
        elif name in ("GPU", "CPU") and amount <= sum(supplies):
            verdict = Impossible("must_span_nodes", available=max(supplies))
        else:
            verdict = Impossible("nodes_too_small", available=max(supplies))
        is_narrowed = len(selected) < len(nodes)
        return replace(verdict, needs=_needs({name: amount}), is_narrowed=is_narrowed)
    return Impossible("resources_on_different_nodes", _needs(demand.resources))


def _missing_resource(name: str, demand: Demand, nodes: Sequence[Node]) -> Impossible:
    known, amount = {resource for node in nodes for resource in node.total}, demand.resources[name]
    types = {r.partition(":")[2] for r in known if r.startswith(ACCELERATOR_PREFIX)}
    if name.startswith(ACCELERATOR_PREFIX):
        return _missing_name("missing_gpu_type", name.removeprefix(ACCELERATOR_PREFIX), types)
    if name in ("CPU", "GPU"):
        return Impossible("missing_resource")
    if devices := _COUNT_OF_DEVICES.fullmatch(name):
        return Impossible("mistaken_resource", meant=_needs({f"{devices[1].upper()}PU": amount}))
    gpus = () if demand.resources.get("GPU") else _needs({"GPU": amount})
    for gpu_type in sorted(types):
        if model_key(gpu_type) == model_key(name):
            of_type = Amount(ACCELERATOR_PREFIX + gpu_type, _SHARE_OF_TYPE)
            return Impossible("mistaken_resource", meant=(*gpus, of_type))
    if name.upper() in KNOWN_MODELS:
        return Impossible("mistaken_resource", meant=gpus, known=tuple(sorted(types)))
    custom = {r for r in known if is_shown(r)} - {"CPU", "GPU", "memory", "object_store_memory"}
    return _missing_name("missing_resource", name, custom)


def _label_obstacle(selector: Mapping[str, str], nodes: Sequence[Node]) -> Impossible:
    for key, wanted in selector.items():
        if any(_matches(node.labels.get(key), wanted) for node in nodes):
            continue
        if key == NODE_ID_LABEL:
            return Impossible("missing_node", name=wanted)
        values = {node.labels[key] for node in nodes if key in node.labels}
        keys = {name for node in nodes for name in node.labels}
        verdict = _missing_name("missing_label", wanted if values else key, values or keys)
        return replace(verdict, name=f"{key}={wanted}")
    labels = ", ".join(f"{key}={wanted}" for key, wanted in selector.items())
    return Impossible("labels_on_different_nodes", name=labels)


def _missing_name(obstacle: Obstacle, wanted: str, known: set[str]) -> Impossible:
    return Impossible(obstacle, known=tuple(sorted(known)), guess=closest(wanted, known))


def _matches(value: str | None, wanted: str) -> bool:
    """Whether a label's value satisfies one of Ray's forms: `a`, `!a`, `in(a,b)` or `!in(a,b)`."""
    plain = wanted.removeprefix("!")
    listed = re.fullmatch(r"in\((.*)\)", plain)
    options = [option.strip() for option in listed[1].split(",")] if listed else [plain]
    return (value in options) != wanted.startswith("!")
