"""Make calls on RayLab's broker behave, and show, as ordinary tasks."""

import functools
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import ray

from ..model.errors import RayLabError
from ..model.work import Spec
from . import submissions
from .patches import optional

_brokers: WeakValueDictionary[str, Any] = WeakValueDictionary()


def current_job() -> object:
    """Differs for each `ray.init`. Like any first call to Ray, this starts it if need be."""
    ray._private.auto_init_hook.auto_init_ray()
    worker = ray._private.worker.global_worker
    if ray.util.client.ray.is_connected():
        raise RayLabError(
            "unsupported", "RayLab's scheduling doesn't work over ray://.", "Submit a Ray job."
        )
    worker.check_connected()
    return worker.current_cluster_and_job


def announce(spec: Spec, ref: Any, dependencies: Sequence[Any], broker: Any) -> None:
    with optional("follow tasks"):
        if listener := submissions.current_listener():
            task_id = ref.task_id().binary()
            listener.task(spec, task_id, ref, [d.task_id().binary() for d in dependencies], False)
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
    return (ray._private.state.actors(actor_id) or {}).get("State")
