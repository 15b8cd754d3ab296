"""Keep the table up to date, from a thread of its own."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from cachetools import TTLCache, cached

from ...ray_internals import client, client_submissions, cluster_state, submissions, tasks
from ...ray_internals.libraries.actors import is_helper
from ...ray_internals.patches import Patches, optional
from ...ray_internals.submissions import Submission
from ...records.errors import RayLabError
from ...records.work import Actor, Demand, Report, WorkloadReport
from .. import events
from ..entry import Entry
from ..execution import CellExecution
from ..runs import Run
from ..table import Table
from .broker_news import BrokerNews
from .executions import CellExecutions
from .memory import Trimmer

_MIN_PAUSE = 0.1
_NODES_MAX_AGE = 10
_STOP_TIMEOUT = 4
_CATCH_UP_TIMEOUT = 10
_SMALL_BATCH = 100
_LARGE_BATCH = 1000
"""A sweep checks refs in batches, since checking all of a long queue would take quadratic time."""
_PAUSE_FACTOR = 20
"""The pause after a sweep is this many times the CPU time that the sweep took."""


class Tracker:
    """Records submissions and their outcomes in the table.

    Threads that submit tasks only append to a queue. The table itself is changed under a lock,
    by the tracker's thread or by a caller of `open`.
    """

    def __init__(
        self,
        patches: Patches,
        publish: Callable[[Report], None],
        inspect: Callable[[Table], None],
    ) -> None:
        self._publish = publish
        self.inspectors = [inspect]
        """Each is called with the table at the end of every sweep."""
        self.read_workers: Callable[[], None] = lambda: None
        """Has all that workers have sent put in the queue."""
        self._table = Table(
            capacities=cached(TTLCache(1, _NODES_MAX_AGE))(cluster_state.capacities)
        )
        self._queue: deque[Any] = deque()
        """Each item changes the table, or is a `Submitted` that is followed by its task's ref."""
        self._refs: dict[str, Any] = {}
        """Each is dropped when its task ends, so that Ray can free the result."""
        self._unchecked: dict[Run, list[Entry]] = {}
        self._trimmer = Trimmer()
        self.brokers = BrokerNews()
        self._lock = threading.RLock()
        self._wake = threading.Event()
        self._stopped = threading.Event()
        self.executions = CellExecutions(
            patches, lambda execution: self.record(events.Began(execution, time.time()))
        )
        self.execution = self.executions.current
        submissions.current = self
        if client.connection():
            client_submissions.watch(patches, self)
        else:
            submissions.watch(patches, self)
        threading.Thread(
            target=self._sweep_until_stopped, name="raylab-tracker", daemon=True
        ).start()

    def stop(self) -> None:
        """Stop tracking. After this returns, the tracker makes no call to Ray and holds no ref."""
        self.executions.close()
        submissions.current = None
        # If the cluster is unreachable, a call to it may hold the lock until Ray has shut down.
        if has_lock := self._lock.acquire(timeout=_STOP_TIMEOUT):
            self.sweep()
        self._stopped.set()
        self._wake.set()
        self._table, self._unchecked, self._refs = Table(), {}, {}
        self._queue.clear()
        self.brokers = BrokerNews()
        if has_lock:
            self._lock.release()

    @contextmanager
    def open(self) -> Iterator[Table]:
        """Lock the table, add all queued submissions and yield it. Then publish its changes."""
        with self._lock:
            if self._stopped.is_set():
                raise RayLabError("not_found", "The kernel has left the cluster.")
            self._apply_queued()
            self._read_broker_updates()
            yield self._table
            if report := self._table.take_report():
                self._publish(report)
            is_nested = self.brokers.follows_workers and self._table.busy_runs
            if self._refs or is_nested or self.brokers.awaited_echoes:
                self._wake.set()

    def enqueue(self, change: Callable[[Table], None]) -> None:
        """Have the table changed soon. Any thread may call this, and it never waits."""
        if not self._stopped.is_set():
            self._queue.append(change)
            if not self._wake.is_set():
                self._wake.set()

    def record(self, event: events.Event) -> None:
        self.enqueue(lambda table: table.apply(event))

    def wake(self) -> None:
        """Sweep soon. Any thread may call this, and it never waits."""
        self._wake.set()

    def catch_up(self) -> bool:
        """Wait until the broker has reported everything that it has created so far.

        Returns False if there is no broker.
        """
        with self.open():
            if (brokers := self.brokers).own is None:
                return False
            token = brokers.request_echo()
        deadline = time.monotonic() + _CATCH_UP_TIMEOUT
        while token in brokers.awaited_echoes and brokers.own and time.monotonic() < deadline:
            time.sleep(0.005)
            with self._lock:
                self._read_broker_updates()
        return True

    def sweep(self) -> None:
        """Ask Ray which tasks have ended, and record them."""
        with optional("follow tasks"), suppress(RayLabError), self.open() as table:
            self._unchecked = {run: self._unchecked.get(run, []) for run in table.busy_runs}
            for run, unchecked in self._unchecked.items():
                # Tasks mostly end in order, so every sweep checks the oldest ones. It also checks
                # one batch of the others, continuing where the previous sweep stopped.
                are_ending = False
                while self.settle(islice(run.pending.values(), _SMALL_BATCH)) > _SMALL_BATCH // 2:
                    are_ending = True
                if len(run.pending) > _SMALL_BATCH // 2:
                    count = _SMALL_BATCH if are_ending else _LARGE_BATCH
                    if not unchecked:
                        unchecked.extend(run.pending.values())
                    self.settle(unchecked[-count:])
                    del unchecked[-count:]
            self.settle_running()
            for inspect in self.inspectors:
                inspect(table)
            self._trimmer.note_unfinished(sum(len(run.pending) for run in table.busy_runs))

    def sweep_unless_stuck(self) -> None:
        """A call to an unreachable cluster may keep the table locked."""
        if self._lock.acquire(timeout=_STOP_TIMEOUT):
            try:
                self.sweep()
            finally:
                self._lock.release()

    def settle(self, entries: Iterable[Entry]) -> int:
        """Record which of these tasks have ended, and return how many. Call it inside `open`."""
        unfinished = [entry for entry in entries if entry.id in self._refs]
        outcomes = tasks.outcomes(self.refs(unfinished)) if unfinished else {}
        if any(
            outcome == "unverified" or unfinished[n].is_stream for n, outcome in outcomes.items()
        ):
            self.read_workers()  # Only its worker can tell whether such a task has raised.
            self._apply_queued()
        now = time.time()
        for position, outcome in outcomes.items():
            entry = unfinished[position]
            # A generator that raises looks finished, because Ray makes the exception its last item.
            is_unread = entry.is_stream and outcome == "finished"
            self._table.apply(events.Settled(entry.id, "unverified" if is_unread else outcome, now))
            del self._refs[entry.id]
        self.brokers.expect_last_reports(unfinished[position].id for position in outcomes)
        if outcomes and not self._refs:
            self._refs = {}  # An emptied dict would keep the memory of its largest size.
        self._trimmer.note_ended(len(outcomes))
        return len(outcomes)

    def settle_running(self) -> None:
        self.settle([entry for run in self._table.busy_runs for entry in run.running])

    def refs(self, entries: Iterable[Entry]) -> list[Any]:
        """The refs of those of the cell's own tasks that are unfinished. Call it inside `open`."""
        return [self._refs[entry.id] for entry in entries if entry.id in self._refs]

    def task(self, execution: CellExecution, submitted: Submission) -> None:
        spec, task_id, ref, arguments, needed, is_stream, _ = submitted
        if not (is_helper(spec.function) or self._stopped.is_set()):
            event = events.Submitted(
                task_id, execution, spec, time.time(), arguments, needed, is_stream
            )
            # A closure for each task would soon set off a garbage collection of the whole kernel.
            self._queue.extend((event, ref))
            if not self._wake.is_set():
                self._wake.set()

    def actor(self, execution: CellExecution, submitted: Submission) -> None:
        if not is_helper((spec := submitted.spec).name):
            actor = Actor(id=submitted.id, name=spec.name, demand=Demand.of(spec))
            self.record(events.Created(actor, execution.for_library(spec.library), time.time()))

    def placement_group(self, execution: CellExecution, group_id: str) -> None:
        self.enqueue(lambda _: self._add_placement_group(execution, group_id))

    def workload(
        self, execution: CellExecution, workload: WorkloadReport, cancel: Callable[[], None]
    ) -> None:
        self.enqueue(lambda table: table.set_workload(execution, workload, cancel, time.time()))

    def _read_broker_updates(self) -> None:
        with optional("follow whole-node, any-of and distributed tasks"), suppress(RayLabError):
            if reports := list(self.brokers.read(self._table.broker_tasks)):
                self._apply_queued()  # They may be about calls that are still queued.
                self._wake.set()  # Only a sweep calls the inspectors.
            for task_id, role, subject in reports:
                if role != "group":
                    self._table.apply(events.Brokered(task_id, role, subject, time.time()))
                elif (call := self._table.find(task_id)) and call.run:
                    group_id, runs_cells = subject
                    label = call.spec.function.partition(".")[0]
                    self._add_placement_group(call.run.execution, group_id, label, runs_cells)

    def _submit(self, event: events.Submitted, ref: Any, table: Table) -> None:
        table.apply(event)
        if (entry := table.find(event.task_id)) and entry.index >= 0 and entry.outcome is None:
            self._refs[event.task_id] = ref

    def _apply_queued(self) -> None:
        remaining = len(self._queue)
        # Entering `optional` for each entry would be slow, so it is entered again only on a fault.
        while remaining:
            with optional("follow tasks"):
                while remaining:
                    remaining -= 1
                    if type(change := self._queue.popleft()) is events.Submitted:
                        remaining -= 1
                        self._submit(change, self._queue.popleft(), self._table)
                    else:
                        change(self._table)

    def _add_placement_group(
        self, execution: CellExecution, group_id: str, name: str = "", runs_cells: bool = False
    ) -> None:
        if not self._table.find(group_id) and (group := tasks.placement_group(group_id)):
            if runs_cells:
                size = len(group.bundles)
                group.form, group.label = (
                    "ranks",
                    f"{size} %%ray ranks" if size > 1 else "%%ray rank",
                )
            elif name:
                group.form, group.label = "actor_group", name
            self._table.apply(events.Created(group, execution, time.time()))

    def _sweep_until_stopped(self) -> None:
        while self._wake.wait() and not self._stopped.is_set():
            self._wake.clear()
            began = time.thread_time()
            self.sweep()
            self._stopped.wait(
                min(1, max(_MIN_PAUSE, _PAUSE_FACTOR * (time.thread_time() - began)))
            )
