"""List a run's tasks and errors as records."""

from collections.abc import Collection, Iterable
from copy import deepcopy
from itertools import islice

from ..failures.causes import Failure
from ..failures.groups import ErrorGroups
from ..masking.short_form import text_of
from ..records.spec import Spec, creation_task_id
from ..records.wire import ErrorGroup, Task, TaskPage, TaskState
from ..records.work import actor_created_by
from .broker_tasks import Rank
from .entry import CANCELLED, FAILED, STATES, WAITING, Entry
from .runs import Run
from .table import Table

_POINTS, _LEAST_POINTS = 20_000, 10
"""How many points all of a page's curves share, and how few one curve may get."""
_Key = int | Entry
"""The index of a task of the cell's own, or any other task's entry."""


class RunView:
    """A run's tasks are its own, then the ranks of its workloads, and then its nested tasks."""

    def __init__(self, table: Table, run: Run, job_id: str) -> None:
        self._table, self._run, self._job_id = table, run, job_id
        self._family = [r for r in table.runs.values() if run.execution.root is r.execution.root]
        self._ranks = [] if run.execution.parent else self._workloads_ranks()
        nested = () if run.execution.parent else (e for e in run.nested.entries if e.is_counted)
        self._nested = {entry: n for n, entry in enumerate(nested, run.size + len(self._ranks))}
        self._paused = {p.task_id for r in self._family for p in r.pauses if not p.is_stepping}

    def page(self, states: Collection[TaskState], offset: int, limit: int) -> TaskPage:
        """A `distributed` call has an entry for each rank."""
        indices, own = self._run.indices({STATES.index(s) for s in states}, offset, limit)
        others: list[Task | Entry] = [rank for rank in self._ranks if rank.state in states]
        others += [entry for entry in self._nested if STATES[entry.state] in states]
        on_page = islice(others, max(0, offset - own), max(0, offset + limit - own))
        return TaskPage(tasks=self._records([*indices, *on_page]), total=own + len(others))

    def started(self, limit: int) -> TaskPage:
        """The latest tasks that have started, and some cancelled ones that may have."""
        indices, own = self._run.started(limit)
        others: list[Task | Entry] = [rank for rank in self._ranks if rank.state != "waiting"]
        others += [entry for entry in self._nested if _has_started(entry)]
        latest = others[-max(limit // 2, limit - len(indices)) :]
        return TaskPage(tasks=self._records([*indices, *latest]), total=own + len(others))

    def numbers(self) -> TaskPage:
        """The tasks that have reported numbers. A call's first rank stands for that call."""
        run, tasks = self._run, {}
        curves = sum(numbers.curve_count for numbers in run.numbers.values())
        points = max(_LEAST_POINTS, _POINTS // max(1, curves))
        ranked = sorted(run.numbers, key=lambda id_: self._table.broker_tasks.rank_of(id_) or 0)
        for id_ in ranked:
            call_id = self._table.broker_tasks.call(id_)
            entry = self._table.find(call_id)
            key = entry if entry and entry.index < 0 else run.index(call_id)
            if key is not None and call_id not in tasks and not actor_created_by(id_):
                task = tasks[call_id] = self._task(key).model_copy(update={"id": id_, "rank": None})
                self._add_measurements(task)
                task.curves = run.numbers[id_].curves(points)
        total = max([len(tasks), *(one.count for one in run.ranges)])
        return TaskPage(tasks=sorted(tasks.values(), key=lambda task: task.index), total=total)

    def errors(self, task_id: str | None, *, simulated: bool) -> list[ErrorGroup]:
        """The errors of one task, or else those of the cell's own tasks and then all others."""
        run = self._run
        own = deepcopy(run.errors) if task_id is None else ErrorGroups[_Key]()
        others = ErrorGroups[_Key]()
        if task_id is None:
            for index, entry in run.revisable.items():
                own.add(entry.spec.function, entry.failure, index)
            for entry in run.nested.failed:
                others.add(entry.spec.function, entry.failure, entry)
        elif found := self._failure_of(task_id):
            own.add(self._spec(found[1]).function, *found)
        records = []
        for groups in (own, others):
            positions = {
                self._task(key).id: run.position(key)
                for key in groups.first_tasks
                if isinstance(key, int)
            }
            for record in groups.records(
                self._measured_task, lambda key, failure: failure.hint(self._gpus(key), simulated)
            ):
                record.position = positions.get(record.task_id)
                record.task_id = task_id or record.task_id
                records.append(record)
        return records

    def _failure_of(self, task_id: str) -> tuple[Failure, _Key] | None:
        run, call_id = self._run, self._table.broker_tasks.call(task_id)
        if (entry := self._table.find(call_id)) and entry.index < 0:
            return (entry.failure, entry) if entry.state == FAILED else None
        if (index := run.index(call_id)) is None:
            return None
        failed, revisable = run.failed.get(index), run.revisable.get(index)
        of_call = failed.failure if failed else revisable.failure if revisable else None
        ranks = self._table.broker_tasks.gang(call_id)
        failure = next((rank.failure for rank in ranks if rank.task_id == task_id), of_call)
        return (failure, index) if failure else None

    def _workloads_ranks(self) -> list[Task]:
        ranks = [
            (run.workload.name, part)
            for run in self._family
            if run.workload
            for part in run.workload.parts
            if part.rank is not None and part.actor_ids
        ]
        return [
            Task(
                id=creation_task_id(part.actor_ids[0]),
                index=index,
                name=name,
                state=part.state,
                rank=part.rank,
                error=part.error,
                job_id=self._job_id,
            )
            for index, (name, part) in enumerate(ranks, self._run.size)
        ]

    def _records(self, items: Iterable[_Key | Task]) -> list[Task]:
        tasks: list[Task] = []
        for item in items:
            task = item if isinstance(item, Task) else self._task(item)
            ranks = self._table.broker_tasks.gang(self._table.broker_tasks.call(task.id))
            tasks += [_of_rank(task, rank) for rank in ranks] or [task]
        for task in tasks:
            task.paused = task.id in self._paused
            self._add_measurements(task)
        return tasks

    def _add_measurements(self, task: Task) -> None:
        """For a call on the broker, these come from the task that has run the user's code."""
        if numbers := self._run.numbers.get(task.id):
            task.metrics = numbers.metrics
        entry = self._table.find(task.id)
        if entry and (attempt := entry.attempt) and task.state != "waiting":
            task.attempt, task.pid, task.node_id = attempt.number, attempt.pid, attempt.node_id
            task.started_at = attempt.started_at
            if task.state != "running" and not entry.is_constructor:
                task.ended_at = attempt.stopped_at
            task.peak_memory = attempt.peak_memory or None
            task.peak_gpu_memory = attempt.peak_gpu_memory or None

    def _task(self, key: _Key) -> Task:
        run, broker_tasks = self._run, self._table.broker_tasks
        if isinstance(key, Entry):
            id_, index, state, failed = key.id, self._nested.get(key, 0), key.state, None
        else:
            id_, index, state, failed = run.task_id(key), key, run.state(key), run.failed.get(key)
        entry = run.revisable.get(key) if isinstance(key, int) else key
        entry = entry or self._table.find(id_)
        task = Task(
            id=(body := broker_tasks.body(id_)),
            index=index,
            rank=broker_tasks.rank_of(body),
            name=self._spec(key).name,
            state=STATES[state],
            job_id=self._job_id,
        )
        if entry:
            task.arguments = text_of(entry.arguments)
            task.is_nested = entry.index < 0 and bool(entry.parent and not entry.parent.is_driver)
        if failed:
            task.arguments, task.error = text_of(failed.arguments), failed.cause
        elif entry and state == FAILED and entry.outcome != "failed":
            task.error = entry.failure.cause
        return task

    def _measured_task(self, key: _Key) -> Task:
        self._add_measurements(task := self._task(key))
        return task

    def _spec(self, key: _Key) -> Spec:
        return key.spec if isinstance(key, Entry) else self._run.group(key).spec

    def _gpus(self, key: _Key) -> float | None:
        """What the task, or its actor, has reserved. None if that is not known."""
        spec = self._spec(key)
        if spec.actor_id:
            constructor = self._table.find(creation_task_id(spec.actor_id))
            spec = constructor.spec if constructor else spec._replace(is_unknown=True)
        needs = (dict(one.resources).get("GPU", 0) for one in (spec, *spec.alternatives))
        return None if spec.is_unknown else max(needs)


def _has_started(entry: Entry) -> bool:
    if entry.state == CANCELLED:
        return entry.attempt is not None and entry.attempt.worker_id is not None
    return entry.state != WAITING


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
