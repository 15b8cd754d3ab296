"""Prepare this process to be a driver of a cluster, and learn when it stops being one."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants

from ..records.environ import OUTLIVE_THE_GCS
from ..workers import launcher
from . import client
from .patches import Patches


def apply_settings(
    patches: Patches, variables: Mapping[str, str | None], *, is_loopback: bool
) -> None:
    """Set the variables that lead this process and its subprocesses to one cluster."""
    patches.on_undo(_reload_settings)
    patches.set_environ(variables)
    if is_loopback:
        # Ray reads these from the environment only on import, which may have happened already.
        patches.set(ray_constants, "ENABLE_RAY_CLUSTER", False)
        patches.set(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
    _reload_settings()


@contextmanager
def outliving_the_gcs() -> Iterator[None]:
    """A driver that connects in this block is not ended when its GCS stays away.

    By default Ray ends the process after a minute, which a kernel that is too busy to detach would
    not survive. Subprocesses keep the default, because nothing would tell them to detach.
    """
    with Patches() as patches:
        patches.set_environ(OUTLIVE_THE_GCS)
        _reload_settings()
        yield


def forget_token() -> None:
    """Make Ray read the token file again. Otherwise it reads it only once."""
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def describe_to_workers(
    directory: str,
    *,
    marks_output: bool,
    cwd: str | None = None,
    first_cwd: str | None = None,
    environ: Mapping[str, str] = os.environ,
    number: int = 0,
    path: tuple[Sequence[str], Sequence[str]] = ((), ()),
    changed: Mapping[str, str | None] | None = None,
) -> None:
    """Leave what the launcher needs to start this job's workers like children of this process.

    Args:
        first_cwd: Where this process was as it attached. Workers go there if `cwd` is deleted.
        number: Counts the changes to this process's state. Each has workers of its own.
        path: What to put before and after the entries of a worker's own `sys.path`.
        changed: The variables for workers on other machines, which don't get the rest.
    """
    record = {
        "python": sys.executable,
        "cwd": cwd or str(Path.cwd()),
        "first_cwd": first_cwd,
        "environ": dict(environ),
        "changed": changed or {},
        "path_first": path[0],
        "path_last": path[1],
        "marks_output": marks_output,
    }
    file = launcher.driver_file(directory, job_id(), number)
    draft = file.with_suffix(".new")  # A worker may be starting, and must not read half a file.
    draft.write_text(json.dumps(record))
    draft.replace(file)


def job_id() -> str:
    return str(ray.get_runtime_context().get_job_id())


def on_shutdown(patches: Patches, before: Callable[[], None], after: Callable[[], None]) -> None:
    """Have `ray.shutdown()` call back, under whichever name the user has imported it."""

    def precede(original: Any) -> Any:
        def first_step(*args: Any, **kwargs: Any) -> None:
            before()
            original(*args, **kwargs)

        return first_step

    def follow(original: Any) -> Any:
        def last_step(*args: Any, **kwargs: Any) -> None:
            try:
                original(*args, **kwargs)
            finally:
                after()

        return last_step

    if connection := client.connection():
        patches.wrap(connection, "close", lambda close: follow(precede(close)))
    else:
        worker = ray._private.worker
        patches.wrap(worker, "disconnect", precede)
        patches.wrap(worker._global_node, "kill_all_processes", follow)


def _reload_settings() -> None:
    ray._raylet.Config.initialize("")
    forget_token()
