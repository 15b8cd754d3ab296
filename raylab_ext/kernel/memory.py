"""Give the system back the memory that a long queue of tasks took."""

import ctypes
import threading
from contextlib import suppress

_MANY_TASKS, _FEW_TASKS = 5000, 100
_DELAY = 1
"""Seconds for the caller to drop its refs."""


class Trimmer:
    """Ray needs about 5 KB for each waiting task, and glibc keeps that after Ray has freed it."""

    def __init__(self) -> None:
        self._ended = 0

    def note_ended(self, count: int) -> None:
        self._ended += count

    def note_unfinished(self, count: int) -> None:
        if self._ended >= _MANY_TASKS and count <= _FEW_TASKS:
            self._ended = 0
            timer = threading.Timer(_DELAY, _trim)
            timer.daemon = True
            timer.start()


def _trim() -> None:
    with suppress(AttributeError):  # Other C libraries lack it.
        ctypes.CDLL(None).malloc_trim(0)
