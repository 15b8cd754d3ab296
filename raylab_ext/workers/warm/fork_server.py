"""The process that imports once what each worker would, and forks the workers.

It has one thread, and takes its orders from the supervisor, one at a time. Its argument is the
descriptor of that socket.
"""

import gc
import os
import runpy
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ...ray_internals.features import WARM_WORKERS
from ...ray_internals.worker import forks
from .. import sockets, warm_client
from ..exits import reap_children
from ..generations import is_top_of_package
from ..launcher import DIRECTORY_VARIABLE
from . import adoption, older_ray, safety
from .hiding import HiddenModules
from .importing import Imports
from .threads import SINGLE_THREADED, ThreadPools

RunWorker = Callable[[list[str]], None]
"""Takes the top file of each package that is imported already."""


class ForkServer:
    def __init__(self, control: socket.socket, run_worker: RunWorker) -> None:
        self._control, self._run_worker = control, run_worker
        self._imports = Imports()
        self._hidden = HiddenModules(self._imports, ThreadPools(()))

    def load(self, module: str) -> None:
        """Import a module and report to the supervisor, or exit with the reason why not."""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # No fork is then left as a zombie.
        descriptors, cores = safety.open_descriptors(), os.sched_getaffinity(0)
        try:
            # The earlier libraries stay hidden, so this import comes out as it would without them.
            self._imports.add(module, self._hidden.modules)
            self._hidden.show_all()
            hazard = WARM_WORKERS.problem or safety.find_hazard(descriptors, cores)
            records = self._imports.records.values()
            pools = ThreadPools(path for record in records for path in record.binaries)
        except Exception as error:  # noqa: BLE001 - a worker's own import will raise it again
            hazard = f"{type(error).__name__}: {error}"
        if hazard:
            sockets.send(self._control, {"hazard": hazard})
            os._exit(0)
        if older_ray.is_imported():
            self._imports.readers[older_ray.JOB_VARIABLE] = "ray"
        self._top_files = list(filter(is_top_of_package, self._imports.stamps))
        report = {
            "readers": self._imports.readers,
            "changes": self._imports.changes,
            "stamps": self._imports.stamps,
            "modules": [*sys.modules],
            "missing": [name for record in records for name in record.missing],
        }
        self._hidden = HiddenModules(self._imports, pools)
        gc.freeze()  # Collecting would copy the pages that the workers share.
        sockets.send(self._control, report)
        reap_children()

    def serve(self) -> Callable[[], object]:
        """Returns only in a new worker, with what that is to run."""
        while True:
            order, descriptors = sockets.receive(self._control)
            if pid := os.fork():
                sockets.close_all(descriptors)
                sockets.send(self._control, pid)
                continue
            self._control.close()
            peer = socket.socket(fileno=descriptors[0])
            peer.setblocking(True)
            if "module" not in order:
                with peer:
                    return self._become_worker(order, peer, descriptors[1:])
            self._control = peer
            environ = {**order["environ"], **self._imports.rays_changes, **SINGLE_THREADED}
            adoption.set_environ(environ)
            self.load(order["module"])

    def _become_worker(
        self, request: dict[str, Any], launcher: socket.socket, streams: list[int]
    ) -> Callable[[], object]:
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
        sockets.close_all(streams)
        origin, arguments = request["origin"], request["arguments"]
        os.chdir(origin["cwd"])
        adoption.copy_process_settings(request["launcher"])
        if request["is_worker"]:
            adoption.set_environ({**origin["environ"], **self._imports.rays_changes})
            self._prepare_worker(request["job"])
            sys.argv[1:] = arguments
            run: Callable[[], object] = partial(self._run_worker, self._top_files)
        else:
            self._hidden.show_all()
            adoption.set_environ(origin["environ"])
            sys.argv = arguments
            run = partial(runpy.run_path, arguments[0], run_name="__main__")
        sockets.send(launcher, warm_client.READY)
        sockets.receive(launcher)
        return run

    def _prepare_worker(self, job_id: str) -> None:
        directory = os.environ[DIRECTORY_VARIABLE]
        forks.reset_ray()
        if older_ray.is_imported():
            older_ray.exit_with_raylet()
        adoption.reseed(self._imports, self._hidden.modules)
        self._hidden.check_imports(partial(adoption.step_aside, directory, job_id))
        reporter = adoption.ImportReporter(
            self._imports.records,
            lambda name: warm_client.request_preload(directory, job_id, modules=[name]),
        )
        sys.meta_path.insert(0, reporter)


def main(run_worker: RunWorker) -> None:
    gc.disable()
    # An older Ray keeps this pid from its import, and ends a worker once that process has gone.
    # Forks may belong to different raylets, so it is given pid 1, which never ends.
    os.environ[older_ray.RAYLET_VARIABLE] = "1"
    if not sys.flags.safe_path:
        sys.path[0] = forks.script_directory()
    server = ForkServer(socket.socket(fileno=int(sys.argv[1])), run_worker)
    try:
        server.load("ray")
        run = server.serve()
    except OSError:  # The supervisor has no more use for it, or the launcher has given up.
        os._exit(0)
    run()
