"""Carry the secrets that a local worker finds to its driver, which masks errors and logs by them.

This is a named pipe, and not the job's file of events, so that no secret is written to a disk.
"""

import json
import os
import threading
from contextlib import suppress
from pathlib import Path

_CAPACITY = 2**16


def pipe_path(directory: str, job_id: str) -> Path:
    return Path(directory, f"job-{job_id}-secrets")


def send(path: Path, value: str) -> None:
    """This never blocks a task. If the driver has gone, or has stopped reading, nothing is sent."""
    with suppress(OSError):
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            # The first line break ends whatever a full pipe has cut short.
            os.write(pipe, f"\n{json.dumps(value)}\n".encode())
        finally:
            os.close(pipe)


class SecretPipe:
    """The driver's end. Any thread may use it."""

    def __init__(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        os.mkfifo(path, 0o600)
        self._path, self._lock = path, threading.RLock()
        self._pipe: int | None = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def read(self) -> list[str]:
        values = []
        with self._lock, suppress(BlockingIOError):
            data = b"" if self._pipe is None else os.read(self._pipe, _CAPACITY)
            for line in data.splitlines():
                with suppress(ValueError):
                    values.append(str(json.loads(line)))
        return values

    def close(self) -> None:
        with self._lock:
            self._path.unlink(missing_ok=True)
            if self._pipe is not None:
                os.close(self._pipe)
                self._pipe = None
