"""Write to a worker's logs which task prints next. This runs in workers.

Ray forwards output with the name in the log's latest `:task_name:` line. A marker is such a line,
with the task's id added to the name.

Whatever Python prints is preceded by its own task's marker. Native code and subprocesses write to
the log unseen, so a task also gets a marker as it starts. A method that is called very often, and
prints nothing, gets one only now and then, since its actor's log would otherwise grow for ever.
"""

import os
from collections import defaultdict
from contextlib import suppress

from ..channel.allowance import Allowance
from ..ray_internals.log_monitor import MARKER_START, TASK_SEPARATOR

_SILENT_CALLS, _SILENT_CALLS_PER_SECOND = 20, 0.2


class Markers:
    def __init__(self, *, ends_lines: bool) -> None:
        """`ends_lines` is for Ray's own log monitor, which misses a marker within a line."""
        self.task_id: str | None = None
        """The task of the latest marker, or None once Ray has written a line that overrides it."""
        self._ends_lines = ends_lines
        self._logs: list[int] = []
        self._size = 0
        self._allowances: dict[str, Allowance] = defaultdict(
            lambda: Allowance(_SILENT_CALLS, _SILENT_CALLS_PER_SECOND)
        )

    def before_call(self, task_id: str, name: str, method: str) -> None:
        if self._allowances[method].take() or not self.task_id or self._size != self._read_size():
            self.write(task_id, name)
            self._size = self._read_size()

    def write(self, task_id: str, name: str) -> None:
        # Copies stay with the logs if the user's code redirects its output.
        self._logs = self._logs or [os.dup(1), os.dup(2)]
        self.task_id = task_id
        marker = f"{MARKER_START}{' '.join(name.split())}{TASK_SEPARATOR}{task_id}\n"
        with suppress(OSError):  # The disk is full.
            for log in self._logs:
                start = "\n" if self._ends_lines and _is_within_line(log) else ""
                os.write(log, f"{start}{marker}".encode(errors="replace"))

    def _read_size(self) -> int:
        return os.fstat(self._logs[0]).st_size + os.fstat(self._logs[1]).st_size


def _is_within_line(log: int) -> bool:
    if size := os.fstat(log).st_size:  # A log that Ray rotates is a pipe, which has no size.
        with suppress(OSError), open(f"/proc/self/fd/{log}", "rb", buffering=0) as file:  # noqa: PTH123
            return os.pread(file.fileno(), 1, size - 1) != b"\n"
    return False
