"""Hold every task, actor and placement group of one driver, by the cell that caused it.

Ray's own totals are wrong past 10,000 tasks and know nothing of cells, so RayLab keeps them. The
table does no I/O, has no clock, and is not thread-safe.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from typing import Any

from cachetools import FIFOCache

from ..failures.causes import Capture, Failure, outcome_of
from ..failures.memory import LOW_ON_MEMORY
from ..records.listing import Listed, Stage
from ..records.old_code import OldCode
from ..records.spec import Spec, creation_task_id
from ..records.work import (
    Actor,
    Amounts,
    Demand,
    PlacementGroup,
    Report,
    WorkloadReport,
    actor_created_by,
)
from . import events
from .broker_tasks import BrokerTaskMap
from .entry import UNSEEN, Entry
from .execution import CellExecution
from .retention import MAX_RUNS, runs_to_drop
from .runs import Run
from .tree import KEPT_IDS, Tree

_KEPT_EVENTS = 10_000
_MAX_CAPTURED = 2**24
"""The total size of the latest failures' tracebacks and variables, in characters."""
_LAST_FRAME = 1000
_MAX_KILLS = 20
_RUNS_PER_REPORT = 50
"""Pruning goes through all runs, so with more than this it is done for only some reports."""


class Table:
    def __init__(self, capacities: Callable[[], Sequence[Amounts]] = tuple) -> None:
        """`capacities` gives the totals of each kind of node."""
        self.runs: dict[int, Run] = {}
        self.broker_tasks = BrokerTaskMap()
        self.captures: FIFOCache[str, Capture] = FIFOCache(_MAX_CAPTURED, getsizeof=_size)
        """What workers have told of the latest exceptions, by task id."""
        self.memory_kills = deque[tuple[Entry | None, str]](maxlen=_MAX_KILLS)
        """Ray's messages about tasks that it has killed. Whoever explains them takes them out."""
        self.submissions = 0
        """How many tasks and actors have been added."""
        self._capacities = capacities
        self._tree = Tree(self.runs)
        self._latest_calls = OrderedDict[str, Entry]()
        """The latest call that a cell has made on each actor."""
        self._latest_runs: dict[str, Run] = {}
        self._unpruned_reports = 0
        self._log: deque[events.Event] = deque(maxlen=_KEPT_EVENTS)

    def apply(self, event: events.Event) -> None:
        self._log.append(event)
        _HANDLERS[type(event)](self, event)

    def story(self, task_id: str) -> list[events.Event]:
        """Return what has led to a task's state, as far as it is among the latest events."""
        entry = self._tree.entries.get(task_id) or Entry(task_id, 0)
        ids = {task_id, *(body.id for body in entry.bodies or ())}
        deaths = {entry.owner_id, entry.owner_actor_id, entry.attempt and entry.attempt.worker_id}
        return [
            event
            for event in self._log
            if getattr(event, "task_id", None) in ids
            or (isinstance(event, events.Gone) and not deaths.isdisjoint(event.ids))
        ]

    def take_report(self) -> Report | None:
        """Return the runs that have changed since the last report, or None if none has."""
        if not self._tree.changed:
            return None
        dropped = self._prune()
        changed, self._tree.changed = self._tree.changed, set()
        runs = [run.report() for run in changed if run.execution.serial in self.runs]
        return Report(runs=runs, dropped=dropped)

    @property
    def busy_runs(self) -> list[Run]:
        """The runs that have unfinished tasks, nested ones included."""
        self._tree.busy = {
            run: None for run in self._tree.busy if run.pending or run.nested.unfinished
        }
        return list(self._tree.busy)

    def latest(self, cell_id: str) -> Run | None:
        return self._latest_runs.get(cell_id)

    def find(self, task_id: str) -> Entry | None:
        """Return a task's entry, unless it ended long ago."""
        return self._tree.entries.get(task_id)

    def run_of(self, task_id: str) -> Run | None:
        """Return the run that a task belongs to or descends from."""
        return self._kept_run(self._tree.recall(task_id))

    def latest_caller(self, actor_id: str | None) -> Run | None:
        return self._kept_run(self._latest_calls.get(actor_id or ""))

    def holder_of(self, id_: str) -> Run | None:
        """Return the run whose cell itself created this actor or placement group."""
        entry = self._tree.find_holder(id_)
        run = entry.run if entry else None
        return run if run and (id_ in run.actors or id_ in run.placement_groups) else None

    def group_of(self, actor_id: str) -> tuple[PlacementGroup, Run] | None:
        """Return the group of actors that this actor is a rank of, and the run that created it."""
        if self.broker_tasks.is_support(actor_id):
            creation = self.broker_tasks.call(actor_id)
            for run in self.runs.values():
                for group in run.placement_groups.values():
                    if self.broker_tasks.call(group.id) == creation:
                        return group, run
        return None

    def set_workload(
        self,
        execution: CellExecution,
        workload: WorkloadReport,
        cancel: Callable[[], None],
        at: float,
    ) -> None:
        self._run(execution, at).set_workload(workload, cancel, at)

    def set_old_code(self, run: Run, facts: list[OldCode]) -> None:
        if facts != run.old_code:
            run.old_code = facts
            self._tree.changed.add(run)

    def note_change(self, run: Run) -> None:
        """Have a run reported again, after one of the fields that inspectors fill has been set."""
        self._tree.changed.add(run)

    # Each of these adds one event's facts to an entry, and then has its state worked out again.

    def _began(self, event: events.Began) -> None:
        if event.execution.cell_id in self._latest_runs:
            self._run(event.execution, event.at)

    def _submitted(self, event: events.Submitted) -> None:
        is_new = event.task_id not in self._tree.entries
        entry, spec = self._tree.entry(event.task_id, event.at), event.spec
        if entry.is_witnessed:
            return
        run = self._run(event.execution.for_library(spec.library), event.at)
        if entry.parent:
            self._tree.set_parent(entry, None, event.at)
        entry.spec, entry.arguments, entry.is_stream = spec, event.arguments, event.is_stream
        entry.is_witnessed, entry.at = True, event.at
        self.submissions += 1
        if spec.actor_id:
            self._latest_calls[spec.actor_id] = entry
            if len(self._latest_calls) > KEPT_IDS:
                self._latest_calls.popitem(last=False)
        if not spec.is_hidden:
            run.add(entry)
            self._tree.busy[run] = None
        if event.dependencies:
            self._tree.block(entry, event.dependencies, run)
        if is_new and not spec.is_hidden:
            entry.run = run  # Nothing else is known of it, so it waits.
        else:
            self._tree.place(entry, run, event.at)

    def _created(self, event: events.Created) -> None:
        holder = event.holder
        is_actor = isinstance(holder, Actor)
        entry = self._tree.entry(creation_task_id(holder.id) if is_actor else holder.id, event.at)
        if entry.is_witnessed:
            return
        self._tree.set_parent(entry, None, event.at)
        if isinstance(holder, Actor):
            name = f"{holder.name}.__init__"
            resources = tuple(holder.demand.resources.items())
            entry.spec = Spec(name, name, resources, actor_id=holder.id)
        entry.holder, entry.is_witnessed, entry.at = holder, True, event.at
        self.submissions += is_actor
        self._tree.place(entry, self._run(event.execution, event.at), event.at)

    def _settled(self, event: events.Settled) -> None:
        if isinstance(event.outcome, Failure):  # Its text could fill the memory.
            self._log[-1] = event._replace(outcome=Failure(event.outcome.kind, ""))
        entry = self._tree.entry(event.task_id, event.at)
        if entry.outcome is None:
            entry.outcome = event.outcome
            if isinstance(event.outcome, Failure) and LOW_ON_MEMORY in event.outcome.text:
                self.memory_kills.append((entry, event.outcome.text))
            self._tree.update(entry, event.at)

    def _brokered(self, event: events.Brokered) -> None:
        call = self._tree.parent_entry(event.task_id, event.at)
        role, subject = event.role, event.subject
        if role == "worker":
            self._loaded_worker(event, self._kept_run(call))
        elif role == "setup":
            self._hide(self._tree.entry(subject, event.at), call, event.at)
        elif role == "call":
            call.spec, call.arguments = subject
        elif role == "ended":
            if call.index < 0 and call.outcome is None:  # The driver reads its own calls' results.
                call.outcome = outcome_of(*subject)
        else:
            self.broker_tasks.record(call.id, role, subject)
        if role in ("support", "body", "ranks"):
            ids = [id_ for id_, _ in subject] if role == "ranks" else [subject]
            # Support may also be an actor or a placement group, whose ids are shorter.
            entries = [self._tree.entry(id_, event.at) for id_ in ids if len(id_) == len(call.id)]
            call.bodies = [] if role == "support" else entries  # Support begins a new attempt.
            for entry in entries:
                self._hide(entry, call, event.at)
        self._tree.update(call, event.at)

    def _hide(self, entry: Entry, call: Entry, at: float) -> None:
        """What the broker runs for a call is shown as that call."""
        entry.spec, entry.is_witnessed = UNSEEN, True
        self._tree.set_parent(entry, call, at)

    def _loaded_worker(self, event: events.Brokered, run: Run | None) -> None:
        """A loaded worker belongs to the run whose call it took last."""
        (id_, name, state), at = event.subject, event.at
        entry = self._tree.entry(creation_task_id(id_), at)
        if state == "ended":
            self._departed(events.Gone([id_], at))
            return
        holder = Actor(id=id_, name=name, demand=Demand(), state="alive", loaded=state)
        if run and (holder != entry.holder or run is not entry.run):
            if entry.parent:
                self._tree.set_parent(entry, None, at)
            entry.spec, entry.holder, entry.is_witnessed = UNSEEN, holder, True
            self._tree.place(entry, run, at)

    def _reused(self, event: events.Reused) -> None:
        self._run(event.execution, event.at).reuse(event.name, event.at, is_task=event.is_task)

    def _cache_noted(self, event: events.CacheNoted) -> None:
        self._run(event.execution, event.at).note_cache(event.note)

    def _cancel_asked(self, event: events.CancelAsked) -> None:
        entry = self._tree.entry(event.task_id, event.at)
        entry.cancelled_at = max(entry.cancelled_at, event.at)
        self._tree.update(entry, event.at)

    def _spawned(self, event: events.Spawned) -> None:
        entry = self._tree.entry(event.task_id, event.at)
        if entry.is_witnessed:
            return
        entry.is_witnessed, entry.arguments, entry.retries = True, event.arguments, event.retries
        entry.owner_id, entry.owner_actor_id = event.owner_id, None
        self.submissions += 1
        if event.spec is not UNSEEN:  # The broker describes the calls on it.
            self._describe(entry, event.spec)
        self._tree.block(entry, event.dependencies, None)
        self._tree.set_parent(entry, self._tree.parent_entry(event.parent_id, event.at), event.at)

    def _reserved(self, event: events.Reserved) -> None:
        entry = self._tree.entry(event.group.id, event.at)
        if not entry.is_witnessed:
            entry.holder, entry.is_witnessed = event.group, True
            self._tree.set_parent(
                entry, self._tree.parent_entry(event.parent_id, event.at), event.at
            )

    def _started(self, event: events.Started) -> None:
        entry = self._tree.entry(event.task_id, event.at)
        attempt = entry.attempt_numbered(event.attempt)
        attempt.has_started, attempt.started_at = True, event.at
        attempt.worker_id, attempt.node_id, attempt.pid = event.worker_id, event.node_id, event.pid
        self._tree.update(entry, event.at)

    def _raised(self, event: events.Raised) -> None:
        self._log.pop()  # The `Stopped` that follows tells the story in fewer bytes.
        entry = self._tree.doubted_entry(event.task_id, event.at)
        attempt, text = entry.attempt_numbered(event.attempt), event.capture.traceback
        if attempt is entry.attempt:
            self.captures[entry.id] = event.capture
            attempt.traceback = text[max(0, text.rfind('\n  File "')) :][:_LAST_FRAME]

    def _stopped(self, event: events.Stopped) -> None:
        find = self._tree.doubted_entry if event.error or event.attempt else self._tree.entry
        entry = find(event.task_id, event.at)
        attempt = entry.attempt_numbered(event.attempt)
        attempt.has_started, attempt.has_stopped, attempt.error = True, True, event.error
        attempt.stopped_at = event.stopped_at
        self._tree.update(entry, event.at)

    def _measured(self, event: events.Measured) -> None:
        entry = self._tree.entry(event.task_id, event.at)
        attempt = entry.attempt_numbered(event.attempt)
        attempt.peak_memory = max(attempt.peak_memory, event.peak_memory or 0)
        attempt.peak_gpu_memory = max(attempt.peak_gpu_memory, event.peak_gpu_memory or 0)
        if not entry.run:  # It is then forgotten in time.
            self._tree.update(entry, event.at)

    def _listed(self, event: Listed) -> None:
        find = self._tree.doubted_entry if event.stage == Stage.FAILED else self._tree.entry
        entry = find(event.task_id, event.at)
        attempt = entry.attempt_numbered(event.attempt)
        attempt.stage, attempt.listed_at = max(attempt.stage, event.stage), event.at
        attempt.has_started |= event.stage in (Stage.RUNNING, Stage.OVER)
        attempt.worker_id = attempt.worker_id or event.worker_id
        attempt.node_id, attempt.pid = attempt.node_id or event.node_id, attempt.pid or event.pid
        attempt.error_type = attempt.error_type or event.error_type
        if event.error_message is not None:
            attempt.error_message = event.error_message
            if entry.index < 0 and LOW_ON_MEMORY in event.error_message:
                self.memory_kills.append((entry, event.error_message))
        if not entry.is_witnessed and event.spec and event.parent_id:
            if entry.spec.is_unknown:
                self._describe(entry, event.spec)
            entry.owner_id = entry.owner_id or event.owner_id
            if not entry.parent:
                # Ray names the constructor as the parent of all that an async or threaded actor
                # submits, whichever call submitted it.
                entry.owner_actor_id = actor_created_by(event.parent_id)
                parent = self._latest_calls.get(entry.owner_actor_id or "")
                parent = parent or self._tree.parent_entry(event.parent_id, event.at)
                self._tree.set_parent(entry, parent, event.at)
        self._tree.update(entry, event.at)

    def _departed(self, event: events.Gone) -> None:
        self._tree.gone.update(dict.fromkeys(event.ids, True))
        holders = map(self._tree.find_holder, event.ids)
        live = (e for run in self.busy_runs for e in [*run.running, *run.nested.unfinished])
        for entry in [*filter(None, holders), *live]:
            self._tree.update(entry, event.at)

    def _describe(self, entry: Entry, spec: Spec) -> None:
        entry.spec = spec
        if actor_id := actor_created_by(entry.id):
            name = spec.function.removesuffix(".__init__")
            entry.holder = Actor(id=actor_id, name=name, demand=Demand.of(spec))

    # Runs

    def _run(self, execution: CellExecution, at: float) -> Run:
        if (run := self.runs.get(execution.serial)) is None:
            if execution.parent:
                self._run(execution.parent, at)
            run = self.runs[execution.serial] = Run(execution, at, self._capacities)
            latest = self._latest_runs.get(execution.cell_id)
            if not execution.parent and not (latest and latest.execution.serial > execution.serial):
                self._latest_runs[execution.cell_id] = run
        self._tree.changed.add(run)
        return run

    def _kept_run(self, entry: Entry | None) -> Run | None:
        return self.runs.get(entry.run.execution.serial) if entry and entry.run else None

    def _prune(self) -> list[int]:
        """Drop the runs that are no longer needed, and return their serial numbers."""
        self._unpruned_reports += 1
        is_due = self._unpruned_reports * _RUNS_PER_REPORT >= len(self.runs)
        if not is_due and len(self._latest_runs) <= MAX_RUNS:
            return []
        self._unpruned_reports = 0
        # A run with tasks is kept until its last state has been reported.
        dropped = runs_to_drop(
            self.runs.values(), {run for run in self._tree.changed if run.size or run.reused}
        )
        for run in dropped:
            del self.runs[run.execution.serial]
            if self._latest_runs.get(run.execution.cell_id) is run:
                del self._latest_runs[run.execution.cell_id]
        return [run.execution.serial for run in dropped]


_HANDLERS: dict[type, Callable[[Table, Any], None]] = {
    events.Began: Table._began,
    events.Submitted: Table._submitted,
    events.Created: Table._created,
    events.Settled: Table._settled,
    events.Brokered: Table._brokered,
    events.Reused: Table._reused,
    events.CacheNoted: Table._cache_noted,
    events.CancelAsked: Table._cancel_asked,
    events.Spawned: Table._spawned,
    events.Reserved: Table._reserved,
    events.Started: Table._started,
    events.Raised: Table._raised,
    events.Stopped: Table._stopped,
    events.Measured: Table._measured,
    events.Gone: Table._departed,
    Listed: Table._listed,
}


def _size(capture: Capture) -> int:
    return len(capture.traceback) + sum(map(len, capture.variables.values()))
