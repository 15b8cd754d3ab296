"""Prepare this process to be a driver of a cluster, and learn when it stops being one."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import ray

from ..records.environ import OUTLIVE_THE_GCS
from ..records.errors import RayLabError
from . import client
from .features import IMPORTED_SHUTDOWN, LOOPBACK, RELOAD_SETTINGS, RELOAD_TOKEN
from .patches import Patches

_token_files: list[str] = []


def apply_settings(
    patches: Patches, variables: Mapping[str, str | None], *, is_loopback: bool
) -> None:
    """Set the variables that lead this process and its subprocesses to one cluster."""
    if RELOAD_TOKEN.problem and (token_file := variables.get("RAY_AUTH_TOKEN_PATH")):
        _token_files.append(token_file)
        if token_file != _token_files[0]:
            raise RayLabError("unsupported", RELOAD_TOKEN.problem, "Restart the kernel.")
    patches.on_undo(_reload_settings)
    patches.set_environ(variables)
    if is_loopback and LOOPBACK.is_available():
        # Ray reads these from the environment only on import, which may have happened already.
        patches.set(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
        patches.set(ray._private.ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
    elif is_loopback:  # Ray would look for the cluster at this machine's outward address.
        home = sys.modules[ray.util.get_node_ip_address.__module__]
        patches.set(home, "get_node_ip_address", lambda *_, **__: "127.0.0.1")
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
    if not RELOAD_TOKEN.problem:
        ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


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
    elif IMPORTED_SHUTDOWN.is_available():
        worker = ray._private.worker
        patches.wrap(worker, "disconnect", precede)
        patches.wrap(worker._global_node, "kill_all_processes", follow)
    else:
        patches.wrap(ray, "shutdown", lambda shutdown: follow(precede(shutdown)))


def _reload_settings() -> None:
    if RELOAD_SETTINGS.is_available():
        ray._raylet.Config.initialize("")
    forget_token()
