"""Look inside remote functions and actor classes, which Ray pickles once and never again."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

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


@contextmanager
def as_never_sent(remotes: Iterable[Any]) -> Iterator[None]:
    """Make copies that are pickled in this block send their code again, with today's globals."""
    with Patches() as patches:
        for remote in remotes:
            if isinstance(remote, RemoteFunction):
                patches.set(remote, "_last_export_cluster_and_job", None)
            else:
                patches.set(remote.__ray_metadata__, "last_export_cluster_and_job", None)
        yield
