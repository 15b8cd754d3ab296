"""Make calls on RayLab's broker behave, and show, as ordinary tasks."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import ray

from ..model.work import Spec
from . import client, client_submissions, core_calls, driver, submissions
from .patches import Patches, optional

_brokers: WeakValueDictionary[str, Any] = WeakValueDictionary()


def current_job() -> object:
    """A value that differs for each `ray.init`. Like any call to Ray, this may start Ray."""
    ray._private.auto_init_hook.auto_init_ray()
    if connection := client.connection():
        return connection._client_id
    worker = ray._private.worker.global_worker
    worker.check_connected()
    return worker.current_cluster_and_job


def announce(
    spec: Spec, result: Any, dependencies: Sequence[Any], arguments: str, broker: Any
) -> None:
    """Have the ledger count a call on the broker as the task that `spec` describes."""
    with optional(submissions.FEATURE):
        if listener := submissions.current:
            client_submissions.announce(listener, lambda: spec, result, dependencies, arguments)
            listener.broker(broker)


def allow_force(broker: Any) -> None:
    """Until Ray is shut down, let `ray.cancel(force=True)` work for the calls on this broker.

    Ray refuses force for any call on an actor, so the broker is asked to apply it instead.
    """

    def wrap_cancel(original: Any) -> Any:
        def cancel(ray_waitable: Any, *, force: bool = False, **options: Any) -> Any:
            force = force and not pass_on_force(ray_waitable)
            return original(ray_waitable, force=force, **options)

        return cancel

    _brokers[broker._actor_id.hex()] = broker
    patches = Patches()
    patches.wrap(ray, "cancel", wrap_cancel)
    if ray._private.worker.global_worker.mode != ray.WORKER_MODE:  # A worker never shuts Ray down.
        driver.on_shutdown(patches, before=patches.undo, after=lambda: None)


def pass_on_force(ref: Any) -> bool:
    """If this is a call on a broker, ask it to kill the call's workers once it is cancelled."""
    if isinstance(ref, ray.ObjectRef) and (broker := _brokers.get(ref.task_id().actor_id().hex())):
        broker.force.remote(ref.task_id().hex())
        return True
    return False


def actor_state(actor_id: str) -> str | None:
    return client.in_driver(core_calls.actor_state, actor_id)


def has_died(broker: Any) -> bool:
    return client.in_driver(core_calls.has_died, broker._actor_id.hex())


def clean_up_after(broker: Any) -> None:
    """Free what a dead broker had reserved. Ray would keep it until the job ends."""
    client.in_driver(core_calls.remove_placement_groups_of, broker._actor_id.hex())
