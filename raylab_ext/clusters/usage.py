"""Each node's reservations, and each GPU's readings joined to the work that is on it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from ..hardware.nvml import Sample
from ..records.units import round_size
from ..records.wire import GpuProcess, GpuReading, NodeUsage
from ..records.work import Amounts, Holding, Node
from ..waiting.diagnosis import ClusterSnapshot
from ..waiting.feasibility import EPSILON, sum_amounts

HISTORY_LENGTH = 30
"""How many readings of each GPU are kept."""
QUANTITIES = {
    "gpu_utilization": True,
    "gpu_memory": False,
    "cpu": True,
    "memory": False,
    "object_store": False,
}
"""What is charted of each node, and whether that is in percent or else in bytes."""

ReadNodes = Callable[[], Awaitable[list[Node]]]


class Load(NamedTuple):
    """What one node uses."""

    name: str
    values: dict[str, tuple[float, float]]
    """Each known quantity, and its limit."""
    spilled: int = 0
    spilled_is_total: bool = False

    @property
    def shown(self) -> dict[str, Any]:
        """Its fields of `NodeUsage`, rounded so that an idle node doesn't keep changing."""
        memory = self.values.get("memory")
        return {
            "memory_used": memory and int(round_size(memory[0])),
            "spilled": self.spilled,
            "spilled_is_total": self.spilled_is_total,
        }


class Usage(ABC):
    """A provider's view of who holds each node's resources, and of how busy its GPUs are."""

    interval: float
    """Seconds between readings."""
    sampled_at = 0.0
    """The Unix time of the latest reading."""
    _began_at = float("-inf")

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self._began_at < self.interval

    async def sample(self) -> None:
        if not self.is_fresh:
            self._began_at = time.monotonic()
            await self._sample()
            self.sampled_at = time.time()

    async def loads(self, read_nodes: ReadNodes, *, is_urgent: bool = False) -> dict[str, Load]:
        """What each node uses, by its id. Unless that is urgent, a recent reading will do."""
        return {}

    def refresh_assignments(self) -> None:  # noqa: B027 - only some clusters have any
        """Learn which units the latest tasks were given."""

    def note_gpus(self, gpus: Mapping[str, list[str]]) -> None:  # noqa: B027
        """Learn from a kernel which GPUs its tasks were given, by their nodes' ids for them."""

    def is_frozen(self, pid: int | None) -> bool:
        """Whether a worker's process is suspended."""
        return False

    def has_objects(self, node_id: str) -> bool:
        """Whether a node's object store is known to hold anything."""
        return False

    def slots(self, task_id: str) -> dict[str, list[int]]:
        """Which units a task was given, by resource."""
        return {}

    @abstractmethod
    def gpu_labels(self, task_id: str, node_id: str | None, pid: int | None) -> list[str]:
        """The GPUs that a task was given."""

    @abstractmethod
    def node_name(self, node_id: str | None) -> str | None:
        """The name by which users know a node."""

    @abstractmethod
    def nodes(self, snapshot: ClusterSnapshot, cluster_id: str) -> Iterator[NodeUsage]:
        """Each node as the panel shows it."""

    @abstractmethod
    async def _sample(self) -> None:
        """Take a reading of the GPUs."""


def held_on(on_node: Sequence[Holding]) -> Amounts:
    """What a node's work holds, for where Ray doesn't say what is free."""
    return sum_amounts([h.holder.resources for h in on_node if not h.placement_group])


def reservation(label: str, on_node: Sequence[Holding], is_full: bool) -> float | None:
    """The reserved share of a GPU, or None if work on its node holds GPUs that are not named."""
    if is_full:
        return 1
    amounts = [(holding, holding.holder.resources.get("GPU", 0)) for holding in on_node]
    if held := sum(amount for holding, amount in amounts if label in holding.gpus):
        return min(1, round(held, 4))
    # A placement group, for one, holds GPUs without naming them.
    named = sum(min(amount, len(holding.gpus)) for holding, amount in amounts)
    taken = sum(amount for holding, amount in amounts if not holding.placement_group)
    return None if taken - named > EPSILON else 0


def reading(history: Sequence[Sample], processes: list[GpuProcess]) -> GpuReading:
    now = history[-1]
    return GpuReading(
        utilization=now.utilization,
        memory_used=now.memory_used,
        temperature=now.temperature,
        power=now.power,
        utilization_history=[s.utilization for s in history if s.utilization is not None],
        memory_history=[s.memory_used for s in history if s.memory_used is not None],
        processes=processes,
    )


def gpu_load(cards: Sequence[tuple[Sample, int | None]]) -> dict[str, tuple[float, float]]:
    """A node's GPUs together, from each card's latest reading and its bytes."""
    load: dict[str, tuple[float, float]] = {}
    if busy := [now.utilization for now, _ in cards if now.utilization is not None]:
        load["gpu_utilization"] = fmean(busy), 100
    if known := [(now.memory_used, size) for now, size in cards if now.memory_used is not None]:
        load["gpu_memory"] = sum(used for used, _ in known), sum(size or 0 for _, size in known)
    return load
