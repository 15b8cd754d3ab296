"""The exact count of what a kernel submitted, by cell.

Ray's own totals are wrong past 10,000 tasks and know nothing of cells, so the kernel keeps them.
The ledger does no I/O and is not thread-safe.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cachetools import FIFOCache

from ...model.failures import Failure, Outcome
from ...model.work import Actor, PlacementGroup, Report, Spec
from .broker_tasks import BrokerTaskMap
from .executions import CellExecution
from .runs import CANCELLED, FAILED, FINISHED, RUNNING, WAITING, Pending, Run

MAX_RUNS = 1000
"""Beyond this, the oldest runs that have nothing alive are forgotten."""
_MAX_CALLED_ACTORS = 10_000
_ACTOR_ID = slice(8, None)  # Where an actor's id sits in the ids of its tasks.
_CREATION = b"\xff" * 8


class Ledger:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.runs: dict[int, Run] = {}
        self.parts = BrokerTaskMap()
        self._clock = clock
        self._busy: dict[int, Run] = {}
        self._latest: dict[str, Run] = {}
        self._running: dict[bytes, Pending] = {}
        self._actor_users: FIFOCache[bytes, Run] = FIFOCache(_MAX_CALLED_ACTORS)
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
        """A cell starts. If it had a count, that starts again, even if nothing is submitted."""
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
    ) -> None:
        run = self._run(execution)
        entry = run.add(spec, task_id, ref, is_stream)
        self._busy[execution.serial] = run
        if spec.actor_id:
            self._actor_users[task_id[_ACTOR_ID]] = run
        for dependency in dependencies:
            # What a generator has yielded is ready while its task still runs.
            if (source := self.find(dependency)) and not source.is_stream:
                if source.dependents is None:
                    source.dependents = []
                source.dependents.append(entry)
                entry.blockers += 1
        run.group(entry.index).blocked += entry.blockers > 0

    def add_actor(self, execution: CellExecution, actor: Actor) -> None:
        if not self.holder_of(actor.id):
            run = self._run(execution)
            run.actors[actor.id] = actor
            self._actor_users[bytes.fromhex(actor.id)] = run

    def add_placement_group(self, execution: CellExecution, group: PlacementGroup) -> None:
        if not self.holder_of(group.id):
            self._run(execution).placement_groups[group.id] = group

    def holder_of(self, id_: str) -> Run | None:
        """The run that created an actor or a placement group."""
        runs = self.runs.values()
        return next((r for r in runs if id_ in r.actors or id_ in r.placement_groups), None)

    def forget(self, id_: str) -> None:
        """An actor or a placement group is gone."""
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
        """The run and index of any task, ended or not."""
        if entry := self.find(task_id):
            return entry.run, entry.index
        for run in reversed(self.runs.values()):
            if (index := run.index(task_id)) is not None:
                return run, index
        return None

    def run_of(self, task_id: bytes) -> Run | None:
        """Like `locate`, but an actor's constructor stands for the run that last used the actor.

        Ray names the constructor as the parent of what an async or threaded actor submits.
        """
        if task_id.startswith(_CREATION):
            return self._actor_users.get(task_id[_ACTOR_ID])
        place = self.locate(bytes.fromhex(self.parts.call(task_id.hex())))
        return place[0] if place else None

    def settle(self, entry: Pending, outcome: Outcome) -> None:
        run = entry.run
        if run.state(entry.index) not in (WAITING, RUNNING):
            return
        task_id = run.task_id(entry.index)
        self._unblock(entry, entry.blockers)
        state = CANCELLED if outcome == "cancelled" else FINISHED
        function = run.group(entry.index).spec.function
        if isinstance(outcome, Failure) and not outcome.is_success_of(function):
            state = FAILED
            run.note_failure(entry.index, outcome)
        # A generator's exception is its last item, and its task looks finished.
        self._unverified += outcome == "unverified" or (entry.is_stream and state == FINISHED)
        run.end(task_id, state, self._clock())
        self._running.pop(task_id, None)
        for dependent in entry.dependents or ():
            self._unblock(dependent, 1)
        entry.ref = entry.dependents = None
        if not run.pending:
            del self._busy[run.execution.serial]
        self._changed.add(run)

    def correct(self, task_id: bytes, failure: Failure) -> None:
        """A task that was counted as finished turns out to have failed."""
        if (place := self.locate(task_id)) and place[0].state(place[1]) == FINISHED:
            run, index = place
            run.move(index, CANCELLED if failure.is_cancellation else FAILED)
            if run.state(index) == FAILED:
                run.note_failure(index, failure)
            self._changed.add(run)

    def set_running(self, task_ids: Iterable[bytes]) -> None:
        """Ids that aren't of unfinished tasks are ignored. One that stops running is retrying."""
        now = {task_id: entry for task_id in task_ids if (entry := self.find(task_id))}
        for task_id in self._running.keys() ^ now.keys():
            entry = now.get(task_id) or self._running[task_id]
            self._unblock(entry, entry.blockers)
            entry.run.move(entry.index, RUNNING if task_id in now else WAITING)
            self._changed.add(entry.run)
        self._running = now
        for run in {entry.run for entry in now.values()}:
            run.note_running(self._clock())

    def take_report(self) -> Report | None:
        """What changed since the last report."""
        if not self._changed:
            return None
        dropped = self._prune()
        changed, self._changed = self._changed, set()
        runs = [run.report() for run in changed if run.execution.serial in self.runs]
        return Report(runs=runs, dropped=dropped, unverified=self._unverified)

    def _run(self, execution: CellExecution) -> Run:
        run = self.runs.get(execution.serial)
        if run is None:
            run = self.runs[execution.serial] = Run(execution, self._clock())
            latest = self._latest.get(execution.cell_id)
            if latest is None or latest.execution.serial < execution.serial:
                self._latest[execution.cell_id] = run
        self._changed.add(run)
        return run

    def _unblock(self, entry: Pending, blockers: int) -> None:
        if entry.blockers:
            entry.blockers -= blockers
            entry.run.group(entry.index).blocked -= not entry.blockers
            self._changed.add(entry.run)

    def _prune(self) -> list[int]:
        """Drop the runs that have nothing alive and are superseded, or too many."""
        spent = [run for run in self.runs.values() if not run.is_alive]
        dropped = {run for run in spent if self._latest[run.execution.cell_id] is not run}
        needed = {run.execution.cell_id for run in self.runs.values() if run.is_alive}
        spare = [run for run in spent if run not in dropped and run.execution.cell_id not in needed]
        excess = spare[: max(0, len(self.runs) - len(dropped) - MAX_RUNS)]
        for run in excess:
            del self._latest[run.execution.cell_id]
        gone = {*dropped, *excess}
        if gone:
            for actor_id, run in list(self._actor_users.items()):
                if run in gone:
                    del self._actor_users[actor_id]
        return [self.runs.pop(run.execution.serial).execution.serial for run in gone]
