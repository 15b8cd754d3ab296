"""Find the cell, the name and the rank of whatever printed some lines."""

import time
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache

from ..ray_internals.prints import Batch
from ..records.errors import RayLabError
from ..records.spec import Spec, is_own
from ..tasks.entry import RUNNING, WAITING
from ..tasks.execution import CellExecution
from ..tasks.kernel.tracker import Tracker
from ..tasks.table import Table

_DELIVERY_SECONDS = 5
"""Lines can arrive this long after their task has ended."""
_SUBMITTER_TIMEOUT = 3
_SUBMITTER_REST = 30
_REMEMBERED = 4096


class Source(NamedTuple):
    name: str
    execution: CellExecution | None = None
    task_id: str | None = None


class Sources:
    """Only the thread in which Ray delivers output uses this. It never waits for the service."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._executions: LRUCache[str, CellExecution | None] = LRUCache(_REMEMBERED)
        self._next_wait = 0.0

    def find(self, batch: Batch) -> Source:
        # For RayLab's own actors, the task has the name of the user's method.
        actor_name = "" if is_own(batch.actor_name) else batch.actor_name
        name = actor_name or batch.task_name
        with suppress(RayLabError):  # The kernel is leaving the cluster.
            if task_id := batch.marker:
                execution = self._execution(task_id)
                with self._tracker.open() as table:
                    rank = table.broker_tasks.rank_of(task_id)
                return Source(name if rank is None else f"{name} rank={rank}", execution, task_id)
            with self._tracker.open() as table:
                return Source(name, execution_by_name(table, name, time.time()))
        return Source(name)

    def _execution(self, task_id: str) -> CellExecution | None:
        execution = self._executions.get(task_id) or self._look_up(task_id)
        if not execution and task_id not in self._executions:
            if self._tracker.catch_up():
                execution = self._look_up(task_id)
            # A task can print before its submitter's event arrives. Waiting in vain is kept rare.
            now = time.monotonic()
            deadline = now + _SUBMITTER_TIMEOUT if now > self._next_wait else now
            while not execution and time.monotonic() < deadline:
                time.sleep(0.02)
                self._tracker.read_workers()
                execution = self._look_up(task_id)
            if not execution and deadline > now:
                self._next_wait = deadline + _SUBMITTER_REST
        self._executions[task_id] = execution
        return execution

    def _look_up(self, task_id: str) -> CellExecution | None:
        with self._tracker.open() as table:
            run = table.run_of(task_id)
            return run.execution.root if run else None


def execution_by_name(table: Table, name: str, now: float) -> CellExecution | None:
    """Return the one execution whose function or actor of this name can have printed just now."""
    recent = [r for r in table.runs.values() if r.pending or r.last_end > now - _DELIVERY_SECONDS]
    callers: dict[CellExecution, bool] = {}
    for run in recent:
        root = run.execution.root
        for group in run.groups:
            is_unfinished = bool(group.counts[WAITING] or group.counts[RUNNING])
            is_recent = is_unfinished or run.last_end > now - _DELIVERY_SECONDS
            if is_recent and _is_named(group.spec, name):
                callers[root] = callers.get(root, False) or is_unfinished
    if not callers:
        creators = {
            run.execution.root
            for run in table.runs.values()
            if any(actor.name == name for actor in run.actors.values())
        }
        callers = dict.fromkeys(creators, False)
    if len(callers) != 1:
        return None
    ((execution, is_unfinished),) = callers.items()
    # Otherwise a later cell's tasks may have submitted that function, or called that actor.
    is_last = all(run.execution.root.serial <= execution.serial for run in recent if run.size)
    return execution if is_unfinished or is_last else None


def _is_named(spec: Spec, name: str) -> bool:
    if spec.actor_id:
        return spec.function.rpartition(".")[0] == name
    return spec.name in (name, name.rpartition("<locals>.")[2])
