"""Choose which of a cell's tasks to cancel, and in which order."""

import threading
import time
from collections.abc import Callable

from ...link.messages import CancelTasks
from ...ray_internals import brokered, tasks
from ...ray_internals.patches import optional
from ...records.wire import CancelResult
from ..answers import runs_meant
from ..entry import RUNNING, Entry
from ..events import Gone
from ..runs import Run
from ..table import Table
from .tracker import Tracker

_BATCH_SIZE = 2000
"""The tracker's lock is released after this many tasks, so that the counts keep updating."""
_FRONT_SIZE = 200
"""This many of the oldest tasks may have started without the table knowing it yet."""


def cancel_cell(tracker: Tracker, message: CancelTasks) -> CancelResult:
    """A library stops its workload in its own way. Only force takes its tasks and actors away."""
    force = message.force
    with tracker.open() as table:
        runs = runs_meant(table, message)
        stops = [run.cancel_workload for run in runs if run.cancel_workload]
        entries = [
            e for run in runs if force or not run.cancel_workload for e in run.pending.values()
        ]
        if message.task_id is not None:
            call_id = table.broker_tasks.call(message.task_id)
            entries = [e for e in entries if e.id == call_id]
            runs, stops = [], []
        running = [entry for entry in entries if entry.state == RUNNING]
        specs = [e.spec for e in running if e.run and not e.run.execution.library]
        ranks = (rank for entry in running for rank in table.broker_tasks.gang(entry.id)[:1])
        groups = {found[0].id for r in ranks if (found := table.group_of(r.actor_id or ""))}
    for stop in stops:
        threading.Thread(target=_stop, args=[stop], name="raylab-cancel", daemon=True).start()
    ordered = _in_cancel_order(entries, set(running))
    for start in range(0, len(ordered), _BATCH_SIZE):
        with tracker.open():
            batch = ordered[start : start + _BATCH_SIZE]
            # Ray's own cancel would end such a call at once, and leave nothing to stop by force.
            lasting = set(filter(_has_lasting_workers, batch))
            tasks.cancel(tracker.refs(e for e in batch if e not in lasting), force=force)
            brokered.send_cancels(tracker.refs(lasting), force=force)
    if force:
        with tracker.open() as table:
            for run in runs:
                if run.workload and not run.workload.is_application:
                    for id_ in [*run.actors, *run.placement_groups]:
                        release(table, run, id_)
    actors = {spec.actor_id for spec in specs if spec.actor_id and spec.kind == "plain"}
    return CancelResult(requested=len(entries) + len(stops), actors=sorted(actors | groups))


def release(table: Table, run: Run, id_: str) -> None:
    if id_ in run.actors and run.actors[id_].loaded:
        brokered.release_loaded(id_)
    elif id_ in run.actors:
        tasks.kill_actor(id_)
    else:
        tasks.remove_placement_group(id_)
    table.apply(Gone([id_], time.time()))


def _has_lasting_workers(entry: Entry) -> bool:
    """Whether it is a call on a group of actors, or a running call on a loaded worker."""
    spec = entry.spec
    return bool(spec.actor_id if spec.kind == "gang" else spec.setup and entry.state == RUNNING)


def _stop(stop: Callable[[], None]) -> None:
    with optional("cancel a library's workload"):
        stop()


def _in_cancel_order(entries: list[Entry], running: set[Entry]) -> list[Entry]:
    """Put the waiting tasks first, so that none starts on a worker that a cancel has just freed.

    Most of them go oldest first, because Ray searches its queue from the front for each one.
    """
    waiting = [entry for entry in entries if entry not in running]
    return [*waiting[_FRONT_SIZE:], *reversed(waiting[:_FRONT_SIZE]), *running]
