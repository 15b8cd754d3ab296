"""Tell whether a process lives, even one that is known only from a record of it."""

import os
import socket
from contextlib import suppress

import psutil


def status_of(process: psutil.Process) -> str:
    """A process that has gone counts as a zombie."""
    with suppress(psutil.Error):
        if process.is_running():
            return process.status()
    return psutil.STATUS_ZOMBIE


def own_process() -> str:
    """A name for this process that no other has, on any host and at any time."""
    return f"{socket.gethostname()} {os.getpid()} {psutil.Process().create_time():.0f}"


def is_running(name: str) -> bool | None:
    """`name` is what `own_process` gave. Returns None if that was on another host."""
    host, pid, created_at = name.rsplit(" ", 2)
    if host != socket.gethostname():
        return None
    with suppress(psutil.Error):
        process = psutil.Process(int(pid))
        # The system's clock may have been adjusted a little since.
        is_same = abs(process.create_time() - float(created_at)) < 2
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    return False
