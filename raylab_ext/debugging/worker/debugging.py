"""Decide when a worker pauses for RayLab's debugger. `debugger.py` is loaded only then.

A driver and its workers share files in the cluster's private directory, so no port is opened. The
mode file says when to pause. Each pause has one file of commands and one of output.
"""

import functools
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from ...channel.task_events import TaskEventWriter

if TYPE_CHECKING:
    from .debugger import Debugger

AT_BREAKPOINTS, AT_FAILURES = "breakpoints", "breakpoints and failures"
PAUSE, STEP, RESUME = "pause", "step", "resume"
"""The kinds of event. A `pause` has facts as JSON, and is sent again at each stop."""
_USERS_SETTINGS = ("RAY_DEBUG", "RAY_DEBUG_POST_MORTEM")


def mode_file(directory: str, job_id: str) -> Path:
    """Without this file, Ray's own debugger is used."""
    return Path(directory, f"job-{job_id}-debug")


def commands_file(directory: str, pause_id: str) -> Path:
    """Each line is a JSON object with a `command`, notebooks' `sources`, or `cancel`."""
    return Path(directory, f"pause-{pause_id}.in")


def output_file(directory: str, pause_id: str) -> Path:
    return Path(directory, f"pause-{pause_id}.out")


class Debugging:
    def __init__(self, directory: str, job_id: str, writer: TaskEventWriter) -> None:
        self._directory, self._writer = directory, writer
        self._mode_file = mode_file(directory, job_id)
        self._debuggers: dict[tuple[str, int], Debugger] = {}
        """By task and thread, so that a task's next breakpoint continues the same session."""

    def watch_breakpoints(self) -> None:
        """In a worker, Ray makes `breakpoint()` call this function."""
        from ray.util import rpdb

        original = rpdb.set_trace

        @functools.wraps(original)
        def set_trace(*args: Any, **kwargs: Any) -> Any:
            if not self._mode():
                return original(*args, **kwargs)
            return self._debugger(self._writer.current_task()).set_trace(sys._getframe(1))

        rpdb.set_trace = set_trace

    def after_failure(self, task_id: str, error: BaseException, frame: FrameType) -> None:
        if self._mode() == AT_FAILURES and type(error).__name__ != "BdbQuit":
            try:
                self._debugger(task_id).post_mortem(error, frame)
            finally:
                self._close(task_id)

    def after_task(self, _: object, task_id: Any, *__: object) -> None:
        if self._debuggers:
            self._close(task_id.hex())

    def _close(self, task_id: str) -> None:
        for key in list(self._debuggers):
            if key[0] == task_id:
                self._debuggers.pop(key).close()

    def _mode(self) -> str:
        if not any(name in os.environ for name in _USERS_SETTINGS):
            with suppress(OSError):
                return self._mode_file.read_text()
        return ""

    def _debugger(self, task_id: str) -> "Debugger":
        from .debugger import Debugger

        key = task_id, threading.get_ident()
        if key not in self._debuggers:
            self._debuggers[key] = Debugger(self._directory, task_id, self._writer)
        return self._debuggers[key]
