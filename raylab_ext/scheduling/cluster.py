"""The nodes that work can be placed on."""

from collections.abc import Callable
from typing import Any, TypedDict

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..ray_internals.cluster_state import read_nodes
from ..records.work import ACCELERATOR_LABEL, is_shown
from .cards import card_memory


class NodeInfo(TypedDict):
    id: str
    total: dict[str, float]
    free: dict[str, float]
    gpu_model: str | None
    gpu_memory: int | None
    """Bytes on each of its GPUs."""


def nodes() -> list[NodeInfo]:
    """Each live node's total and free resources, and its GPUs' model and memory."""
    ray.nodes()  # Like any first call to Ray, this starts Ray if need be, or raises.
    return [
        NodeInfo(
            id=node.id,
            total={name: amount for name, amount in node.total.items() if is_shown(name)},
            free={name: amount for name, amount in node.free.items() if is_shown(name)},
            gpu_model=node.labels.get(ACCELERATOR_LABEL),
            gpu_memory=card_memory(node),
        )
        for node in read_nodes()
    ]


def on_every_node(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
    """Run a function once on each live node. Returns the refs in the order of `nodes()`.

    A plain function reserves nothing, so it runs on busy nodes too. A `ray.remote` one keeps its
    own options.
    """
    task: Any = function if hasattr(function, "remote") else ray.remote(num_cpus=0)(function)
    strategies = [NodeAffinitySchedulingStrategy(node["id"], soft=False) for node in nodes()]
    return [
        task.options(scheduling_strategy=strategy).remote(*args, **kwargs)
        for strategy in strategies
    ]
