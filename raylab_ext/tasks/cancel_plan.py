"""Work out how to cancel the tasks that a run's tasks have submitted.

Only a task's owner, the process that submitted it, can cancel it.
"""

from collections.abc import Iterator, Sequence

from ..link.messages import PlanCancel
from ..records.cancel_plan import CancelPlan, TaskCancel
from ..records.work import is_call
from .entry import RUNNING, WAITING, Entry
from .events import CancelAsked
from .runs import Run
from .table import Table


def plan_cancel(table: Table, runs: Sequence[Run], request: PlanCancel) -> CancelPlan:
    """Note the cancel in the table, and return what to ask of Ray.

    A request is repeated, since tasks can be heard of late. Without force, a running task is
    interrupted only once, so that it can clean up.
    """
    unfinished = [entry for run in runs for entry in run.nested.unfinished]
    chosen = [
        entry
        for entry in unfinished
        if entry.is_counted and _is_meant(entry, request)
        if request.force or entry.state == WAITING or entry.cancelled_at < request.pressed_at
    ]
    chosen.sort(key=lambda entry: entry.state)  # Then none starts on a worker that is freed.
    plan, by_parent = CancelPlan(), {}
    for entry in chosen:
        parent = entry.parent
        if not (parent and (entry.owner_id or entry.owner_actor_id or parent.is_driver)):
            continue  # Ray may yet tell who owns it.
        # Ray ends its process if it is asked to force an actor's call.
        force = request.force and not is_call(entry.id)
        owner = {"worker_id": entry.owner_id, "actor_id": entry.owner_actor_id}
        plan.tasks.append(TaskCancel(task_id=entry.id, force=force, **owner))
        if entry.id != request.task_id and not entry.owner_actor_id:
            is_over = parent.state > RUNNING and not is_call(parent.id)
            by_parent[parent.id] = TaskCancel(task_id=parent.id, force=force and is_over, **owner)
        if force and entry.state == RUNNING and entry.cancelled_at:
            by_parent[entry.id] = _killing(entry)  # An owner passes no force on for a dropped ref.
        if entry.state == RUNNING and entry.spec.actor_id and entry.spec.kind == "plain":
            plan.busy_actors.append(entry.spec.actor_id)
        table.apply(CancelAsked(entry.id, request.pressed_at))
    plan.parents = list(by_parent.values())
    for entry in (entry for run in runs if request.force for entry in run.running):
        if entry.outcome and _is_meant(entry, request):  # The broker has given up this call.
            plan.parents += [_killing(body) for body in entry.bodies or ()]
    if request.force and not request.task_id:
        # A worker that is creating an actor can't be asked to cancel by parent.
        owners = {entry.owner_id for entry in chosen}
        plan.actors = [e.holder.id for e in unfinished if e.holder and e.owner_id in owners]
    return plan


def _killing(entry: Entry) -> TaskCancel:
    """Ask the worker that runs a task to exit."""
    worker_id = entry.attempt.worker_id if entry.attempt else None
    return TaskCancel(task_id=entry.id, worker_id=worker_id, force=bool(worker_id))


def _is_meant(entry: Entry, request: PlanCancel) -> bool:
    """What the cell or the program submits after the button was pressed is left alone."""
    line = list(_line_of(entry))
    if request.task_id:
        return any(one.id == request.task_id for one in line)
    return line[-1].at <= request.pressed_at


def _line_of(entry: Entry | None) -> Iterator[Entry]:
    while entry and not entry.is_driver:
        yield entry
        entry = entry.parent
