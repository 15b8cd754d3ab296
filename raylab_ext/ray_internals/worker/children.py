"""Describe each task, actor and placement group that a worker's tasks submit."""

import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

from ... import masking
from ...masking.short_form import describe_arguments
from ..features import CHILDREN
from ..patches import Patches

_CONSTRUCTOR_PREFIX = "f" * 16
_TASK_ID_LENGTH = 48  # An object's id begins with the id of the task that returns it.
_PLAIN_OPTIONS = (
    "num_cpus",
    "num_gpus",
    "memory",
    "resources",
    "accelerator_type",
    "label_selector",
    "fallback_strategy",
    "lifetime",
    "max_retries",
    "max_task_retries",
    "enable_task_events",
)


def watch(patches: Patches, listener: Callable[..., None]) -> None:
    """Call the listener, in the thread that submits, with the fields of a `CHILD` event."""
    from ray.actor import ActorClass, ActorHandle
    from ray.remote_function import RemoteFunction
    from ray.util.placement_group import PlacementGroup

    def tell(target: Any, positional: Any, options: Any, name: str | None, **fields: Any) -> None:
        listener(
            name=masking.mask(name) if name else fields["function"],
            arguments=describe_submission(target, positional, options),
            options=_scheduling(options),
            dependencies=dependencies_of(options),
            placement_group=None,
            **fields,
        )

    def task(result: Any, remote: Any, *positional: Any, **options: Any) -> None:
        if result is not None:
            module, _, function = remote._function_name.rpartition(".")
            fields = {"task_id": _task_of(result), "function": function, "module": module}
            tell(remote, positional, options, options.get("name"), actor_id=None, **fields)

    def call(result: Any, handle: Any, *positional: Any, **options: Any) -> None:
        if result is not None:
            fields = _of_actor(handle, positional[0] if positional else options["method_name"])
            tell(
                handle, positional, options, options.get("name"), task_id=_task_of(result), **fields
            )

    def actor(handle: Any, actor_class: Any, *positional: Any, **options: Any) -> None:
        # For `get_if_exists`, Ray calls this method again if it does create an actor.
        if not options.get("get_if_exists"):
            fields = _of_actor(handle, "__init__")
            task_id = _CONSTRUCTOR_PREFIX + fields["actor_id"]
            tell(actor_class, positional, options, None, task_id=task_id, **fields)

    def group(_: None, created: Any, *__: Any, **___: Any) -> None:
        # Other functions make such an object for a group that exists already.
        callers = islice(traceback.walk_stack(sys._getframe()), 4)
        if any(frame.f_code.co_name == "placement_group" for frame, _line in callers):
            listener(task_id=None, placement_group=created.id.hex())

    patches.after(RemoteFunction, "_remote", task, CHILDREN)
    patches.after(ActorHandle, "_actor_method_call", call, CHILDREN)
    patches.after(ActorClass, "_remote", actor, CHILDREN)
    patches.after(PlacementGroup, "__init__", group, CHILDREN)


def describe_submission(target: Any, positional: Sequence[Any], options: Mapping[str, Any]) -> str:
    """The arguments in a call of `_remote` or of `ActorHandle._actor_method_call`."""
    if runtime_env := options.get("runtime_env"):
        masking.learn([("runtime_env", runtime_env)])
    args, kwargs = options.get("args") or (), options.get("kwargs") or {}
    if not (args or kwargs):
        return ""
    # An actor's handle makes up a method for any attribute that is asked of it.
    attributes = vars(target)
    parameters = attributes.get("_function_signature") or ()
    if methods := attributes.get("_ray_method_signatures"):
        parameters = methods.get(positional[0] if positional else options["method_name"], ())
    elif actor_class := attributes.get("__ray_metadata__"):
        parameters = actor_class.method_meta.signatures.get("__init__", ())
    return describe_arguments(parameters, args, kwargs)


def _task_of(result: Any) -> str:
    ref = result[0] if type(result) is list else result
    if hasattr(ref, "completed"):  # It is a generator.
        ref = ref.completed()
    return str(ref.hex()[:_TASK_ID_LENGTH])


def dependencies_of(options: Mapping[str, Any]) -> list[str]:
    from ray import ObjectRef

    arguments = (*(options.get("args") or ()), *(options.get("kwargs") or {}).values())
    return [_task_of(value) for value in arguments if type(value) is ObjectRef]


def _of_actor(handle: Any, method: str) -> dict[str, str]:
    descriptor = handle._ray_actor_creation_function_descriptor
    function = f"{descriptor.class_name.rpartition('<locals>.')[2]}.{method}"
    return {
        "function": function,
        "module": descriptor.module_name,
        "actor_id": handle._actor_id.hex(),
    }


def _scheduling(options: Mapping[str, Any]) -> dict[str, Any]:
    import ray

    found = {name: value for name in _PLAIN_OPTIONS if (value := options.get(name)) is not None}
    strategy: Any = options.get("scheduling_strategy")
    group: Any = getattr(strategy, "placement_group", None) or options.get("placement_group")
    found["retry_exceptions"] = bool(options.get("retry_exceptions"))
    is_captured = strategy is None and group in (None, "default")
    if is_captured and ray.get_runtime_context().should_capture_child_tasks_in_placement_group:
        group = ray.util.get_current_placement_group()
    if not getattr(group, "is_empty", True):
        given = options.get("placement_group_bundle_index", -1)
        found["placement_group"] = group.id.hex()
        found["bundle_index"] = getattr(strategy, "placement_group_bundle_index", given)
    if getattr(strategy, "soft", None) is False:
        found["node_id"] = strategy.node_id
    return found
