"""Run Ray's worker for the launcher, with the probe and the checks for old code in it.

This runs in the task's Python. Its first argument says whether the driver has a channel, which
only one with RayLab does. Ray's command follows.
"""

import gc
import json
import os
import runpy
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..channel.sender import Sender
from ..fresh_code.worker.upkeep import FreshCodeUpkeep
from ..ray_internals import features
from ..ray_internals.patches import Patches, optional
from ..ray_internals.worker import hooks
from ..workers.launcher import ASSIGNMENTS_FILE, DIRECTORY_VARIABLE
from .install import install, send_warnings


def main(preloaded: Iterable[str] = ()) -> None:
    """In a warm worker, `preloaded` has the top file of each package that is imported already."""
    directory = os.environ[DIRECTORY_VARIABLE]
    _, output, *sys.argv = sys.argv
    if not (sys.flags.safe_path or preloaded):
        sys.path[0] = str(Path(sys.argv[0]).parent)
    sender = Sender(os.environ.get("RAY_JOB_ID", "")) if output == "marked" else None
    send_warnings(sender)
    with Patches() as patches:
        gc.disable()  # A sixth of the time to import Ray would go on looking for garbage.
        upkeep = None
        # The files are missing if the driver has no RayLab, or has turned this feature off.
        with optional(features.FRESH_CODE), suppress(FileNotFoundError):
            upkeep = FreshCodeUpkeep(directory, patches, preloaded)
        with optional(features.WORKER_TASKS):
            hooks.before_loading(patches, partial(_note_assignment, directory))
        if sender:
            tasks = install(patches, sender, is_private=True, is_stock_node=False)
            if upkeep:
                upkeep.on_wake = tasks.sample_if_late
        gc.freeze()
        gc.enable()
        runpy.run_path(sys.argv[0], run_name="__main__")


def _note_assignment(directory: str) -> None:
    """A job, or a script without RayLab, has no channel. The service still shows its GPUs."""
    if slots := hooks.slots():
        with suppress(OSError), Path(directory, ASSIGNMENTS_FILE).open("a") as file:
            file.write(json.dumps([hooks.task_id(), slots]) + "\n")
