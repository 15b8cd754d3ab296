"""Answer the service's questions from a table. `link.messages` describes each."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..link import messages
from ..records.errors import RayLabError
from ..records.listing import Doubts
from ..records.work import Owner
from .cancel_plan import plan_cancel
from .entry import RUNNING, STATES, WAITING, Entry
from .events import Gone
from .runs import Run
from .table import Table
from .views import RunView

_MAX_DOUBTS = 1000


def answer(table: Table, job_id: str, message: messages.Message[Any]) -> Any:
    match message:
        case messages.Observe():
            return _observe(table, message)
        case messages.GetDoubts():
            return _doubts(table)
        case messages.GetCaptures():
            raised = {i: table.broker_tasks.failed_setups.get(i, i) for i in message.task_ids}
            return {id_: table.captures[by] for id_, by in raised.items() if by in table.captures}
        case messages.PlanCancel():
            roots = [run for run in runs_meant(table, message) if not run.execution.parent]
            message.task_id = message.task_id and table.broker_tasks.call(message.task_id)
            return plan_cancel(table, roots, message)
    assert isinstance(message, messages.AboutRun)
    view = RunView(table, find_run(table, message), job_id)
    match message:
        case messages.ListTasks():
            return view.page(message.states or STATES, message.offset, message.limit)
        case messages.ListStartedTasks():
            return view.started(message.limit)
        case messages.ListNumbers():
            return view.numbers()
    assert isinstance(message, messages.ListErrors)
    return view.errors(message.task_id, simulated=message.simulated)


def find_run(table: Table, message: messages.AboutRun) -> Run:
    if run := table.runs.get(message.run_id) if message.run_id else table.latest(message.cell_id):
        return run
    raise RayLabError("not_found", "That cell has submitted nothing to Ray.")


def runs_meant(table: Table, message: messages.AboutRun) -> list[Run]:
    """The runs that a cancel is for, with those that hold their workloads."""
    return [
        run
        for run in table.runs.values()
        if run.execution.cell_id == message.cell_id
        if message.run_id in (None, run.execution.root.serial)
    ]


def _observe(table: Table, message: messages.Observe) -> dict[str, Owner | None]:
    for listed in message.listed:
        table.apply(listed)
    if message.gone:
        table.apply(Gone(message.gone, message.at))
    broker_tasks, owners = table.broker_tasks, {}
    for id_ in [*message.running, *filter(broker_tasks.is_support, message.others)]:
        entry = table.find(broker_tasks.call(id_))
        if not (entry and entry.run and entry.is_counted):
            continue
        if entry.id == id_:
            is_shown = entry.state == RUNNING
        else:  # A group's actors outlive the call that created them.
            is_shown = entry.state <= RUNNING or id_ in message.others
        owner = Owner(
            run_id=entry.run.execution.serial,
            task_id=entry.id,
            name=entry.spec.name,
            is_running=entry.state != WAITING,
        )
        owners[id_] = owner if is_shown else None
    return owners


def _doubts(table: Table) -> Doubts:
    busy = table.busy_runs
    nested = [entry for run in busy for entry in run.nested.unfinished]
    failed = (e for r in table.runs.values() for e in [*r.revisable.values(), *r.nested.failed])
    running = (body for run in busy for entry in run.running for body in entry.bodies or [entry])
    return Doubts(
        unfinished=_first(iter([*running, *(e for e in nested if e.state == WAITING)])),
        undescribed=_first(_undescribed(nested)),
        unexplained=[entry.id for entry in failed if entry.is_unexplained],
        owners=list({entry.owner_id for entry in nested if entry.owner_id}),
    )


def _undescribed(unfinished: list[Entry]) -> Iterator[Entry]:
    """One task's needs stand for those of its function, but each task has an owner of its own."""
    described = {e.spec.function for e in unfinished if e.state == WAITING if not e.spec.is_unknown}
    for entry in unfinished:
        has_needs = entry.state == WAITING and (entry.holder or not entry.spec.actor_id)
        is_owned = (
            entry.owner_id or entry.owner_actor_id or (entry.parent and entry.parent.is_driver)
        )
        if (has_needs and entry.spec.function not in described) or not is_owned:
            described.add(entry.spec.function)
            yield entry


def _first(entries: Iterator[Entry]) -> list[str]:
    return [entry.id for entry in islice(entries, _MAX_DOUBTS)]
