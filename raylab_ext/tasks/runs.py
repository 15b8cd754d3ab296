"""The tasks of one execution of a cell."""

import math
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from ..failures.causes import Failure
from ..failures.groups import ErrorGroups
from ..masking.short_form import Arguments
from ..records.cache_notes import CacheNote
from ..records.old_code import OldCode
from ..records.spec import Spec
from ..records.wire import Counts, Pause, Progress, Range
from ..records.work import (
    Actor,
    Amounts,
    Demand,
    GroupReport,
    PartReport,
    PlacementGroup,
    RunningTask,
    RunReport,
    RunUsage,
    WorkloadReport,
    ungrouped,
)
from ..waiting.feasibility import fits
from .entry import CANCELLED, FAILED, FINISHED, RUNNING, STATES, WAITING, Entry
from .execution import CellExecution, shown_source
from .nested import NestedWork
from .numbers import TaskNumbers

_ID_SIZE = 24
_NEARBY = 1000 * _ID_SIZE
_MAX_NAMES = 50
_EXACT_GROUPS = 200
_MAX_GROUPS = 2000
_MAX_FAILED = 100_000
_MAX_CACHE_NOTES = 100
_MAX_TRACEBACKS = 200
_OLDEST_CANCELLED = 20
"""This many cancelled tasks may have started without the table knowing it."""
_OUTCOMES: dict[int, Any] = {FINISHED: "unverified", FAILED: "failed", CANCELLED: "cancelled"}


@dataclass
class Group:
    spec: Spec
    counts: list[int] = field(default_factory=lambda: [0] * len(STATES))
    blocked: int = 0


class FailedTask(NamedTuple):
    arguments: Arguments | None
    cause: str
    failure: Failure | None
    """Only a run's first failures keep their tracebacks."""


