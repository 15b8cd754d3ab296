"""Read how much memory this process has had."""

import os
import resource
import sys
from contextlib import suppress

_PAGE = resource.getpagesize()


class Ram:
    """Pages that are shared, such as those of the object store, are not counted."""

    def __init__(self) -> None:
        self._file: int | None = None
        self._shared = 0
        self._high_water = _high_water()
        with suppress(OSError):  # Only Linux has it.
            self._file = os.open("/proc/self/statm", os.O_RDONLY | os.O_CLOEXEC)

    def peak(self) -> int | None:
        """The most since the last call, as far as that can be told."""
        if self._file is None:
            return None
        resident, shared = (int(n) * _PAGE for n in os.pread(self._file, 100, 0).split()[1:3])
        peak, high_water = resident - shared, _high_water()
        if high_water > self._high_water:  # It may have come and gone between two readings.
            peak = max(peak, high_water - max(shared, self._shared))
        self._shared, self._high_water = shared, high_water
        return peak


class TorchMemory:
    """What torch's allocator has reserved on a card. Its statistics are left as they are."""

    def __init__(self) -> None:
        self._high_water: dict[int, int] = {}

    def peak(self) -> int | None:
        """The most on any one card since the last call. This never starts CUDA."""
        cuda = sys.modules.get("torch.cuda")
        with suppress(Exception):  # Another thread may be importing torch, or CUDA may have failed.
            if cuda and cuda.is_initialized():
                return max(self._peak_of(cuda, n) for n in range(cuda.device_count())) or None
        return None

    def _peak_of(self, cuda: object, device: int) -> int:
        reserved = cuda.memory_stats_as_nested_dict(device)["reserved_bytes"]["all"]  # type: ignore[attr-defined]
        before, self._high_water[device] = self._high_water.get(device), reserved["peak"]
        return int(reserved["current" if reserved["peak"] == before else "peak"])


def _high_water() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
