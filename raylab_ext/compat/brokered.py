"""Make calls on RayLab's broker behave, and show, as ordinary tasks."""

import functools
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import ray

from ..model.work import Spec
from . import client, client_submissions, core_calls, submissions
from .patches import optional

_brokers: WeakValueDictionary[str, Any] = WeakValueDictionary()


def current_job() -> object:
    """Differs for each `ray.init`. Like any first call to Ray, this starts it if need be."""
    ray._private.auto_init_hook.auto_init_ray()
    if connection := client.connection():
        return connection._client_id
    worker = ray._private.worker.global_worker
    worker.check_connected()
    return worker.current_cluster_and_job


def announce(spec: Spec, result: Any, dependencies: Sequence[Any], broker: Any) -> None:
    with optional(submissions.FEATURE):
        if listener := submissions.current:
            client_submissions.announce(listener, lambda: spec, result, dependencies)
            listener.broker(broker)


def allow_force(broker: Any) -> None:
    """Ray refuses `ray.cancel(force=True)` for a call on an actor, so the broker is asked."""
    _brokers[broker._actor_id.hex()] = broker
    if hasattr(ray.cancel, "_raylab"):
        return
    original = ray.cancel

    @functools.wraps(original)
    def cancel(ray_waitable: Any, *, force: bool = False, **options: Any) -> Any:
        force = force and not pass_on_force(ray_waitable)
        return original(ray_waitable, force=force, **options)

    cancel._raylab = True  # type: ignore[attr-defined]
    ray.cancel = cancel


def pass_on_force(ref: Any) -> bool:
    """If this is a call on a broker, ask it to kill the call's workers once it is cancelled."""
    if isinstance(ref, ray.ObjectRef) and (broker := _brokers.get(ref.task_id().actor_id().hex())):
        broker.force.remote(ref.task_id().hex())
        return True
    return False


def actor_state(actor_id: str) -> str | None:
    return client.in_driver(core_calls.actor_state, actor_id)
