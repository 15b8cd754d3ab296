"""Ray Client (`ray://`), under which the driver is a process in the cluster."""

import logging
import os
import pickle
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import ray

from ..records.address import Address
from ..records.environ import uses_tls
from ..records.errors import RayLabError
from .features import CLIENT_CONNECTION, CLIENT_PROBE
from .patches import Patches

T = TypeVar("T")

_LOST = "The connection to the cluster was lost."
_CONNECTION_ATTEMPTS = 10
_SIGNS_OF_A_DEAD_PROCESS = ("Starting Ray client server failed", "ZombieProcess", "NoSuchProcess")
"""The last two come from a process that dies just as the client server looks at it."""


def connection() -> Any:
    """The Ray Client's connection, or None unless this process is a Ray Client."""
    return getattr(ray.util.client.ray.get_context(), "client_worker", None)


def connect_with_retries(connect: Callable[[], T]) -> T:
    """Call again while the cluster fails to start the process for this client.

    Ray's client server forks that process while gRPC's threads run, which now and then kills it.
    """
    with Patches() as patches:
        if CLIENT_CONNECTION.is_available():
            from ray.util.client.worker import Worker

            patches.wrap(Worker, "_server_init", _closing_on_failure)
        for _ in range(_CONNECTION_ATTEMPTS):
            try:
                return connect()
            except ConnectionAbortedError as error:
                if not any(sign in str(error) for sign in _SIGNS_OF_A_DEAD_PROCESS):
                    raise
                ray.util.disconnect()
                last_failure = error
    raise RayLabError(
        "cluster_unreachable",
        f"Ray's client server failed {_CONNECTION_ATTEMPTS} times to start a process for this "
        "connection.",
        "Try again, or ask the cluster's operator to read ray_client_server*.err in the head's "
        "logs.",
    ) from last_failure


def _closing_on_failure(original: Any) -> Any:
    """Close a failed connection at once. Ray would wait 40 seconds for the server to end it."""

    def server_init(worker: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(worker, *args, **kwargs)
        except ConnectionAbortedError:
            abort(worker)
            raise

    return server_init


def abort(worker: Any) -> None:
    """End a connection and the calls that use it, without waiting for the cluster to answer."""
    worker._in_shutdown = worker.closed = True
    with Patches() as quiet:
        # This logger would report the closing as an error.
        quiet.set(logging.getLogger("ray.util.client.dataclient"), "disabled", True)
        if channel := worker.channel:
            channel.close()
        worker.data_client.close()


class _Evaluated:
    """Unpickles as the result of a call. The driver unpickles whatever its client puts."""

    def __init__(self, function: Callable[..., object], args: tuple[object, ...]) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call

    def __call__(self) -> None:
        """Only what is callable may stand for the function of another call."""


@lru_cache(64)
def _pickled(function: Callable[..., object]) -> _Evaluated:
    """Pickling a function by value takes milliseconds, and the same few are sent over and over."""
    return _Evaluated(pickle.loads, (ray.cloudpickle.dumps(function),))


def in_driver(function: Callable[..., T], *args: object) -> T:
    """Run one of `core_calls` in the process that owns this one's tasks."""
    if not (worker := connection()):
        return function(*args)
    try:
        if worker.data_client._in_shutdown:
            raise ConnectionError
        return worker.get(worker.put(_Evaluated(_pickled(function), args)))  # type: ignore[no-any-return]
    except ConnectionError:
        raise RayLabError("detached", _LOST) from None


def on_lost(patches: Patches, callback: Callable[[], None]) -> None:
    """Call back if a Ray Client's connection ends by itself, once Ray has given up reconnecting."""
    if not ((worker := connection()) and CLIENT_CONNECTION.is_available()):
        return
    closing = threading.Event()

    def watch() -> None:
        worker.data_client.data_thread.join()
        if not closing.is_set():
            worker.closed = True  # Otherwise Ray warns of each object that it can't release.
            callback()

    _raise_without_disconnecting(worker.data_client)
    patches.before(worker, "close", closing.set, CLIENT_CONNECTION)
    threading.Thread(target=watch, name="raylab-client", daemon=True).start()


def _raise_without_disconnecting(data_client: Any) -> None:
    """Make calls on a connection that has ended raise, and do nothing else.

    Ray would also disconnect, in the thread of each such call and with whatever locks that thread
    holds. That can deadlock, and it looks like the user's own `ray.shutdown()`, after which the
    next call starts a new cluster. This is never undone, since a call that wakes late would
    disconnect the next connection.
    """
    original = data_client._check_shutdown

    def check_shutdown() -> None:
        if threading.current_thread() is data_client.data_thread:
            original()
        elif data_client._in_shutdown:
            raise ConnectionError(_LOST) from data_client._last_exception

    data_client._check_shutdown = check_shutdown


def is_client_server(address: Address) -> bool | None:
    """True for a Ray Client server, False for a GCS, and None if neither answered."""
    import grpc

    if not CLIENT_PROBE.is_available():
        return None
    target, options = f"{address.host}:{address.port}", [("grpc.enable_http_proxy", 0)]
    if uses_tls(os.environ):
        files = map(
            _read_tls_file, ("RAY_TLS_CA_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_SERVER_CERT")
        )
        channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(*files), options)
    else:
        channel = grpc.insecure_channel(target, options)
    with channel:
        from ray.core.generated.ray_client_pb2 import ClusterInfoRequest, ClusterInfoType
        from ray.core.generated.ray_client_pb2_grpc import RayletDriverStub

        try:
            RayletDriverStub(channel).ClusterInfo(
                ClusterInfoRequest(type=ClusterInfoType.PING), timeout=3
            )
        except grpc.RpcError as error:
            codes = {grpc.StatusCode.UNIMPLEMENTED: False, grpc.StatusCode.UNAUTHENTICATED: True}
            return codes.get(error.code())
    return True


def _read_tls_file(variable: str) -> bytes:
    try:
        return Path(os.environ[variable]).read_bytes()
    except (KeyError, OSError):
        raise RayLabError(
            "bad_request",
            f"RAY_USE_TLS is on, but {variable} names no file that can be read.",
            f"Set {variable}, or unset RAY_USE_TLS if the cluster has no TLS.",
        ) from None
