"""Turn a fresh fork into the process that its launcher would have become."""

import os
import resource
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from ..generations import is_installed
from .client import SWITCH_VARIABLE, announce
from .importing import Imports
from .libraries import PRELOADABLE, THREAD_VARIABLES, native_reader
from .threads import ThreadPools


def copy_process_settings(launcher: int) -> None:
    """Take over what the raylet has set for the launcher, or passed on to it."""
    group = os.getpgid(launcher)
    os.setpgid(0, 0 if group == launcher else group)
    score = Path(f"/proc/{launcher}/oom_score_adj").read_text()
    with suppress(OSError):  # Some sandboxes refuse this, to the raylet too.
        Path("/proc/self/oom_score_adj").write_text(score)
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.prlimit(launcher, resource.RLIMIT_NOFILE))
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{launcher}/status").read_text().splitlines()
    )
    if signal.SIGCHLD not in _signals(status["SigIgn"]):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, _signals(status["SigBlk"]))


def _signals(mask: str) -> set[int]:
    return {number for number in signal.valid_signals() if int(mask, 16) >> (number - 1) & 1}


def set_environ(wanted: Mapping[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())


def reset_ray() -> None:
    """Have Ray read again what it read on import, and that differs between workers."""
    import ray

    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
    visible = ray._private.utils.get_visible_accelerator_ids()
    ray._private.worker.global_worker.original_visible_accelerator_ids = visible


def reseed(imports: Imports) -> None:
    """Python itself reseeds the generator behind the functions of `random`."""
    for generator in imports.generators:
        generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()  # `torch.seed` would also queue a call for CUDA's start.
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)


def watch_variables(
    imports: Imports, pools: ThreadPools, directory: str, packages: frozenset[str]
) -> None:
    """Follow the thread counts, and warn of any other variable that is set too late."""
    original, job_id = os._Environ.__setitem__, os.environ.get("RAY_JOB_ID", "")
    warned: set[str] = set()
    latest: list[str] = []

    def check(name: str) -> None:
        reader = imports.readers.get(name) or native_reader(name, packages)
        if reader and reader != "ray" and name not in warned and _is_called_by_users_code():
            warned.add(name)
            announce(directory, job_id, variables=[name])
            print(
                f"[RayLab] {name} was set after {reader} had been preloaded, so {reader} may not "
                f"follow it. New workers will leave {reader} out. Set the variable in the notebook "
                f"instead, or set {SWITCH_VARIABLE}=0 there.",
                file=sys.stderr,
            )

    def write(environ: Any, name: Any, value: Any) -> None:
        if name in THREAD_VARIABLES:
            original(environ, name, value)
            # Ray sets one of these for every task, mostly to the same value.
            if latest != [name, value]:
                latest[:] = name, value
                pools.resize()
            return
        is_new = environ.get(name) != value
        original(environ, name, value)
        if is_new:
            with suppress(Exception):
                check(name)

    os._Environ.__setitem__ = write  # type: ignore[method-assign]
    pools.resize()


def _is_called_by_users_code() -> bool:
    frame: Any = sys._getframe(3)
    while frame.f_code.co_filename.startswith("<frozen"):  # These are `update` and `setdefault`.
        frame = frame.f_back
    return not is_installed(frame.f_code.co_filename)


class ImportReporter:
    """A finder that finds nothing. It reports the libraries that later workers should have."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in PRELOADABLE:
            self._report(name)
        return None
