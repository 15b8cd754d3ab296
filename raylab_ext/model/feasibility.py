"""Whether a request could ever be placed, and if not, the numbers and the way out."""

import re
from collections.abc import Mapping, Sequence

from .errors import closest
from .units import format_amount, format_number, format_size, plural
from .work import ACCELERATOR_PREFIX, NODE_ID_LABEL, Amounts, Demand, Node, is_shown

EPSILON = 1e-6
_SEARCH_STEPS = 20_000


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
    return is_selected(demand, node) and fits(demand.resources, node.total)


def why_impossible(demand: Demand, nodes: Sequence[Node]) -> str | None:
    """None if some node could run it once idle. A task runs on one node, so sums don't count."""
    if demand.ranks:
        return why_gang_impossible(demand, nodes)
    options = demand.alternatives or [demand]
    if not nodes or any(o.placement_group or could_run(o, n) for o in options for n in nodes):
        return None
    return f"Can never start: {_obstacle(options[0], nodes)}"


def room_for(need: Amounts, supply: Amounts, most: int) -> int:
    """How many times over a supply covers a need."""
    times = [int((supply.get(name, 0) + EPSILON) // n) for name, n in need.items() if n]
    return max(0, min([most, *times]))


def why_gang_impossible(
    demand: Demand, nodes: Sequence[Node], addable: Sequence[Node] = ()
) -> str | None:
    if any(could_run(demand, node) for node in addable):
        return None
    rank = demand.model_copy(update={"ranks": 0})
    fitting = [node for node in nodes if could_run(rank, node)]
    room = sum(room_for(rank.resources, node.total, demand.ranks) for node in fitting)
    if not nodes or room >= demand.ranks:
        return None
    if not fitting:
        return f"Can never start: each rank {_obstacle(rank, nodes)}"
    return (
        f"Can never start: needs {demand.ranks} ranks of {describe(rank.resources)} each, and the "
        f"cluster has room for {room}. Ask for fewer, or restart with a larger profile."
    )


def why_group_impossible(
    bundles: Sequence[Amounts], strategy: str, nodes: Sequence[Node]
) -> str | None:
    if not nodes or can_place(bundles, strategy, [node.total for node in nodes]):
        return None
    together = sum_amounts(bundles)
    for bundle in bundles:
        if not any(fits(bundle, node.total) for node in nodes):
            return f"Can never be placed: a bundle {_obstacle(Demand(resources=bundle), nodes)}"
    supply = sum_amounts([node.total for node in nodes])
    if short := [name for name in in_order(together) if not fits({name: together[name]}, supply)]:
        cause = (
            f"its bundles need {format_amount(short[0], together[short[0]])} together, and the "
            f"cluster has {_quantity(short[0], supply[short[0]])}. Ask for fewer bundles."
        )
    elif strategy == "STRICT_PACK":
        cause = f"STRICT_PACK needs {describe(together)} on one node. Use PACK to span nodes."
    elif strategy == "STRICT_SPREAD":
        cause = (
            f"STRICT_SPREAD needs a fitting node for each of its {len(bundles)} bundles, and the "
            f"cluster has {plural(len(nodes), 'node')}. Use SPREAD to let them share."
        )
    else:
        cause = "its bundles don't divide among the nodes. Use smaller bundles."
    return f"Can never be placed: {cause}"


def can_place(bundles: Sequence[Amounts], strategy: str, supplies: Sequence[Amounts]) -> bool:
    """Packing is hard in general. A search that runs out of steps gives the benefit of doubt."""
    together = sum_amounts(bundles)
    if strategy == "STRICT_PACK":
        return any(fits(together, supply) for supply in supplies)
    if not fits(together, sum_amounts(supplies)):
        return False
    ordered = sorted(bundles, key=lambda bundle: sorted(bundle.items()), reverse=True)
    stack, seen = [(0, list(supplies))], set()
    for _ in range(_SEARCH_STEPS):
        if not stack:
            return False
        placed, left = stack.pop()
        if placed == len(ordered):
            return True
        for position, supply in enumerate(left):
            if fits(ordered[placed], supply):
                rest = [] if strategy == "STRICT_SPREAD" else [subtract(supply, ordered[placed])]
                after = [*left[:position], *rest, *left[position + 1 :]]
                key = (placed, *sorted(tuple(s.get(name, 0) for name in together) for s in after))
                if key not in seen:
                    seen.add(key)
                    stack.append((placed + 1, after))
    return True


def sum_amounts(parts: Sequence[Amounts]) -> Amounts:
    total: Amounts = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total.get(name, 0) + amount
    return total


def in_order(need: Amounts) -> Amounts:
    """GPUs first, then by name. Ray lists resources in an order that differs between processes."""
    return {name: need[name] for name in sorted(need, key=lambda name: (name != "GPU", name))}


def describe(need: Amounts) -> str:
    return " and ".join(
        f"a GPU of type {name.removeprefix(ACCELERATOR_PREFIX)}"
        if name.startswith(ACCELERATOR_PREFIX)
        else format_amount(name, amount)
        for name, amount in in_order(need).items()
    )


def _obstacle(demand: Demand, nodes: Sequence[Node]) -> str:
    selected = [node for node in nodes if is_selected(demand, node)]
    if not selected:
        return _label_obstacle(demand.selectors[0], nodes)
    for name, amount in in_order(demand.resources).items():
        largest = max(node.total.get(name, 0) for node in selected)
        if amount <= largest + EPSILON:
            continue
        where = "" if len(selected) == len(nodes) else " with its labels"
        if not largest:
            return _missing(name, amount, selected, where)
        in_cluster = sum(node.total.get(name, 0) for node in selected)
        if name in ("GPU", "CPU") and amount <= in_cluster:
            option = f"{name.lower()}s={format_number(amount)}"
            way = f"A task runs on one node; to span nodes, use @raylab.distributed({option})."
        else:
            way = "Ask for less, or restart with a larger profile."
        return (
            f"needs {format_amount(name, amount)} on one node, and the largest{where} has "
            f"{_quantity(name, largest)}. {way}"
        )
    return (
        f"needs {describe(demand.resources)} on one node, and no node has them all. "
        "Ask for less, or split the work."
    )


def _missing(name: str, amount: float, nodes: Sequence[Node], where: str) -> str:
    known = {resource for node in nodes for resource in node.total}
    if name.startswith(ACCELERATOR_PREFIX):
        wanted = name.removeprefix(ACCELERATOR_PREFIX)
        types = {r.partition(":")[2] for r in known if r.startswith(ACCELERATOR_PREFIX)}
        way = _choices(wanted, types, "Leave accelerator_type out.")
        return f"needs a GPU of type {wanted}, and no node{where} has one. {way}"
    start = f"needs {format_amount(name, amount)}, and no node{where} has any."
    if name == "GPU":
        return f"{start} Restart with a GPU profile, such as %ray_init 1xA10 --simulate --restart."
    if name.upper().rstrip("S") in ("GPU", "CPU") and name != "CPU":
        return f"{start} Did you mean num_{name.lower().rstrip('s')}s?"
    custom = {r for r in known if is_shown(r)} - {"CPU", "GPU", "memory", "object_store_memory"}
    return f"{start} {_choices(name, custom, 'Declare it in the profile.')}"


def _label_obstacle(selector: Mapping[str, str], nodes: Sequence[Node]) -> str:
    for key, wanted in selector.items():
        if any(_matches(node.labels.get(key), wanted) for node in nodes):
            continue
        if key == NODE_ID_LABEL:
            return f"needs the node {wanted}, which is not in the cluster. See ray.nodes()."
        if values := {node.labels[key] for node in nodes if key in node.labels}:
            way = _choices(wanted, values, "")
        else:
            way = _choices(key, {name for node in nodes for name in node.labels}, "Leave it out.")
        return f"needs a node labelled {key}={wanted}, and there is none. {way}"
    labels = ", ".join(f"{key}={wanted}" for key, wanted in selector.items())
    return f"needs a node labelled {labels}, and no node has them all. Leave one out."


def _choices(wanted: str, known: set[str], otherwise: str) -> str:
    if guess := closest(wanted, known):
        return f'Did you mean "{guess}"?'
    return f"The cluster has: {', '.join(sorted(known))}." if known else otherwise


def _quantity(name: str, amount: float) -> str:
    return format_size(amount) if name.endswith("memory") else format_number(amount)


def _matches(value: str | None, wanted: str) -> bool:
    """Ray's label operators: `a`, `!a`, `in(a,b)` and `!in(a,b)`."""
    plain = wanted.removeprefix("!")
    listed = re.fullmatch(r"in\((.*)\)", plain)
    options = [option.strip() for option in listed[1].split(",")] if listed else [plain]
    return (value in options) != wanted.startswith("!")
