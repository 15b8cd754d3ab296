"""Put what tasks give to `report`, and what ranks say of their pace, in the table."""

import threading
import time
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cachetools import FIFOCache

from ...ray_internals.client import in_driver
from ...ray_internals.features import REPORTS
from ...ray_internals.patches import optional
from ...records.errors import RayLabError
from ...records.work import actor_created_by, creation_task_id
from ...tasks.kernel.tracker import Tracker
from ...tasks.runs import Run
from ...tasks.table import Table
from ..worker.mailbox import collect, open_channel
from ..worker.reporter import CHANNEL
from .gangs import GangViews
from .run_progress import RunProgress, TaskReport

_MIN_PAUSE = 0.4
_PAUSE_FACTOR = 10
"""The pause after a reading is at least this many times the CPU time that it took."""
_LINGER = 3
"""Reading goes on for this many seconds after the last sign of work."""
_PATIENCE = 40
"""Seconds for which another report is expected after one, or the run of a report's task."""
_MAX_UNPLACED = 20_000


class _Place(NamedTuple):
    run: Run
    call_id: str
    function: str | None = None
    rank: int = 0


class ReportReader:
    """Reads on a thread of its own, outside the tracker's lock, and only while work may report."""

    def __init__(self, tracker: Tracker, job_id: str) -> None:
        self._tracker, self._job_id = tracker, job_id
        self._progress: WeakKeyDictionary[Run, RunProgress] = WeakKeyDictionary()
        self._gangs = GangViews()
        self._unplaced: FIFOCache[str, tuple[TaskReport, float]] = FIFOCache(_MAX_UNPLACED)
        self._submissions = 0
        self._read_until = 0.0
        self._reading = threading.Lock()
        self._wake, self._stopped = threading.Event(), threading.Event()
        in_driver(open_channel, job_id, CHANNEL)
        tracker.inspectors.append(self._inspect)
        threading.Thread(target=self._run, name="raylab-reports", daemon=True).start()

    def wake(self, seconds: float = _LINGER) -> None:
        """Read for a while. Any thread may call this."""
        self._read_until = max(self._read_until, time.monotonic() + seconds)
        self._wake.set()

    def flush(self) -> None:
        """Read now, unless nothing can have been reported."""
        if time.monotonic() < self._read_until:
            self._read()

    def stop(self) -> None:
        """The GCS deletes the channel when the job ends. No call is made, since it may be dead."""
        self._stopped.set()
        self._wake.set()
        if self._reading.acquire(timeout=1):
            self._reading.release()

    def _inspect(self, table: Table) -> None:
        if table.submissions != self._submissions or table.busy_runs:
            self._submissions = table.submissions
            self.wake()
        self._gangs.refresh(table, self._progress)

    def _run(self) -> None:
        pause = _MIN_PAUSE
        while self._wake.wait() and not self._stopped.wait(pause):
            self._wake.clear()
            is_last, began = time.monotonic() > self._read_until, time.thread_time()
            self._read()
            pause = max(_MIN_PAUSE, _PAUSE_FACTOR * (time.thread_time() - began))
            if not is_last:
                self._wake.set()

    def _read(self) -> None:
        with self._reading, optional(REPORTS), suppress(RayLabError):
            if self._stopped.is_set():
                return
            records = []
            with suppress(Exception):  # The user learns in other ways of a cluster that is failing.
                records = in_driver(collect, self._job_id, CHANNEL)
            reports = {task_id: TaskReport(**record) for task_id, record in records}
            with self._tracker.open() as table:
                self._apply(table, reports)
                self._gangs.refresh(table, self._progress)
                if reports or table.busy_runs or any(r.is_unfinished for r in table.runs.values()):
                    self.wake(_PATIENCE if reports else _LINGER)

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
            place = _place(table, actors, task_id, report)
            if not place:
                self._unplaced[task_id] = report, now + _PATIENCE
                continue
            if report.pace:
                self._gangs.note_pace(table, task_id, report.pace)
            if report.reported_at:
                progress = self._progress.setdefault(place.run, RunProgress())
                progress.add(place.call_id, place.function, place.rank, report)
        for run, progress in list(self._progress.items()):
            if progress.is_outdated(run) and (summary := progress.summary(run)) != run.progress:
                run.progress = summary
                table.note_change(run)


def _place(table: Table, actors: dict[str, Run], task_id: str, report: TaskReport) -> _Place | None:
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
        return _Place(root, gang, function, rank)
    call_id = broker_tasks.call(task_id)
    if run.execution.parent:
        return _Place(root, call_id)
    if actor_id := actor_created_by(task_id):
        return _Place(run, call_id, "" if table.holder_of(actor_id) else None)
    entry = table.find(call_id)
    index = None if entry and entry.index < 0 else run.index(call_id)
    function = None if index is None else run.group(index).spec.function
    return _Place(run, call_id, function, broker_tasks.rank_of(task_id) or 0)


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
