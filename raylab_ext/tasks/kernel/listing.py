"""List a run's tasks and errors as records."""

from collections.abc import Iterable

from ...failures.groups import ErrorGroups
from ...records.wire import ErrorGroup, Task, TaskPage
from ...records.work import Spec
from .broker_tasks import Rank
from .ledger import Ledger
from .runs import STATES, Run


class TaskListing:
    """Use it inside `Tracker.open`."""

    def __init__(self, ledger: Ledger, run: Run, job_id: str) -> None:
        self._ledger, self._run, self._job_id = ledger, run, job_id

    def page(self, indices: Iterable[int], total: int) -> TaskPage:
        """A `distributed` call has an entry for each rank."""
        tasks = []
        for index in indices:
            task = self._task(index)
            tasks += [_of_rank(task, rank) for rank in self._ranks(index)] or [task]
        return TaskPage(tasks=tasks, total=total)

    def errors(self, task_id: str | None, *, simulated: bool) -> list[ErrorGroup]:
        run = self._run
        groups = run.errors if task_id is None else self._own_error(task_id)
        records = groups.records(
            self._task,
            lambda index, failure: failure.hint(self._gpus(run.group(index).spec), simulated),
        )
        positions = {self._task(index).id: run.position(index) for index in groups.first_tasks}
        for record in records:
            record.position = positions[record.task_id]
            record.task_id = task_id or record.task_id
        return records

    def _own_error(self, task_id: str) -> ErrorGroups[int]:
        groups, run = ErrorGroups[int](), self._run
        index = run.index(bytes.fromhex(self._ledger.broker_tasks.call(task_id)))
        if index is not None:
            of_ranks = (rank.failure for rank in self._ranks(index) if rank.task_id == task_id)
            failed = run.failed.get(index)
            if failure := next(of_ranks, failed.failure if failed else None):
                groups.add(run.group(index).spec.function, failure, index)
        return groups

    def _task(self, index: int) -> Task:
        run, broker_tasks = self._run, self._ledger.broker_tasks
        body = broker_tasks.body(run.task_id(index).hex())
        failed = run.failed.get(index)
        return Task(
            id=body,
            index=index,
            rank=broker_tasks.rank_of(body),
            name=run.group(index).spec.name,
            state=STATES[run.state(index)],
            arguments=self._ledger.arguments(run, index),
            error=failed.cause if failed else None,
            job_id=self._job_id,
        )

    def _ranks(self, index: int) -> list[Rank]:
        return self._ledger.broker_tasks.gang(self._run.task_id(index).hex())

    def _gpus(self, spec: Spec) -> float | None:
        if not spec.actor_id:
            return max(dict(one.resources).get("GPU", 0) for one in (spec, *spec.alternatives))
        creator = self._ledger.holder_of(spec.actor_id)
        return creator.actors[spec.actor_id].demand.resources.get("GPU", 0) if creator else None


def _of_rank(call: Task, rank: Rank) -> Task:
    # The ranks that were still running when another failed have been stopped.
    of_running = "cancelled" if call.state == "failed" else call.state
    return call.model_copy(
        update={
            "id": rank.task_id,
            "rank": rank.number,
            "state": of_running if rank.state == "running" else rank.state,
            "error": rank.failure.cause if rank.failure else None,
        }
    )
