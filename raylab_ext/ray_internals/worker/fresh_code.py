"""What a worker needs of Ray to keep its tasks on fresh code."""

import json
import sys
import threading

from ..patches import Patches
from .hooks import worker

UNPICKLERS = ("ray._private.function_manager", "ray.cloudpickle")
"""The modules that import what a task's function refers to."""


def hide_variable(patches: Patches, name: str) -> None:
    """Leave a variable out of the `runtime_env` that a task sees as its own. This imports Ray."""
    given = type(worker()).runtime_env.fget
    patches.set(type(worker()), "runtime_env", property(lambda own: _without(name, given(own))))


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
