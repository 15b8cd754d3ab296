"""Each node's reservations, and each GPU's readings joined to the work that is on it."""

import asyncio
import os
import time
from collections import deque
from contextlib import suppress

import psutil

from ..hardware import nvml
from ..model.diagnosis import Scene, merge_holders
from ..model.plan import Device
from ..model.wire import GpuProcess, GpuReading, GpuUsage, NodeUsage, UnitUsage
from ..model.work import POSITION_LABEL, Holding, Node, is_shown
from .local_cluster import LocalCluster

_SAMPLE_INTERVAL = 1
_HISTORY = 30


class Usage:
    def __init__(self, cluster: LocalCluster) -> None:
        self._cluster = cluster
        self._positions = {node.id: int(node.labels[POSITION_LABEL]) for node in cluster.nodes}
        self._history: dict[str, deque[nvml.Sample]] = {
            device.uuid: deque(maxlen=_HISTORY)
            for node in cluster.plan.nodes
            for device in node.devices
            if device.uuid
        }
        self._sampled_at = 0.0

    async def sample(self) -> None:
        if self._history and time.monotonic() - self._sampled_at >= _SAMPLE_INTERVAL:
            self._sampled_at = time.monotonic()
            samples = await asyncio.to_thread(nvml.sample, self._history.keys())
            for uuid, history in self._history.items():
                history.append(samples.get(uuid) or nvml.Sample(None, None, None, None, {}))

    def node_name(self, node_id: str | None) -> str | None:
        return f"node {self._positions[node_id] + 1}" if node_id in self._positions else None

    def labels(self, task_id: str, node_id: str | None) -> list[str]:
        """The GPUs that a task was given."""
        if node_id not in self._positions:
            return []
        return [self._label(node_id, slot) for slot in self.slots(task_id).get("GPU", ())]

    def slots(self, task_id: str) -> dict[str, list[int]]:
        return self._cluster.grants.slots(task_id)

    def nodes(self, scene: Scene) -> list[NodeUsage]:
        return [self._node(node, scene) for node in scene.nodes if node.id in self._positions]

    def _label(self, node_id: str, slot: int) -> str:
        nodes = self._cluster.plan.nodes
        devices = nodes[self._positions[node_id]].devices
        number = devices[slot].id if devices and devices[slot].id.isdigit() else str(slot)
        several = sum(bool(node.devices) for node in nodes) > 1
        return f"{number} of {self.node_name(node_id)}" if several else number

    def _node(self, node: Node, scene: Scene) -> NodeUsage:
        plan = self._cluster.plan.nodes[self._positions[node.id]]
        here = [holding for holding in scene.holdings if holding.node_id == node.id]
        total = {name: node.total[name] for name in sorted(node.total) if is_shown(name)}
        is_full = not node.free.get("GPU")
        return NodeUsage(
            id=node.id,
            name=self.node_name(node.id) or "",
            total=total,
            reserved={name: round(n - node.free.get(name, 0), 4) for name, n in total.items()},
            gpus=[
                self._gpu(device, self._label(node.id, slot), plan.gpu_type or "", here, is_full)
                for slot, device in enumerate(plan.devices)
            ],
            units=[
                UnitUsage(
                    resource=name,
                    id=slot,
                    holders=merge_holders(h.holder for h in here if slot in h.slots.get(name, ())),
                )
                for name in plan.unit_resources
                for slot in sorted({slot for h in here for slot in h.slots.get(name, ())})
            ],
        )

    def _gpu(
        self, device: Device, label: str, model: str, here: list[Holding], is_full: bool
    ) -> GpuUsage:
        holders = [holding.holder for holding in here if label in holding.gpus]
        held = sum(holder.resources.get("GPU", 0) for holder in holders)
        history = self._history.get(device.uuid or "")
        return GpuUsage(
            id=device.id,
            label=label,
            model=model,
            memory=device.memory,
            # A placement group, or a task that is starting, holds GPUs without naming them.
            reserved=1 if is_full else min(1, round(held, 4)),
            holders=merge_holders(holders),
            reading=self._reading(history, here) if history else None,
        )

    def _reading(self, history: deque[nvml.Sample], here: list[Holding]) -> GpuReading:
        now = history[-1]
        return GpuReading(
            utilization=now.utilization,
            memory_used=now.memory_used,
            temperature=now.temperature,
            power=now.power,
            utilization_history=[s.utilization for s in history if s.utilization is not None],
            memory_history=[s.memory_used for s in history if s.memory_used is not None],
            processes=[self._process(pid, used, here) for pid, used in now.processes.items()],
        )

    def _process(self, pid: int, memory: int | None, here: list[Holding]) -> GpuProcess:
        # The driver gives the host's process ids, which a container may not be able to see.
        name, is_ray, family = "", None, [pid]
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            is_ray = os.getsid(pid) == self._cluster.head.pid
            name = (process.cmdline() or [process.name()])[0]
            family += [parent.pid for parent in process.parents()]
        holder = next((holding.holder for holding in here if holding.pid in family), None)
        is_ray = True if holder else is_ray
        return GpuProcess(pid=pid, name=name, memory=memory, is_ray=is_ray, holder=holder)
