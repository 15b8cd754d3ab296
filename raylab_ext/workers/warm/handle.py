"""The supervisor's handle on one fork server, and on each successor in turn."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...ray_internals.worker.forks import FOR_SERIALIZATION
from .. import sockets
from ..launcher import START
from ..warm_client import SILENCE_TIMEOUT
from .importing import stamp
from .libraries import (
    OF_SUBMODULES,
    PRELOADABLE,
    SET_FOR_EACH_TASK,
    is_read_at_process_start,
    unseen_reader,
)
from .threads import SINGLE_THREADED

_IMPORT_TIMEOUT = 300
# Ray writes a worker's title, such as ray::train, over its process's arguments.
_ROOM_FOR_TITLE = " " * 800

log = logging.getLogger(__name__)


@dataclass
class Job:
    """What a job's tasks are known to do."""

    modules: set[str] = field(default_factory=lambda: {*FOR_SERIALIZATION})
    variables: set[str] = field(default_factory=set)
    """The variables that they set for themselves."""
    unusable: set[str] = field(default_factory=set)
    """The modules whose preloaded copy has differed from what one of them would have imported."""
    latest: "WorkerRequest | None" = None


@dataclass(frozen=True)
class WorkerRequest:
    """All that decides what a cold worker's imports would yield."""

    job_id: str
    job: Job
    python: str
    environ: dict[str, str]
    cwd: str
    own_modules: frozenset[str]
    """The names of the user's modules, which would hide installed ones."""
    added_modules: frozenset[str]
    """Those, and the names of the modules that come after the installed ones."""


@dataclass(frozen=True)
class Contents:
    """What a fork server has imported, and with which variables."""

    environ: dict[str, str]
    readers: dict[str, str] = field(default_factory=dict)
    changes: dict[str, str] = field(default_factory=dict)
    stamps: dict[str, int | None] = field(default_factory=dict)
    packages: frozenset[str] = frozenset()
    missing: frozenset[str] = frozenset()
    """The top-level modules that the libraries looked for and did not find."""
    modules: frozenset[str] = frozenset()

    def reader(self, name: str) -> str | None:
        return self.readers.get(name) or unseen_reader(name, self.packages)


