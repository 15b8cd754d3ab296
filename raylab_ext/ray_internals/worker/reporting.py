"""What `raylab.report` needs of a worker. This is pickled by value."""

from collections.abc import Callable
from typing import Any

import ray

from ..patches import Patches


def in_worker() -> bool:
    return bool(ray._private.worker.global_worker.mode == ray.WORKER_MODE)


def process_state() -> Any:
    """A place for state that outlasts a task. Each unpickling gives a function new globals."""
    return vars(ray._private.worker.global_worker)


class CurrentWork:
    """Ray's ids for what the calling thread runs."""

    def __init__(self) -> None:
        self._worker = ray._private.worker.global_worker

    def task_id(self) -> Any:
        return self._worker.core_worker.get_current_task_id()

    def is_in_task(self) -> bool:
        """In a thread that a task has started, Ray makes up an id, and gives no name."""
        return bool(self._worker.core_worker.get_current_task_name())

    def constructor_id(self) -> Any:
        """The id of this actor's constructor, or None if the worker is no actor."""
        actor_id = self._worker.actor_id
        return None if actor_id.is_nil() else ray.TaskID(b"\xff" * 8 + actor_id.binary())

    def watch(self, on_start: Callable[..., None], on_end: Callable[..., None], why: str) -> None:
        """Call back with a task's id around its code, and so before its result can be read."""
        Patches().before(self._worker, "record_task_log_start", on_start, why)
        Patches().before(self._worker, "record_task_log_end", on_end, why)