class Run:
    """The tasks, actors and placement groups that one execution of a cell created.

    The cell's own tasks are stored in arrays, so one that ended long ago costs 27 bytes: its id,
    state and group.
    """

    def __init__(
        self, execution: CellExecution, now: float, capacities: Callable[[], Sequence[Amounts]]
    ) -> None:
        self.execution = execution
        self._capacities = capacities
        self.started_at = self._working_since = self._last_end = now
        self.groups: list[Group] = []
        self.pending: dict[str, Entry] = {}
        """The cell's own unfinished tasks."""
        self.running: dict[Entry, None] = {}
        """Its running tasks, nested ones included."""
        self.nested = NestedWork()
        self.unverified = 0
        """How many of its own tasks have ended with a result that could not be read."""
        self.revisable: dict[int, Entry] = {}
        """Its own failed tasks that further events could still show to have succeeded."""
        self.errors = ErrorGroups[int | Entry]()
        self.failed: dict[int, FailedTask] = {}
        self.pauses: list[Pause] = []
        self.actors: dict[str, Actor] = {}
        self.placement_groups: dict[str, PlacementGroup] = {}
        self.old_code: list[OldCode] = []
        self.reused = 0
        self._unlisted = Counter[str]()
        self._cache_notes = Counter[CacheNote]()
        self.progress = Progress()
        self.ranges: list[Range] = []
        self.numbers: dict[str, TaskNumbers] = {}
        """What each task has reported, by its id."""
        self.usage = RunUsage()
        self.printed_lines = 0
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
        is_nested = self.nested.unfinished or self.nested.holders
        return bool(self.is_unfinished or self.actors or self.placement_groups or is_nested)

    def set_workload(self, workload: WorkloadReport, cancel: Callable[[], None], at: float) -> None:
        self.workload, self._last_end = workload, at
        # The function keeps the library's objects alive.
        self.cancel_workload = cancel if workload.state in ("waiting", "running") else None

    def reuse(self, name: str, at: float, *, is_task: bool) -> None:
        self.reused += 1
        if not is_task:
            is_named = name in self._unlisted or len(self._unlisted) < _MAX_NAMES
            self._unlisted[name if is_named else "other tasks"] += 1
            self._last_end = max(self._last_end, at)

    def note_cache(self, note: CacheNote) -> None:
        """Past the limit, a note is counted under an earlier one of its kind."""
        if note not in self._cache_notes and len(self._cache_notes) >= _MAX_CACHE_NOTES:
            note = next((known for known in self._cache_notes if known[:2] == note[:2]), note)
        self._cache_notes[note] += 1

    def add(self, entry: Entry) -> None:
        """Count a task as one that the cell itself has submitted."""
        position = self._positions.get(entry.spec)
        if position is None:
            position = self._group_position(entry.spec)
        group = self.groups[position]
        if group.counts[FINISHED]:
            self._ended_at_refill = self.size - len(self.pending)
        if entry.spec is not group.spec and entry.spec == group.spec:
            entry.spec = group.spec  # All these tasks then share one object.
        entry.index, self.pending[entry.id] = len(self._states), entry
        self._ids += bytes.fromhex(entry.id)
        self._states.append(WAITING)
        self._group_of.append(position)
        group.counts[WAITING] += 1

    def update(self, entry: Entry, gone: Container[str | None]) -> bool:
        """Take in an entry's state. Returns whether that can change the run's report."""
        if entry.spec.is_hidden and not entry.holder:
            return False
        if entry.state == RUNNING and entry.is_counted:
            self.running[entry] = None
        elif self.running:
            self.running.pop(entry, None)
        if entry.index >= 0:
            return self._update_own(entry)
        self.nested.update(entry, gone)
        if entry.is_counted and not self.workload:
            self._last_end = max(self._last_end, entry.ended_at)
        if (holder := entry.holder) and not entry.parent:
            created: dict[str, Any] = (
                self.actors if isinstance(holder, Actor) else self.placement_groups
            )
            created[holder.id] = holder
            if holder.id in gone:
                del created[holder.id]
        return True

    def remove(self, entry: Entry) -> None:
        """Give up a nested entry or a loaded worker, which belongs elsewhere."""
        if entry.holder:
            self.actors.pop(entry.holder.id, None)
        self.running.pop(entry, None)
        self.nested.remove(entry, stays_counted=False)

    def recall(self, task_id: str) -> Entry | None:
        """Make an entry for an ended task of the cell's own, from its compact form."""
        if (index := self.index(task_id)) is None:
            return None
        if index in self.revisable:
            return self.revisable[index]
        state, spec = self._states[index], self.group(index).spec
        outcome = _OUTCOMES[state]
        at = self.started_at
        return Entry(task_id, at, spec, self, index, state, outcome=outcome, is_witnessed=True)

    def group(self, index: int) -> Group:
        return self.groups[self._group_of[index]]

    def state(self, index: int) -> int:
        return self._states[index]

    def task_id(self, index: int) -> str:
        return self._ids[index * _ID_SIZE : (index + 1) * _ID_SIZE].hex()

    def index(self, task_id: str) -> int | None:
        if entry := self.pending.get(task_id):
            return entry.index
        wanted = bytes.fromhex(task_id)
        # Tasks print, and are looked up, roughly in order. So the search begins near the last hit.
        near = max(0, self._last_found - _NEARBY), self._last_found + _NEARBY
        for start, end in (near, (0, len(self._ids))):
            # A match that is not aligned with the start of an id spans two ids, and is skipped.
            while (offset := self._ids.rfind(wanted, start, end)) >= 0 and offset % _ID_SIZE:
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

    def report(self) -> RunReport:
        # What a library leaves running after its workload has ended is not the user's work.
        goes_on = self.is_unfinished or (self.nested.is_unfinished and not self.workload)
        return RunReport(
            id=self.execution.id,
            run_id=self.execution.serial,
            cell_id=self.execution.cell_id,
            execution_count=self.execution.execution_count,
            started_at=self.started_at,
            ended_at=None if goes_on else self._last_end,
            expected_end=self._expected_end(),
            groups=[
                GroupReport(
                    name=group.spec.name,
                    demand=Demand.of(group.spec),
                    actor_id=group.spec.actor_id,
                    actor_class=group.spec.function.rpartition(".")[0] or None,
                    counts=Counts(**dict(zip(STATES, group.counts, strict=True))),
                    blocked=group.blocked,
                )
                for group in self.groups
            ],
            actors=list(self.actors.values()),
            placement_groups=list(self.placement_groups.values()),
            running=list(filter(None, map(_as_running, self.running))),
            nested=self.nested.report(),
            unverified=self.unverified,
            old_code=self.old_code,
            reused=self.reused,
            unlisted=dict(self._unlisted),
            cache_notes=list(self._cache_notes.items()),
            parent_id=self.execution.parent.serial if self.execution.parent else None,
            library=self.execution.library,
            workload=self.workload,
            progress=self.progress,
            ranges=self.ranges,
            usage=self.usage,
            printed_lines=self.printed_lines,
            ranks=self.ranks,
            pauses=self.pauses,
            source=shown_source(self.execution.source),
        )

    def _update_own(self, entry: Entry) -> bool:
        index, state, before = entry.index, entry.state, self._states[entry.index]
        counts = self.group(index).counts
        counts[before] -= 1
        counts[state] += 1
        self._states[index] = state
        if state == RUNNING:
            if not self._peak_running and len(self.pending) == self.size and entry.attempt:
                self._working_since = entry.attempt.started_at or entry.attempt.listed_at
            if before != RUNNING:
                running = len(self.running) - self.nested.running
                self._peak_running = max(self._peak_running, running)
        elif state > RUNNING:
            self._end(entry)
        return state != before or state == RUNNING

    def _end(self, entry: Entry) -> None:
        if self.pending.pop(entry.id, None):
            self._last_end = max(self._last_end, entry.ended_at)
            self.unverified += entry.outcome == "unverified"
            if not self.pending:
                self.pending = {}  # An emptied dict would keep the memory of its largest size.
        if entry.state == CANCELLED and entry.attempt and entry.attempt.has_started:
            self._interrupted.add(entry.index)
        failure = entry.outcome
        if entry.state != FAILED:
            self.revisable.pop(entry.index, None)
        elif isinstance(failure, Failure) and not failure.is_actors_exit:
            entry.outcome = "failed"
            self.errors.add(entry.spec.function, failure, entry.index)
            if len(self.failed) < _MAX_FAILED:
                kept = failure.shortened() if len(self.failed) < _MAX_TRACEBACKS else None
                cause = sys.intern(failure.cause)
                self.failed[entry.index] = FailedTask(entry.arguments, cause, kept)
        elif failure != "failed" and len(self.revisable) < _MAX_FAILED:
            self.revisable[entry.index] = entry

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


def _as_running(entry: Entry) -> RunningTask | None:
    """A call on the broker has no place of its own. Its bodies and its support have."""
    attempt, spec = entry.attempt, entry.spec
    if entry.bodies or not attempt or attempt.has_returned:
        return None
    return RunningTask(
        id=entry.id,
        name=spec.name,
        actor_id=spec.actor_id,
        node_id=attempt.node_id,
        pid=attempt.pid,
        resources=ungrouped(dict(spec.resources))[0],
        placement_group=spec.placement_group,
        bundle_index=spec.bundle_index,
    )
