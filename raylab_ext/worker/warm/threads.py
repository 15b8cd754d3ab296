"""Give preloaded libraries the thread counts that they would have read on import."""

import os
import sys
from typing import Any

from .libraries import THREAD_VARIABLES

_OWN_VARIABLES = {
    "openblas": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"),
    "mkl": ("MKL_NUM_THREADS",),
    "blis": ("BLIS_NUM_THREADS",),
}
"""Each library prefers these to OMP_NUM_THREADS."""

SINGLE_THREADED = dict.fromkeys(THREAD_VARIABLES, "1")
"""A fork server imports with these, so that it has no pools of threads to pass on."""


class ThreadPools:
    """Create this in the fork server, since finding the libraries takes time."""

    def __init__(self) -> None:
        self._libraries: list[Any] = []
        self._settings: list[str | None] | None = None
        if "numpy" in sys.modules or "torch" in sys.modules:
            was_imported = "threadpoolctl" in sys.modules
            from threadpoolctl import ThreadpoolController

            self._libraries = ThreadpoolController().lib_controllers
            if not was_imported:  # Its import sets a variable, which a task's own import must do.
                del sys.modules["threadpoolctl"]

    def resize(self) -> None:
        settings = [os.environ.get(name) for name in THREAD_VARIABLES]
        # With none set, Ray sets OMP_NUM_THREADS before the task.
        if settings == self._settings or not any(settings):
            return
        self._settings, cores = settings, len(os.sched_getaffinity(0))
        for library in self._libraries:
            count = _count(*_OWN_VARIABLES.get(library.internal_api, ())) or cores
            count = min(count, cores) if library.user_api == "blas" else count
            if count != library.num_threads:
                library.set_num_threads(count)
        if (torch := sys.modules.get("torch")) and hasattr(torch, "set_num_threads"):
            torch.set_num_threads(_count("MKL_NUM_THREADS") or cores)


def _count(*preferred: str) -> int | None:
    for name in (*preferred, "OMP_NUM_THREADS"):
        first = os.environ.get(name, "").partition(",")[0].strip()
        if first.isdecimal() and int(first):
            return int(first)
    return None
