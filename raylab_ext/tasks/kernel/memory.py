"""Return the memory that a long queue of tasks used to the operating system."""

import ctypes
import threading
from contextlib import suppress

_MANY_TASKS = 5000
_FEW_TASKS = 100
_PAUSES = (1, 2, 4, 4, 4, 4, 8, 32)
"""Seconds before each trim. There are several, as the user's code drops its refs only later."""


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
            self._superseded = threading.Event()
            self._ended = 0
            threading.Thread(
                target=_trim, args=[self._superseded], name="raylab-trimmer", daemon=True
            ).start()


def _trim(superseded: threading.Event) -> None:
    for pause in _PAUSES:
        if superseded.wait(pause):
            return
        with suppress(AttributeError):  # Only glibc has `malloc_trim`.
            ctypes.CDLL(None).malloc_trim(0)
