"""Set the default number of threads of an OpenMP runtime that is loaded already.

`omp_set_num_threads` would not do, since it holds only for the thread that calls it. Trials,
training loops and concurrent actors run in other threads, which start from the runtime's default.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

_TRIAL_COUNT = 3


def find_default_setter(runtime: ctypes.CDLL, path: str) -> Callable[[int], object]:
    """Return a function that has proved to work on this runtime, whose default must be 1.

    Call this in a fork server, where no other thread uses the runtime.
    """
    for set_default in _candidates(runtime, path):
        set_default(_TRIAL_COUNT)
        count = _count_in_new_thread(runtime)
        set_default(1)
        if count == _TRIAL_COUNT:
            return set_default
    raise ImportError(f"the threads of {path} can't be set after a fork")


def _candidates(runtime: ctypes.CDLL, path: str) -> Iterator[Callable[[int], object]]:
    if hasattr(runtime, "kmp_set_defaults"):  # It is Intel's or LLVM's.
        yield lambda count: runtime.kmp_set_defaults(f"OMP_NUM_THREADS={count}".encode())
        return
    # GNU's has no such function. Its default is one of the words in its data that hold a 1.
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, *_, file = line.split(maxsplit=5)
        if permissions == "rw-p" and file == os.path.realpath(path):
            start, end = (int(address, 16) for address in span.split("-"))
            for address in range(start, end, ctypes.sizeof(ctypes.c_ulong)):
                if (word := ctypes.c_ulong.from_address(address)).value == 1:
                    yield partial(setattr, word, "value")


def _count_in_new_thread(runtime: ctypes.CDLL) -> int:
    counts: list[int] = []
    thread = threading.Thread(target=lambda: counts.append(runtime.omp_get_max_threads()))
    thread.start()
    thread.join()
    return counts[0]
