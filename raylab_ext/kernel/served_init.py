"""One call of a notebook's plain `ray.init()`, served by RayLab."""

import os
import sys
from typing import Any
from urllib.parse import urlsplit

import ray

from ..jobs.notebooks.runner import JOB_VARIABLE
from ..link.messages import RayInitCall
from ..ray_internals.features import SERVED_INIT
from ..ray_internals.kernel import init_hook
from ..records.address import DASHBOARD_PORT, parse_address
from ..records.errors import RayLabError, ignoring
from ..summary.display import UpdatingOutput
from .api import current_session
from .connection.options import InitOptions, sort_options
from .session import Joined

_LOOPBACK = (None, "127.0.0.1", "localhost")


class ServedInit:
    """Returns and raises what Ray's own `ray.init` would, and falls back on it when in doubt."""

    def __init__(self, original: init_hook.Init, args: tuple[Any, ...], kwargs: dict[str, Any]):
        self._original = original
        self._args, self._kwargs = args, kwargs
        self._output = UpdatingOutput()
        self._rays_error: Exception | None = None

    def run(self) -> Any:
        kwargs, session = dict(self._kwargs), current_session()
        address = self._args[0] if self._args else kwargs.pop("address", None)
        session.wait_until_settled()
        is_mistake = (
            len(self._args) > 1 or "address" in kwargs or not isinstance(address, str | None)
        )
        is_special = (
            kwargs.get("allow_multiple")
            or not SERVED_INIT.is_available()
            or init_hook.is_forced_client()
        )
        if is_mistake or is_special or ray.is_initialized():
            return self._run_rays_own()
        try:
            if JOB_VARIABLE in os.environ and address in (None, "local"):
                # A notebook that runs as a job uses that job's cluster, whichever it asks for.
                address, kwargs = None, sort_options(None, False, kwargs).job
            if address in (None, "auto"):
                address = init_hook.configured_address(kwargs.get("_temp_dir")) or address
            joined = self._join(address, kwargs)
        except BaseException as error:
            self._output.clear()
            is_stop = isinstance(error, RayLabError) and error.code == "start_cancelled"
            if is_stop or error is self._rays_error or not isinstance(error, Exception):
                raise
            _warn("Ray's own ray.init() runs, without RayLab's panel and strips.", error)
            return self._run_rays_own()
        if joined:
            self._output.show_served(joined.cluster, joined.notes)
            return joined.ray_context
        self._output.clear()
        context = self._run_rays_own()
        if address not in (None, "local"):
            self._watch(address, context)
        return context

    def _run_rays_own(self) -> Any:
        return self._original(*self._args, **self._kwargs)

    def _join(self, address: str | None, kwargs: dict[str, Any]) -> Joined | None:
        """Attach to one of RayLab's clusters. Returns None if the address is not of one."""
        if address not in (None, "local"):
            return self._join_running(address, kwargs)
        if kwargs.get("_node_ip_address") not in _LOOPBACK:
            raise RayLabError("unsupported", "RayLab's clusters listen on loopback only.")
        options = sort_options(None, False, kwargs)
        if address is None:
            with ignoring("version_mismatch"):
                return self._attach(options, RayInitCall(wants="any"))
        return self._attach(options, RayInitCall(wants="own"))

    def _join_running(self, address: str | None, kwargs: dict[str, Any]) -> Joined | None:
        # Ray gets every option, and refuses those that can't apply to a running cluster.
        options = InitOptions(sort_options(None, False, {}).settings, kwargs, dict(os.environ), [])
        call = RayInitCall(wants="running", address=None if address == "auto" else address)
        with ignoring("not_found"):
            return self._attach(options, call)
        return None

    def _attach(self, options: InitOptions, call: RayInitCall) -> Joined:
        joined = current_session().serve(options, call, self._output.show_progress, self._init)
        return joined._replace(notes=[*options.notes, *joined.notes])

    def _init(self, address: str, **options: Any) -> Any:
        """Connect. Unless that fails, an error from Ray is about the user's own options."""
        try:
            return self._original(address, **options)
        except ConnectionError:
            raise
        except Exception as error:
            self._rays_error = error
            raise

    def _watch(self, address: str, context: Any) -> None:
        """Have the service watch the cluster that Ray has just connected this kernel to."""
        try:
            if not address.startswith("ray://"):
                address = context.address_info["gcs_address"]
            urls = dashboard_candidates(address, context.dashboard_url)
            call = RayInitCall(wants="watching", address=address, dashboard_urls=urls)
            joined = current_session().adopt(call, context)
        except Exception as error:  # noqa: BLE001 - the kernel is connected, and stays so
            _warn(f"Ray is connected to {address}, but RayLab can't watch that cluster.", error)
        else:
            self._output.show_served(joined.cluster, joined.notes)


def dashboard_candidates(address: str, reported: str | None) -> list[str]:
    """Where the dashboard may be, the likeliest first.

    A head reports the address that its dashboard listens on, which may be its own loopback. That
    would be another cluster's dashboard from here, so only its port is used.
    """
    host = parse_address(address).host
    parts = urlsplit(reported if reported and "://" in reported else f"http://{reported or host}")
    urls = [
        os.environ.get("RAY_API_SERVER_ADDRESS"),
        f"http://{host}:{parts.port or DASHBOARD_PORT}",
    ]
    is_loopback = parts.hostname in (*_LOOPBACK, "0.0.0.0")
    if reported and (not is_loopback or _is_this_machine(host)):
        urls.append(parts.geturl())
    return list(dict.fromkeys(url for url in urls if url))


def _is_this_machine(host: str) -> bool:
    return host in (*_LOOPBACK, ray.util.get_node_ip_address())


def _warn(effect: str, error: Exception) -> None:
    cause = error.message if isinstance(error, RayLabError) else f"RayLab failed: {error!r}."
    print(f"[RayLab] {effect} {cause}", file=sys.stderr, flush=True)
