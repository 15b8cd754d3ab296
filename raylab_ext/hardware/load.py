"""How much of its CPUs and memory this machine uses, or its container if that has a limit."""

import time
from pathlib import Path
from typing import NamedTuple

import psutil

from .limits import cgroups, cpu_limit, read_words


class MachineLoad(NamedTuple):
    cpu: float | None
    """Percent, since the previous reading."""
    memory: int
    memory_limit: int


class LoadReader:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._cpus = cpu_limit({}, root).amount
        self._previous: tuple[float, float] | None = None

    def read(self) -> MachineLoad:
        now, (busy, cpus) = time.monotonic(), self._cpu_seconds()
        cpu = None
        if self._previous and now > self._previous[0]:
            share = (busy - self._previous[1]) / (now - self._previous[0]) / cpus
            cpu = 100 * min(1, max(0, share))
        self._previous = now, busy
        return MachineLoad(cpu, *self._memory())

    def _cpu_seconds(self) -> tuple[float, int]:
        """The time that has been used, and on how many CPUs."""
        for group in cgroups("cpu", self._root):
            if read_words(group / "cpu.max")[:1] not in ([], ["max"]):
                return _statistics(group / "cpu.stat").get("usage_usec", 0) / 1e6, self._cpus
        times = psutil.cpu_times()
        return times.user + times.nice + times.system, psutil.cpu_count() or 1

    def _memory(self) -> tuple[int, int]:
        """Like Ray, this leaves out the file cache that the system would give up."""
        machine = psutil.virtual_memory()
        for group in cgroups("memory", self._root):
            for limit, used, cache in (
                ("memory.max", "memory.current", "inactive_file"),
                ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
            ):
                match read_words(group / limit) + read_words(group / used):
                    case [most, now] if most.isdigit() and int(most) < machine.total:
                        cached = _statistics(group / "memory.stat").get(cache, 0)
                        return int(now) - cached, int(most)
        return machine.total - machine.available, machine.total


def _statistics(path: Path) -> dict[str, int]:
    words = read_words(path)
    return dict(zip(words[::2], map(int, words[1::2]), strict=False))
