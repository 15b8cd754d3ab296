"""Give the system back the memory that a long queue of tasks took."""

import ctypes
import threading
import time
from contextlib import suppress

_MANY_TASKS, _FEW_TASKS = 5000, 100
_PAUSES = (1, 2, 4, 4, 4, 4, 8, 32)
"""Seconds before each try. The caller has yet to read the results and drop their refs."""


class Trimmer:
    """Ray needs about 5 KB for each waiting task, and glibc keeps that after Ray has freed it."""

    def __init__(self) -> None:
        self._ended = 0
        self._pauses: list[int] = []

    def note_ended(self, count: int) -> None:
        self._ended += count

    def note_unfinished(self, count: int) -> None:
        if self._ended >= _MANY_TASKS and count <= _FEW_TASKS:
            was_trimming = bool(self._pauses)
            self._ended, self._pauses = 0, list(_PAUSES)
            if not was_trimming:
                threading.Thread(target=self._trim, name="raylab-trimmer", daemon=True).start()

    def _trim(self) -> None:
        while self._pauses:
            time.sleep(self._pauses[0])
            with suppress(AttributeError):  # Other C libraries lack it.
                ctypes.CDLL(None).malloc_trim(0)
            del self._pauses[0]
