"""The program that a local cluster lives in.

Its owner writes the plan to standard input as one line, and then a line for each reading of the
nodes that it wants. Events go to standard output as lines of JSON. When standard input closes, as
it does however the owner dies, the head ends every process of the cluster.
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

from . import processes


class Head:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._owner = os.getppid()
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
        for watch in (self._read_commands, self._watch_owner):
            threading.Thread(target=watch, daemon=True).start()
        try:
            self._serve()
        except Exception as error:  # noqa: BLE001 - whatever it is, the owner shows it
            traceback.print_exc()
            self._emit("failed", cause=f"{type(error).__name__}: {error}", log="")
        threading.Event().wait()  # The owner reads the logs, then stops the cluster.
        raise AssertionError

    def _serve(self) -> None:
        self._emit("progress", step="Loading Ray")
        gc.disable()  # Until the nodes are up, since imports make many objects and no garbage.
        import platform

        import ray

        from ...compat.nodes import LocalNodes
        from ...model.plan import Plan

        plan = Plan.model_validate_json(self._requests.get())
        nodes = LocalNodes(plan, self._directory)
        for number in range(1, len(plan.nodes) + 1):
            step = f"node {number} of {len(plan.nodes)}" if plan.nodes[1:] else "the node"
            self._emit("progress", step=f"Starting {step}")
            nodes.start_next()
        self._emit(
            "ready",
            address=nodes.address,
            python_version=platform.python_version(),
            ray_version=ray.__version__,
            nodes=[node.model_dump() for node in nodes.read()],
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

        def read_nodes() -> None:  # In a thread, since it blocks for as long as the GCS is away.
            while self._requests.get():
                with suppress(Exception):  # The owner's wait ends by itself.
                    self._emit("nodes", nodes=[node.model_dump() for node in nodes.read()])

        threading.Thread(target=read_nodes, daemon=True).start()
        while not (casualty := nodes.casualty()):
            time.sleep(0.2)
        self._emit("failed", cause=f"its {casualty[0]} process ended", log=casualty[1])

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

    def _watch_owner(self) -> None:
        """A fork of the owner may outlive it and keep standard input open."""
        while os.getppid() == self._owner:
            time.sleep(1)
        self._end()

    def _end(self) -> NoReturn:
        processes.sweep(os.getpid(), str(self._directory))
        shutil.rmtree(self._directory.parent, ignore_errors=True)
        # This also catches what a start in progress has launched since the sweep.
        os.killpg(os.getpid(), signal.SIGKILL)
        raise AssertionError


if __name__ == "__main__":
    Head(Path(sys.argv[1])).run()
