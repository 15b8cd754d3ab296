"""Count exactly what a kernel submitted, by cell.

Ray's own totals are wrong past 10,000 tasks and know nothing of cells, so the kernel keeps them.
The ledger does no I/O and is not thread-safe.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from cachetools import FIFOCache

from ...failures.causes import Failure, Outcome
from ...records.old_code import OldCode
from ...records.work import Actor, Amounts, PlacementGroup, Report, Spec, WorkloadReport
from .broker_tasks import BrokerTaskMap
from .executions import CellExecution
from .retention import runs_to_drop
from .runs import CANCELLED, FAILED, FINISHED, RUNNING, WAITING, Pending, Run

_MAX_CALLED_ACTORS = 10_000
_MAX_NESTED = 50_000
_MAX_ARGUMENTS = 20_000
_ACTOR_ID = slice(8, None)  # The id of an actor's task ends with the id of the actor.
_CONSTRUCTOR_PREFIX = b"\xff" * 8  # The id of the task that constructs an actor begins with this.


class Ledger:
    def __init__(
        self,
        clock: Callable[[], float] = time.time,
        capacities: Callable[[], Sequence[Amounts]] = tuple,
    ) -> None:
        """`capacities` gives the totals of each kind of node."""
        self._capacities = capacities
        self.pinned: Collection[int] = ()
        """The serial numbers of the runs that are kept because their nested work is alive."""
        self.runs: dict[int, Run] = {}
        self.broker_tasks = BrokerTaskMap()
        self.submissions = 0
        """How many tasks and actors have been added."""
        self._clock = clock
        self._busy: dict[int, Run] = {}
        self._latest: dict[str, Run] = {}
        self._running: dict[bytes, Pending] = {}
        self._last_run_by_actor: FIFOCache[bytes, Run] = FIFOCache(_MAX_CALLED_ACTORS)
        self.nested: FIFOCache[bytes, int] = FIFOCache(_MAX_NESTED)
        """The serial number of the run that each known nested task descends from."""
        self._arguments: OrderedDict[bytes, str] = OrderedDict()
        """Those of the tasks that ended last, and of the latest nested tasks."""
        self._changed: set[Run] = set()
        self._unverified = 0

    @property
    def busy_runs(self) -> list[Run]:
        """The runs that have unfinished tasks."""
        return list(self._busy.values())

    @property
    def running(self) -> list[Pending]:
        return list(self._running.values())

    def latest(self, cell_id: str) -> Run | None:
        return self._latest.get(cell_id)

    def begin(self, execution: CellExecution) -> None:
        """Reset the counts of a cell that is run again, even if it submits nothing this time."""
        if execution.cell_id in self._latest:
            self._run(execution)

    def submit(
        self,
        execution: CellExecution,
        spec: Spec,
        task_id: bytes,
        ref: Any,
        dependencies: Sequence[bytes] = (),
        is_stream: bool = False,
        arguments: str = "",
    ) -> None:
        run = self._run(execution.for_library(spec.library))
        self.submissions += 1
        entry = run.add(spec, task_id, ref, is_stream, arguments)
        self._busy[run.execution.serial] = run
        if spec.actor_id:
            self._last_run_by_actor[task_id[_ACTOR_ID]] = run
        for dependency in dependencies:
            # A generator doesn't block its dependents: its items are ready while it still runs.
            if (source := self.find(dependency)) and not source.is_stream:
                if source.dependents is None:
                    source.dependents = []
                source.dependents.append(entry)
                entry.blockers += 1
        if entry.blockers:
            run.group(entry.index).blocked += 1

    def add_actor(self, execution: CellExecution, actor: Actor) -> None:
        if not self.holder_of(actor.id):
            run = self._run(execution)
            self.submissions += 1
            run.actors[actor.id] = actor
            self._last_run_by_actor[bytes.fromhex(actor.id)] = run

    def add_placement_group(self, execution: CellExecution, group: PlacementGroup) -> None:
        if not self.holder_of(group.id):
            self._run(execution).placement_groups[group.id] = group

    def set_workload(
        self, execution: CellExecution, workload: WorkloadReport, cancel: Callable[[], None]
    ) -> None:
        run = self._run(execution)
        run.cancel_workload = cancel
        run.set_workload(workload, self._clock())

    def note_change(self, run: Run) -> None:
        """Have a run reported again, after its `progress`, `ranks` or `pauses` have been set."""
        self._changed.add(run)

    def set_old_code(self, run: Run, facts: list[OldCode]) -> None:
        if facts != run.old_code:
            run.old_code = facts
            self._changed.add(run)

    def holder_of(self, id_: str) -> Run | None:
        """Return the run that created an actor or a placement group."""
        runs = self.runs.values()
        return next((r for r in runs if id_ in r.actors or id_ in r.placement_groups), None)

    def forget(self, id_: str) -> None:
        """Remove an actor or a placement group that no longer exists."""
        if run := self.holder_of(id_):
            run.actors.pop(id_, None)
            run.placement_groups.pop(id_, None)
            self._changed.add(run)

    def find(self, task_id: bytes) -> Pending | None:
        for run in self._busy.values():
            if entry := run.pending.get(task_id):
                return entry
        return None

    def locate(self, task_id: bytes) -> tuple[Run, int] | None:
        """Return the run of a task and its index in that run, whether or not it has ended."""
        if entry := self.find(task_id):
            return entry.run, entry.index
        for run in reversed(self.runs.values()):
            if (index := run.index(task_id)) is not None:
                return run, index
        return None

    def run_of(self, task_id: bytes) -> Run | None:
        """Return the run of a task. For an actor's constructor, it is the actor's latest caller.

        Ray reports the constructor as the parent of every task that an async or threaded actor
        submits, whichever call submitted it.
        """
        if task_id in self.nested:
            return self.runs.get(self.nested[task_id])
        if task_id.startswith(_CONSTRUCTOR_PREFIX):
            return self._last_run_by_actor.get(task_id[_ACTOR_ID])
        location = self.locate(bytes.fromhex(self.broker_tasks.call(task_id.hex())))
        return location[0] if location else None

    def note_arguments(self, task_id: bytes, arguments: str) -> None:
        self._arguments[task_id] = arguments
        if len(self._arguments) > _MAX_ARGUMENTS:
            self._arguments.popitem(last=False)

    def recent_arguments(self, task_id: bytes) -> str | None:
        return self._arguments.get(task_id)

    def arguments(self, run: Run, index: int) -> str | None:
        task_id = run.task_id(index)
        if entry := run.pending.get(task_id):
            return entry.arguments
        failed = run.failed.get(index)
        return failed.arguments if failed else self.recent_arguments(task_id)

    def rank_of(self, task_id: str) -> int | None:
        """Return the rank of a `distributed` call's body, or of any task of a rank's actor."""
        return self.broker_tasks.rank_of(task_id)

    def settle(self, entry: Pending, outcome: Outcome) -> None:
        """Record how a task ended. Nothing changes if that has been recorded already."""
        run = entry.run
        if run.state(entry.index) not in (WAITING, RUNNING):
            return
        task_id = run.task_id(entry.index)
        self._unblock(entry, entry.blockers)
        state = CANCELLED if outcome == "cancelled" else FINISHED
        function = run.group(entry.index).spec.function
        if isinstance(outcome, Failure) and not outcome.is_success_of(function):
            state = FAILED
            run.note_failure(entry.index, outcome, entry.arguments)
        self.note_arguments(task_id, entry.arguments)
        # A generator that raises looks finished, because Ray makes the exception its last item.
        if outcome == "unverified" or (entry.is_stream and state == FINISHED):
            self._unverified += 1
        run.end(task_id, state, self._clock())
        self._running.pop(task_id, None)
        if entry.dependents:
            for dependent in entry.dependents:
                self._unblock(dependent, 1)
        entry.ref = entry.dependents = None
        if not run.pending:
            del self._busy[run.execution.serial]
        self._changed.add(run)

    def correct(self, task_id: bytes, failure: Failure) -> None:
        """Record that a task which was counted as finished had failed or been cancelled."""
        if (location := self.locate(task_id)) and location[0].state(location[1]) == FINISHED:
            run, index = location
            run.move(index, CANCELLED if failure.is_cancellation else FAILED)
            if run.state(index) == FAILED:
                run.note_failure(index, failure, self.recent_arguments(task_id))
            self._changed.add(run)

    def set_running(self, task_ids: Iterable[bytes]) -> None:
        """Record which tasks are running. Ids of unknown or ended tasks are ignored.

        An unfinished task that is no longer listed is waiting for a retry.
        """
        running = {task_id: entry for task_id in task_ids if (entry := self.find(task_id))}
        for task_id in self._running.keys() ^ running.keys():
            entry = running.get(task_id) or self._running[task_id]
            self._unblock(entry, entry.blockers)
            entry.run.move(entry.index, RUNNING if task_id in running else WAITING)
            self._changed.add(entry.run)
        self._running = running
        for run in {entry.run for entry in running.values()}:
            run.note_running(self._clock())

    def take_report(self) -> Report | None:
        """Return what has changed since the last report, or None if nothing has."""
        if not self._changed:
            return None
        dropped = self._prune()
        changed, self._changed = self._changed, set()
        runs = [run.report() for run in changed if run.execution.serial in self.runs]
        return Report(runs=runs, dropped=dropped, unverified=self._unverified)

    def _run(self, execution: CellExecution) -> Run:
        run = self.runs.get(execution.serial)
        if run is None and execution.parent:
            self._run(execution.parent)
            run = self.runs[execution.serial] = Run(execution, self._clock(), self._capacities)
        elif run is None:
            run = self.runs[execution.serial] = Run(execution, self._clock(), self._capacities)
            latest = self._latest.get(execution.cell_id)
            if latest is None or latest.execution.serial < execution.serial:
                self._latest[execution.cell_id] = run
        self._changed.add(run)
        return run

    def _unblock(self, entry: Pending, blockers: int) -> None:
        if entry.blockers:
            entry.blockers -= blockers
            if not entry.blockers:
                entry.run.group(entry.index).blocked -= 1
            self._changed.add(entry.run)

    def _prune(self) -> list[int]:
        """Drop the runs that are no longer needed, and return their serial numbers."""
        # A run with tasks is kept until its last state has been reported.
        unreported = {run.execution.serial for run in self._changed if run.size}
        dropped = runs_to_drop(self.runs.values(), {*self.pinned, *unreported})
        if dropped:
            self._latest = {id_: run for id_, run in self._latest.items() if run not in dropped}
            for actor_id, run in list(self._last_run_by_actor.items()):
                if run in dropped:
                    del self._last_run_by_actor[actor_id]
        return [self.runs.pop(run.execution.serial).execution.serial for run in dropped]
