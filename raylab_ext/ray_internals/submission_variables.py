"""Add an environment variable to the `runtime_env` of what this process submits.

Ray reuses a worker only for tasks whose `runtime_env` equals the one that it was started for, so
another value gives a task new workers. A task can also carry a number to the workers that exist.
That goes in its function's descriptor, the only part of it that a worker gets before it loads the
function and that users don't see. This runs in workers too.
"""

import json
import sys
import threading
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from .features import FRESH_CODE
from .patches import Patches, optional, warn_once

Variable = tuple[str, str]
_SEPARATOR = "+"


class Choice(NamedTuple):
    variable: Variable
    carried: tuple[Variable | None, int] | None = None
    """What a task may have instead: another variable or none, and the state that it carries."""


class _Submitting(threading.local):
    state: int | None = None


_submitting = _Submitting()
Choose = Callable[[str, Any], Choice | None]
"""Gets a submission's name and its function or class, which is None for a call on an actor."""

current: Choose | None = None


def watch(patches: Patches, choose: Choose, *, is_client: bool = False) -> None:
    """Ask before each task, actor and actor call. Over `ray://` the answer is ignored."""
    from ray.actor import ActorClass, ActorHandle
    from ray.remote_function import RemoteFunction

    patches.set(sys.modules[__name__], "current", choose)
    if is_client:
        from ray.util.client import common

        stubs = common.ClientRemoteFunc, common.ClientRemoteMethod, common.ClientActorClass
        for stub in (*stubs, common.OptionWrapper, common.ActorOptionWrapper):
            patches.wrap(stub, "remote", partial(_asking, _client_target, None))
    else:
        patches.wrap(RemoteFunction, "_remote", partial(_asking, _function, _set_for_task))
        patches.wrap(ActorClass, "_remote", partial(_asking, _class, _set_for_actor))
        patches.wrap(ActorHandle, "_actor_method_call", partial(_asking, _called, None))


def let_tasks_carry(patches: Patches) -> None:
    """Have Ray submit a descriptor with the state, and still export the function without it."""
    from ray._private.function_manager import FunctionActorManager
    from ray.remote_function import RemoteFunction

    key = "_function_descriptor"

    def get(function: Any) -> Any:
        descriptor, state = vars(function)[key], _submitting.state
        if state is None or descriptor is None:
            return descriptor
        return _with_hash(descriptor, f"{descriptor.function_hash}{_SEPARATOR}{state}")

    def plainly(export: Any) -> Any:
        def call(*args: Any) -> Any:
            state, _submitting.state = _submitting.state, None
            try:
                return export(*args)
            finally:
                _submitting.state = state

        return call

    patches.wrap(FunctionActorManager, "export", plainly)
    patches.set(RemoteFunction, key, property(get, lambda f, new: vars(f).update({key: new})))


def without_state(descriptor: Any) -> tuple[Any, int | None]:
    own, _, state = descriptor.function_hash.partition(_SEPARATOR)
    return (_with_hash(descriptor, own), int(state)) if state else (descriptor, None)


def _with_hash(descriptor: Any, function_hash: str) -> Any:
    return type(descriptor)(descriptor.module_name, descriptor.function_name, "", function_hash)


def for_broker(target: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with which the broker should run a function or class submitted now."""
    with optional(FRESH_CODE):
        if (choose := current) and (choice := choose("", target)):
            runtime_env = _add(options.get("runtime_env") or {}, choice.variable)
            return {**options, "runtime_env": runtime_env}
    return dict(options)


def _asking(
    describe: Callable[[Any], tuple[str, Any]],
    set_variable: Callable[[dict[str, Any], Choice], int | None] | None,
    original: Any,
) -> Any:
    def submit(self: Any, /, *positional: Any, **options: Any) -> Any:
        state = None
        try:
            if (choose := current) and (choice := choose(*describe(self))) and set_variable:
                state = set_variable(options, choice)
        except Exception as error:  # noqa: BLE001 - `optional` is too slow for this path
            warn_once(FRESH_CODE, error)
        if state is None:
            return original(self, *positional, **options)
        _submitting.state = state
        try:
            return original(self, *positional, **options)
        finally:
            _submitting.state = None

    return submit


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
    is_broker = attributes.get("_method_name") in ("news", "echo", "answer")
    return "_raylab" if is_broker else name, attributes.get("_func") or attributes.get("actor_cls")


def _set_for_task(options: dict[str, Any], choice: Choice) -> int | None:
    """Returns the state to carry. `RemoteFunction._remote` takes a serialized `runtime_env`."""
    key = "serialized_runtime_env_info"
    # A task with a GPU or a `runtime_env` mostly gets a worker of its own in any case.
    is_plain = not (options.get("num_gpus") or options.get("runtime_env") or options.get(key))
    variable, state = choice.carried if choice.carried and is_plain else (choice.variable, None)
    if variable:
        options[key] = _add_to_serialized(options.get(key), variable)
    return state


def _set_for_actor(options: dict[str, Any], choice: Choice) -> None:
    from ray.runtime_env import RuntimeEnv

    runtime_env = _add(options.get("runtime_env") or {}, choice.variable)
    options["runtime_env"] = RuntimeEnv(_validate=False, **runtime_env)


def _add(runtime_env: Mapping[str, Any], variable: Variable) -> dict[str, Any]:
    name, value = variable
    return {**runtime_env, "env_vars": {**(runtime_env.get("env_vars") or {}), name: value}}


@lru_cache(maxsize=256)
def _add_to_serialized(serialized_info: str | None, variable: Variable) -> str:
    info = json.loads(serialized_info or "{}")
    runtime_env = _add(json.loads(info.get("serializedRuntimeEnv", "{}")), variable)
    return json.dumps({**info, "serializedRuntimeEnv": json.dumps(runtime_env, sort_keys=True)})
