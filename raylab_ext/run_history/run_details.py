"""Read what the history keeps of a run's tabs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import get_args

from ..clusters.provider import Provider
from ..debugging.service.errors import Errors
from ..debugging.service.logs import read_log
from ..libraries.workloads import UNFINISHED
from ..queue.details import PAGE_LIMIT, Details
from ..records.errors import RayLabError
from ..records.wire import Cell, Task, TaskLog, TaskState
from ..tasks.service.scope import Scope
from .saved_runs import RunDetails

_TASKS_OF_EACH_STATE = 1000
_OWN_ERRORS = 20
_LOGS = 20
_LOG_LINES = 200
_LOG_CHARACTERS = 20_000


class RunDetailsReader:
    def __init__(self, provider: Provider, details: Details, errors: Errors) -> None:
        self._provider, self._details, self._errors = provider, details, errors

    async def update(self, saved: RunDetails, scope: Scope, run: Cell, *, asks_ray: bool) -> None:
        """The most valuable parts come first, and what can't be read keeps its earlier content."""
        has_ended = {task.id for task in saved.timeline.tasks if task.ended_at}
        with suppress(RayLabError):
            if run.state == "failed" or run.counts.failed:
                saved.errors = await self._errors.of_run(scope, asks_ray=asks_ray)
            await self._read_tasks(saved, scope, run)
            if run.ranges:
                saved.numbers = await self._details.numbers(scope)
            if run.time_by_line:
                saved.samples = await self._details.samples(scope)
            if run.printed_lines:
                saved.output = await self._details.output(scope)
            failed = [task.id for task in saved.tasks if task.state == "failed"]
            for task_id in failed[:_OWN_ERRORS] if asks_ray else ():
                for group in await self._errors.of_task(scope, task_id):
                    saved.errors_of_tasks[task_id] = group
            if asks_ray:
                saved.timeline = await self._details.timeline(scope)
                _merge(saved, saved.timeline.tasks)
                await self._read_logs(saved, run, has_ended)

    async def update_from_ray(self, saved: RunDetails, run: Cell) -> None:
        """Add the times and logs of the saved tasks, whose kernel can no longer be asked."""
        begun = [task for task in saved.tasks if task.state != "waiting"]
        with suppress(RayLabError):
            described = await self._details.describe(begun[-PAGE_LIMIT:], {})
            saved.timeline.tasks = [task for task in described if task.started_at]
            saved.timeline.total = max(saved.timeline.total, len(saved.timeline.tasks))
            _merge(saved, saved.timeline.tasks)
            await self._read_logs(saved, run, set())

    async def _read_tasks(self, saved: RunDetails, scope: Scope, run: Cell) -> None:
        """Ray is not asked about these, since that takes a request for each."""
        known = {task.id: task for task in saved.tasks if task.ended_at and task.node}
        tasks = []
        has_ranks = bool(run.ranks or run.workloads)
        for state in get_args(TaskState):
            if has_ranks or getattr(run.counts + run.nested, state):
                page = await self._details.tasks(
                    scope, state, 0, _TASKS_OF_EACH_STATE, asks_ray=False
                )
                tasks += [_with_place(task, known.get(task.id)) for task in page.tasks]
        saved.tasks = []
        _merge(saved, tasks)

    async def _read_logs(self, saved: RunDetails, run: Cell, has_ended: set[str]) -> None:
        """`has_ended` are the tasks whose logs, if they were saved, are complete."""
        earlier, logs = saved.logs, {}
        wanted = list(dict.fromkeys(_by_interest(saved, run)))
        for task_id in filter(self._details.has_printed_nothing, wanted):
            logs[task_id] = TaskLog(out="", err="", truncated=False)
        for task_id in list(islice((id_ for id_ in wanted if id_ not in logs), _LOGS)):
            if task_id in earlier:
                logs[task_id] = earlier[task_id]
            if task_id not in logs or task_id not in has_ended:
                with suppress(RayLabError):
                    log = await read_log(self._provider.dashboard, task_id, lines=_LOG_LINES)
                    if log.downloads:  # Otherwise Ray has yet to say where the log is.
                        earlier[task_id] = logs[task_id] = shortened(log)
        saved.logs = logs


def shortened(log: TaskLog) -> TaskLog:
    return TaskLog(
        out=log.out[-_LOG_CHARACTERS:],
        err=log.err[-_LOG_CHARACTERS:],
        truncated=log.truncated or max(len(log.out), len(log.err)) > _LOG_CHARACTERS,
        note=log.note,
    )


def _with_place(task: Task, earlier: Task | None) -> Task:
    """Keep what Ray has said of a task. Its numbers and peaks may have arrived since."""
    if not earlier:
        return task
    facts = earlier.model_dump(include={"started_at", "ended_at", "node", "node_id", "pid", "gpus"})
    return task.model_copy(update={**facts, "error": task.error or earlier.error})


def _merge(saved: RunDetails, tasks: Sequence[Task]) -> None:
    for task in tasks:
        task.stack_url, task.paused = None, False
    by_id = {task.id: task for task in [*saved.tasks, *tasks]}
    saved.tasks = sorted(by_id.values(), key=lambda task: (task.index, task.rank or 0))


def _by_interest(saved: RunDetails, run: Cell) -> Iterator[str]:
    """The ids of the tasks and actors that may have a log: failed, unfinished, then the latest."""
    parts = [*run.ranks, *(part for workload in run.workloads for part in workload.parts)]
    started = saved.timeline.tasks[::-1]
    yield from (group.task_id for group in saved.errors if group.task_id)
    yield from (task.id for task in saved.tasks if task.state == "failed")
    yield from (part.task_id for part in parts if part.task_id and part.state == "failed")
    yield from (task.id for task in started if task.state in UNFINISHED)
    yield from (part.task_id for part in parts if part.task_id)
    yield from (task.id for task in started)
