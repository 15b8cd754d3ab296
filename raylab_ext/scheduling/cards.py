"""Convert an amount of GPU memory into a share of each kind of GPU in a cluster."""

import math
from collections.abc import Sequence
from contextlib import suppress

from ..records.errors import RayLabError
from ..records.units import GB, format_size, parse_size
from ..records.work import ADDABLE_PREFIX, GPU_MEMORY_LABEL, Node

_STEPS = 10_000
"""Ray counts resources in ten-thousandths."""


def card_memory(node: Node) -> int | None:
    with suppress(KeyError, ValueError):
        return parse_size(node.labels[GPU_MEMORY_LABEL]) if node.total.get("GPU") else None
    return None


def share(need: int, memory: int) -> float:
    """Returns the fraction of a GPU with `memory` bytes that covers `need` bytes.

    It is rounded up, so that the GPU is never oversubscribed. If the need divides the memory
    exactly it is rounded down instead, so that three tasks that each need a third still fit.
    """
    parts, rest = divmod(memory, need)
    divides_exactly = rest == 0 and parts < 100
    rounded_up = (need * _STEPS + memory - 1) // memory
    steps = _STEPS // parts if divides_exactly else rounded_up
    # Ray truncates the amount, and the nearest float to a decimal may lie just below that decimal,
    # so a tiny margin is added.
    return 1 if steps == _STEPS else (steps + 1e-6) / _STEPS


def _spellings(memory: int) -> list[str]:
    sizes = [
        (memory // scale, unit) for unit, scale in (("M", 2**20), ("G", GB)) if not memory % scale
    ]
    return [f"{number}{unit}{ending}" for number, unit in sizes for ending in ("B", "iB", "i", "")]


def shares(need: int, nodes: Sequence[Node]) -> dict[str, float]:
    """Returns the share to reserve on each kind of GPU that is large enough, smallest kind first.

    The keys are the values of the GPU memory label that select each kind, joined by commas.
    """
    spellings: dict[int, dict[str, None]] = {}
    for node in nodes:
        if memory := card_memory(node):
            # A node that is yet to be added may spell its size in any way.
            others = _spellings(memory) if node.id.startswith(ADDABLE_PREFIX) else []
            known = spellings.setdefault(memory, {})
            known.update(dict.fromkeys([node.labels[GPU_MEMORY_LABEL], *others]))
    cards = {",".join(labels): memory for memory, labels in spellings.items()}
    fitting = {label: share(need, memory) for label, memory in cards.items() if memory >= need}
    if fitting:
        return dict(sorted(fitting.items(), key=lambda item: -item[1]))
    start = f"Can never start: needs {format_size(need)} on one GPU"
    if cards:
        largest = f"{max(cards.values()) / 2**30:.1f}".removesuffix(".0")
        hint = "Ask for less, or split the model with @raylab.distributed."
        raise RayLabError("infeasible", f"{start}, and the largest has {largest} GB.", hint)
    if gpus := max((int(node.total.get("GPU", 0)) for node in nodes), default=0):
        size = f"{max(24, math.ceil(need / GB))}GB"
        profile = {"nodes": [{"gpus": gpus, "gpu_memory": size}]}
        hint = (
            f"Give gpu_memory in the profile, as in ray_init({profile}, restart=True) for cards of "
            f"that size. On another cluster, label each GPU node: "
            f"ray start --labels={GPU_MEMORY_LABEL}={size}"
        )
        raise RayLabError("infeasible", f"{start}, and no node says how much its GPUs have.", hint)
    hint = "Restart with a GPU profile, such as %ray_init 1xA10 --simulate --restart."
    raise RayLabError("infeasible", f"{start}, and the cluster has no GPU.", hint)
