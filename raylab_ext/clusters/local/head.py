"""The head process, which starts a local cluster's Ray processes and is their parent.

The service writes the plan to its standard input as one line, and after that the name of each table
that it wants to read. Events go to standard output as lines of JSON. Standard input closes however
the service dies, and the head then ends every process of the cluster.
"""

import gc
import json
import os
import queue
import shutil
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ...workers.warm import supervisor
from . import processes


class Head:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._parent_pid = os.getppid()
        self._requests: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._lock = threading.Lock()
        # Ray and its processes write to standard output too, and must not read standard input.
        self._events = os.fdopen(os.dup(1), "w", buffering=1)
        self._commands = os.fdopen(os.dup(0))
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def run(self) -> NoReturn:
        # A server that a script put in the background ignores this signal. Workers would inherit
        # that, and `ray.cancel` works through it.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for watch in (self._read_commands, self._watch_parent):
            threading.Thread(target=watch, daemon=True).start()
        try:
            self._serve()
        except Exception as error:  # noqa: BLE001 - whatever it is, the service shows it
            traceback.print_exc()
            self._emit("failed", cause=f"{type(error).__name__}: {error}", log="")
        threading.Event().wait()  # The service reads the logs, and then stops the cluster.
        raise AssertionError

    def _serve(self) -> None:
        self._emit("progress", step="Loading Ray")
        gc.disable()  # Imports make many objects and no garbage, so collection would waste time.
        if "--warm" in sys.argv:
            supervisor.spawn(self._directory)
        import platform

        import ray

        from ...profiles.plan import Plan
        from .nodes import LocalNodes

        plan = Plan.model_validate_json(self._requests.get())
        nodes = LocalNodes(plan, self._directory)
        for number in range(1, nodes.count + 1):
            step = f"node {number} of {nodes.count}" if nodes.count > 1 else "the node"
            self._emit("progress", step=f"Starting {step}")
            nodes.start_next()
        self._emit(
            "ready",
            address=nodes.address,
            has_launcher=nodes.has_launcher,
            notes=nodes.notes(is_warm="--warm" in sys.argv),
            python_version=platform.python_version(),
            ray_version=ray.__version__,
            nodes=nodes.read(),
            processes={"head process": os.getpid(), **nodes.processes()},
        )
        gc.enable()

        def start_dashboard() -> None:
            try:
                self._emit("dashboard", url=nodes.start_dashboard(), processes=nodes.processes())
            except Exception as error:  # noqa: BLE001 - the cluster works without it
                self._emit("dashboard", url=None, cause=str(error))
            nodes.start_monitor()

        threading.Thread(target=start_dashboard, daemon=True).start()

        tables = {"nodes": nodes.read, "placement_groups": nodes.read_placement_groups}

        def read_tables() -> None:
            while name := self._requests.get().strip():
                with suppress(Exception):  # The service's request then times out.
                    self._emit("table", name=name, rows=tables[name]())

        # Reading has a thread of its own, because it blocks for as long as the GCS doesn't answer.
        threading.Thread(target=read_tables, daemon=True).start()
        while not (ended := nodes.ended_process()):
            time.sleep(0.2)
        name, log = ended
        self._emit("failed", cause=f"its {name} process ended", log=log)

    def _emit(self, event: str, **fields: object) -> None:
        try:
            with self._lock:
                self._events.write(json.dumps({"event": event, **fields}) + "\n")
        except BrokenPipeError:
            self._end()

    def _read_commands(self) -> None:
        for line in self._commands:
            self._requests.put(line)
        self._end()

    def _watch_parent(self) -> None:
        """A fork of the service's process may outlive it and keep standard input open."""
        while os.getppid() == self._parent_pid:
            time.sleep(1)
        self._end()

    def _end(self) -> NoReturn:
        processes.kill_all(os.getpid(), str(self._directory))
        private = self._directory.parent
        shutil.rmtree(private.resolve(), ignore_errors=True)
        with suppress(OSError):
            private.unlink()  # It is a link if the directory's own path is too long for sockets.
        # This also catches what a start in progress has launched in the meantime.
        os.killpg(os.getpid(), signal.SIGKILL)
        raise AssertionError


if __name__ == "__main__":
    Head(Path(sys.argv[-1])).run()
