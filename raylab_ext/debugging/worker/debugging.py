"""Decide when a worker pauses for RayLab's debugger. `debugger.py` is loaded only then."""

import os
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING

from ...channel.allowance import Allowance
from ...channel.events import PAUSE
from ...channel.sender import Sender

if TYPE_CHECKING:
    from .debugger import Debugger

MODE_SETTING = "debugger"
"""Without this setting of the channel, Ray's own debugger is used."""
AT_BREAKPOINTS, AT_FAILURES = "breakpoints", "breakpoints and failures"
HEARTBEAT = 0.5
"""A paused worker sends an event this often, so that its kernel notices if it is killed."""
_READINGS_PER_SECOND = 20
"""Reading the setting takes longer than a short task that fails."""
_USERS_SETTINGS = ("RAY_DEBUG", "RAY_DEBUG_POST_MORTEM")


class Debugging:
    def __init__(self, sender: Sender, current: Callable[[], tuple[str, str] | None]) -> None:
        """`current` gives the id and the name of the calling code's task."""
        self._sender, self._current = sender, current
        self._debuggers: dict[tuple[str, int], Debugger] = {}
        """By task and thread, so that a task's next breakpoint continues the same session."""
        self._next_heartbeat = 0.0
        self._readings, self._latest_mode = (
            Allowance(_READINGS_PER_SECOND, _READINGS_PER_SECOND),
            "",
        )
        sender.before_batch.append(self._beat)

    def at_breakpoint(self) -> "Debugger | None":
        return self._debugger(*task) if self._mode() and (task := self._current()) else None

    def after_failure(self, task: tuple[str, str], error: BaseException, frame: FrameType) -> None:
        if type(error).__name__ != "BdbQuit" and self._mode() == AT_FAILURES:
            try:
                self._debugger(*task).post_mortem(error, frame)
            finally:
                self.after_task(task[0])

    def after_task(self, task_id: str) -> None:
        for key in list(self._debuggers):
            if key[0] == task_id:
                self._debuggers.pop(key).close()

    def _mode(self) -> str:
        if self._readings.take():
            is_users_own = any(name in os.environ for name in _USERS_SETTINGS)
            self._latest_mode = "" if is_users_own else self._sender.setting(MODE_SETTING)
        return self._latest_mode

    def _debugger(self, task_id: str, name: str) -> "Debugger":
        from .debugger import Debugger

        key = task_id, threading.get_ident()
        if key not in self._debuggers:
            self._debuggers[key] = Debugger(self._sender, task_id, name)
        return self._debuggers[key]

    def _beat(self) -> bool:
        shown = [debugger for debugger in list(self._debuggers.values()) if debugger.is_shown]
        if shown and time.monotonic() > self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + HEARTBEAT
            for debugger in shown:
                self._sender.send(PAUSE, id=debugger.id)
        return bool(shown)
