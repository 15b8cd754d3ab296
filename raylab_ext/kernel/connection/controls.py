"""Answer the service's questions about a kernel's work. `link.messages` describes each."""

from typing import Any

from ...debugging.kernel.pauses import Pauses
from ...failures.causes import Capture
from ...link import messages
from ...ray_internals import cluster_state, tasks
from ...records.errors import RayLabError
from ...records.wire import CancelResult, ErrorGroup, Prompt, TaskPage, TaskState
from ...records.work import Owner
from ...tasks.kernel.cancelling import cancel_cell, release, runs_to_cancel
from ...tasks.kernel.ledger import Ledger
from ...tasks.kernel.listing import TaskListing
from ...tasks.kernel.runs import RUNNING, STATES, WAITING, Run
from ...tasks.kernel.task_events import TaskEvents
from ...tasks.kernel.tracker import Tracker


class Controls:
    def __init__(
        self, tracker: Tracker, job_id: str, simulated: bool, events: TaskEvents, pauses: Pauses
    ) -> None:
        self._events, self._pauses = events, pauses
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
            unlisted = self._events.unlisted(running)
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
        result = cancel_cell(self._tracker, message)
        with self._tracker.open() as ledger:
            self._pauses.cancel(runs_to_cancel(ledger, message), message.task_id)
        return result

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
            listing = TaskListing(ledger, run, self._job_id)
            return listing.page(*run.indices(wanted, message.offset, message.limit))

    def started(self, message: messages.ListStartedTasks) -> TaskPage:
        with self._tracker.open() as ledger:
            run = _find_run(ledger, message)
            return TaskListing(ledger, run, self._job_id).page(*run.started(message.limit))

    def errors(self, message: messages.ListErrors) -> list[ErrorGroup]:
        with self._tracker.open() as ledger:
            listing = TaskListing(ledger, _find_run(ledger, message), self._job_id)
            return listing.errors(message.task_id, simulated=self._simulated)

    def arguments(self, message: messages.GetArguments) -> dict[str, str]:
        captures = self.captures(messages.GetCaptures(task_ids=message.task_ids))
        with self._tracker.open() as ledger:
            found = {id_: ledger.recent_arguments(bytes.fromhex(id_)) for id_ in message.task_ids}
        found |= {id_: capture.arguments for id_, capture in captures.items() if not found[id_]}
        return {id_: arguments for id_, arguments in found.items() if arguments is not None}

    def captures(self, message: messages.GetCaptures) -> dict[str, Capture]:
        (events := self._events).channel.read()
        with self._tracker.open() as ledger:
            events.read(ledger)
            return {id_: capture for id_ in message.task_ids if (capture := events.capture(id_))}

    def prompt(self, message: messages.ReadPrompt) -> Prompt:
        return self._pauses.read(message.pause_id)

    def enter(self, message: messages.EnterCommand) -> None:
        self._pauses.enter(message.pause_id, message.command)


def _find_run(ledger: Ledger, message: messages.AboutRun) -> Run:
    if run := ledger.runs.get(message.run_id) if message.run_id else ledger.latest(message.cell_id):
        return run
    raise RayLabError("not_found", "That cell has submitted nothing to Ray.")
