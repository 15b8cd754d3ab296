"""A worker's part in keeping tasks from old code. `generations` describes the whole."""

import _thread
import functools
import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ...ray_internals import submission_variables
from ...ray_internals.features import FRESH_CODE
from ...ray_internals.patches import Patches
from ...ray_internals.worker import fresh_code, hooks
from ...workers.generations import Generation, JobFiles, read_generation
from ...workers.launcher import GENERATION_VARIABLE, delete_stand_in_directory, driver_file
from . import dependencies
from .carried import CarriedVariables

_IDLE_CHECK_SECONDS = 1
_BROKER = "_raylab_Broker"


class FreshCodeUpkeep:
    """Create this before Ray is imported, so that the packages which Ray imports are noted too."""

    def __init__(self, directory: str, patches: Patches, preloaded: Iterable[str]) -> None:
        self.on_wake: Callable[[], None] = lambda: None
        """Is called whenever this object's thread has got the GIL after a pause."""
        job_id = os.environ["RAY_JOB_ID"]
        self._generation = Generation.parse(os.environ.pop(GENERATION_VARIABLE, "0.0"))
        self._files = JobFiles(directory, job_id)
        self._log = dependencies.DependencyLog(self._files, self._generation)

        def read_state(state: int) -> dict[str, Any]:
            return dict(json.loads(driver_file(directory, job_id, state).read_text()))

        self._driver = read_state(self._generation.state)
        self._carried = CarriedVariables(self._files, self._generation, read_state)
        cwd = self._driver["cwd"]
        with suppress(FileNotFoundError):
            cwd = os.getcwd()
        if cwd == self._driver["cwd"]:
            self._log.note("directory", "")
        self._first, self._last = (
            [os.path.normpath(os.path.join(cwd, entry)) for entry in self._driver[key]]
            for key in ("path_first", "path_last")
        )
        self._started_tasks = 0
        self._is_actor = self._is_broker = False
        for path in preloaded:
            self._log.note_file(path)
        dependencies.watch_imports(self._log.note_file)
        fresh_code.hide_variable(patches, GENERATION_VARIABLE)
        self._set_path([])  # A setup hook runs before the first task.
        hooks.before_loading(patches, self._before_task, FRESH_CODE)
        submission_variables.watch(patches, self._choose_generation)

    def _before_task(self) -> None:
        self._started_tasks += 1
        if self._started_tasks == 1:
            delete_stand_in_directory()
            self._set_path(fresh_code.job_path())
            note = functools.partial(self._log.note, "variable")
            dependencies.watch_variables(note, self._driver["environ"])
            self._carried.begin()
            # Unlike a `threading.Thread`, this is not among the threads that a task can list.
            _thread.start_new_thread(self._exit_when_unneeded, ())
        if actor_id := hooks.actor_id():
            self._is_actor = True
            self._carried.end()
            self._is_broker = _BROKER in fresh_code.task_name()
            self._log.become_actor(actor_id)

    def _set_path(self, from_job: list[str]) -> None:
        """Add the driver's entries to `sys.path`.

        Ray puts the directory in which the job began first. Once the driver has left it, it goes
        last, where it still serves the modules that the driver imported from there.
        """
        left = [] if self._driver["cwd"] in from_job else from_job
        kept = [entry for entry in sys.path if entry not in left]
        sys.path[:] = dict.fromkeys([*self._first, *kept, *self._last, *left])

    def _choose_generation(self, name: str, target: object) -> submission_variables.Choice | None:
        """Have what this worker submits run the latest code.

        Without this, it would inherit the worker's generation. A task's children do keep the task's
        variables and directory. The broker's tasks are given their generation by the driver.
        """
        if target is None or self._is_broker:
            return None
        with suppress(OSError):  # The cluster has stopped.
            wanted = read_generation(self._files.latest)
            if not self._is_actor:
                wanted = wanted._replace(state=self._carried.state)
            if wanted != self._generation:
                return submission_variables.Choice(wanted.variable)
        return None

    def _exit_when_unneeded(self) -> None:
        """Exit once no task can come for this generation and nothing depends on this process.

        Ray would keep as many idle workers as there are CPUs, with their memory on any GPU.
        """
        idle_after = None
        with suppress(Exception):
            while not self._is_actor:
                time.sleep(_IDLE_CHECK_SECONDS)
                self.on_wake()
                oldest_needed = read_generation(self._files.oldest_needed).number
                is_unneeded = (
                    self._generation.number < oldest_needed
                    and self._generation != read_generation(self._files.base)
                    and fresh_code.is_idle()
                )
                if is_unneeded and idle_after == self._started_tasks and not self._is_actor:
                    fresh_code.exit_worker("Its code is old.")
                    return
                idle_after = self._started_tasks if is_unneeded else None
