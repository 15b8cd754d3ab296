"""What a worker needs of Ray to keep its tasks on fresh code."""

import json
import sys
import threading
from collections.abc import Callable
from typing import Any

from ..patches import Patches
from ..submission_variables import without_state
from .hooks import worker

UNPICKLERS = ("ray._private.function_manager", "ray.cloudpickle")
"""The modules that import what a task's function refers to."""
_NEVER = 2**30


def hide_variable(patches: Patches, name: str) -> None:
    """Leave a variable out of the `runtime_env` that a task sees as its own. This imports Ray."""
    given = type(worker()).runtime_env.fget
    patches.set(type(worker()), "runtime_env", property(lambda own: _without(name, given(own))))


def around_functions(
    patches: Patches, enter: Callable[[int | None], None], must_leave: Callable[[], bool]
) -> None:
    """Pass on the state that a task carries before its function loads, and ask after its end.

    The worker leaves as it does for `max_calls`, which costs no task a retry.
    """
    from ray._private.function_manager import FunctionActorManager

    plain: Any = None
    limit = _NEVER

    def find(original: Any) -> Any:
        def call(manager: Any, job_id: Any, descriptor: Any) -> Any:
            nonlocal plain, limit
            plain, state = without_state(descriptor)
            enter(state)
            found = original(manager, job_id, plain)
            limit = found.max_calls or _NEVER
            return type(found)(found.function, found.function_name, limit)

        return call

    def count(original: Any) -> Any:
        return lambda manager, _: limit if must_leave() else original(manager, plain)

    patches.wrap(FunctionActorManager, "get_execution_info", find)
    patches.wrap(FunctionActorManager, "get_task_counter", count)
    patches.wrap(
        FunctionActorManager, "increase_task_counter", lambda own: lambda m, _: own(m, plain)
    )


def job_path() -> list[str]:
    """The entries that Ray has put in front of `sys.path` for the job."""
    return list(worker().core_worker.get_job_config().py_driver_sys_path)


def task_name() -> str:
    return str(worker().core_worker.get_current_task_name())


def is_idle() -> bool:
    """Whether no task runs here, and no object depends on this process."""
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    is_waiting = frame.f_code.co_name == "main_loop"
    return is_waiting and not worker().core_worker.get_all_reference_counts()


def exit_worker(reason: str) -> None:
    worker().core_worker.drain_and_exit_worker("intentional_system_exit", reason)


def _without(variable: str, serialized_runtime_env: str) -> str:
    if variable not in serialized_runtime_env:
        return serialized_runtime_env
    runtime_env = json.loads(serialized_runtime_env)
    del runtime_env["env_vars"][variable]
    if not runtime_env["env_vars"]:
        del runtime_env["env_vars"]
    return json.dumps(runtime_env, sort_keys=True)
