"""Make this process a driver of a cluster, and undo that afterwards."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants

from ..worker import launcher
from . import client

# Ray reads these from the environment once, on import, which may have happened already.
_LOCAL_CONSTANTS = {"ENABLE_RAY_CLUSTER": False, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}


class Membership:
    """The settings that lead this process, and its subprocesses, to one cluster."""

    def __init__(self, changes: Mapping[str, str | None], *, is_local: bool) -> None:
        constants = _LOCAL_CONSTANTS if is_local else {}
        self._variables = {name: os.environ.get(name) for name in changes}
        self._constants = {name: getattr(ray_constants, name, None) for name in constants}
        _apply(changes, constants)

    def end(self) -> None:
        _apply(self._variables, self._constants)


def _apply(variables: Mapping[str, str | None], constants: Mapping[str, object]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    for name, constant in constants.items():
        setattr(ray_constants, name, constant)
    ray._raylet.Config.initialize("")
    forget_token()


def forget_token() -> None:
    """Ray reads its token once."""
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def describe_to_workers(directory: str, *, observe: bool) -> None:
    """Leave this job's workers what they need to start as this process's children would."""
    record = {
        "python": sys.executable,
        "cwd": str(Path.cwd()),
        "environ": dict(os.environ),
        "observe": observe,
    }
    launcher.driver_file(directory, job_id()).write_text(json.dumps(record))


def job_id() -> str:
    return str(ray.get_runtime_context().get_job_id())


def on_shutdown(
    before: Callable[[], None], after: Callable[[], None], lost: Callable[[], None]
) -> None:
    """Have the next `ray.shutdown()` call back, by whichever name the user reaches it."""
    if client.connection():
        client.on_close(before, after, lost)
        return
    worker = ray._private.worker
    disconnect, node = worker.disconnect, worker._global_node
    kill_all_processes = node.kill_all_processes

    def first_step(*args: Any, **kwargs: Any) -> None:
        worker.disconnect = disconnect
        before()
        disconnect(*args, **kwargs)

    def last_step(*args: Any, **kwargs: Any) -> None:
        kill_all_processes(*args, **kwargs)
        after()

    worker.disconnect, node.kill_all_processes = first_step, last_step


_auto_init = ray._private.auto_init_hook.auto_init_ray


def refuse_auto_init(error: Callable[[], Exception] | None) -> None:
    """Raise where Ray would silently start a cluster of its own. None allows that again."""

    def refuse() -> None:
        if error and not ray.is_initialized():
            raise error()

    ray._private.auto_init_hook.auto_init_ray = refuse if error else _auto_init
