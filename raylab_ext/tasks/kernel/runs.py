"""The tasks of one execution of a cell."""

import math
import sys
from array import array
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, get_args

from ...failures.causes import Failure
from ...failures.groups import ErrorGroups
from ...records.old_code import OldCode
from ...records.wire import Counts, Pause, Progress, TaskState
from ...records.work import (
    Actor,
    Amounts,
    GroupReport,
    PartReport,
    PlacementGroup,
    RunReport,
    Spec,
    WorkloadReport,
)
from ...waiting.feasibility import fits
from .executions import CellExecution, shown_source

STATES: tuple[TaskState, ...] = get_args(TaskState)
WAITING, RUNNING, FINISHED, FAILED, CANCELLED = range(len(STATES))

_ID_SIZE = 24
_NEARBY = 1000 * _ID_SIZE
_MAX_NAMES = 50
_EXACT_GROUPS = 200
_MAX_GROUPS = 2000
_MAX_FAILED = 100_000
_MAX_TRACEBACKS = 200
_OLDEST_CANCELLED = 20
"""This many cancelled tasks may have started without the ledger knowing it."""


@dataclass
class Group:
    spec: Spec
    counts: list[int] = field(default_factory=lambda: [0] * len(STATES))
    blocked: int = 0


class FailedTask(NamedTuple):
    arguments: str | None
    cause: str
    failure: Failure | None
    """Only a run's first failures keep their tracebacks."""


class Pending:
    """An unfinished task. Its ref is dropped when it ends, so that Ray can free the result."""

    __slots__ = ("arguments", "blockers", "dependents", "index", "is_stream", "ref", "run")

    def __init__(self, run: "Run", index: int, ref: Any, is_stream: bool, arguments: str) -> None:
        self.run = run
        self.arguments = arguments
        self.index = index
        self.ref = ref
        self.is_stream = is_stream
        self.blockers = 0
        self.dependents: list[Pending] | None = None


