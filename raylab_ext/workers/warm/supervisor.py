"""Find or start the fork server that suits each launcher's request.

Its arguments are the descriptor of its listening socket, and the pid of its parent, with which it
ends.
"""

import ctypes
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import sockets
from ..exits import reap_children
from ..launcher import DIRECTORY_VARIABLE, START, worker_environ
from ..warm_client import SILENCE_TIMEOUT, SOCKET_FILE, WAIT
from .handle import Handle, Job, WorkerRequest, log
from .libraries import PRELOADABLE, is_submodule, with_prerequisites
from .older_ray import JOB_VARIABLE

LOG_FILE = "warm-workers.log"
_FIRST_JOB = "01000000"
_MAX_SERVERS, _MAX_MODULES = 4, 100
_REPLACEMENTS = 5
_MAX_WAIT = 20  # The raylet gives a worker 60 seconds to start.
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


def spawn(directory: Path) -> None:
    """Start the supervisor as a child of this process. Requests can be made at once."""
    if sys.platform != "linux":  # On macOS, the system's own libraries are unsafe to fork.
        return
    environ = dict(os.environ)
    first = _start(directory, environ)
    threading.Thread(target=_replace, args=(first, directory, environ), daemon=True).start()


def _replace(process: subprocess.Popen[bytes], directory: Path, environ: dict[str, str]) -> None:
    """A supervisor is killed when the thread that started it ends, so this outlasts the last."""
    with suppress(OSError):  # The cluster's directory has gone.
        for _ in range(_REPLACEMENTS):
            process.wait()
            time.sleep(1)  # If the cluster is stopping, this process ends meanwhile.
            process = _start(directory, environ)
        process.wait()


def _start(directory: Path, environ: dict[str, str]) -> subprocess.Popen[bytes]:
    (directory / SOCKET_FILE).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, (directory / LOG_FILE).open("ab") as output:
        listener.bind(str(directory / SOCKET_FILE))
        listener.listen(socket.SOMAXCONN)
        return subprocess.Popen(
            [sys.executable, START, "supervisor", str(listener.fileno()), str(os.getpid())],
            env=environ,
            pass_fds=[listener.fileno()],
            stdout=output,
            stderr=output,
        )


