"""Choose which of a cell's tasks to cancel, and in which order."""

import threading
from collections.abc import Callable

from ...link.messages import CancelTasks
from ...ray_internals import tasks
from ...ray_internals.patches import optional
from ...records.wire import CancelResult
from .ledger import Ledger
from .runs import RUNNING, Pending, Run
from .tracker import Tracker

_BATCH_SIZE = 2000
"""The tracker's lock is released after this many tasks, so that the counts keep updating."""
_FRONT_SIZE = 200
"""This many of the oldest tasks may have started without the ledger knowing it yet."""


def cancel_cell(tracker: Tracker, message: CancelTasks) -> CancelResult:
    """A library stops its workload in its own way. Only force takes its tasks and actors away."""
    force = message.force
    with tracker.open() as ledger:
        runs = runs_to_cancel(ledger, message)
        stops = [run.cancel_workload for run in runs if run.cancel_workload]
        entries = [
            e for run in runs if force or not run.cancel_workload for e in run.pending.values()
        ]
        if message.task_id is not None:
            call_id = ledger.broker_tasks.call(message.task_id)
            entries = [e for e in entries if e.run.task_id(e.index).hex() == call_id]
            runs, stops = [], []
        running = [entry for entry in entries if entry.run.state(entry.index) == RUNNING]
        specs = [e.run.group(e.index).spec for e in running if not e.run.execution.library]
    for stop in stops:
        threading.Thread(target=_stop, args=[stop], name="raylab-cancel", daemon=True).start()
    ordered = _in_cancel_order(entries, set(running))
    for start in range(0, len(ordered), _BATCH_SIZE):
        with tracker.open():
            batch = ordered[start : start + _BATCH_SIZE]
            tasks.cancel([entry.ref for entry in batch if entry.ref is not None], force=force)
    if force:
        with tracker.open() as ledger:
            for run in runs:
                if run.workload and not run.workload.is_application:
                    for id_ in [*run.actors, *run.placement_groups]:
                        release(ledger, run, id_)
    actors = {spec.actor_id for spec in specs if spec.actor_id and spec.kind == "plain"}
    return CancelResult(requested=len(entries) + len(stops), actors=sorted(actors))


def runs_to_cancel(ledger: Ledger, message: CancelTasks) -> list[Run]:
    return [
        run
        for run in ledger.runs.values()
        if run.execution.cell_id == message.cell_id
        if message.run_id in (None, run.execution.root.serial)
    ]


def release(ledger: Ledger, run: Run, id_: str) -> None:
    if id_ in run.actors:
        tasks.kill_actor(id_)
    else:
        tasks.remove_placement_group(id_)
    ledger.forget(id_)


def _stop(stop: Callable[[], None]) -> None:
    with optional("cancel a library's workload"):
        stop()


def _in_cancel_order(entries: list[Pending], running: set[Pending]) -> list[Pending]:
    """Put the waiting tasks first, so that none starts on a worker that a cancel has just freed.

    Most of them go oldest first, because Ray searches its queue from the front for each one.
    """
    waiting = [entry for entry in entries if entry not in running]
    return [*waiting[_FRONT_SIZE:], *reversed(waiting[:_FRONT_SIZE]), *running]
