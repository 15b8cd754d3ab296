"""Say what had the memory when a task ran out of it."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from cachetools import LRUCache

from ...failures.causes import CUDA_MEMORY, Failure
from ...failures.memory import CudaShortage, parse_cuda_shortage
from ...records.units import format_size
from ...records.wire import ErrorGroup, GpuProcess, MemoryShortage, MemoryUser, NodeUsage, Task
from ...tasks.service.scope import Scope

_REMEMBERED = 20_000
_KILLED = Failure("OUT_OF_MEMORY", "").cause


class _Stay(NamedTuple):
    process: GpuProcess
    since: float
    until: float


class Shortages:
    """Remembers which processes have been on each card, since a failure is explained later."""

    def __init__(self) -> None:
        self._stays = LRUCache[tuple[str, int], _Stay](_REMEMBERED)
        """By the card's label and the process id."""

    def note_reading(self, at: float, nodes: Sequence[NodeUsage]) -> None:
        for gpu in (gpu for node in nodes for gpu in node.gpus):
            for process in gpu.reading.processes if gpu.reading else ():
                stay = self._stays.get((gpu.label, process.pid))
                if stay and not process.holder:  # Its task has just ended.
                    process = process.model_copy(update={"holder": stay.process.holder})
                self._stays[gpu.label, process.pid] = _Stay(process, stay.since if stay else at, at)

    def explain(self, scope: Scope, group: ErrorGroup, first: Task, interval: float) -> None:
        """`interval` is the time between two readings of the task's cards."""
        of_run = {f: found for run in scope.shown for f, found in run.usage.shortages.items()}
        if group.function in of_run and (group.cause == _KILLED or "OutOfMemory" in group.cause):
            shortage, group.hint = of_run[group.function]
            group.memory = shortage.model_copy(deep=True)
            for cell in filter(None, (other.cell for other in group.memory.others)):
                cell.kernel_id, cell.path = scope.work.kernel_id, scope.work.path
        elif "SIGKILL" in group.cause and first.peak_memory:
            size = format_size(first.peak_memory)
            group.memory = MemoryShortage(message=f"It had at least {size} of RAM.")
        if CUDA_MEMORY.search(group.traceback):
            group.memory = self._on_card(parse_cuda_shortage(group.traceback), first, interval)

    def _on_card(self, told: CudaShortage, task: Task, interval: float) -> MemoryShortage | None:
        """Torch's message is exact, and the readings add whose each process is."""
        at = task.ended_at or 0
        seen = {
            pid: stay.process
            for (label, pid), stay in self._stays.items()
            if pid in told.others
            or (label in task.gpus and stay.since - interval <= at <= stay.until + interval)
        }
        own = seen.pop(task.pid or 0, None)
        others = [_user(pid, size, seen.get(pid)) for pid, size in told.others.items()]
        others = others or [_user(pid, one.memory, one) for pid, one in seen.items()]
        facts = {
            "It held {}.": told.held or task.peak_gpu_memory or (own and own.memory),
            "It asked for {} more.": told.asked,
            "The card has {}.": told.capacity,
            "Of that, {} was free.": told.capacity and told.free,
        }
        message = " ".join(text.format(format_size(size)) for text, size in facts.items() if size)
        others.sort(key=lambda other: -(other.memory or 0))
        return MemoryShortage(message=message, others=others) if message or others else None


def _user(pid: int, memory: int | None, process: GpuProcess | None) -> MemoryUser:
    if process and process.holder:
        return MemoryUser(name=process.holder.name, memory=memory, cell=process.holder.cell)
    program = PurePath(process.name).name if process else ""
    return MemoryUser(name=f"{program or 'process'} (pid {pid})", memory=memory)
