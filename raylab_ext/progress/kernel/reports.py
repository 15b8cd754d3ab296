"""Put what tasks give to `report`, and what ranks say of their pace, in the table."""

import time
from typing import Any
from weakref import WeakKeyDictionary

from cachetools import FIFOCache

from ...channel.receiver import Channel
from ...ray_internals.features import REPORTS
from ...ray_internals.patches import optional
from ...records.spec import creation_task_id
from ...records.work import actor_created_by, is_call
from ...tasks.kernel.tracker import Tracker
from ...tasks.runs import Run
from ...tasks.table import Table
from ..worker.reporter import EVENT_KIND
from .gangs import GangViews
from .run_progress import Place, RunProgress, TaskReport

_PATIENCE = 40
"""Seconds for which a report is kept until the run of its task is known."""
_MAX_UNPLACED = 20_000


class ReportReader:
    def __init__(self, tracker: Tracker, channel: Channel) -> None:
        self._progress: WeakKeyDictionary[Run, RunProgress] = WeakKeyDictionary()
        self._gangs = GangViews()
        self._unplaced: FIFOCache[str, tuple[TaskReport, float]] = FIFOCache(_MAX_UNPLACED)
        self._received: dict[str, Any] = {}
        channel.subscribe_to_records(
            EVENT_KIND, lambda records: tracker.enqueue(lambda _: self._received.update(records))
        )
        tracker.inspectors.append(self._inspect)

    def _inspect(self, table: Table) -> None:
        with optional(REPORTS):
            records, self._received = self._received, {}
            if records or self._unplaced:
                self._apply(table, {id_: TaskReport(**record) for id_, record in records.items()})
            for run, progress in list(self._progress.items()):
                if progress.is_outdated(run):
                    summary = progress.summary(run), progress.numbers.ranges()
                    run.numbers = progress.of_tasks
                    if summary != (run.progress, run.ranges):
                        run.progress, run.ranges = summary
                        table.note_change(run)
            self._gangs.refresh(table, self._progress)

    def _apply(self, table: Table, reports: dict[str, TaskReport]) -> None:
        now, actors = time.monotonic(), _workloads_actors(table)
        for task_id, (report, deadline) in list(self._unplaced.items()):
            # `run_of` searches every run, so after a second only what is quick to check is tried.
            may_be_known = (
                now < deadline - _PATIENCE + 1 or table.find(task_id) or task_id in actors
            )
            if task_id in reports or now > deadline:
                del self._unplaced[task_id]
            elif may_be_known and _place(table, actors, task_id, report):
                del self._unplaced[task_id]
                reports[task_id] = report
        for task_id, report in sorted(reports.items(), key=lambda item: item[1].reported_at):
            if not (found := _place(table, actors, task_id, report)):
                self._unplaced[task_id] = report, now + _PATIENCE
                continue
            if report.pace:
                self._gangs.note_pace(table, task_id, report.pace)
            if report.reported_at:
                run, place = found
                self._progress.setdefault(run, RunProgress()).add(task_id, place, report)


def _place(
    table: Table, actors: dict[str, Run], task_id: str, report: TaskReport
) -> tuple[Run, Place] | None:
    """Return where a task's report belongs, or None if that is not known yet."""
    broker_tasks = table.broker_tasks
    if broker_tasks.is_support(task_id):
        return None
    # An actor's threads report under its constructor's id, and work for its latest caller.
    caller = table.latest_caller(actor_created_by(task_id))
    run = actors.get(task_id) or caller or table.run_of(task_id)
    if not run:
        return None
    root = table.runs[run.execution.root.serial]
    if report.library_rank:
        gang, rank = report.library_rank
        # If a task or another library started these ranks, the total is unknown.
        function = "" if run.workload and run.workload.is_gang else None
        return root, Place(gang, function, rank)
    call_id = broker_tasks.call(task_id)
    if run.execution.parent:
        return root, Place(call_id)
    if actor_id := actor_created_by(task_id):
        return run, Place(call_id, "" if table.holder_of(actor_id) else None)
    entry = table.find(call_id)
    index = None if entry and entry.index < 0 else run.index(call_id)
    function = None if index is None else run.group(index).spec.function
    # A loaded worker is an actor too, but its calls have nothing to do with each other.
    is_method = is_call(task_id) and not (entry and entry.spec.setup)
    actor_id = task_id[16:] if is_method else None
    return run, Place(call_id, function, broker_tasks.rank_of(task_id) or 0, actor_id)


def _workloads_actors(table: Table) -> dict[str, Run]:
    """Return the runs of the libraries' ranks, by the id under which their threads report."""
    return {
        creation_task_id(actor_id): run
        for run in table.runs.values()
        if run.workload
        for part in run.workload.parts
        if part.rank is not None
        for actor_id in part.actor_ids
    }
