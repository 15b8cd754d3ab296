"""Run one node of a cluster, for as long as the service is heard from."""

import ctypes
import json
import os
import queue
import shutil
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TextIO

from .. import sockets
from ..generations import Generation
from ..launcher import AGENT_SOCKET
from ..warm_client import request_preload
from . import drivers, raylet
from .bootstrap import HEARTBEAT

_SET_CHILD_SUBREAPER = 36


class Agent:
    def __init__(self, link: socket.socket, lines: TextIO, directory: str) -> None:
        self._link, self._lines, self._directory = link, lines, Path(directory)
        self._sending, self._ending = threading.Lock(), threading.Lock()
        self._descriptions: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._node: Any = None

    def run(self, welcome: dict[str, Any]) -> NoReturn:
        # Every process of the node then stays a descendant of this one, which can end them all.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # Workers inherit an ignored SIGINT, and `ray.cancel` works through that signal.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, lambda *_: None)
        signal.signal(signal.SIGTERM, self._on_sigterm)
        self._link.settimeout(welcome["silence_timeout"])
        try:
            own = raylet.prepare(welcome, self._directory)
            listener = socket.create_server(
                str(self._directory / AGENT_SOCKET), family=socket.AF_UNIX, backlog=socket.SOMAXCONN
            )
            for job in (self._listen, self._beat, partial(self._describe, listener, own)):
                threading.Thread(target=job, daemon=True).start()
            self._node = raylet.start(welcome, self._directory, self._link.getsockname()[0])
            self._send(event="ready", node_id=self._node.identity()[0], host=socket.gethostname())
            while "raylet" not in self._node.ended():
                time.sleep(0.5)
            self._end("Its raylet has ended.")
        except BaseException as error:  # noqa: BLE001 - whatever it is, the service shows it
            self._end(str(error) or type(error).__name__)

    def _on_sigterm(self, *_: object) -> None:
        """An end that is under way must go on, since a second one would wait for it for ever."""
        if not self._ending.locked():
            sys.exit("It was told to end.")

    def _send(self, **message: object) -> None:
        with self._sending, suppress(OSError):
            self._link.sendall(json.dumps(message).encode() + b"\n")

    def _beat(self) -> None:
        while True:
            self._send(event="heartbeat")
            time.sleep(HEARTBEAT)

    def _listen(self) -> None:
        with suppress(OSError, ValueError):
            for message in map(json.loads, self._lines):
                if message["event"] == "driver":
                    self._descriptions.put(message)
        self._end(None)

    def _describe(self, listener: socket.socket, own: dict[str, str]) -> None:
        """Each launcher asks this before it reads its driver's file."""
        installed: set[tuple[str, str]] = set()
        while True:
            with suppress(OSError), listener.accept()[0] as launcher:
                (job_id, name), _ = sockets.receive(launcher)
                is_new = (job_id, name) not in installed
                self._send(event="describe", job_id=job_id, generation=name, is_new=is_new)
                answer = self._descriptions.get()
                if driver := answer["driver"]:
                    drivers.install(self._directory, own, job_id, Generation.parse(name), driver)
                    installed.add((job_id, name))
                if preload := answer["preload"]:
                    request_preload(str(self._directory), job_id, **preload)
                sockets.send(launcher, None)

    def _end(self, cause: str | None) -> NoReturn:
        self._ending.acquire()
        if cause:
            log = self._directory / "session_latest" / "logs" / "raylet.err"
            tail = log.read_text(errors="replace")[-2000:] if log.exists() else ""
            self._send(event="ended", cause=cause, log=tail)
        with suppress(Exception):  # The raylet then tells the cluster that it has left.
            self._stop_raylet()
        for _ in range(10):  # A process may fork between being found and being killed.
            if not (pids := _descendants()):
                break
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)
        shutil.rmtree(self._directory, ignore_errors=True)
        os._exit(1 if cause else 0)

    def _stop_raylet(self) -> None:
        deadline = time.monotonic() + 2
        if "raylet" not in self._node.ended():
            os.kill(self._node.pids()["raylet"], signal.SIGTERM)
        while "raylet" not in self._node.ended() and time.monotonic() < deadline:
            time.sleep(0.02)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            state, parent = Path(f"/proc/{entry}/stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                children.setdefault(int(parent), []).append(int(entry))
    found = children.get(os.getpid(), [])
    for pid in found:
        found += children.get(pid, [])
    return found
