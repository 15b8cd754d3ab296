"""Make calls on RayLab's broker behave, and show, as ordinary tasks."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import ray

from ..records.spec import Spec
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
    """Have the table count a call on the broker as the task that `spec` describes."""
    with optional(submissions.FEATURE):
        if listener := submissions.current:
            client_submissions.announce(listener, lambda: spec, result, dependencies, arguments)
            listener.brokers.own = broker
        elif ray._private.worker.global_worker.mode == ray.WORKER_MODE:
            ref = result[0] if isinstance(result, list) else result
            broker.describe.remote([ref], spec, arguments)


def find(actor_id: str) -> Any:
    """A handle to a worker's broker, which does not keep it alive. None if it has gone."""
    with suppress(ValueError):
        return ray.get_actor(client.in_driver(core_calls.actor_record, actor_id).get("Name", ""))
    return None


def id_of(broker: Any) -> str:
    return str(broker._actor_id.hex())


def forward_cancels(broker: Any) -> None:
    """Until Ray is shut down, make `ray.cancel` also send the cancel to this broker.

    Ray can miss the cancel of a call on an actor, and refuses force for one.
    """

    def wrap_cancel(original: Any) -> Any:
        def cancel(ray_waitable: Any, *, force: bool = False, **options: Any) -> Any:
            if isinstance(ray_waitable, ray.ObjectRef) and _broker_of(ray_waitable):
                send_cancels([ray_waitable], force=force)
                force = False
            return original(ray_waitable, force=force, **options)

        return cancel

    _brokers[id_of(broker)] = broker
    patches = Patches()
    patches.wrap(ray, "cancel", wrap_cancel)
    if ray._private.worker.global_worker.mode != ray.WORKER_MODE:  # A worker never shuts Ray down.
        driver.on_shutdown(patches, before=patches.undo, after=lambda: None)


def send_cancels(refs: Sequence[Any], *, force: bool) -> None:
    """Ask the brokers to cancel these calls. Refs of ordinary tasks are ignored."""
    task_ids: dict[Any, list[str]] = {}
    for ref in refs:
        if broker := _broker_of(ref):
            task_ids.setdefault(broker, []).append(ref.task_id().hex())
    for broker, own in task_ids.items():
        broker.cancel.remote(own, force)


def release_loaded(actor_id: str) -> None:
    """Have a loaded worker ended by the broker that owns it."""
    for broker in list(_brokers.values()):
        broker.release.remote(actor_id)


def answer(ref: Any, saved: Sequence[Any] | None) -> None:
    """Send the `answer` for a held call to the broker that has it."""
    if broker := _broker_of(ref):
        broker.answer.remote(ref.task_id().hex(), saved)


def _broker_of(ref: Any) -> Any:
    return _brokers.get(ref.task_id().actor_id().hex())


def actor_state(actor_id: str) -> str | None:
    return client.in_driver(core_calls.actor_record, actor_id).get("State")


def has_died(broker: Any) -> bool:
    return client.in_driver(core_calls.has_died, id_of(broker))


def clean_up_after(broker: Any) -> None:
    """Free what a dead broker had reserved. Ray would keep it until the job ends."""
    client.in_driver(core_calls.remove_placement_groups_of, id_of(broker))
