"""Check for changes before each submission, and send it to workers that have the latest code."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ray.actor import ActorClass, ActorHandle
from ray.remote_function import RemoteFunction

from ..records.work import is_own
from ..workers import generations
from ..workers.generations import Generation
from . import client
from .patches import Patches, optional, warn_once

FEATURE = "check for changed code"


class Checker(Protocol):
    def before_submission(self, target: Any) -> Generation | None:
        """Return the generation to run in, or None if the submission needs no change.

        `target` is the function or class, or None for a call on an actor.
        """


current: Checker | None = None
"""The checker while this process is attached to a cluster, and otherwise None."""


def watch(patches: Patches) -> None:
    """Have `current` asked before each task, actor and actor call."""
    if client.connection():
        from ray.util.client import common

        for stub in ("RemoteFunc", "RemoteMethod", "ActorClass"):
            patches.wrap(getattr(common, f"Client{stub}"), "remote", _checking(_client_target))
        patches.wrap(common.OptionWrapper, "remote", _checking(_client_target))
        patches.wrap(common.ActorOptionWrapper, "remote", _checking(_client_target))
    else:
        patches.wrap(RemoteFunction, "_remote", _checking(_function, generations.set_for_task))
        patches.wrap(ActorClass, "_remote", _checking(_class, generations.set_for_actor))
        patches.wrap(ActorHandle, "_actor_method_call", _checking(_called))


def for_broker(target: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with which the broker should run a function or class submitted now."""
    with optional(FEATURE):
        if (checker := current) and (generation := checker.before_submission(target)):
            return generations.with_generation(options, generation)
    return dict(options)


def _checking(
    describe: Callable[[Any], tuple[str, Any]],
    set_generation: Callable[[dict[str, Any], Generation], None] | None = None,
) -> Callable[[Any], Any]:
    def wrap(original: Any) -> Any:
        def submit(self: Any, /, *positional: Any, **options: Any) -> Any:
            try:
                name, target = describe(self)
                if (checker := current) and not is_own(name):
                    generation = checker.before_submission(target)
                    if generation and set_generation:
                        set_generation(options, generation)
            except Exception as error:  # noqa: BLE001 - `optional` is too slow for this path
                warn_once(FEATURE, error)
            return original(self, *positional, **options)

        return submit

    return wrap


def _function(remote: Any) -> tuple[str, Any]:
    return remote._function.__name__, remote._function


def _class(remote: Any) -> tuple[str, Any]:
    metadata = remote.__ray_metadata__
    return metadata.class_name, metadata.modified_class.__ray_actor_class__


def _called(handle: Any) -> tuple[str, Any]:
    return handle._ray_actor_creation_function_descriptor.class_name, None


def _client_target(stub: Any) -> tuple[str, Any]:
    attributes = vars(vars(stub).get("_remote_stub", stub))
    name = attributes.get("_name", "")
    # The tracker polls the broker from its own thread, which is no submission of the user's.
    is_broker = attributes.get("_method_name") in ("news", "echo")
    return "_raylab" if is_broker else name, attributes.get("_func") or attributes.get("actor_cls")
