"""Whether a placement group's bundles can be assigned to nodes."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from ..records.work import Amounts

Vector = tuple[int, ...]
"""Amounts in ten-thousandths, which is how Ray counts them."""

_SEARCH_BUDGET = 3000
"""How many times a search may compare a bundle with a node. That takes a few milliseconds."""


def can_place(
    bundles: Sequence[Amounts], strategy: str, supplies: Sequence[Amounts]
) -> bool | None:
    """Returns None if that is not known, since bin packing is hard in general.

    It is always known for equal bundles, and for the strict strategies.
    """
    names = sorted({name for bundle in bundles for name, amount in bundle.items() if amount})

    def vectors(amounts: Sequence[Amounts]) -> tuple[Vector, ...]:
        rows = (tuple(max(0, round(1e4 * one.get(name, 0))) for name in names) for one in amounts)
        return tuple(sorted(rows, reverse=True))

    return _can_place(vectors(bundles), strategy, vectors(supplies))


@lru_cache(maxsize=64)
def _can_place(needs: tuple[Vector, ...], strategy: str, nodes: tuple[Vector, ...]) -> bool | None:
    together = tuple(map(sum, zip(*needs, strict=True)))
    if strategy == "STRICT_PACK":
        return any(_fits(together, node) for node in nodes)
    kinds, node_kinds = Counter(needs), Counter(nodes)
    if strategy == "STRICT_SPREAD":
        return _can_spread(kinds, node_kinds)
    if not any(together):
        return bool(nodes)
    # Each kind of bundle needs room for itself and for all that are at least as large.
    for need in kinds:
        count = sum(n for other, n in kinds.items() if _fits(need, other))
        if sum(n * _room(need, node, count) for node, n in node_kinds.items()) < count:
            return False
    if len(kinds) == 1:
        return True
    usable = {node: n for node, n in node_kinds.items() if any(_fits(k, node) for k in kinds)}
    supply = (sum(n * node[i] for node, n in usable.items()) for i in range(len(together)))
    return _fits(together, tuple(supply)) and _search(needs, Counter(usable))


def _fits(need: Vector, supply: Vector) -> bool:
    return all(map(int.__le__, need, supply))


def _room(need: Vector, supply: Vector, most: int) -> int:
    return min([most, *(have // n for n, have in zip(need, supply, strict=True) if n)])


def _can_spread(needs: Counter[Vector], nodes: Counter[Vector]) -> bool:
    """Match each bundle to a node of its own, moving earlier bundles to make room if need be."""
    fitting = {need: [node for node in nodes if _fits(need, node)] for need in needs}
    placed: dict[Vector, Counter[Vector]] = {node: Counter() for node in nodes}

    def place(need: Vector, tried: set[Vector]) -> bool:
        tried.add(need)
        for node in sorted(fitting[need], key=lambda node: placed[node].total() == nodes[node]):
            if placed[node].total() == nodes[node]:
                others = [other for other, count in placed[node].items() if count]
                moved = next((o for o in others if o not in tried and place(o, tried)), None)
                if moved is None:
                    continue
                placed[node][moved] -= 1
            placed[node][need] += 1
            return True
        return False

    return needs.total() <= nodes.total() and all(place(need, set()) for need in needs.elements())


def _search(needs: Sequence[Vector], nodes: Counter[Vector]) -> bool | None:
    """Place the largest bundles first, each on the fullest node, and backtrack within a budget."""
    budget = _SEARCH_BUDGET + len(needs) * len(nodes)
    stack: list[tuple[int, Counter[Vector], Vector | None]] = [(0, nodes, None)]
    seen = set()
    while stack and budget > 0:
        placed, left, node = stack.pop()
        if node is not None:
            rest = tuple(map(int.__sub__, node, needs[placed - 1]))
            left = left - Counter([node]) + Counter([rest])
        if placed == len(needs):
            return True
        budget -= len(left)
        if (state := (placed, frozenset(left.items()))) not in seen:
            seen.add(state)
            options = sorted((node for node in left if _fits(needs[placed], node)), reverse=True)
            stack += [(placed + 1, left, node) for node in options]
    return None if stack else False
