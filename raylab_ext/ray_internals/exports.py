"""Look inside remote functions and actor classes, which Ray pickles once and never again.

Workers keep each under an id, so a new pickle needs a new id.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

import ray
from ray.actor import ActorClass, ActorHandle
from ray.remote_function import RemoteFunction

from .patches import Patches


def is_actor_handle(value: object) -> bool:
    return isinstance(value, ActorHandle) or type(value).__name__ == "ClientActorHandle"


def definition_of(value: Any) -> tuple[Any, ...] | None:
    """The code and the options that decide a remote's results, or None if this is no remote."""
    if isinstance(value, RemoteFunction):
        target = value._function
    elif isinstance(value, ActorClass):
        target = value.__ray_metadata__.modified_class.__ray_actor_class__
    else:
        return None
    options = value._default_options
    return target, options.get("num_returns"), dict(options.get("runtime_env") or {})


def is_in_worker() -> bool:
    return bool(ray._private.worker.global_worker.mode == ray.WORKER_MODE)


def forget(remote: object) -> None:
    """Have a remote function pickled again at its next call. Anything else is left alone."""
    if isinstance(remote, RemoteFunction):
        remote._last_export_cluster_and_job, remote._uuid = None, uuid4()
        vars(remote).pop(ray._private.client_mode_hook.RAY_CLIENT_MODE_ATTR, None)


@contextmanager
def as_never_sent(remotes: Iterable[Any]) -> Iterator[None]:
    """Make copies that are pickled in this block send their code again, with today's globals."""
    with Patches() as patches:
        for remote in remotes:
            if isinstance(remote, RemoteFunction):
                patches.set(remote, "_last_export_cluster_and_job", None)
                patches.set(remote, "_uuid", uuid4())
            else:
                metadata = remote.__ray_metadata__
                kind = type(metadata.actor_creation_function_descriptor)
                renamed = kind.from_class(metadata.modified_class.__ray_actor_class__)
                patches.set(metadata, "last_export_cluster_and_job", None)
                patches.set(metadata, "actor_creation_function_descriptor", renamed)
        yield
