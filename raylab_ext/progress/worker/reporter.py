"""`raylab.report`, and the part of a worker that sends what its tasks report."""

import atexit
import math
import multiprocessing
import os
import threading
import time
import uuid
from typing import Any, SupportsFloat

from ...channel.records import RecordSender
from ...ray_internals.features import REPORTS
from ...ray_internals.libraries.ranks import current_rank
from ...ray_internals.patches import optional, warn_once
from ...ray_internals.worker.reporting import CurrentWork, in_worker, process_state
from ..series import MAX_NAMES, Series, as_number

EVENT_KIND = "reports-1"
"""The number changes with the form of a record, since a worker may have another RayLab."""
_ATTRIBUTE = f"_raylab_{EVENT_KIND}"
_FEATURE = str(REPORTS)  # A `Feature` can't be pickled for a worker without RayLab.
_INTERVAL = 0.25
_MAX_SENDS_AT_ENDS = 5
"""In one interval, this many tasks may wait for their last values to be sent."""
_MAX_RECORDS = 10_000


def report(**numbers: SupportsFloat | None) -> None:
    """Show numbers under the cell that this task, actor or rank works for.

    `done` and `total` are this call's progress. Every other number gets a curve, whose x axis is
    `step` if that is given. It is cheap enough for a tight loop, and does nothing outside a task. A
    value of None is left out.

    Raises:
        TypeError: If a value is not a number, or a tensor or an array with one element.
        ValueError: If `done` or `total` is negative or not finite.
    """
    values = {name: _checked(name, value) for name, value in numbers.items() if value is not None}
    try:
        if values and in_worker():
            process_reporter().add(values)
    except AttributeError as error:  # Ray lacks a private name, which must not fail the task.
        warn_once(_FEATURE, error)


def _checked(name: str, value: Any) -> float:
    number = value if type(value) is float else as_number(value)
    if number is None:
        shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
        raise TypeError(f"report takes numbers, but {name} is a {type(value).__name__}{shape}.")
    if name in ("done", "total") and not 0 <= number < math.inf:
        raise ValueError(f"report's {name} must be a finite number of at least 0, not {value}.")
    return number


def process_reporter() -> "Reporter":
    state = process_state()
    return state.get(_ATTRIBUTE) or state.setdefault(_ATTRIBUTE, Reporter())  # type: ignore[no-any-return]


class TaskRecord:
    """What one attempt at one task has reported."""

    def __init__(self, task_id: str | None) -> None:
        self.task_id = task_id
        self.pace: Any = None
        """For a rank, its latest sample. See `pace.py`."""
        self._attempt = uuid.uuid4().hex[:8]
        self._library_rank = current_rank()
        self._progress: dict[str, float] = {}
        self._series: dict[str, Series] = {}
        self._step: float | None = None
        self._reported_at = 0.0

    def add(self, values: dict[str, float]) -> None:
        self._reported_at = time.time()
        if math.isfinite(values.get("step", math.nan)):
            self._step = values["step"]
        step = self._step
        for name, value in values.items():
            if series := self._series.get(name):
                series.add(series.count + 1 if step is None else step, value)
            elif name in ("done", "total"):
                self._progress[name] = value
            elif len(self._series) < MAX_NAMES:
                series = self._series[name] = Series()
                series.add(1 if step is None else step, value)

    def to_json(self) -> dict[str, Any]:
        return {
            "attempt": self._attempt,
            "reported_at": self._reported_at,
            **self._progress,
            "metrics": {name: series.latest for name, series in self._series.items()},
            "points": {name: s.points for name, s in self._series.items() if name != "step"},
            "pace": self.pace,
            "library_rank": self._library_rank,
        }


class Reporter:
    """Keeps a record for each task, and sends the changed ones from a thread of its own."""

    def __init__(self) -> None:
        self.calls = 0
        self._work = CurrentWork()
        self._records: dict[Any, TaskRecord] = {}
        self._changed: set[TaskRecord] = set()
        self._main_task: Any = None
        """The task that gets the reports of threads which Ray did not start."""
        self._lock = threading.Lock()
        self._sending = threading.Lock()
        self._wake = threading.Event()
        self._sender: RecordSender | None = None
        self._sends_at_ends = 0
        # A forked process, such as a data loader's, must not use its parent's connections.
        self._is_forked = multiprocessing.parent_process() is not None
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_forked", True))

    def add(self, values: dict[str, float]) -> None:
        if self._is_forked:
            return
        task = self._work.task_id()
        with self._lock:
            record = self._records.get(task) or self._record(self._resolve(task))
            record.add(values)
            self._changed.add(record)
            self.calls += 1
        if not self._wake.is_set():
            self._wake.set()

    def begin_rank(self) -> None:
        """Until the current task ends, it gets the reports of all this process's threads."""
        with self._lock:
            self._start()
            self._main_task = self._work.task_id()

    def set_pace(self, pace: Any) -> None:
        with self._lock:
            record = self._record(self._main_task)
            record.pace = pace
            self._changed.add(record)
        self._wake.set()

    def flush(self) -> None:
        if self._is_forked or not self._sender:
            return
        with self._sending:
            with self._lock:
                changed, self._changed = self._changed, set()
                records = {record.task_id: record.to_json() for record in changed if record.task_id}
            try:
                if records:
                    self._sender.send(records)
            except Exception:  # noqa: BLE001 - the thread tries again, and the task is not disturbed
                with self._lock:
                    self._changed |= changed
                self._wake.set()

    def _resolve(self, task: Any) -> Any:
        """Return the task that a report belongs to, or None if that is not known yet."""
        constructor = self._work.constructor_id()
        if self._work.is_in_task():
            if constructor is None:
                self._main_task = task
                self._adopt(task)
            return task
        return constructor if self._main_task is None else self._main_task

    def _record(self, task: Any) -> TaskRecord:
        if task not in self._records:
            self._start()
            if len(self._records) >= _MAX_RECORDS:  # A coroutine can report after its task's end.
                del self._records[next(iter(self._records))]
            self._records[task] = TaskRecord(None if task is None else task.hex())
        return self._records[task]

    def _adopt(self, task: Any) -> None:
        """Give a task what its threads reported before it was known."""
        if record := self._records.pop(None, None):
            record.task_id = task.hex()
            self._records[task] = record
            self._changed.add(record)

    def _start(self) -> None:
        if self._sender:
            return
        self._sender = RecordSender(EVENT_KIND)
        threading.Thread(target=self._send_changes, name="raylab-report", daemon=True).start()
        atexit.register(self.flush)
        with optional(_FEATURE):
            self._work.watch(self._on_start, self._on_end, _FEATURE)

    def _on_start(self, task: Any, *_: object) -> None:
        if self._work.constructor_id() is None:
            with self._lock:
                self._records.pop(None, None)
                self._main_task = task

    def _on_end(self, task: Any, *_: object) -> None:
        """Send a task's last values now, since its worker may exit or be killed next.

        Very short tasks leave that to the thread, so that they are not slowed down.
        """
        with self._lock:
            self._adopt(task)
            self._main_task = None
            if self._records.pop(task, None) is None:
                return
            self._sends_at_ends += 1
        if self._sends_at_ends <= _MAX_SENDS_AT_ENDS:
            self.flush()
        self._wake.set()

    def _send_changes(self) -> None:
        while self._wake.wait():
            self._wake.clear()
            self._sends_at_ends = 0
            self.flush()
            time.sleep(_INTERVAL)
