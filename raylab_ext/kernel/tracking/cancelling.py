"""Choose which of a cell's tasks to cancel, and in which order."""

from ...compat import tasks
from ...model.wire import CancelResult
from .runs import RUNNING, Pending
from .tracker import Tracker

_BATCH_SIZE = 2000
"""The tracker's lock is released after this many tasks, so that the counts keep updating."""
_FRONT_SIZE = 200
"""This many of the oldest tasks may have started without the ledger knowing it yet."""


def cancel_cell(
    tracker: Tracker, cell_id: str, task_id: str | None, *, force: bool
) -> CancelResult:
    """Cancel the unfinished tasks of all the cell's runs, or only the one with `task_id`."""
    with tracker.open() as ledger:
        entries = [
            entry
            for run in ledger.busy_runs
            if run.execution.cell_id == cell_id
            for entry in run.pending.values()
        ]
        if task_id is not None:
            call_id = ledger.broker_tasks.call(task_id)
            entries = [e for e in entries if e.run.task_id(e.index).hex() == call_id]
        running = [entry for entry in entries if entry.run.state(entry.index) == RUNNING]
        specs = [entry.run.group(entry.index).spec for entry in running]
    ordered = _in_cancel_order(entries, set(running))
    for start in range(0, len(ordered), _BATCH_SIZE):
        with tracker.open():
            batch = ordered[start : start + _BATCH_SIZE]
            tasks.cancel([entry.ref for entry in batch if entry.ref is not None], force=force)
    actors = {spec.actor_id for spec in specs if spec.actor_id and spec.kind == "plain"}
    return CancelResult(requested=len(entries), actors=sorted(actors))


def _in_cancel_order(entries: list[Pending], running: set[Pending]) -> list[Pending]:
    """Put the waiting tasks first, so that none starts on a worker that a cancel has just freed.

    Most of them go oldest first, because Ray searches its queue from the front for each one.
    """
    waiting = [entry for entry in entries if entry not in running]
    return [*waiting[_FRONT_SIZE:], *reversed(waiting[:_FRONT_SIZE]), *running]
