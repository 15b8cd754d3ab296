"""Intercept `ray.init`, and read from Ray what its own would have done."""

import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from html import escape
from typing import Any

import ray

from ..features import DASHBOARD_LINK, JOB_NAME
from ..patches import Patches

Init = Callable[..., Any]
_CONNECT_TIMEOUT = 3

patches = Patches()
"""Holds the hook. Undoing this gives back Ray's own `ray.init`."""

_bypass = threading.local()


def install(serve: Callable[[Init, tuple[Any, ...], dict[str, Any]], Any]) -> None:
    """Pass each call of `ray.init` in this process to `serve`, along with Ray's own function."""
    process_id = os.getpid()

    def wrap_init(original: Init) -> Init:
        def init(*args: Any, **kwargs: Any) -> Any:
            if os.getpid() != process_id or getattr(_bypass, "is_active", False):
                return original(*args, **kwargs)
            return serve(original, args, kwargs)

        return init

    patches.undo()
    # Pickle looks a function up in the module that defines it, so both names get the same one.
    patches.wrap(home := sys.modules[ray.init.__module__], "init", wrap_init)
    patches.set(ray, "init", home.init)


def init_without_hook(*args: Any, **kwargs: Any) -> Any:
    _bypass.is_active = True
    try:
        return ray.init(*args, **kwargs)
    finally:
        _bypass.is_active = False


def configured_address(temp_dir: Any) -> str | None:
    """Where `ray.init()` goes without an address: RAY_ADDRESS, or else the last `ray start`.

    A `ray start` that was killed leaves its address behind, so that counts only if it answers.
    """
    if address := os.environ.get("RAY_ADDRESS"):
        return address
    started = ray._private.services.find_bootstrap_address(temp_dir and os.fspath(temp_dir))
    host, _, port = (started or "").rpartition(":")
    with suppress(OSError, ValueError):
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT).close()
        return str(started)
    return None


def is_forced_client() -> bool:
    """Whether RAY_CLIENT_MODE sends every call, `ray.init` included, to a Ray Client."""
    return bool(sys.modules["ray._private.client_mode_hook"].is_client_mode_enabled_by_default)


@contextmanager
def named_entrypoint(name: str) -> Iterator[None]:
    """Have the dashboard list a driver that connects in this block by that name."""
    with Patches() as temporary:
        if JOB_NAME.is_available():
            temporary.set(ray._private.utils, "get_entrypoint_name", lambda: name)
        yield


def link_dashboard(driver_patches: Patches, url: str) -> None:
    """Make the link in the HTML of Ray's context go to `url`, which a browser can open."""

    def wrap_table(original: Callable[[Any], str]) -> Callable[[Any], str]:
        return lambda context: original(context).replace(
            f"http://{context.dashboard_url}", escape(url)
        )

    if DASHBOARD_LINK.is_available():
        driver_patches.wrap(ray._private.worker.BaseContext, "_context_table_template", wrap_table)
