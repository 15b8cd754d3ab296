"""Run Ray's worker, and note the facts about each task that Ray reports late or not at all.

Ray reports which GPU a task holds only every 15 seconds, so each assignment is logged. For a driver
with RayLab, `task_events` adds each task's start, its output and its children, `failures` the
variables of one that fails, and `debugging` a prompt.

This runs in the task's Python. Its first argument says whether to mark the output, which only a
driver with RayLab can read. Ray's command follows.
"""

import gc
import json
import os
import runpy
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from .. import masking
from ..channel import secret_pipe
from ..channel.task_events import TaskEventWriter, events_file
from ..debugging.worker.debugging import Debugging
from ..debugging.worker.failures import FailureReporter
from ..fresh_code.worker.refreshing import Refresher
from ..workers.launcher import DIRECTORY_VARIABLE

ASSIGNMENTS_FILE = "assignments.jsonl"


def observe(directory: str, undo: ExitStack, *, marks_output: bool) -> None:
    from ray._private import utils
    from ray._private.worker import Worker, global_worker

    units = {"GPU", *os.environ.get("RAY_custom_unit_instance_resources", "").split(",")}

    def note_assignment() -> None:
        core = global_worker.core_worker
        slots = {
            name: sorted(slot for slot, _ in held)
            for resource, held in core.resource_ids().items()
            if (name := resource.partition("_group_")[0]) in units
        }
        if slots:
            with Path(directory, ASSIGNMENTS_FILE).open("a") as file:
                file.write(json.dumps([core.get_current_task_id().hex(), slots]) + "\n")

    # Ray sets the devices before it loads the function, which can take seconds and can print.
    _call_before(utils, "set_visible_accelerator_ids", note_assignment, undo)
    if marks_output:
        job_id = os.environ.get("RAY_JOB_ID", "")
        masking.share_with(partial(secret_pipe.send, secret_pipe.pipe_path(directory, job_id)))
        writer = TaskEventWriter(events_file(directory, job_id), global_worker)
        _call_before(utils, "set_visible_accelerator_ids", writer.before_loading, undo)
        _call_before(Worker, "record_task_log_start", writer.before_task, undo)
        _call_before(Worker, "record_task_log_end", writer.after_task, undo)
        writer.watch_submissions()
        debugging = Debugging(directory, job_id, writer)
        failures = FailureReporter(writer, debugging, global_worker)
        _call_before(Worker, "record_task_log_end", debugging.after_task, undo)
        _call_before(Worker, "record_task_log_end", failures.after_task, undo)
        failures.watch()
        debugging.watch_breakpoints()


def refresh(directory: str, undo: ExitStack, preloaded: Iterable[str]) -> None:
    """Do a worker's part in keeping tasks from old code. This must come before Ray's import."""
    refresher = Refresher(directory, preloaded)
    from ray._private import utils
    from ray._private.worker import global_worker

    refresher.patch_ray()
    _call_before(
        utils, "set_visible_accelerator_ids", lambda: refresher.before_task(global_worker), undo
    )


def _call_before(owner: object, name: str, note: Callable[..., None], undo: ExitStack) -> None:
    original = getattr(owner, name)

    def wrapper(*args: object, **kwargs: object) -> Any:
        with suppress(Exception):
            note(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)
    undo.callback(setattr, owner, name, original)


def main(preloaded: Iterable[str] = ()) -> None:
    """In a warm worker, `preloaded` has the top file of each package that is imported already."""
    directory = os.environ[DIRECTORY_VARIABLE]
    _, output, *sys.argv = sys.argv
    if not (sys.flags.safe_path or preloaded):
        sys.path[0] = str(Path(sys.argv[0]).parent)
    with ExitStack() as undo:
        gc.disable()  # A sixth of the time to import Ray would go on looking for garbage.
        with suppress(Exception):  # The files are missing, for one, if the driver has no RayLab.
            refresh(directory, undo, preloaded)
        with suppress(ImportError, AttributeError):
            observe(directory, undo, marks_output=output == "marked")
        gc.freeze()
        gc.enable()
        runpy.run_path(sys.argv[0], run_name="__main__")
