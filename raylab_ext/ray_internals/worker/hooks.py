"""The places in Ray's worker where the probe is called, and what it asks of Ray there.

A fork server imports this module before Ray, so Ray is imported only inside functions.
"""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Protocol

from ..features import WORKER_OUTPUT, WORKER_TASKS
from ..patches import Patches, warn_once


@cache
def worker() -> Any:
    import ray

    return ray._private.worker.global_worker


def identity() -> dict[str, object]:
    core = worker().core_worker
    node_id, worker_id = core.get_current_node_id().hex(), core.get_worker_id().hex()
    return {"node_id": node_id, "worker_id": worker_id, "pid": os.getpid()}


def job_id() -> str:
    return str(worker().current_job_id.hex())


def actor_id() -> str | None:
    return None if (id_ := worker().actor_id).is_nil() else id_.hex()


def task_id() -> str:
    return worker().core_worker.get_current_task_id().hex()  # type: ignore[no-any-return]


def task_facts() -> tuple[int, str, str, bool]:
    """The current task's attempt, name and qualified function, and whether it is nested."""
    core = worker().core_worker
    name, function = core.get_current_task_name(), core.get_current_task_function_name()
    return core.get_current_task_attempt_number(), name, function, core.get_task_depth() > 1


def is_async_actor() -> bool:
    return bool(worker().core_worker.current_actor_is_asyncio())


def coroutines_task_id() -> str | None:
    """In an async actor, the call that began this coroutine. This is safe after Ray's shutdown."""
    id_ = sys.modules["ray._raylet"].async_task_id.get()
    return None if id_ is None else id_.hex()


def slots() -> dict[str, list[int]]:
    """For each resource whose units are told apart, the positions of the current task's units."""
    found = {}
    for resource, held in worker().core_worker.resource_ids().items():
        if (name := resource.partition("_group_")[0]) in _units():
            found[name] = sorted(slot for slot, _ in held)
    return found


@cache
def _units() -> set[str]:
    return {"GPU", *os.environ.get("RAY_custom_unit_instance_resources", "").split(",")}


def gpu_ids() -> list[str]:
    import ray

    return [str(id_) for id_ in ray.get_gpu_ids()]


def before_loading(
    patches: Patches, callback: Callable[[], None], feature: object = WORKER_TASKS
) -> None:
    """Call back before Ray loads a task's function or an actor's class, but not before a call."""
    import ray

    patches.before(ray._private.utils, "set_visible_accelerator_ids", callback, feature)


class TaskListener(Protocol):
    def begin(self) -> Any:
        """Ray is about to unpickle the current task's arguments. Returns a token for that task."""

    def fail(self, task: Any, error: BaseException) -> None:
        """The error is about to be the task's result. `task` is None if it is the current one."""

    def end(self, task: Any, escaping: BaseException | None) -> None:
        """The result is stored, or else the task was interrupted or its worker is exiting."""


def around_tasks(patches: Patches, listener: TaskListener) -> None:
    import ray

    thread = threading.local()

    def note_error(_: object, *args: Any, **kwargs: Any) -> None:
        # Ray names the process only for a task's own error, and not when it unpickles another's.
        if "proctitle" in kwargs:
            if is_async_actor() and not coroutines_task_id():
                thread.error = args[2]  # All calls end in one thread, and this one ends next.
            else:
                listener.fail(None, args[2])

    class Scope:
        """Stands in for the block in which Ray gives the process its task's title."""

        def __init__(self, inner: AbstractContextManager[None]) -> None:
            self._inner, self._task = inner, None

        def __enter__(self) -> None:
            try:
                self._task = listener.begin()
            except Exception as error:  # noqa: BLE001 - watching must never break a task
                warn_once(WORKER_TASKS, error)
            self._inner.__enter__()

        def __exit__(self, *exception: Any) -> None:
            try:
                if (failure := vars(thread).pop("error", None)) is not None and self._task:
                    listener.fail(self._task, failure)
                if self._task:
                    listener.end(self._task, exception[1])
            except Exception as error:  # noqa: BLE001
                warn_once(WORKER_TASKS, error)
            finally:
                self._inner.__exit__(None, None, None)

    patches.wrap(ray._private.worker, "_changeproctitle", lambda own: lambda *a: Scope(own(*a)))
    patches.before(ray.exceptions.RayTaskError, "__init__", note_error, WORKER_TASKS)


def is_actors_exit(error: BaseException) -> bool:
    """Whether this is how Ray ends a call of `exit_actor`."""
    return isinstance(error, SystemExit) and worker().core_worker.get_current_actor_should_exit()


def before_writes(patches: Patches, allows: Callable[[str], bool]) -> None:
    """Ask before each text that is written to `sys.stdout` or `sys.stderr`."""
    import ray

    def make(original: Any) -> Any:
        def write(stream: object, data: Any) -> Any:
            try:
                if type(data) is str and data and not allows(data):
                    return None
            except Exception as error:  # noqa: BLE001 - `optional` is too slow for each line
                warn_once(WORKER_OUTPUT, error)
            return original(stream, data)

        return write

    patches.wrap(ray._private.utils.Unbuffered, "write", make)


def at_breakpoints(patches: Patches, find_debugger: Callable[[], Any]) -> None:
    """Have `breakpoint()` stop in the debugger that is found, or in Ray's own if there is none."""
    from ray.util import rpdb

    def make(original: Any) -> Any:
        def set_trace(*args: Any, **kwargs: Any) -> Any:
            if debugger := find_debugger():
                return debugger.set_trace(sys._getframe(1))
            return original(*args, **kwargs)

        return set_trace

    patches.wrap(rpdb, "set_trace", make)
