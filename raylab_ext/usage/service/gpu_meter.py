"""Join the GPUs' readings to the runs that hold those GPUs."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...records.concurrency import yield_periodically
from ...records.wire import GpuProcess, GpuUsage, NodeUsage
from ...records.work import Holding, RunReport
from ...tasks.service.driver_work import DriverWork
from ...tasks.service.drivers import AttachedKernel
from .gpu_use import Queue, RunMeter, SharedGpu, is_significant

SAMPLING_INTERVAL = 2
"""The seconds between readings while nobody watches."""
_SAVING_INTERVAL = 60


class _Owner(NamedTuple):
    work: DriverWork
    run: RunReport

    @property
    def meter(self) -> RunMeter:
        """What a library does for a cell counts as that cell's."""
        meters, run_id = self.work.gpu_meters, self.run.parent_id or self.run.run_id
        return meters.get(run_id) or meters.setdefault(run_id, RunMeter())


class GpuMeter:
    def __init__(self) -> None:
        self._held: set[str] = set()
        self._counted_at = self._sampled_at = self._next_saving = 0.0
        self._active: list[RunMeter] = []
        self._foreign: set[tuple[str, int]] = set()
        """The processes that were seen on a card which nothing had reserved, with that card."""

    async def update(
        self,
        sampled_at: float,
        nodes: Sequence[NodeUsage],
        holdings: Sequence[Holding],
        kernels: Sequence[AttachedKernel],
    ) -> None:
        """Call this after each poll. A reading that it has seen before is not counted again."""
        owners = _Owners(kernels)
        await self._count_time(holdings, owners)
        self._have_saved(kernels)
        if sampled_at != self._sampled_at:
            self._sampled_at = sampled_at
            await self._read(nodes, holdings, owners, {k.pid: k.work for k in kernels})

    async def _count_time(self, holdings: Sequence[Holding], owners: "_Owners") -> None:
        """A placement group's time covers the work inside it."""
        now = time.monotonic()
        elapsed = now - self._counted_at
        on_gpus = [holding for holding in holdings if holding.holder.resources.get("GPU")]
        owned = [
            (h, owner.meter) async for h in yield_periodically(on_gpus) if (owner := owners.of(h))
        ]
        meters = {holding.id: meter for holding, meter in owned}
        for holding, meter in owned:
            if meters.get(holding.placement_group or "") is not meter:
                seconds = elapsed if holding.id in self._held else min(elapsed, SAMPLING_INTERVAL)
                meter.seconds += seconds * holding.holder.resources["GPU"]
        self._held, self._counted_at = set(meters), now

    def _have_saved(self, kernels: Sequence[AttachedKernel]) -> None:
        """An actor's GPU time grows after its run has ended, when nothing else saves that run."""
        if self._counted_at >= self._next_saving:
            self._next_saving = self._counted_at + _SAVING_INTERVAL
            active = set(map(id, self._active))
            for kernel in kernels:
                meters = kernel.work.gpu_meters.items()
                kernel.changed_runs.update(
                    run_id for run_id, meter in meters if id(meter) in active
                )

    async def _read(
        self,
        nodes: Sequence[NodeUsage],
        holdings: Sequence[Holding],
        owners: "_Owners",
        notebooks: Mapping[int, DriverWork],
    ) -> None:
        by_label = defaultdict(list)
        async for holding in yield_periodically(holdings):
            for label in holding.gpus:
                by_label[label].append((holding, owners.of(holding)))
        cards = [(node, gpu) for node in nodes for gpu in node.gpus if gpu.reading]
        self._note_foreign([gpu for _, gpu in cards])
        before, self._active = self._active, []
        async for node, gpu in yield_periodically(cards):
            if any(owner for _, owner in by_label[gpu.label]):
                self._read_card(node, gpu, by_label[gpu.label], notebooks)
        for meter in {id(meter): meter for meter in [*before, *self._active]}.values():
            meter.end_reading(self._sampled_at)

    def _note_foreign(self, gpus: Sequence[GpuUsage]) -> None:
        self._foreign = {
            (gpu.label, process.pid)
            for gpu in gpus
            for process in (gpu.reading.processes if gpu.reading else ())
            if gpu.reserved == 0 or (gpu.label, process.pid) in self._foreign
        }

    def _is_foreign(self, gpu: GpuUsage, process: GpuProcess) -> bool:
        if process.is_ray is None:
            return (gpu.label, process.pid) in self._foreign
        return not process.is_ray

    def _read_card(
        self,
        node: NodeUsage,
        gpu: GpuUsage,
        held: Sequence[tuple[Holding, _Owner | None]],
        notebooks: Mapping[int, DriverWork],
    ) -> None:
        assert gpu.reading
        reading, now = gpu.reading, self._sampled_at
        others = [p for p in reading.processes if not p.is_ray and is_significant(p)]
        foreign = next((process for process in others if self._is_foreign(gpu, process)), None)
        owners = {id(owner.meter): owner for _, owner in held if owner}
        is_own = len(owners) == 1 and all(owner for _, owner in held) and not others
        for owner in owners.values():
            meter = owner.meter
            self._active.append(meter)
            if foreign:
                work = notebooks.get(foreign.pid) if foreign.is_ray is False else None
                notebook = ("" if work is owner.work else work.path) if work else None
                meter.shared = SharedGpu(gpu.label, foreign, notebook, now)
            holders = [holding.holder for holding, o in held if o and o.meter is meter]
            used = _memory_by_holder(gpu, {holder.id for holder in holders})
            if not used and is_own and not reading.processes and reading.memory_used:
                used = [reading.memory_used // len(holders)] * len(holders)
            if used:
                meter.note_peak(sum(used), gpu)
            for holding in (holding for holding, o in held if o and o.meter is meter):
                # In a container the driver's process ids match none, but a lone task has them all.
                sizes = _memory_by_holder(gpu, {holding.holder.id}) or used * (len(held) == 1)
                calls = [task.id for task in owner.run.running if task.actor_id == holding.id]
                for id_ in [holding.id, *calls] if sizes else ():
                    meter.task_peaks[id_] = max(sum(sizes), meter.task_peaks.get(id_, 0))
            if reading.utilization is not None:
                meter.note_curve(now, gpu.label, reading.utilization)
                if is_own:
                    busiest = min(holders, key=lambda holder: holder.idle)
                    meter.note_own_card(now, gpu.label, reading.utilization, busiest)
                    if queue := _queue(node, owner, [holding for holding, _ in held]):
                        peak = max(used, default=0)
                        meter.note_tasks(holders, gpu, reading.utilization, peak, queue)


class _Owners:
    def __init__(self, kernels: Sequence[AttachedKernel]) -> None:
        self._works = {kernel.work.kernel_id: kernel.work for kernel in kernels}

    def of(self, holding: Holding) -> _Owner | None:
        if holding.holder.form == "loaded" and holding.holder.idle:
            return None  # It keeps no work from the GPU, so its time is no cell's.
        cell = holding.holder.cell
        work = self._works.get(cell.kernel_id) if cell else None
        run = work.runs.get(holding.run_id or 0) if work else None
        return _Owner(work, run) if work and run else None


def _memory_by_holder(gpu: GpuUsage, holder_ids: set[str]) -> list[int]:
    used: dict[str, int] = defaultdict(int)
    for process in gpu.reading.processes if gpu.reading else ():
        if process.holder and process.holder.id in holder_ids and process.memory:
            used[process.holder.id] += process.memory
    return list(used.values())


def _queue(node: NodeUsage, owner: _Owner, holdings: Sequence[Holding]) -> Queue | None:
    """Returns None unless the card has only plain tasks, all of one function."""
    first = holdings[0].holder
    if any(h.holder.form != "task" or h.holder.label != first.label for h in holdings):
        return None
    groups = [*owner.run.groups, *owner.run.nested.groups]
    groups = [group for group in groups if group.name == first.label]
    is_plain = all(g.demand.kind == "plain" and not g.demand.placement_group for g in groups)
    if not (groups and is_plain and 0 < first.resources.get("GPU", 0) <= 1):
        return None
    return Queue(
        is_waiting=any(group.counts.waiting > group.blocked for group in groups),
        has_finished=any(group.counts.finished for group in groups),
        supply_per_gpu={name: total / node.total["GPU"] for name, total in node.total.items()},
    )
