"""Find and end a cluster's processes, and no others."""

import os
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from ...hardware.liveness import status_of

MARK_VARIABLE = "RAY_RAYLAB_HEAD"
"""Set to the cluster's directory for the head, and so inherited by all that descends from it."""


def kill_all(session: int, mark: str, spared: Collection[int] = ()) -> None:
    """Kill every process of a cluster, except for the caller and the pids in `spared`.

    Ray's own shutdown and a process-group kill each miss some. A process belongs to the cluster if
    it is in the head's process session, carries the head's mark, or descends from one that does.
    """
    for _ in range(10):  # A process may fork between being found and being killed.
        members = {process for process in _find(session, mark) if process.pid not in spared}
        if not members:
            return
        for process in members:
            with suppress(psutil.Error):
                process.kill()
        # psutil.wait_procs would reap the head, which its owner's event loop is waiting for.
        deadline = time.monotonic() + 1
        while {*map(status_of, members)} != {psutil.STATUS_ZOMBIE} and time.monotonic() < deadline:
            time.sleep(0.01)


def _find(session: int, mark: str) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    children: dict[int, list[psutil.Process]] = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
                children.setdefault(process.ppid(), []).append(process)
                in_session = os.getsid(process.pid) == session
                if in_session or process.environ().get(MARK_VARIABLE) == mark:
                    found.add(process)
    unvisited = list(found)
    while unvisited:
        descendants = children.pop(unvisited.pop().pid, [])
        found.update(descendants)
        unvisited += descendants
    return found
