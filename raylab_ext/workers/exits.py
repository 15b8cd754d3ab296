"""Note how warm workers ended. Ray sees only that a worker's connection has closed."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from .launcher import DIRECTORY_VARIABLE

EXITS_LOG = "warm-worker-exits.log"
"""Among a node's logs. Each line has a pid, and its exit status or the negative of a signal."""


def reap_children() -> None:
    """From now on, leave no child as a zombie, which Ray would take for a live worker."""
    log = Path(os.environ[DIRECTORY_VARIABLE], "session_latest", "logs", EXITS_LOG)

    def reap(*_: object) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with suppress(OSError), log.open("a") as file:
                    file.write(f"{ended[0]} {os.waitstatus_to_exitcode(ended[1])}\n")

    signal.signal(signal.SIGCHLD, reap)
