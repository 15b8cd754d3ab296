"""Give the system back the memory that a long queue of tasks took."""

import ctypes
import threading
from contextlib import suppress

_MANY_TASKS, _FEW_TASKS = 5000, 100
_PAUSES = (1, 2, 4, 4, 4, 4, 8, 32)
"""Seconds before each try. The caller has yet to read the results and drop their refs."""


class Trimmer:
    """Ray needs about 5 KB for each waiting task, and glibc keeps that after Ray has freed it."""

    def __init__(self) -> None:
        self._ended = 0
        self._superseded = threading.Event()

    def note_ended(self, count: int) -> None:
        self._ended += count

    def note_unfinished(self, count: int) -> None:
        if self._ended >= _MANY_TASKS and count <= _FEW_TASKS:
            self._superseded.set()
            self._ended, self._superseded = 0, threading.Event()
            threading.Thread(
                target=_trim, args=[self._superseded], name="raylab-trimmer", daemon=True
            ).start()


def _trim(superseded: threading.Event) -> None:
    for pause in _PAUSES:
        if superseded.wait(pause):
            return
        with suppress(AttributeError):  # Other C libraries lack it.
            ctypes.CDLL(None).malloc_trim(0)