class Run:
    """The tasks, actors and placement groups that one execution of a cell created.

    Tasks are stored in arrays, so one that has ended costs 27 bytes: its id, state and group.
    """

    def __init__(
        self, execution: CellExecution, now: float, capacities: Callable[[], Sequence[Amounts]]
    ) -> None:
        self.execution = execution
        self._capacities = capacities
        self.started_at = self._working_since = self._last_end = now
        self.groups: list[Group] = []
        self.pending: dict[bytes, Pending] = {}
        self.errors = ErrorGroups[int]()
        self.failed: dict[int, FailedTask] = {}
        self.pauses: list[Pause] = []
        self.actors: dict[str, Actor] = {}
        self.placement_groups: dict[str, PlacementGroup] = {}
        self.old_code: list[OldCode] = []
        self.progress = Progress()
        self.ranks: list[PartReport] = []
        self.workload: WorkloadReport | None = None
        self.cancel_workload: Callable[[], None] | None = None
        self._interrupted: set[int] = set()
        """The tasks that were cancelled as they ran."""
        self._ids = bytearray()
        self._last_found = 0
        self._states = bytearray()
        self._group_of = array("H")
        self._positions: dict[object, int] = {}
        self._names: set[str] = set()
        self._peak_running = 0
        self._ended_at_refill = 0
        """How many tasks had ended at the latest refill, or 0 if there has been none.

        A refill is the submission of a task to a group in which another has already finished.
        """

    @property
    def size(self) -> int:
        return len(self._states)

    @property
    def last_end(self) -> float:
        """When a task last ended, or else when the run began."""
        return self._last_end

    @property
    def is_unfinished(self) -> bool:
        states = ("waiting", "running")
        return bool(self.pending or (self.workload and self.workload.state in states))

    @property
    def is_alive(self) -> bool:
        return bool(self.is_unfinished or self.actors or self.placement_groups)

    def set_workload(self, workload: WorkloadReport, now: float) -> None:
        self.workload, self._last_end = workload, now
        if workload.state not in ("waiting", "running"):
            self.cancel_workload = None  # It would keep the library's objects alive.

    def add(self, spec: Spec, task_id: bytes, ref: Any, is_stream: bool, arguments: str) -> Pending:
        position = self._positions.get(spec)
        if position is None:
            position = self._group_position(spec)
        if self.groups[position].counts[FINISHED]:
            self._ended_at_refill = self.size - len(self.pending)
        self.pending[task_id] = entry = Pending(self, self.size, ref, is_stream, arguments)
        self._ids += task_id
        self._states.append(WAITING)
        self._group_of.append(position)
        self.groups[position].counts[WAITING] += 1
        return entry

    def group(self, index: int) -> Group:
        return self.groups[self._group_of[index]]

    def state(self, index: int) -> int:
        return self._states[index]

    def task_id(self, index: int) -> bytes:
        return bytes(self._ids[index * _ID_SIZE : (index + 1) * _ID_SIZE])

    def index(self, task_id: bytes) -> int | None:
        if entry := self.pending.get(task_id):
            return entry.index
        # Tasks print, and are looked up, roughly in order. So the search begins near the last hit.
        near = max(0, self._last_found - _NEARBY), self._last_found + _NEARBY
        for start, end in (near, (0, len(self._ids))):
            # A match that is not aligned with the start of an id spans two ids, and is skipped.
            while (offset := self._ids.rfind(task_id, start, end)) >= 0 and offset % _ID_SIZE:
                end = offset + _ID_SIZE - 1
            if offset >= 0:
                self._last_found = offset
                return offset // _ID_SIZE
        return None

    def position(self, index: int) -> int:
        """Which call of its function a task is, from 1."""
        function, earlier = self.group(index).spec.function, self._group_of[:index]
        same = (n for n, group in enumerate(self.groups) if group.spec.function == function)
        return 1 + sum(map(earlier.count, same))

    def indices(self, states: Collection[int], offset: int, limit: int) -> tuple[list[int], int]:
        """Return one page of the indices of the tasks in those states, and their total number.

        A negative offset counts from the end.
        """
        total = sum(group.counts[state] for group in self.groups for state in states)
        start = offset if offset >= 0 else max(0, total + offset)
        matches: Iterator[int] = (i for i, state in enumerate(self._states) if state in states)
        return list(islice(matches, start, min(total, start + limit))) if total else [], total

    def started(self, limit: int) -> tuple[list[int], int]:
        """Return the latest tasks that may have started, and how many are known to have."""
        latest, total = self.indices((RUNNING, FINISHED, FAILED), -limit, limit)
        oldest, _ = self.indices((CANCELLED,), 0, _OLDEST_CANCELLED)
        known = sorted({*latest, *self._interrupted})[-limit:]
        return sorted({*known, *oldest}), total + len(self._interrupted)

    def move(self, index: int, state: int) -> None:
        if state == CANCELLED and self._states[index] != WAITING:
            self._interrupted.add(index)
        counts = self.group(index).counts
        counts[self._states[index]] -= 1
        counts[state] += 1
        self._states[index] = state

    def end(self, task_id: bytes, state: int, now: float) -> None:
        self.move(self.pending.pop(task_id).index, state)
        self._last_end = now
        if not self.pending:
            self.pending = {}  # An emptied dict would keep the memory of its largest size.

    def note_running(self, now: float) -> None:
        running = sum(group.counts[RUNNING] for group in self.groups)
        if running and not self._peak_running and len(self.pending) == self.size:
            self._working_since = now
        self._peak_running = max(self._peak_running, running)

    def note_failure(self, index: int, failure: Failure, arguments: str | None) -> None:
        self.errors.add(self.group(index).spec.function, failure, index)
        if len(self.failed) < _MAX_FAILED:
            kept = failure.shortened() if len(self.failed) < _MAX_TRACEBACKS else None
            self.failed[index] = FailedTask(arguments, sys.intern(failure.cause), kept)

    def report(self) -> RunReport:
        return RunReport(
            id=self.execution.id,
            run_id=self.execution.serial,
            cell_id=self.execution.cell_id,
            execution_count=self.execution.execution_count,
            started_at=self.started_at,
            ended_at=None if self.is_unfinished else self._last_end,
            expected_end=self._expected_end(),
            groups=[
                GroupReport(
                    name=group.spec.name,
                    demand=group.spec.demand(),
                    actor_id=group.spec.actor_id,
                    actor_class=group.spec.function.rpartition(".")[0] or None,
                    counts=Counts(**dict(zip(STATES, group.counts, strict=True))),
                    blocked=group.blocked,
                )
                for group in self.groups
            ],
            actors=list(self.actors.values()),
            placement_groups=list(self.placement_groups.values()),
            old_code=self.old_code,
            parent_id=self.execution.parent.serial if self.execution.parent else None,
            library=self.execution.library,
            workload=self.workload,
            progress=self.progress,
            ranks=self.ranks,
            pauses=self.pauses,
            source=shown_source(self.execution.source),
        )

    def _expected_end(self) -> float | None:
        """Estimate the end, assuming equal rounds of as many tasks as have ever run at once."""
        done = sum(group.counts[FINISHED] + group.counts[FAILED] for group in self.groups)
        if not (done and self.pending):
            return None
        concurrency = max(1, self._peak_running)
        # A pool submits a task whenever one ends, so its total is unknown until it stops doing so.
        ended_since_refill = self.size - len(self.pending) - self._ended_at_refill
        if self._ended_at_refill and ended_since_refill <= concurrency:
            return None
        round_time = (self._last_end - self._working_since) / math.ceil(done / concurrency)
        return self._working_since + round_time * math.ceil(
            (done + len(self.pending)) / concurrency
        )

    def _group_position(self, spec: Spec) -> int:
        """Return the position of the group for this spec, adding a group if needed.

        Once there are many groups, similar specs share one, but only if the same nodes fit them.
        """
        if len(self._names) < _MAX_NAMES:
            self._names.add(spec.name)
        if spec.name not in self._names:
            spec = spec._replace(name=spec.function)
        key: object = spec
        if spec not in self._positions and len(self.groups) >= _EXACT_GROUPS:
            fitting = [fits(dict(spec.resources), total) for total in self._capacities()]
            rounded = tuple((name, f"{amount:.1e}") for name, amount in spec.resources)
            key = spec._replace(resources=()), rounded, tuple(fitting)
            # An impossible request is worth a group even when others are not.
            limit = _MAX_GROUPS if any(fitting) or not fitting else 2 * _MAX_GROUPS
            if key not in self._positions and len(self.groups) >= limit:
                key = spec = Spec("other tasks", "other tasks", is_unknown=True)
        if key not in self._positions:
            self._positions[key] = len(self.groups)
            self.groups.append(Group(spec))
        return self._positions[key]
