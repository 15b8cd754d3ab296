"""Tell whether this process is safe to fork."""

import ctypes
import os
import threading
from contextlib import suppress
from pathlib import Path

from . import binaries, older_ray

_CUDA_NOT_INITIALIZED = 3
_HARMLESS_THREADS = ("jemalloc_bg_thd",)  # Arrow's allocator handles forks, and does without it.
_HARMLESS_DEVICES = ("/dev/null", "/dev/urandom", "/dev/random")


def open_descriptors() -> set[int]:
    return {int(entry.name) for entry in Path("/proc/self/fd").iterdir() if entry.exists()}


def find_hazard(known_descriptors: set[int], cores: set[int]) -> str | None:
    """Return what an import has done that would break a forked process, if anything."""
    if _is_cuda_initialized():
        return "it initialises CUDA"
    if os.sched_getaffinity(0) != cores:  # OpenMP does this with OMP_PROC_BIND.
        return "it binds the process to cores"
    if threading.active_count() > 1:
        return "it starts a thread"
    for descriptor in open_descriptors() - known_descriptors:
        with suppress(FileNotFoundError):  # The listing has a descriptor of its own.
            target = os.readlink(f"/proc/self/fd/{descriptor}")
            if target not in _HARMLESS_DEVICES:
                return f"it keeps {target} open"
    if threads := _threads_that_outlast_a_fork():
        return f"it starts the thread {threads[0]}"
    if older_ray.is_imported() and older_ray.forks_share_ids():
        return "it makes this version of Ray give all workers one id"
    return None


def _is_cuda_initialized() -> bool:
    driver, count = binaries.loaded("libcuda.so.1"), ctypes.c_int()
    return bool(driver and driver.cuDeviceGetCount(ctypes.byref(count)) != _CUDA_NOT_INITIALIZED)


def _threads_that_outlast_a_fork() -> list[str]:
    """A library that is made for forking, such as OpenBLAS, ends its threads before each fork."""
    if os.fork() == 0:
        os._exit(0)
    names = []
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            if int(task.name) != os.getpid():
                names.append((task / "comm").read_text().strip())
    return [name for name in names if name not in _HARMLESS_THREADS]
