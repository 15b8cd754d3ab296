"""Intercept what workers print, on its way to the driver's output."""

import os
from collections.abc import Callable
from typing import Any, TextIO

import ray

from ..model.work import is_own
from ..worker.observer import TASK_SEPARATOR
from .patches import Patches, optional

_FEATURE = "put what tasks print under their own cell"

Router = Callable[[str, str], Any]
"""From a task's id and `stdout` or `stderr` to the file to print to, or None for the usual one."""


def reroute(patches: Patches, route: Router, is_explained: Callable[[], bool]) -> bool:
    """Send each task's lines to `route`. Returns whether workers may now mark them with task ids.

    Ray reports an impossible request in whichever cell ran last. That line is dropped if
    `is_explained` says that RayLab has reported the request itself.
    """

    def make(original: Any) -> Any:
        def print_worker_logs(data: dict[str, Any], file: TextIO, *args: Any, **more: Any) -> None:
            with optional(_FEATURE):
                if data.get("pid") == "autoscaler" and is_explained():
                    return
                name, task_id = _split_task_name(data)
                if task_id:
                    data = {**data, "task_name": name}
                    if is_own(data.get("actor_name") or ""):
                        data["actor_name"] = None  # Ray then names the user's method.
                    file = route(task_id, "stderr" if data["is_err"] else "stdout") or file
            original(data, file, *args, **more)
            file.flush()

        return print_worker_logs

    def keep_lines(original: Any) -> Any:
        """Ray holds back lines that differ only in numbers, and drops them when a cell ends."""

        def deduplicate(self: object, batch: dict[str, Any]) -> Any:
            with optional(_FEATURE):
                _, task_id = _split_task_name(batch)
                if task_id and route(task_id, "stdout"):
                    return [batch]
            return original(self, batch)

        return deduplicate

    if not any(name.startswith("RAY_DEDUP_LOGS") for name in os.environ):
        with optional("show each of tasks' similar lines"):
            patches.wrap(ray._private.ray_logging.LogDeduplicator, "deduplicate", keep_lines)
    with optional(_FEATURE):
        patches.wrap(ray._private.worker, "print_worker_logs", make)
        return True
    return False


def _split_task_name(batch: dict[str, Any]) -> tuple[str, str | None]:
    """The task's name, and its id if the worker added it."""
    name, marked, task_id = (batch.get("task_name") or "").rpartition(TASK_SEPARATOR)
    return name, task_id if marked else None
