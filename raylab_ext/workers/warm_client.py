"""What launchers, drivers and workers say to the supervisor."""

import os
import socket
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from . import sockets

SWITCH_VARIABLE = "RAYLAB_WARM_WORKERS"
"""Set to 0 in a notebook or a `runtime_env`, it makes that one's workers start cold."""
SOCKET_FILE = "warm.sock"
WAIT, READY, GO = "wait", "ready", "go"
SILENCE_TIMEOUT = 5
"""A launcher that hears nothing for this many seconds starts a cold worker."""


def start_warm(
    directory: str,
    python: str,
    arguments: Sequence[str],
    environ: Mapping[str, str],
    *,
    path: Sequence[str] = (),
    path_last: Sequence[str] = (),
    is_worker: bool = True,
) -> bool:
    """Have a forked process take this one's place. Returns whether one has.

    Args:
        arguments: Those of the observer if `is_worker`, and otherwise a script and its arguments.
        path: The directories in which the worker looks for modules before the installed ones.
        path_last: Those in which it looks afterwards.
    """
    if environ.get(SWITCH_VARIABLE) == "0":
        return False
    # `os.getcwd` raises an OSError too, if the directory has been deleted.
    with suppress(OSError), socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(SILENCE_TIMEOUT)
        peer.connect(os.path.join(directory, SOCKET_FILE))
        origin = {"python": python, "environ": environ, "cwd": os.getcwd()}
        request = {
            "job": environ.get("RAY_JOB_ID", ""),
            "origin": {**origin, "path": path, "path_last": path_last},
            "arguments": arguments,
            "is_worker": is_worker,
            "launcher": os.getpid(),
        }
        sockets.send(peer, request, [0, 1, 2])
        while (reply := sockets.receive(peer)[0]) == WAIT:
            pass
        if reply == READY:
            # The fork goes on only after this, so that one request never yields two workers.
            sockets.send(peer, GO)
            return True
    return False


def request_preload(
    directory: str,
    job_id: str,
    *,
    modules: Collection[str] = (),
    variables: Collection[str] = (),
    unusable: Collection[str] = (),
    origin: Mapping[str, object] | None = None,
) -> None:
    """Tell the supervisor, if there is one, what a job's tasks will import and set.

    A driver gives itself as the `origin`, so that a fork server is ready before the first task.
    A worker names the preloaded modules that its task has found `unusable`.
    """
    names = {"modules": [*modules], "variables": [*variables], "unusable": [*unusable]}
    with suppress(OSError), socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(0.1)
        peer.connect(os.path.join(directory, SOCKET_FILE))
        sockets.send(peer, {"job": job_id, **names, "origin": origin})
