"""Check for changes before and after each cell, and before each submission."""

import math
import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ..ray_internals import client, submission_variables
from ..ray_internals.features import CARRIED_VARIABLES, FRESH_CODE
from ..ray_internals.patches import Patches, optional
from ..records.old_code import Changes, OldCode
from ..records.spec import is_own
from ..tasks.entry import RUNNING, WAITING
from ..tasks.kernel.executions import ipython
from ..tasks.kernel.tracker import Tracker
from ..tasks.table import Table
from ..workers.modules import modules_to_send
from .advice import Adviser
from .definitions import Definitions
from .driver_files import DriverFiles
from .files import WatchedFiles
from .out_of_reach import ForeignWorkers, Uploads
from .preloading import Preloading
from .state import StateReader
from .workers import Workers

_CALL_CHECK_INTERVAL = 0.05
_INSPECTION_DELAY = 1
"""Only advice depends on the scans between submissions, so they need not be frequent."""
current: "FreshCodeGuard | None" = None
"""The guard while this process is attached to a cluster, and otherwise None."""


class FreshCodeGuard:
    """Keeps tasks from old code where it can, and gives advice where it can't.

    Args:
        runtime_env: The job's, as it was before Ray replaced its paths with those of uploads.
        driver_files: None if workers don't start through the launcher.
    """

    def __init__(
        self,
        patches: Patches,
        tracker: Tracker,
        *,
        runtime_env: Mapping[str, Any],
        driver_files: DriverFiles | None,
        has_panel: Callable[[], bool],
    ) -> None:
        self.runtime_env = runtime_env
        self._tracker = tracker
        self._adviser = Adviser(tracker.executions, has_panel)
        self._lock = threading.RLock()
        self._reader = StateReader()
        self._state = self._reader.read()
        self._files = files = WatchedFiles()
        patches.on_undo(files.close)
        self._definitions = Definitions(files)
        self._uploads = uploads = Uploads(runtime_env, files, is_local=bool(driver_files))
        self._first_directory = self._state.directory
        self.out_of_reach: list[OldCode] = []
        self._old_actors: dict[str, Changes] = {}
        self._workers: Workers | None = None
        self._foreign: ForeignWorkers | None = None
        self._has_remote_workers = bool(driver_files and driver_files.has_remote_workers)
        self._sent_modules: list[str] = []
        self._next_call_check = 0.0
        self._preloading: Preloading | None = None
        shell = ipython()
        if driver_files:
            # Workers on other machines log nothing here, and a `runtime_env` may hide the probe.
            is_plain = not (runtime_env or driver_files.has_remote_workers)
            if can_carry := is_plain and CARRIED_VARIABLES.is_available():
                submission_variables.let_tasks_carry(patches)
            self._workers = Workers(driver_files, files, self._state, can_carry=can_carry)
            self._preloading = Preloading(driver_files, is_origin=not runtime_env)
            self._list_sent_modules()
            self._workers.assume_imported(self._sent_modules)
            for source in shell.user_ns.get("_ih", ()) if shell else ():
                self._read_cell(source)
            self._preloading.announce_changes(self._state.path_first)
        else:
            self._foreign = ForeignWorkers(files, self._state, uploads)
        is_client = bool(client.connection())
        submission_variables.watch(patches, self._before_submission, is_client=is_client)
        tracker.inspectors.append(self._inspect)
        patches.set(sys.modules[__name__], "current", self)
        if shell:
            for event in ("pre_run_cell", "post_run_cell"):
                shell.events.register(event, self.check_between_cells)
                patches.on_undo(partial(shell.events.unregister, event, self.check_between_cells))

    def _before_submission(self, name: str, target: Any) -> submission_variables.Choice | None:
        if is_own(name):
            return None
        if target is None:  # A call gets no new worker, so only its advice depends on the check.
            now = time.monotonic()
            if now < self._next_call_check and not self.out_of_reach:
                return None
            self._next_call_check = now + _CALL_CHECK_INTERVAL
        with self._lock:
            has_changed = self._check(must_scan=False) and bool(self._old_actors)
            choice = self._workers.choice if self._workers else None
            if self._foreign:
                self._foreign.note_submission()
            for fact in self.out_of_reach:
                has_changed |= self._adviser.note_submission(fact)
            if definition := self._definitions.find(target, self._state.directory):
                has_changed |= self._adviser.note_submission(definition)
        if has_changed:
            self._tracker.sweep()
        return choice

    def check_between_cells(self, info: object = None) -> None:
        with optional(FRESH_CODE):
            with self._lock:
                self._read_cell(getattr(info, "raw_cell", None) or "")
                has_changed = self._check(must_scan=True)
            if has_changed:
                self._tracker.sweep()

    def _read_cell(self, source: str) -> None:
        if self._preloading:
            self._preloading.read_cell(source)
        if self._workers and self._workers.carrying:
            self._workers.carrying.read_cell(source)

    def _check(self, *, must_scan: bool) -> bool:
        """Returns whether anything has changed."""
        state = self._reader.read()
        has_new_state = state is not self._state
        if has_new_state and self._workers:
            self._workers.set_state(state)
        self._state = state
        if (
            self._workers
            and self._preloading
            and self._preloading.announce_changes(state.path_first)
        ):
            self._workers.replace()
        if must_scan or has_new_state:
            self._list_sent_modules()
        has_changed = (self._files.is_scan_due() or must_scan) and self._scan()
        if has_new_state and not has_changed:
            self._find_old_code()
        return has_new_state or has_changed

    def _list_sent_modules(self) -> None:
        if self._has_remote_workers:
            roots = (Path(self._state.directory, entry) for entry in ["", *self._state.path])
            self._sent_modules = [str(path) for r in roots for path in modules_to_send(str(r))]

    def _scan(self) -> bool:
        has_changed = self._files.scan()
        if workers := self._workers:
            before = workers.generation
            has_changed |= workers.check_code(files_have_changed=has_changed)
            workers.assume_imported(self._sent_modules)
            has_changed |= workers.generation != before
        if has_changed:
            self._find_old_code()
        return has_changed

    def _find_old_code(self) -> None:
        state = self._state
        self.out_of_reach = self._uploads.find(state)
        if self._foreign:
            self.out_of_reach += self._foreign.find(state)
        if self._workers:
            self._old_actors = self._workers.old_actors(state)
            if self._uploads.has_working_dir and state.directory != self._first_directory:
                self.out_of_reach.append(OldCode("upload", Changes(directory=True)))

    def _inspect(self, table: Table) -> None:
        """The tracker calls this under its own lock, which is never taken under this one."""
        with optional(FRESH_CODE), self._lock:
            if self._files.is_scan_due(delay=_INSPECTION_DELAY):
                self._scan()
            if self._workers:
                self._workers.retire(_oldest_unfinished(table))
            self._adviser.update(table, self._old_actors)


def _oldest_unfinished(table: Table) -> float:
    """Return when the oldest run began that has a task which may yet need a worker."""
    return min(
        (
            run.started_at
            for run in table.busy_runs
            for group in run.groups
            if not group.spec.actor_id and (group.counts[WAITING] or group.counts[RUNNING])
        ),
        default=math.inf,
    )
