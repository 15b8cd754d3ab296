"""Before version 2.61, Ray reads a worker's job and raylet from variables only as it is imported.

So a fork server of such a version serves one job, and its workers watch their raylet themselves.
"""

import _thread
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

JOB_VARIABLE, RAYLET_VARIABLE = "RAY_JOB_ID", "RAY_RAYLET_PID"


def is_imported() -> bool:
    return tuple(map(int, sys.modules["ray"].__version__.split(".")[:2])) < (2, 61)


def forks_share_ids() -> bool:
    """Once an import has made Ray draw a random id, every fork would draw the same next ones."""
    reading, writing = os.pipe()
    for _ in range(2):
        if (pid := os.fork()) == 0:
            try:
                os.write(writing, sys.modules["ray"].WorkerID.from_random().hex().encode() + b" ")
            finally:
                os._exit(0)
        with suppress(ChildProcessError):  # A fork server has its children reaped for it.
            os.waitpid(pid, 0)
    os.close(writing)
    with open(reading, "rb") as ids:
        return len(set(ids.read().split())) < 2


def exit_with_raylet() -> None:
    raylet = Path("/proc", os.environ[RAYLET_VARIABLE])

    def watch() -> None:
        while raylet.exists():
            time.sleep(1)
        os._exit(1)

    # Unlike a `threading.Thread`, this is not among the threads that a task can list.
    _thread.start_new_thread(watch, ())
