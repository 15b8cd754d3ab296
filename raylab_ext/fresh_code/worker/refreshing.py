"""A worker's part in keeping tasks from old code. `generations` describes the whole."""

import _thread
import functools
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ...workers import generations
from ...workers.generations import Generation, JobFiles, read_generation
from ...workers.launcher import GENERATION_VARIABLE, delete_stand_in_directory, driver_file
from . import dependencies

_IDLE_CHECK_SECONDS = 1
_BROKER = "_raylab_Broker"


class Refresher:
    """Create this before Ray is imported, so that the packages which Ray imports are noted too."""

    def __init__(self, directory: str, preloaded: Iterable[str]) -> None:
        job_id = os.environ["RAY_JOB_ID"]
        self._generation = Generation.parse(os.environ.pop(GENERATION_VARIABLE, "0.0"))
        self._files = JobFiles(directory, job_id)
        self._log = dependencies.DependencyLog(self._files, self._generation)
        self._driver = json.loads(
            driver_file(directory, job_id, self._generation.state).read_text()
        )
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

    def patch_ray(self) -> None:
        from ray._private.worker import Worker
        from ray.actor import ActorClass
        from ray.remote_function import RemoteFunction

        self._set_path([])  # A setup hook runs before the first task.
        given = Worker.runtime_env.fget
        Worker.runtime_env = property(lambda worker: generations.without_generation(given(worker)))
        self._pass_generation(RemoteFunction, generations.set_for_task)
        self._pass_generation(ActorClass, generations.set_for_actor)

    def before_task(self, worker: Any) -> None:
        """Call this before Ray loads a task's function or an actor's class."""
        self._started_tasks += 1
        if self._started_tasks == 1:
            delete_stand_in_directory()
            self._set_path(list(worker.core_worker.get_job_config().py_driver_sys_path))
            note = functools.partial(self._log.note, "variable")
            dependencies.watch_variables(note, self._driver["environ"])
            # Unlike a `threading.Thread`, this is not among the threads that a task can list.
            _thread.start_new_thread(self._exit_when_unneeded, (worker.core_worker,))
        if not worker.actor_id.is_nil():
            self._is_actor = True
            self._is_broker = _BROKER in worker.core_worker.get_current_task_name()
            self._log.become_actor(worker.actor_id.hex())

    def _set_path(self, from_job: list[str]) -> None:
        """Add the driver's entries to `sys.path`.

        Ray puts the directory in which the job began first. Once the driver has left it, it goes
        last, where it still serves the modules that the driver imported from there.
        """
        left = [] if self._driver["cwd"] in from_job else from_job
        kept = [entry for entry in sys.path if entry not in left]
        sys.path[:] = dict.fromkeys([*self._first, *kept, *self._last, *left])

    def _pass_generation(
        self, owner: Any, set_generation: Callable[[dict[str, Any], Generation], None]
    ) -> None:
        """Have what this worker submits run the latest code.

        Without this, it would inherit the worker's generation. A task's children do keep the task's
        variables and directory. The broker's tasks are given their generation by the driver.
        """
        original = owner._remote

        @functools.wraps(original)
        def submit(target: Any, *positional: Any, **options: Any) -> Any:
            with suppress(Exception):
                wanted = read_generation(self._files.latest)
                if not self._is_actor:
                    wanted = wanted._replace(state=self._generation.state)
                if wanted != self._generation and not self._is_broker:
                    set_generation(options, wanted)
            return original(target, *positional, **options)

        owner._remote = submit

    def _exit_when_unneeded(self, core: Any) -> None:
        """Exit once no task can come for this generation and nothing depends on this process.

        Ray would keep as many idle workers as there are CPUs, with their memory on any GPU.
        """
        main, idle_after = threading.main_thread().ident or 0, None
        with suppress(Exception):
            while not self._is_actor:
                time.sleep(_IDLE_CHECK_SECONDS)
                is_unneeded = (
                    self._generation.number < read_generation(self._files.oldest_needed).number
                    and sys._current_frames()[main].f_code.co_name == "main_loop"
                    and not core.get_all_reference_counts()
                )
                if is_unneeded and idle_after == self._started_tasks and not self._is_actor:
                    core.drain_and_exit_worker("intentional_system_exit", "Its code is old.")
                    return
                idle_after = self._started_tasks if is_unneeded else None
