"""Turn a fresh fork into the process that its launcher would have become."""

import os
import resource
import signal
import sys
import traceback
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NoReturn

from ..generations import is_installed
from ..warm_client import request_preload
from .importing import Imports
from .libraries import PRELOADABLE, is_submodule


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
    is_ignored = signal.SIGCHLD in _signals(status["SigIgn"])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN if is_ignored else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, _signals(status["SigBlk"]))


def _signals(mask: str) -> set[int]:
    return {number for number in signal.valid_signals() if int(mask, 16) >> (number - 1) & 1}


def set_environ(wanted: Mapping[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())


def reseed(imports: Imports, hidden: Mapping[str, Any]) -> None:
    """Python itself reseeds the generator behind the functions of `random`."""
    modules = ChainMap(sys.modules, hidden)  # type: ignore[arg-type]
    for generator in imports.generators:
        generator.seed()
    if numpy_random := modules.get("numpy.random"):
        numpy_random.seed()
    if torch := modules.get("torch"):
        torch.default_generator.seed()  # `torch.seed` would also queue a call for CUDA's start.
    if process := modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)


def step_aside(directory: str, job_id: str, modules: list[str], reason: str) -> NoReturn:
    """End this worker, so that Ray runs its task again in one that lacks these modules.

    An exception would not do: Ray retries none by default, and the task might catch it and go on.
    """
    request_preload(directory, job_id, unusable=modules)
    message = (
        f"[RayLab] This worker has stopped, so as not to give a wrong result: {reason}. New "
        "workers import it themselves. Ray runs the task again if it has retries or restarts "
        "left. Otherwise, run it again yourself.\n"
    )
    os.write(2, message.encode(errors="replace"))
    os._exit(1)


class ImportReporter:
    """A finder that finds nothing. It reports the libraries that later workers should have."""

    def __init__(self, preloaded: Collection[str], report: Callable[[str], None]) -> None:
        self._preloaded, self._report = preloaded, report

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._preloaded and (
            name in PRELOADABLE or (is_submodule(name) and not _is_library_loading())
        ):
            self._report(name)
        return None


def _is_library_loading() -> bool:
    """What a library's own import brings along is preloaded with it."""
    return any(
        frame.f_code.co_name == "<module>"
        and frame.f_globals.get("__name__") != "__main__"
        and is_installed(frame.f_code.co_filename)
        for frame, _ in traceback.walk_stack(sys._getframe())
    )