class Handle:
    """Call its methods with `changed` held. It notifies that whenever an import ends."""

    def __init__(self, request: WorkerRequest, changed: threading.Condition) -> None:
        self.is_ready = self.is_gone = False
        self.has_failed = False
        """Whether it could not import Ray. It stays listed, so that this is not tried again."""
        self.requests = 0
        self.has_let_one_pass = False
        """Whether a worker was forked, without waiting, during the current imports."""
        self._python, self._cwd, self._changed = request.python, request.cwd, changed
        self._contents = self._base = Contents(request.environ)
        self._wanted: dict[tuple[str, str], WorkerRequest] = {}
        self._left_out: set[tuple[str | None, str]] = set()
        """Modules, each with the job that can't have it, or None if no job can."""
        self._control, theirs = socket.socketpair()
        with theirs:
            self._pid = subprocess.Popen(
                [request.python, START, "fork-server", str(theirs.fileno()), _ROOM_FOR_TITLE],
                env={**request.environ, **SINGLE_THREADED},
                cwd=request.cwd,
                pass_fds=[theirs.fileno()],
            ).pid
        log.info("The fork server %d starts, with %s.", self._pid, request.python)
        threading.Thread(target=self._run, daemon=True).start()

    def is_importing_for(self, job_id: str) -> bool:
        return any(wanted_by == job_id for wanted_by, _ in self._wanted)

    def is_outdated(self) -> bool:
        """Whether a package was installed, upgraded or edited since it was imported."""
        return any(stamp(path) != known for path, known in self._contents.stamps.items())

    def objection(self, request: WorkerRequest) -> str | None:
        """Return why it can't serve a request, if it can't."""
        if request.python != self._python:
            return "it has another Python"
        return self._conflict(self._contents, request)

    def preload(self, request: WorkerRequest) -> None:
        for module in request.job.modules - self._contents.modules:
            if not {(None, module), (request.job_id, module)} & self._left_out:
                self._wanted.setdefault((request.job_id, module), request)
                self._changed.notify_all()

    def fork(self, order: dict[str, Any], descriptors: Sequence[int]) -> int | None:
        """Returns the fork's pid. A server that is dead, or that doesn't answer, is given up."""
        try:
            self._control.settimeout(SILENCE_TIMEOUT)
            sockets.send(self._control, order, descriptors)
            return int(sockets.receive(self._control)[0])
        except OSError as error:
            log.warning("The fork server %d is given up: %s", self._pid, error)
            self.close()
            return None

    def close(self) -> None:
        self.is_gone = True
        _end(self._control, self._pid)
        self._changed.notify_all()

    def _conflict(self, contents: Contents, request: WorkerRequest) -> str | None:
        """Return why a worker forked with these contents would differ from a cold one."""
        # A driver that has made the same imports passes on the variables that they set.
        ours, theirs = ({**contents.changes, **one.environ} for one in (contents, request))
        differences = {name for name, _ in ours.items() ^ theirs.items()}
        for name in differences - SET_FOR_EACH_TASK:
            if is_read_at_process_start(name) or contents.reader(name):
                return f"{name} has changed"
        path = request.environ.get("PYTHONPATH", os.sep).split(os.pathsep)
        if request.cwd != self._cwd and not all(map(os.path.isabs, path)):
            return "PYTHONPATH depends on the directory"
        # A cold worker has imported Ray too, before any task runs and any path is added.
        if self.is_ready:
            for name in request.job.variables | SET_FOR_EACH_TASK:
                if contents.reader(name) not in (None, "ray"):
                    return f"it reads {name}, which tasks set"
            if unusable := request.job.unusable & contents.modules:
                return f"a task could not use the preloaded {min(unusable)}"
            if hidden := request.own_modules & (contents.packages - self._base.packages):
                return f"a module of the user's is named {min(hidden)}"
            if found := request.added_modules & contents.missing:
                return f"it would find the user's module {min(found)}"
        return None

    def _unlisted_library(self, contents: Contents, module: str) -> str | None:
        """A submodule may import any library, as `torch.utils.tensorboard` does."""
        known = self._contents.packages | sys.stdlib_module_names | OF_SUBMODULES
        new = [name for name in contents.packages - known if not name.startswith("_")]
        return f"it imports {min(new)}" if new and module not in PRELOADABLE else None

    def _run(self) -> None:
        contents, hazard = _read_report(self._control, self._base.environ)
        with self._changed:
            if contents:
                self._contents = self._base = contents
                self.is_ready = True
            elif not self.is_gone:
                log.warning("Workers of %s start cold: %s", self._python, hazard)
                _end(self._control, self._pid)
                self.has_failed = True
            self._changed.notify_all()
        while contents and self._import_next():
            pass

    def _import_next(self) -> bool:
        control, theirs = socket.socketpair()
        with self._changed, theirs:
            self._changed.wait_for(lambda: self._wanted or self.is_gone)
            pid = None
            if not self.is_gone:
                job_id, module = min(self._wanted, key=lambda key: _order(key[1]))
                request = self._wanted[job_id, module]
                pid = self.fork({"module": module, "environ": request.environ}, [theirs.fileno()])
        if not pid:
            control.close()
            return False
        contents, hazard = _read_report(control, request.environ)
        with self._changed:
            conflict = contents and (
                self._conflict(contents, request) or self._unlisted_library(contents, module)
            )
            if contents and not conflict and not self.is_gone:
                log.info("The fork server %d has preloaded %s.", pid, module)
                # The successor stays, and its predecessor is ended below.
                self._control, control, self._pid, pid = control, self._control, pid, self._pid
                self._contents = contents
            else:
                log.info("%s is left out: %s.", module, hazard or conflict)
                self._left_out.add((job_id if contents else None, module))
            _end(control, pid)
            self._drop_wanted({module} if hazard else self._contents.modules, (job_id, module))
            self._changed.notify_all()
        return True

    def _drop_wanted(self, modules: Collection[str], tried: tuple[str, str]) -> None:
        self._wanted = {
            key: request
            for key, request in self._wanted.items()
            if key != tried and key[1] not in modules and not self.objection(request)
        }
        self.has_let_one_pass &= bool(self._wanted)


def _order(module: str) -> tuple[int, str]:
    return PRELOADABLE.index(module) if module in PRELOADABLE else len(PRELOADABLE), module


def _read_report(
    control: socket.socket, environ: dict[str, str]
) -> tuple[Contents | None, str | None]:
    """Wait for an import to end. Returns its result, or else what is wrong with it."""
    try:
        control.settimeout(_IMPORT_TIMEOUT)
        report, _ = sockets.receive(control)
    except OSError as error:
        return None, f"its import did not finish ({error})"
    if "hazard" in report:
        return None, report["hazard"]
    modules, missing = frozenset(report["modules"]), frozenset(report["missing"])
    packages = frozenset(name.partition(".")[0] for name in modules)
    readers, changes, stamps = report["readers"], report["changes"], report["stamps"]
    return Contents(environ, readers, changes, stamps, packages, missing, modules), None


def _end(control: socket.socket, pid: int) -> None:
    """Kill a fork server, unless it has exited, since its pid may then be another process's."""
    with control, suppress(OSError):
        control.setblocking(False)
        with suppress(BlockingIOError):
            if not control.recv(1, socket.MSG_PEEK):
                return
        os.kill(pid, signal.SIGKILL)
