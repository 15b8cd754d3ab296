"""Add up the GPU readings of one run, and find the evidence for advice."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import FIFOCache

from ...hardware.machine import LEAST_MEMORY
from ...progress.series import Series
from ...records.wire import Curve, GpuProcess, GpuUsage, GpuUse, Holder
from ...records.work import Amounts

IDLE_SECONDS = 60
_IDLE_PERCENT = 1
_READINGS_IF_ONE_FINISHED, _READINGS_OTHERWISE = 5, 20
_TASKS_PER_GPU = (2, 3, 4, 5, 8, 10)
_MAX_TASKS = 20_000
_HEADROOM = 0.85
"""The tasks that are advised to share a card fill at most this much of its time and memory."""


class IdleGpus(NamedTuple):
    labels: list[str]
    seconds: float
    holder: Holder


class SharedGpu(NamedTuple):
    label: str
    process: GpuProcess
    notebook: str | None
    """The notebook whose kernel that process is. It is empty for the run's own."""
    seen_at: float


class Oversized(NamedTuple):
    function: str
    utilization: float
    peak_memory: int
    memory: int
    tasks_per_gpu: int


def is_significant(process: GpuProcess) -> bool:
    return process.memory is None or process.memory >= LEAST_MEMORY


@dataclass
class _Footprint:
    """What each task of one function uses of a card."""

    readings: int = 0
    while_queued: int = 0
    utilization: float = 0
    """The sum over the readings, like that of `RunMeter`."""
    peak_memory: int = 0
    memory: int = 0
    share: float = 1
    most_per_gpu: float = math.inf
    """How many would fit for each GPU, going by the node's CPUs and other resources."""
    has_finished: bool = False

    def verdict(self, function: str) -> Oversized | None:
        needed = _READINGS_IF_ONE_FINISHED if self.has_finished else _READINGS_OTHERWISE
        mean = self.utilization / max(1, self.readings)
        # A task that leaves its card idle needs other advice.
        if self.while_queued < needed or mean <= _IDLE_PERCENT or not self.peak_memory:
            return None
        by_load, by_memory = 100 * _HEADROOM / mean, self.memory * _HEADROOM / self.peak_memory
        most = min(by_load, by_memory, self.most_per_gpu)
        count = max(
            (n for n in _TASKS_PER_GPU if n * self.share + 0.01 >= 2 and n <= most), default=0
        )
        return Oversized(function, mean, self.peak_memory, self.memory, count) if count else None


class Queue(NamedTuple):
    """The state of a function whose tasks are on a card."""

    is_waiting: bool
    has_finished: bool
    supply_per_gpu: Amounts


@dataclass
class RunMeter:
    seconds: float = 0
    shared: SharedGpu | None = None
    task_peaks: FIFOCache[str, int] = field(default_factory=lambda: FIFOCache(_MAX_TASKS))
    """The most bytes that each task's processes have had on one card, by the driver's readings."""
    _readings: int = 0
    _utilization: int = 0
    _peak: tuple[int, int | None] | None = None
    _curves: dict[str, Series] = field(default_factory=lambda: defaultdict(Series))
    _idle: dict[str, tuple[float, float, Holder]] = field(default_factory=dict)
    """For each idle GPU, the times of the first and the latest such reading, and its holder."""
    _footprints: dict[str, _Footprint] = field(default_factory=lambda: defaultdict(_Footprint))

    @property
    def use(self) -> GpuUse:
        peak, memory = self._peak or (None, None)
        mean = round(self._utilization / self._readings, 1) if self._readings else None
        return GpuUse(
            seconds=round(self.seconds, 1), utilization=mean, peak_memory=peak, memory=memory
        )

    @property
    def curves(self) -> list[Curve]:
        return [
            Curve(name=label, steps=[t for t, _ in s.points], values=[v for _, v in s.points])
            for label, s in self._curves.items()
        ]

    @property
    def idle(self) -> IdleGpus | None:
        long = {
            label: (latest - first, holder)
            for label, (first, latest, holder) in self._idle.items()
            if latest - first >= IDLE_SECONDS
        }
        if not long:
            return None
        seconds, holder = min(long.values(), key=lambda pair: pair[0])
        return IdleGpus(list(long), seconds, holder)

    @property
    def oversized(self) -> Oversized | None:
        verdicts = (footprint.verdict(name) for name, footprint in self._footprints.items())
        return next(filter(None, verdicts), None)

    def note_peak(self, used: int, gpu: GpuUsage) -> None:
        if not self._peak or used > self._peak[0]:
            self._peak = used, gpu.memory

    def note_curve(self, time: float, label: str, utilization: int) -> None:
        self._curves[label].add(round(time, 1), utilization)

    def note_own_card(self, time: float, label: str, utilization: int, holder: Holder) -> None:
        """Note a reading of a card that nothing but this run was using."""
        self._readings += 1
        self._utilization += utilization
        if utilization <= _IDLE_PERCENT:
            self._idle[label] = self._idle.get(label, (time,))[0], time, holder
        else:
            self._idle.pop(label, None)

    def note_tasks(
        self, tasks: Sequence[Holder], gpu: GpuUsage, utilization: int, memory: int, queue: Queue
    ) -> None:
        """Note a reading of a card that had only these tasks, which are of one function."""
        needs, footprint = tasks[0].resources, self._footprints[tasks[0].label]
        footprint.readings += 1
        footprint.while_queued += queue.is_waiting
        footprint.has_finished = queue.has_finished
        footprint.utilization += utilization / len(tasks)
        footprint.peak_memory = max(footprint.peak_memory, memory)
        footprint.memory, footprint.share = gpu.memory or 0, needs["GPU"]
        for name, amount in needs.items():
            if name != "GPU" and amount:
                room = queue.supply_per_gpu.get(name, 0) / amount
                footprint.most_per_gpu = min(footprint.most_per_gpu, room)

    def end_reading(self, time: float) -> None:
        """A GPU is no longer known to be idle or shared unless this reading has said so."""
        if self.shared and self.shared.seen_at != time:
            self.shared = None
        self._idle = {label: idle for label, idle in self._idle.items() if idle[1] == time}
