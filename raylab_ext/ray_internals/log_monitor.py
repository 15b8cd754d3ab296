"""Run Ray's log monitor, and keep it from losing where the lines of a marked log end.

The monitor sends drivers whatever it finds in a log as whole lines, without their endings. A driver
could then not tell a finished line from a progress bar's latest update. It also misses a marker
that follows text with no newline, or that is half written. All this is repaired in what it reads,
and the files stay unchanged.

This runs as a program, with Ray's command as its arguments.
"""

import io
import os
import re
import runpy
import sys
import time
from pathlib import Path
from typing import Any

UNFINISHED = "\uffff"
"""Ends a piece of text that no newline has followed yet. Unicode reserves it for such uses."""
ACTOR_MARKER = ":actor_name:"
MARKER_START = ":task_name:"
TASK_SEPARATOR = " #"
"""A marker is Ray's line that names a task, with this and the task's id added to the name."""
_MARKER_END = re.compile(f"{TASK_SEPARATOR}[0-9a-f]{{48}}\n".encode())
_MARKER_END_SIZE = len(TASK_SEPARATOR) + 49
_PAGE_SIZE = 4096
_TORN_WRITE_TIMEOUT = 5

_marked_logs: set[object] = set()


def without_markers(log: str) -> str:
    """Return a log as it would be without RayLab's markers."""
    return b"".join(line[: _find_marker(line)] for line in io.BytesIO(log.encode())).decode()


def _find_marker(line: bytes) -> int | None:
    if not _MARKER_END.fullmatch(line[-_MARKER_END_SIZE:]):
        return None
    position = line.rfind(MARKER_START.encode())
    return position if position >= 0 else None


class Log(io.BufferedReader):
    _held_position, _held_since = -1, 0.0

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(size)
        if (marker := _find_marker(line)) is not None:
            _marked_logs.add(self.name)
            if marker:
                self.seek(marker - len(line), os.SEEK_CUR)
                line = line[:marker]
        # Only a driver with RayLab has marked logs, and only it knows the added character.
        if not line or line.endswith(b"\n") or self.name not in _marked_logs:
            return line
        if self._may_be_torn():
            self.seek(-len(line), os.SEEK_CUR)
            return b""
        return line + UNFINISHED.encode()

    def _may_be_torn(self) -> bool:
        """A file grows a page at a time, so a reader can find half of a marker at a page's end."""
        position, now = self.tell(), time.monotonic()
        if position != self._held_position:
            self._held_position, self._held_since = position, now
        return position % _PAGE_SIZE == 0 and now < self._held_since + _TORN_WRITE_TIMEOUT


def _open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if mode == "rb" and not (args or kwargs):
        return Log(io.FileIO(file))
    return open(file, mode, *args, **kwargs)  # noqa: PTH123 - it stands in for `open`


def main() -> None:
    del sys.argv[0]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(sys.argv[0]).parent)
    runpy.run_path(sys.argv[0], {"open": _open}, run_name="__main__")


if __name__ == "__main__":
    main()
