"""Tell a listener of each submission over `ray://`, where ids arrive after the call returns."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import ray
from cachetools import FIFOCache
from ray.util.client import common

from .. import masking
from ..masking.short_form import describe_arguments
from ..records.spec import Spec
from .patches import Patches, optional
from .submissions import FEATURE, Listener, Submission, library_of, spec_of, task_id

_MAX_ACTOR_NAMES = 10_000
_UNKNOWN_ACTOR = Spec("actor", "actor")


def watch(patches: Patches, listener: Listener) -> None:
    # The submitting threads and Ray Client's own thread both use this cache.
    actor_specs: FIFOCache[str, Spec] = FIFOCache(_MAX_ACTOR_NAMES)
    names_lock = threading.Lock()

    def record(result: Any, stub: Any, /, *args: Any, **kwargs: Any) -> None:
        execution, values = listener.execution(), [*args, *kwargs.values()]
        options: dict[str, Any] = {}
        if isinstance(stub, common.OptionWrapper):
            options, stub = stub._options or {}, stub._remote_stub
        is_class = isinstance(stub, common.ClientActorClass)
        signature = getattr(stub, "_init_signature" if is_class else "_signature", None)
        masking.learn(options.items())
        arguments = describe_arguments(getattr(signature, "parameters", {}).values(), args, kwargs)
        if options.get("name"):  # It may be made of the arguments.
            options = {**options, "name": masking.mask(options["name"])}
        if isinstance(stub, common.ClientRemoteMethod):
            actor = stub._actor_handle.actor_ref

            def describe_call() -> Spec:
                actor_id = actor.hex()
                with names_lock:
                    created = actor_specs.get(actor_id, _UNKNOWN_ACTOR)
                name = f"{created.name}.{stub._method_name}"
                title = options.get("name") or name
                return Spec(title, name, actor_id=actor_id, library=created.library)

            announce(listener, describe_call, result, values, arguments)
            return
        name, options = stub._name, {**(stub._options or {}), **options}
        if is_class:

            def on_created() -> None:
                actor_id = result.actor_ref.hex()
                created = spec_of(name, name, options, library_of(stub.actor_cls.__module__))
                with names_lock:
                    actor_specs[actor_id] = created
                listener.actor(execution, Submission(created, actor_id))

            _when_id_known(result.actor_ref, on_created)
        elif not stub._func.__module__.startswith("ray.util."):
            spec = spec_of(options.get("name") or name, name, options)
            announce(listener, lambda: spec, result, values, arguments)
        elif name == "placement_group":  # Ray Client creates a placement group through a task.
            result._on_completed(lambda group: _on_group_created(listener, execution, group))

    with optional(FEATURE):
        stubs = common.ClientRemoteFunc, common.ClientRemoteMethod, common.ClientActorClass
        for stub in (*stubs, common.OptionWrapper, common.ActorOptionWrapper):
            patches.after(stub, "remote", record, FEATURE)


def announce(
    listener: Listener,
    describe: Callable[[], Spec],
    result: Any,
    values: Sequence[Any],
    arguments: str,
) -> None:
    """Tell the listener of a task once its id is known. This also works without Ray Client.

    `values` are its arguments, or at least the refs among them. `arguments` describes them all.
    """
    execution = listener.execution()
    ref = result[0] if isinstance(result, list) else result
    dependencies = [value for value in values if isinstance(value, ray.ObjectRef)]

    def on_submitted() -> None:
        needed = list(map(task_id, dependencies))
        listener.task(execution, Submission(describe(), task_id(ref), ref, arguments, needed))

    if ref is not None:
        _when_id_known(ref, on_submitted)


def _on_group_created(listener: Listener, execution: Any, group: Any) -> None:
    if not isinstance(group, Exception):
        listener.placement_group(execution, group.id.hex())


def _when_id_known(ref: Any, callback: Callable[[], None]) -> None:
    """Call `callback` once the ref has its id.

    Ids arrive in the order of submission, so the ids of a call's arguments are known by then too.
    """
    pending = [(ref, callback)]

    def on_id(future: Any = None) -> None:
        # A future keeps its callbacks. Emptying the list stops this one keeping the ref alive.
        ref, callback = pending.pop()
        if not (future and future.exception()):
            with optional(FEATURE):
                ref.binary()
                callback()

    if future := getattr(ref, "_id_future", None):
        future.add_done_callback(on_id)
    else:
        on_id()
