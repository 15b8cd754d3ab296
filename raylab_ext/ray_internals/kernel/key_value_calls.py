"""Let a thread give up on the GCS's key-value store, which holds a driver's functions and classes.

Ray waits for that store until the GCS answers, and nothing can wake the thread meanwhile. If the
GCS has died, the thread never returns, and neither does a `ray.shutdown()` that needs its locks.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import ray

from ..patches import Patches

Waiter = Callable[[Future[Any]], Any]
"""Waits for a call on the caller's thread. What it returns or raises is the call's outcome."""


def wait_with(patches: Patches, waiter: Waiter) -> None:
    """Run each of this driver's calls to the store on a thread of its own."""
    worker = ray._private.worker.global_worker
    client = _GcsClient(worker.gcs_client, waiter)
    patches.set(worker, "gcs_client", client)
    patches.set(ray.experimental.internal_kv, "global_gcs_client", client)


class _GcsClient:
    """Stands in front of Ray's client, which is a compiled class that can't be patched."""

    def __init__(self, client: Any, waiter: Waiter) -> None:
        self._client, self._waiter = client, waiter

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._client, name)
        # Python starts no threads once it is exiting.
        if name.startswith("internal_kv_") and threading.main_thread().is_alive():
            return partial(self._call, attribute)
        return attribute

    def _call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        outcome: Future[Any] = Future()

        def call() -> None:
            try:
                outcome.set_result(method(*args, **kwargs))
            except BaseException as error:  # noqa: BLE001 - the caller raises it
                outcome.set_exception(error)

        # Unlike a pool's thread, a daemon that never returns doesn't keep Python from exiting.
        threading.Thread(target=call, name="raylab-gcs-call", daemon=True).start()
        return self._waiter(outcome)
