"""See each submission over `ray://`, where its id arrives a moment after the call returns."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import ray
from cachetools import FIFOCache
from ray.util.client import common

from ..model.work import Spec, is_helper
from .patches import Patches, optional
from .submissions import FEATURE, Listener, spec_of, task_id

_MAX_ACTOR_NAMES = 10_000


def watch(patches: Patches, listener: Listener) -> None:
    # The submitting threads and Ray Client's own thread both use this cache.
    actor_names: FIFOCache[str, str] = FIFOCache(_MAX_ACTOR_NAMES)
    names_lock = threading.Lock()

    def note(stub: Any, arguments: Sequence[Any], result: Any) -> None:
        execution = listener.execution()
        options: dict[str, Any] = {}
        if isinstance(stub, common.OptionWrapper):
            options, stub = stub._options or {}, stub._remote_stub
        if isinstance(stub, common.ClientRemoteMethod):
            actor = stub._actor_handle.actor_ref

            def describe_call() -> Spec:
                actor_id = actor.hex()
                with names_lock:
                    class_name = actor_names.get(actor_id, "actor")
                name = f"{class_name}.{stub._method_name}"
                return Spec(options.get("name") or name, name, actor_id=actor_id)

            announce(listener, describe_call, result, arguments)
            return
        name, options = stub._name, {**(stub._options or {}), **options}
        if isinstance(stub, common.ClientActorClass):

            def created() -> None:
                actor_id = result.actor_ref.hex()
                with names_lock:
                    actor_names[actor_id] = name
                if not is_helper(name):
                    listener.actor(execution, spec_of(name, name, options), actor_id)

            _once_known(result.actor_ref, created)
        elif not stub._func.__module__.startswith("ray.util."):
            spec = spec_of(options.get("name") or name, name, options)
            announce(listener, lambda: spec, result, arguments)
        elif name == "placement_group":  # A client has a task of Ray's own make the group.
            result._on_completed(lambda group: _reserved(listener, execution, group))

    def make(original: Any) -> Any:
        def remote(self: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(self, *args, **kwargs)
            with optional(FEATURE):
                note(self, [*args, *kwargs.values()], result)
            return result

        return remote

    with optional(FEATURE):
        for stub in ("RemoteFunc", "RemoteMethod", "ActorClass"):
            patches.wrap(getattr(common, f"Client{stub}"), "remote", make)
        patches.wrap(common.OptionWrapper, "remote", make)
        patches.wrap(common.ActorOptionWrapper, "remote", make)


def announce(
    listener: Listener, describe: Callable[[], Spec], result: Any, arguments: Sequence[Any]
) -> None:
    """It takes ordinary refs too."""
    execution, ref = listener.execution(), result[0] if isinstance(result, list) else result
    dependencies = [value for value in arguments if isinstance(value, ray.ObjectRef)]

    def submitted() -> None:
        if not is_helper((spec := describe()).function):
            listener.task(
                execution, spec, task_id(ref), ref, list(map(task_id, dependencies)), False
            )

    if ref is not None:
        _once_known(ref, submitted)


def _reserved(listener: Listener, execution: Any, group: Any) -> None:
    if not isinstance(group, Exception):
        listener.placement_group(execution, group.id.hex())


def _once_known(ref: Any, act: Callable[[], None]) -> None:
    """Ids arrive in the order of submission, so those of a call's arguments are known by then."""
    pending = [(ref, act)]

    def known(future: Any = None) -> None:
        # A future keeps its callbacks, and this one must not keep a ref or an actor alive.
        ref, act = pending.pop()
        if not (future and future.exception()):
            with optional(FEATURE):
                ref.binary()
                act()

    if future := getattr(ref, "_id_future", None):
        future.add_done_callback(known)
    else:
        known()
