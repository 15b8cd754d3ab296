"""The local cluster's reservations, and its GPUs' readings from the driver."""

import asyncio
import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil
from cachetools import FIFOCache

from ...hardware import nvml
from ...hardware.load import LoadReader, MachineLoad
from ...hardware.nvml import GpuNumber
from ...profiles.plan import Plan
from ...records.wire import GpuProcess, GpuUsage, NodeUsage, UnitUsage
from ...records.work import POSITION_LABEL, Holding, Node, is_shown
from ...waiting.blockers import merge_holders
from ...waiting.diagnosis import ClusterSnapshot
from ...waiting.feasibility import subtract
from ...workers.generations import AppendedLines
from ...workers.launcher import ASSIGNMENTS_FILE
from ..usage import HISTORY_LENGTH, Load, ReadNodes, Usage, gpu_load, held_on, reading, reservation
from .head_process import HeadProcess

_REMEMBERED, _BYTES_PER_LINE = 20_000, 100
_OBJECTS, _SPILLED = "object_store_memory", "ray_spilled_objects_"


class LocalUsage(Usage):
    interval = 1

    def __init__(
        self, plan: Plan, nodes: list[Node], head: HeadProcess, numbers: Mapping[str, GpuNumber]
    ) -> None:
        self._plan = plan
        self._numbers = numbers
        self._session = head.pid
        self._assignments = AppendedLines(
            head.directory / ASSIGNMENTS_FILE, _REMEMBERED * _BYTES_PER_LINE
        )
        self._slots = FIFOCache[str, dict[str, list[int]]](_REMEMBERED)
        self._positions = {node.id: int(node.labels[POSITION_LABEL]) for node in nodes}
        self._load_reader = LoadReader()
        self._machine: MachineLoad | None = None
        given = plan.overrides.object_spilling_directory
        self._spill_root = Path(given) if given else head.directory / "session_latest"
        self._spilled: dict[str, int] = {}
        self._history: dict[str, deque[nvml.Sample]] = {
            device.uuid: deque(maxlen=HISTORY_LENGTH)
            for node in plan.nodes
            for device in node.devices
            if device.uuid
        }

    def refresh_assignments(self) -> None:
        self._slots.update(self._assignments.read_new())

    async def loads(self, read_nodes: ReadNodes, *, is_urgent: bool = False) -> dict[str, Load]:
        await (self._sample() if is_urgent else self.sample())
        return {
            node.id: self._load(node) for node in await read_nodes() if node.id in self._positions
        }

    def _load(self, node: Node) -> Load:
        """All nodes are on this machine, so each has its CPU and memory figures."""
        devices = self._plan.nodes[self._positions[node.id]].devices
        histories = ((self._history.get(device.uuid or ""), device.memory) for device in devices)
        values = gpu_load([(history[-1], size) for history, size in histories if history])
        if machine := self._machine:
            values["memory"] = machine.memory, machine.memory_limit
            if machine.cpu is not None:
                values["cpu"] = machine.cpu, 100
        if (free := node.free.get(_OBJECTS)) is not None:
            values["object_store"] = node.total[_OBJECTS] - free, node.total[_OBJECTS]
        return Load(self.node_name(node.id) or "", values, self._spilled.get(node.id, 0))

    def _read_machine(self) -> None:
        self._machine = self._load_reader.read()
        for node_id in self._positions:
            with suppress(OSError), os.scandir(self._spill_root / f"{_SPILLED}{node_id}") as files:
                self._spilled[node_id] = sum(file.stat().st_size for file in files)

    async def _sample(self) -> None:
        with suppress(RuntimeError):  # No thread starts once a script has begun to exit.
            await asyncio.to_thread(self._read_machine)
            if self._history:
                samples = await asyncio.to_thread(nvml.sample, self._history.keys())
                for uuid, history in self._history.items():
                    history.append(samples.get(uuid) or nvml.Sample(None, None, None, None, {}))

    def node_name(self, node_id: str | None) -> str | None:
        return f"node {self._positions[node_id] + 1}" if node_id in self._positions else None

    def gpu_labels(self, task_id: str, node_id: str | None, pid: int | None) -> list[str]:
        if node_id not in self._positions:
            return []
        return [self._label(node_id, slot) for slot in self.slots(task_id).get("GPU", ())]

    def is_frozen(self, pid: int | None) -> bool:
        with suppress(psutil.Error):
            return bool(pid) and psutil.Process(pid).status() == psutil.STATUS_STOPPED
        return False

    def slots(self, task_id: str) -> dict[str, list[int]]:
        return self._slots.get(task_id, {})

    def nodes(self, snapshot: ClusterSnapshot, cluster_id: str) -> Iterator[NodeUsage]:
        known = (node for node in snapshot.nodes if node.id in self._positions)
        return (self._node(node, snapshot, cluster_id) for node in known)

    def _number(self, node_id: str, slot: int) -> GpuNumber:
        device = self._plan.nodes[self._positions[node_id]].devices[slot]
        if device.uuid and device.uuid in self._numbers:
            return self._numbers[device.uuid]
        return GpuNumber(int(device.id) if device.id.isdigit() else slot)

    def _label(self, node_id: str, slot: int) -> str:
        """Real GPUs are all on one machine, so only simulated nodes repeat each other's numbers."""
        if not self._plan.nodes[self._positions[node_id]].devices:
            return str(slot)  # Ray found another vendor's GPUs by itself.
        label = self._number(node_id, slot).label
        repeats = self._plan.simulated and sum(bool(n.devices) for n in self._plan.nodes) > 1
        return f"{label} of {self.node_name(node_id)}" if repeats else label

    def _node(self, node: Node, snapshot: ClusterSnapshot, cluster_id: str) -> NodeUsage:
        plan = self._plan.nodes[self._positions[node.id]]
        on_node = snapshot.holdings_by_node.get(node.id, [])
        total = {name: node.total[name] for name in sorted(node.total) if is_shown(name)}
        free = node.free or subtract(total, held_on(on_node))
        is_full = not free.get("GPU")
        return NodeUsage(
            id=node.id,
            cluster_id=cluster_id,
            name=self.node_name(node.id) or "",
            total=total,
            reserved={name: round(n - free.get(name, 0), 4) for name, n in total.items()},
            **self._load(node).shown,
            gpus=[self._gpu(node.id, slot, on_node, is_full) for slot in range(len(plan.devices))],
            units=[
                UnitUsage(
                    resource=name,
                    id=slot,
                    holders=merge_holders(
                        h.holder for h in on_node if slot in h.slots.get(name, ())
                    ),
                )
                for name in plan.unit_resources
                for slot in sorted({slot for h in on_node for slot in h.slots.get(name, ())})
            ],
        )

    def _gpu(self, node_id: str, slot: int, on_node: list[Holding], is_full: bool) -> GpuUsage:
        plan = self._plan.nodes[self._positions[node_id]]
        device = plan.devices[slot]
        number, label = self._number(node_id, slot), self._label(node_id, slot)
        holders = [holding.holder for holding in on_node if label in holding.gpus]
        history = self._history.get(device.uuid or "")
        used = history[-1].processes if history else {}
        processes = [self._process(pid, memory, on_node) for pid, memory in used.items()]
        return GpuUsage(
            id=device.id,
            label=label,
            index=number.card,
            mig_index=number.mig_device,
            model=plan.gpu_type or "",
            memory=device.memory,
            reserved=reservation(label, on_node, is_full),
            holders=merge_holders(holders),
            reading=reading(history, processes) if history else None,
        )

    def _process(self, pid: int, memory: int | None, on_node: list[Holding]) -> GpuProcess:
        # The driver gives the host's process ids, which a container may not be able to see.
        name, is_ray, ancestry = "", None, [pid]
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            is_ray = os.getsid(pid) == self._session
            name = (process.cmdline() or [process.name()])[0]
            ancestry += [parent.pid for parent in process.parents()]
        holder = next((holding.holder for holding in on_node if holding.pid in ancestry), None)
        is_ray = True if holder else is_ray
        return GpuProcess(pid=pid, name=name, memory=memory, is_ray=is_ray, holder=holder)
