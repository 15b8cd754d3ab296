"""Answer the service's questions about a kernel's work. `link.messages` describes each."""

from typing import Any

from ...compat import cluster_state, tasks
from ...link import messages
from ...model.errors import RayLabError
from ...model.wire import CancelResult, ErrorGroup, Task, TaskPage, TaskState
from ...model.work import Owner, Spec
from .cancelling import cancel_cell, release
from .ledger import Ledger
from .runs import RUNNING, STATES, WAITING, Run
from .task_events import TaskEvents
from .tracker import Tracker


class Controls:
    def __init__(
        self, tracker: Tracker, job_id: str, simulated: bool, events: TaskEvents | None
    ) -> None:
        self._events = events
        self._tracker = tracker
        self._job_id = job_id
        self._simulated = simulated

    def observe(self, message: messages.Observe) -> dict[str, Owner | None]:
        running, others = message.running, message.others
        if running:
            self._tracker.on_work()
        with self._tracker.open() as ledger:
            # A task that no longer runs has most likely ended, and must not flicker to waiting.
            self._tracker.settle(ledger.running)
            broker_tasks = ledger.broker_tasks
            unlisted = self._events.unlisted(running) if self._events else []
            ledger.set_running(
                bytes.fromhex(broker_tasks.call(id_))
                for id_ in [*running, *unlisted]
                if not broker_tasks.is_support(id_)
            )
            ledger.pinned = set(message.pinned)
            for task_id, run_id in message.nested.items():
                ledger.nested[bytes.fromhex(task_id)] = run_id
            for id_ in message.gone:
                ledger.forget(id_)
            owners: dict[str, Owner | None] = {}
            for id_ in [*running, *filter(broker_tasks.is_support, others)]:
                if place := ledger.locate(bytes.fromhex(broker_tasks.call(id_))):
                    run, index = place
                    owner = Owner(
                        run_id=run.execution.serial,
                        task_id=broker_tasks.call(id_),
                        name=run.group(index).spec.name,
                        is_running=run.state(index) != WAITING,
                    )
                    # A group's actors outlive the call that created them.
                    is_alive = run.state(index) in (WAITING, RUNNING) or id_ in others
                    owners[id_] = owner if is_alive else None
            return owners

    def locate(self, message: messages.LocateTasks) -> dict[str, int]:
        with self._tracker.open() as ledger:
            runs = {task_id: ledger.run_of(bytes.fromhex(task_id)) for task_id in message.task_ids}
            return {task_id: run.execution.serial for task_id, run in runs.items() if run}

    def states(self, message: messages.GetTaskStates) -> dict[str, TaskState]:
        with self._tracker.open() as ledger:
            places = {
                task_id: ledger.locate(bytes.fromhex(task_id)) for task_id in message.task_ids
            }
            return {key: STATES[at[0].state(at[1])] for key, at in places.items() if at}

    def mark_failed(self, message: messages.MarkFailed) -> None:
        with self._tracker.open() as ledger:
            for task_id, failure in message.failures.items():
                ledger.correct(bytes.fromhex(task_id), failure)

    def cancel(self, message: messages.CancelTasks) -> CancelResult:
        with self._tracker.open() as ledger:
            _find_run(ledger, message)
        return cancel_cell(self._tracker, message)

    def end(self, message: messages.EndWork) -> None:
        tasks.end(message.endings)

    def release(self, message: messages.Release) -> None:
        id_ = message.id
        with self._tracker.open() as ledger:
            run = ledger.holder_of(id_)
            if not run:
                raise RayLabError("not_found", "This kernel has no such actor or placement group.")
            release(ledger, run, id_)

    def placement_groups(self) -> list[dict[str, Any]]:
        with self._tracker.open():  # This keeps Ray from being shut down meanwhile.
            return cluster_state.read_placement_groups()

    def tasks(self, message: messages.ListTasks) -> TaskPage:
        with self._tracker.open() as ledger:
            run = _find_run(ledger, message)
            wanted = {STATES.index(state) for state in message.states or STATES}
            indices, total = run.indices(wanted, message.offset, message.limit)
            page = [
                Task(
                    id=task_id,
                    rank=rank,
                    index=index,
                    name=run.group(index).spec.name,
                    state=state,
                    job_id=self._job_id,
                )
                for index in indices
                for rank, task_id, state in _bodies(ledger, run, index)
            ]
            return TaskPage(tasks=page, total=total)

    def errors(self, message: messages.ListErrors) -> list[ErrorGroup]:
        with self._tracker.open() as ledger:
            causes = sorted(_find_run(ledger, message).causes.values(), key=lambda c: -c.count)
            return [
                ErrorGroup(
                    cause=cause.first.cause,
                    function=cause.spec.function,
                    count=cause.count,
                    task_id=ledger.broker_tasks.body(cause.task_id.hex()),
                    traceback=cause.first.traceback,
                    hint=cause.first.hint(_gpus(ledger, cause.spec), self._simulated),
                )
                for cause in causes
            ]


def _find_run(ledger: Ledger, message: messages.AboutRun) -> Run:
    if run := ledger.runs.get(message.run_id) if message.run_id else ledger.latest(message.cell_id):
        return run
    raise RayLabError("not_found", "That cell has submitted nothing to Ray.")


def _bodies(ledger: Ledger, run: Run, index: int) -> list[tuple[int | None, str, TaskState]]:
    """The rank, if there is one, the id and the state of each task that runs a call."""
    call_id, state = run.task_id(index).hex(), STATES[run.state(index)]
    # The ranks that were still running when another failed have been stopped.
    of_running = "cancelled" if state == "failed" else state
    return [
        (rank.number, rank.task_id, of_running if rank.state == "running" else rank.state)
        for rank in ledger.broker_tasks.gang(call_id)
    ] or [(None, ledger.broker_tasks.body(call_id), state)]


def _gpus(ledger: Ledger, spec: Spec) -> float | None:
    if not spec.actor_id:
        return max(dict(one.resources).get("GPU", 0) for one in (spec, *spec.alternatives))
    creator = ledger.holder_of(spec.actor_id)
    return creator.actors[spec.actor_id].demand.resources.get("GPU", 0) if creator else None
