"""Do what the service asks about a kernel's work. `link.messages` describes each request."""

import time
from typing import Any

from ...debugging.kernel.pauses import Pauses
from ...link import messages
from ...output.transcripts import Transcripts
from ...ray_internals import cluster_state, tasks
from ...records.errors import RayLabError
from ...records.objects import NotebookObjects
from ...records.wire import CancelResult, Prompt, Sample, TaskLog
from ...tasks.answers import answer, find_run, runs_meant
from ...tasks.events import Reserved
from ...tasks.kernel.cancelling import cancel_cell, release
from ...tasks.kernel.tracker import Tracker
from ...tasks.table import Table
from ...usage.kernel.objects import notebook_objects
from ...usage.kernel.profiles import Profiles

_GROUP_ID_LENGTH = 36


class Controls:
    def __init__(
        self,
        tracker: Tracker,
        job_id: str,
        pauses: Pauses,
        profiles: Profiles,
        transcripts: Transcripts,
        *,
        has_probe: bool,
    ) -> None:
        self._profiles, self.transcripts = profiles, transcripts
        self._tracker, self._job_id, self._pauses = tracker, job_id, pauses
        self._has_probe = has_probe

    def answer(self, message: messages.Message[Any]) -> Any:
        """Bring the table up to date first, so that Ray's word never runs ahead of it."""
        self._tracker.read_workers()
        with self._tracker.open() as table:
            if isinstance(message, messages.Observe):
                self._tracker.settle_running()
                if message.running:
                    self._tracker.wake()
                if not self._has_probe:
                    _adopt_groups(table, message.others)
            return answer(table, self._job_id, message)

    def cancel(self, message: messages.CancelTasks) -> CancelResult:
        with self._tracker.open() as table:
            find_run(table, message)
        result = cancel_cell(self._tracker, message)
        with self._tracker.open() as table:
            self._pauses.cancel(runs_meant(table, message), message.task_id)
        return result

    def end(self, message: messages.EndWork) -> None:
        tasks.end(message.plan)

    def release(self, message: messages.Release) -> None:
        with self._tracker.open() as table:
            if not (run := table.holder_of(message.id)):
                raise RayLabError("not_found", "This kernel has no such actor or placement group.")
            release(table, run, message.id)

    def placement_groups(self) -> list[dict[str, Any]]:
        with self._tracker.open():  # This keeps Ray from being shut down meanwhile.
            return cluster_state.read_placement_groups()

    def samples(self, message: messages.ListSamples) -> list[Sample]:
        with self._tracker.open() as table:
            return self._profiles.samples(find_run(table, message))

    def output(self, message: messages.ReadOutput) -> TaskLog:
        with self._tracker.open() as table:
            return self.transcripts.read(find_run(table, message))

    def variables(self) -> NotebookObjects:
        return notebook_objects(self._tracker)

    def prompt(self, message: messages.ReadPrompt) -> Prompt:
        return self._pauses.read(message.pause_id)

    def enter(self, message: messages.EnterCommand) -> None:
        self._pauses.enter(message.pause_id, message.command)


def _adopt_groups(table: Table, ids: list[str]) -> None:
    """Ray doesn't say which task created a placement group. It is known if one run is at work."""
    busy = [run for run in table.busy_runs if run.pending]
    for id_ in ids if len(busy) == 1 else ():
        is_unknown = not (table.find(id_) or table.broker_tasks.is_support(id_))
        if len(id_) == _GROUP_ID_LENGTH and is_unknown and (group := tasks.placement_group(id_)):
            table.apply(Reserved(group, next(iter(busy[0].pending)), time.time()))
