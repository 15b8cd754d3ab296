"""A cluster's reservations and GPU readings, as its dashboard reports them."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from cachetools import FIFOCache

from ..hardware.machine import model_name
from ..hardware.nvml import Sample
from ..records.concurrency import yield_periodically
from ..records.spec import ACCELERATOR_PREFIX
from ..records.wire import GpuProcess, GpuUsage, NodeUsage
from ..records.work import Holding, Node, is_shown
from ..waiting.blockers import merge_holders
from ..waiting.diagnosis import ClusterSnapshot
from .dashboard import Dashboard, Row
from .usage import HISTORY_LENGTH, Load, ReadNodes, Usage, gpu_load, held_on, reading, reservation

_MB = 2**20
_REMEMBERED_TASKS = 20_000


@dataclass
class _Card:
    index: int
    model: str
    memory: int | None
    history: deque[Sample] = field(default_factory=lambda: deque(maxlen=HISTORY_LENGTH))


class DashboardUsage(Usage):
    interval = 5  # Ray's nodes report this often.

    def __init__(
        self, dashboard: Dashboard, name_of: Callable[[str], str | None] = lambda id_: None
    ) -> None:
        """`name_of` gives the name of a node that has a better one than its host's."""
        self._dashboard, self._name_of = dashboard, name_of
        self._rows: dict[str, Row] = {}
        self._cards: dict[str, dict[str, _Card]] = {}
        self._nodes_with_gpus: set[str] = set()
        self._given = FIFOCache[str, list[str]](_REMEMBERED_TASKS)

    def note_gpus(self, gpus: Mapping[str, list[str]]) -> None:
        self._given.update(gpus)

    def gpu_labels(self, task_id: str, node_id: str | None, pid: int | None) -> list[str]:
        """The GPUs that a worker has named, unless its process is seen to use others.

        That happens where CUDA numbers the cards differently from their driver.
        """
        cards = self._cards.get(node_id or "", {})
        used = [str(card.index) for card in cards.values() if pid in card.history[-1].processes]
        given = [
            str(cards[id_].index) if id_ in cards else id_ for id_ in self._given.get(task_id, ())
        ]
        return [self._label(node_id, id_) for id_ in (given if {*used} <= {*given} else used)]

    def node_name(self, node_id: str | None) -> str | None:
        row = self._rows.get(node_id or "", {})
        return node_id and (self._name_of(node_id) or row.get("hostname") or f"node {node_id[:8]}")

    def has_objects(self, node_id: str) -> bool:
        return bool(self._rows.get(node_id, {}).get("raylet", {}).get("objectStoreUsedMemory"))

    def nodes(self, snapshot: ClusterSnapshot, cluster_id: str) -> Iterator[NodeUsage]:
        by_node = snapshot.holdings_by_node
        return (self._node(node, by_node.get(node.id, []), cluster_id) for node in snapshot.nodes)

    async def loads(self, read_nodes: ReadNodes, *, is_urgent: bool = False) -> dict[str, Load]:
        await self.sample()
        return {id_: self._load(id_) async for id_ in yield_periodically(list(self._rows))}

    def _load(self, node_id: str) -> Load:
        """Ray reads a node's object store only every 15 seconds, and counts all it has spilled."""
        row = self._rows.get(node_id, {})
        raylet, cards = row.get("raylet", {}), self._cards.get(node_id, {}).values()
        values = gpu_load([(card.history[-1], card.memory) for card in cards])
        if row.get("cpu") is not None:
            values["cpu"] = row["cpu"], 100
        if memory := row.get("mem"):
            values["memory"] = memory[0] - memory[1], memory[0]
        if size := (raylet.get("resourcesTotal") or {}).get("objectStoreMemory"):
            values["object_store"] = raylet.get("objectStoreUsedMemory", 0), size
        spilled = int(raylet.get("storeStats", {}).get("spilledBytesTotal", 0))
        return Load(self.node_name(node_id) or "", values, spilled, spilled_is_total=True)

    async def _sample(self) -> None:
        rows = (await self._dashboard.json("/nodes?view=summary"))["data"]["summary"]
        alive = {r["raylet"]["nodeId"]: r for r in rows if r["raylet"]["state"] == "ALIVE"}
        known = self._cards
        cards: dict[str, dict[str, _Card]] = {}
        async for node_id, row in yield_periodically(alive.items()):
            for gpu in row.get("gpus") or ():
                memory = gpu.get("memoryTotal") and gpu["memoryTotal"] * _MB
                card = known.get(node_id, {}).get(gpu["uuid"])
                card = card or _Card(gpu["index"], model_name(gpu["name"]), memory)
                card.history.append(_sample(gpu))
                cards.setdefault(node_id, {})[gpu["uuid"]] = card
        self._rows, self._cards = alive, cards
        totals = {id_: row["raylet"].get("resourcesTotal") or {} for id_, row in alive.items()}
        self._nodes_with_gpus = {*cards, *(id_ for id_ in totals if totals[id_].get("GPU"))}

    def _label(self, node_id: str | None, number: object) -> str:
        has_others = len(self._nodes_with_gpus) > (node_id in self._nodes_with_gpus)
        return f"{number} of {self.node_name(node_id)}" if has_others else str(number)

    def _node(self, node: Node, on_node: list[Holding], cluster_id: str) -> NodeUsage:
        held = held_on(on_node)
        raylet = self._rows.get(node.id, {}).get("raylet", {})
        held["object_store_memory"] = raylet.get("objectStoreUsedMemory", 0)
        total = {name: node.total[name] for name in sorted(node.total) if is_shown(name)}
        reserved = {name: round(min(n, held.get(name, 0)), 4) for name, n in total.items()}
        cards = _own_cards(node, self._cards.get(node.id, {})) if "GPU" in total else {}
        is_full = reserved.get("GPU") == total.get("GPU")
        return NodeUsage(
            id=node.id,
            cluster_id=cluster_id,
            name=self.node_name(node.id) or "",
            total=total,
            reserved=reserved,
            **self._load(node.id).shown,
            gpus=[self._gpu(node.id, uuid, card, on_node, is_full) for uuid, card in cards.items()],
            units=[],
        )

    def _gpu(
        self, node_id: str, uuid: str, card: _Card, on_node: list[Holding], is_full: bool
    ) -> GpuUsage:
        by_pid = {holding.pid: holding.holder for holding in on_node}
        used = card.history[-1].processes
        label = self._label(node_id, card.index)
        holders = [holding.holder for holding in on_node if label in holding.gpus]
        processes = [
            GpuProcess(
                pid=pid, name="", memory=size, is_ray=pid in by_pid or None, holder=by_pid.get(pid)
            )
            for pid, size in used.items()
        ]
        return GpuUsage(
            id=uuid,
            label=label,
            index=card.index,
            model=card.model,
            memory=card.memory,
            reserved=reservation(label, on_node, is_full),
            holders=merge_holders(holders),
            reading=reading(card.history, processes),
        )


def _own_cards(node: Node, cards: dict[str, _Card]) -> dict[str, _Card]:
    """Each node reports every card of its machine, even if it was given those of only one model."""
    of_its_model = {
        uuid: card for uuid, card in cards.items() if ACCELERATOR_PREFIX + card.model in node.total
    }
    return of_its_model if len(of_its_model) == node.total["GPU"] else cards


def _sample(gpu: Row) -> Sample:
    def known(key: str, scale: float = 1) -> float | None:
        value = gpu.get(key)
        return None if value is None or value < 0 else value * scale

    def whole(key: str, scale: float = 1) -> int | None:
        return None if (value := known(key, scale)) is None else int(value)

    processes = gpu.get("processesPids") or ()
    processes = processes.values() if isinstance(processes, dict) else processes
    return Sample(
        utilization=whole("utilizationGpu"),
        memory_used=whole("memoryUsed", _MB),
        temperature=whole("temperatureC"),
        power=known("powerMw", 0.001),
        processes={p["pid"]: (p.get("gpuMemoryUsage") or 0) * _MB or None for p in processes},
    )
