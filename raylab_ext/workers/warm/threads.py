"""Give each preloaded thread pool the size that it would have read from the variables.

A BLAS or OpenMP library reads them once, as the first binary that links to it is loaded. A warm
worker therefore sizes a pool when it imports the first such binary, and then leaves it alone.
"""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ...ray_internals.patches import Patches
from . import binaries, openmp
from .libraries import THREAD_VARIABLES

_SETTERS = {
    "openmp": ["omp_set_num_threads"],
    "openblas": [
        f"{prefix}openblas_set_num_threads{suffix}"
        for prefix in ("", "scipy_")
        for suffix in ("", "64_", "_64")
    ],
    "mkl": ["MKL_Set_Num_Threads"],
    "blis": ["bli_thread_set_num_threads"],
    "flexiblas": ["flexiblas_set_num_threads"],
}
_OWN_VARIABLES = {
    "openblas": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"),
    "mkl": ("MKL_NUM_THREADS",),
    "blis": ("BLIS_NUM_THREADS",),
}
"""Each library prefers these to OMP_NUM_THREADS."""

SINGLE_THREADED = dict.fromkeys(THREAD_VARIABLES, "1")
"""A fork server imports with these, so that it has no pools of threads to pass on."""

_for_main_thread: deque[Callable[[], object]] = deque()


class _Pool:
    """threadpoolctl only finds these. Its own setter would let one thread alone use it later."""

    def __init__(self, controller: Any) -> None:
        self._kind, library = controller.internal_api, controller.dynlib
        self.is_openmp = self._kind == "openmp"
        self._symbol = next((s for s in _SETTERS.get(self._kind, ()) if hasattr(library, s)), "")
        if not self._symbol:
            raise ImportError(f"the threads of {controller.filepath} can't be set after a fork")
        self._set = getattr(library, self._symbol)
        self._address = binaries.address(library, self._symbol)
        self._is_global = binaries.address(ctypes.CDLL(None), self._symbol) == self._address
        """If so, as with torch's OpenMP, later binaries call it in place of their own copies."""
        if self.is_openmp:
            self._set_default = openmp.find_default_setter(library, controller.filepath)

    def is_linked_by(self, binary: ctypes.CDLL) -> bool:
        theirs = binaries.address(binary, self._symbol)
        return theirs == self._address or bool(theirs and self._is_global)

    def resize(self) -> None:
        count = _count(*_OWN_VARIABLES.get(self._kind, ()))
        if not self.is_openmp:
            self._set(min(count, _cores()))
            return
        self._set_default(count)
        self._set(count)
        # An import in the fork server may have given the main thread a count of its own.
        _repeat_in_main_thread(partial(self._set, count))


class ThreadPools:
    """Create this in the fork server, since finding the libraries takes time."""

    def __init__(self, preloaded_binaries: Iterable[str]) -> None:
        self._unused: list[_Pool] = []
        if "numpy" in sys.modules or "torch" in sys.modules:
            was_imported = "threadpoolctl" in sys.modules
            from threadpoolctl import ThreadpoolController

            self._unused = [*map(_Pool, ThreadpoolController().lib_controllers)]
            if not was_imported:  # Its import sets a variable, which a task's own import must do.
                del sys.modules["threadpoolctl"]
        self._linked = {path: self._linked_by(path) for path in preloaded_binaries}

    def watch(self) -> None:
        """Follow what a worker loads besides the preloaded binaries."""
        binaries.watch_loads(Patches(), self._loading)
        sys.meta_path.insert(0, self)

    def use(self, path: str) -> None:
        """Size the pools that a binary is the first to use."""
        for pool in self._linked[path] if path in self._linked else self._linked_by(path):
            if pool in self._unused:
                self._unused = [other for other in self._unused if other is not pool]
                pool.resize()

    def find_spec(self, name: str, *_: object) -> None:
        """threadpoolctl sees the unused pools too, and restores their sizes after a limit."""
        if name == "threadpoolctl":
            for pool in self._unused:
                pool.resize()

    @contextmanager
    def _loading(self, path: str) -> Iterator[None]:
        """A binary that is not preloaded may share a pool, and ask for its size as it loads."""
        for pool in self._unused:
            if pool.is_openmp:
                pool.resize()
        yield
        self.use(path)

    def _linked_by(self, path: str) -> list[_Pool]:
        binary = binaries.loaded(path) if self._unused else None
        return [pool for pool in self._unused if binary and pool.is_linked_by(binary)]


def size_torch(torch: Any) -> None:
    """Repeat what torch does on import. It takes its count from its own copy of MKL, if any."""
    library, count = binaries.loaded(torch._C.__file__), _count("MKL_NUM_THREADS")
    if library and hasattr(library, "mkl_serv_set_num_threads"):
        # While it is dynamic, MKL allows no more threads than there are physical cores.
        library.mkl_serv_set_dynamic(os.getenv("MKL_DYNAMIC", "").upper() not in ("FALSE", "0"))
        library.mkl_serv_set_num_threads(count)
        library.mkl_serv_set_num_threads(library.mkl_serv_get_max_threads())
    elif torch._C.has_mkl:
        torch.set_num_threads(count)
    torch.init_num_threads()
    # Any other thread does this at its first operation, but the main one has done it already.
    _repeat_in_main_thread(torch.init_num_threads)


def _repeat_in_main_thread(function: Callable[[], object]) -> None:
    """From any other thread, have the main one call a function before it runs more Python code."""
    if threading.get_ident() != threading.main_thread().ident:
        _for_main_thread.append(function)
        # Python's queue is short, but any call that is in it already does all the work.
        ctypes.pythonapi.Py_AddPendingCall(_run_in_main_thread, None)


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _run_in_main_thread(_: object) -> int:
    while _for_main_thread:
        _for_main_thread.popleft()()
    return 0


def _cores() -> int:
    return len(os.sched_getaffinity(0))


def _count(*preferred: str) -> int:
    environ = binaries.environ()
    for name in (*preferred, "OMP_NUM_THREADS"):
        first = environ.get(name, "").partition(",")[0].strip()
        if first.isdecimal() and int(first):
            return int(first)
    return _cores()