class Supervisor:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        """Guards all state, that of the handles included."""
        self._servers: list[Handle] = []
        """The one that was used last comes last."""
        self._jobs: dict[str, Job] = defaultdict(Job)

    def accept(self, peer: socket.socket) -> None:
        """Announcements are noted at once, so that they count for every later request."""
        peer.settimeout(SILENCE_TIMEOUT)
        message, streams = sockets.receive(peer)
        if streams:
            threading.Thread(target=self._answer, args=(peer.dup(), message, streams)).start()
        else:
            self._note(message)

    def prepare(self) -> None:
        """The cluster's first driver most likely has the same Python and variables as its head."""
        environ = {**os.environ, JOB_VARIABLE: _FIRST_JOB}
        origin = {"python": sys.executable, "environ": environ, "cwd": "/", "path": []}
        with self._changed:
            request = self._request("", origin)
            self._servers.append(Handle(request, self._changed))
            self._servers[0].preload(request)

    def _note(self, message: dict[str, Any]) -> None:
        with self._changed:
            job = self._jobs[message["job"]]
            has_room = len(job.modules) < _MAX_MODULES
            news = {
                name
                for name in set().union(*map(with_prerequisites, message["modules"])) - job.modules
                if name in PRELOADABLE or (has_room and is_submodule(name))
            }
            job.modules |= news
            job.variables.update(message["variables"])
            job.unusable.update(message["unusable"])
            request = job.latest if news else None
            if origin := message["origin"]:
                directory = os.environ[DIRECTORY_VARIABLE]
                environ = worker_environ(directory, dict(os.environ), origin["environ"])
                environ[JOB_VARIABLE] = message["job"]
                request = self._request(message["job"], {**origin, "environ": environ})
            if request and (server := self._server_for(request, must_check_files=True)):
                server.preload(request)

    def _answer(self, launcher: socket.socket, message: dict[str, Any], streams: list[int]) -> None:
        """The launcher starts a cold worker if its connection closes without a fork."""
        with launcher, suppress(OSError):
            try:
                # With resource isolation, the raylet puts workers in a cgroup of their own.
                if _cgroup(message["launcher"]) == _cgroup(os.getpid()):
                    with self._changed:
                        if server := self._wait_for_server(launcher, message):
                            server.fork(message, [launcher.fileno(), *streams])
            finally:
                sockets.close_all(streams)

    def _wait_for_server(self, launcher: socket.socket, message: dict[str, Any]) -> Handle | None:
        is_worker, deadline = message["is_worker"], time.monotonic() + _MAX_WAIT
        request = self._request(message["job"], message["origin"])
        if is_worker:
            request.job.latest = request
        server = None
        while True:
            known, server = server, self._server_for(request, must_check_files=not server)
            if not server or server.has_failed:
                return None
            if is_worker:
                server.requests += server is not known
                # Tasks whose variables all differ would each start a server, and use it once.
                if server.requests > 1:
                    server.preload(request)
            is_late = time.monotonic() > deadline
            if server.is_ready:
                if is_late or not (is_worker and server.is_importing_for(request.job_id)):
                    return server
                # One worker doesn't wait for libraries, since its task may need none of them.
                if not server.has_let_one_pass:
                    server.has_let_one_pass = True
                    return server
            elif is_late:
                return None
            sockets.send(launcher, WAIT)
            self._changed.wait(1)

    def _request(self, job_id: str, origin: dict[str, Any]) -> WorkerRequest:
        python, environ, cwd = origin["python"], origin["environ"], origin["cwd"]
        own, last = (
            frozenset(name for entry in path for name in _modules_in(Path(cwd, entry)))
            for path in (origin["path"], origin.get("path_last", ()))
        )
        return WorkerRequest(job_id, self._jobs[job_id], python, environ, cwd, own, own | last)

    def _server_for(self, request: WorkerRequest, *, must_check_files: bool) -> Handle | None:
        self._servers = [server for server in self._servers if not server.is_gone]
        for server in reversed(self._servers):
            if server.objection(request):
                continue
            if must_check_files and server.is_outdated():
                log.info("Packages have changed, so a fork server is replaced.")
                server.close()
                return self._server_for(request, must_check_files=True)
            self._servers.remove(server)
            self._servers.append(server)
            return server
        if self._servers:
            log.info(
                "The latest fork server doesn't suit: %s.", self._servers[-1].objection(request)
            )
        if len(self._servers) >= _MAX_SERVERS:
            oldest = self._servers[0]
            if not (oldest.is_ready or oldest.has_failed):
                return None
            self._servers.pop(0).close()
        self._servers.append(Handle(request, self._changed))
        return self._servers[-1]


def _modules_in(directory: Path) -> list[str]:
    """A directory without `__init__.py` hides no installed package."""
    try:
        with os.scandir(directory) as entries:
            return [
                entry.name.partition(".")[0]
                for entry in entries
                if entry.name.endswith((".py", ".so"))
                or (entry.name.isidentifier() and Path(entry, "__init__.py").exists())
            ]
    except OSError:
        return []


def _cgroup(pid: int) -> str:
    return Path(f"/proc/{pid}/cgroup").read_text()


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    # Workers outlive the server that forked them. This process then becomes their parent.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != int(sys.argv[2]):  # The parent has ended before that call.
        return
    reap_children()
    listener, supervisor = socket.socket(fileno=int(sys.argv[1])), Supervisor()
    supervisor.prepare()
    while True:
        with suppress(OSError), listener.accept()[0] as peer:
            supervisor.accept(peer)
