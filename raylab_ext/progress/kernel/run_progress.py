"""Combine what the tasks of one run gave to `report`."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ...records.wire import Progress, Record
from ...tasks.entry import RUNNING, WAITING
from ...tasks.numbers import TaskNumbers
from ...tasks.runs import Run
from ..series import Point
from ..stuck_ranks import Pace
from .run_numbers import RunNumbers

_MAX_ENDED_CALLS = 1000
"""Beyond this many, the oldest calls that have ended are kept only as sums and ranges."""


class TaskReport(Record):
    """All that one attempt at one task has reported, as `progress/worker/reporter.py` sends it."""

    attempt: str
    reported_at: float
    done: float | None = None
    total: float | None = None
    metrics: dict[str, float | None] = {}
    points: dict[str, list[Point]] = {}
    """A sample of each number's values. Unless the task gives steps, they count the values."""
    pace: Pace | None = None
    library_rank: tuple[str, int] | None = None
    """For a rank that a library started, the id of its run and its rank."""


class Place(NamedTuple):
    """The call that a report belongs to."""

    call_id: str
    function: str | None = None
    rank: int = 0
    actor_id: str | None = None
    """The actor, or the group of actors, that has run it."""


@dataclass
class _Call:
    """One task, or the ranks that make up one call."""

    function: str | None
    """None if the kernel did not submit it, and so can't tell how many more there will be."""
    ranks: dict[int, TaskReport] = field(default_factory=dict)
    task_ids: set[str] = field(default_factory=set)

    @property
    def progress(self) -> tuple[float, float | None] | None:
        """Ranks repeat each other's progress, so it is that of the rank that is furthest behind."""
        pairs = [
            (rank.done or 0, rank.total)
            for rank in self.ranks.values()
            if rank.done is not None or rank.total is not None
        ]
        return min(pairs, key=lambda pair: pair[0] / (pair[1] or 1), default=None)


class RunProgress:
    def __init__(self) -> None:
        self._calls: dict[str, _Call] = {}
        self.numbers = RunNumbers()
        self.of_tasks: dict[str, TaskNumbers] = {}
        self._given: dict[str, float] = {}
        """The latest `done` and `total` that any one task gave."""
        self._earlier = (0.0, 0.0)
        """The sums of `done` and `total` over the calls that are no longer kept."""
        self._functions: set[str | None] = set()
        """The functions that have reported progress."""
        self._summarized: tuple[int, int] | None = None
        """The run's numbers of tasks and of unfinished ones, if no report has come since."""

    def add(self, task_id: str, place: Place, report: TaskReport) -> None:
        call_id, function, rank, actor_id = place
        self._summarized = None
        # The call moves to the end, so that one that still reports is the last to be forgotten.
        call = self._calls[call_id] = self._calls.pop(call_id, _Call(function))
        if (previous := call.ranks.get(rank)) and previous.attempt != report.attempt:
            self._drop_numbers(call)  # It is being retried, and starts again.
            call.ranks = {}
        call.ranks[rank] = report.model_copy(update={"points": {}})
        if report.done is not None or report.total is not None:
            self._functions.add(function)
        progress = {"done": report.done, "total": report.total}
        self._given |= {name: value for name, value in progress.items() if value is not None}
        if report.metrics:
            call.task_ids.add(task_id)
            self.of_tasks[task_id] = TaskNumbers(report.metrics, report.points)
        actor_id = actor_id if "step" in report.metrics else None
        for name, value in report.metrics.items():
            if not any(n < rank and name in other.metrics for n, other in call.ranks.items()):
                self.numbers.add(call_id, actor_id, name, value, report.points.get(name, []))

    def of_rank(self, call_id: str, rank: int) -> TaskReport | None:
        return self._calls[call_id].ranks.get(rank) if call_id in self._calls else None

    def is_outdated(self, run: Run) -> bool:
        return self._summarized != (run.size, len(run.pending))

    def summary(self, run: Run) -> Progress:
        self._summarized = run.size, len(run.pending)
        self._forget_ended(run)
        done, total = self._sums(list(self._calls.values()))
        # Until every unfinished task of a reporting function has given its total, more may follow.
        missing: Counter[str | None] = Counter()
        for group in run.groups:
            missing[group.spec.function] += group.counts[WAITING] + group.counts[RUNNING]
        missing.subtract(
            call.function
            for call_id, call in self._calls.items()
            if call_id in run.pending and call.progress
        )
        is_known = None not in self._functions and not any(missing[f] > 0 for f in self._functions)
        return Progress(
            done=done if self._functions else None,
            total=total if self._functions and is_known and math.isfinite(total) else None,
            metrics=self.numbers.metrics | self._given,
            curves=self.numbers.curves(),
        )

    def _sums(self, calls: list[_Call]) -> tuple[float, float]:
        """Add calls to the earlier sums. An unknown total counts as an infinite one."""
        pairs = [self._earlier, *filter(None, (call.progress for call in calls))]
        totals = (math.inf if total is None else total for _, total in pairs)
        return math.fsum(done for done, _ in pairs), math.fsum(totals)

    def _forget_ended(self, run: Run) -> None:
        ended = [call_id for call_id in self._calls if call_id not in run.pending]
        if len(ended) > _MAX_ENDED_CALLS:
            kept = self.numbers.extreme_calls
            surplus = [id_ for id_ in ended if id_ not in kept][: len(ended) - _MAX_ENDED_CALLS]
            calls = [self._calls.pop(id_) for id_ in surplus]
            self._earlier = self._sums(calls)
            for id_, call in zip(surplus, calls, strict=True):
                self.numbers.forget(id_)
                self._drop_numbers(call)

    def _drop_numbers(self, call: _Call) -> None:
        while call.task_ids:
            self.of_tasks.pop(call.task_ids.pop(), None)
