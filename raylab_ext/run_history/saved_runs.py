"""What the history keeps of a run, and how a run reads once it can no longer change."""

import uuid
from typing import TypeVar

from ..libraries.workloads import UNFINISHED, as_lost
from ..queue.cells import as_cancelled
from ..records.errors import RayLabError
from ..records.wire import (
    Cell,
    Counts,
    ErrorGroup,
    Job,
    Record,
    Sample,
    SavedRun,
    Task,
    TaskLog,
    TaskPage,
    TaskState,
)

SomeCell = TypeVar("SomeCell", bound=Cell)

_JOB_STATES: dict[str, TaskState] = {
    "pending": "waiting",
    "running": "running",
    "succeeded": "finished",
    "failed": "failed",
    "stopped": "cancelled",
}
_LASTING_ADVICE = (
    "gpu_oversized",
    "cache_miss",
    "cache_earlier",
    "cache_unsaved",
    "slow_setup",
    "memory",
)
JOB_LOG = ""
"""The key of a job's own log among those of its tasks."""
_OUTCOME_UNKNOWN = "The job may have gone on, so its outcome is not known here."


class RunDetails(Record):
    """The content of a saved run's tabs."""

    tasks: list[Task] = []
    timeline: TaskPage = TaskPage(tasks=[], total=0)
    errors: list[ErrorGroup] = []
    errors_of_tasks: dict[str, ErrorGroup] = {}
    logs: dict[str, TaskLog] = {}
    numbers: TaskPage = TaskPage(tasks=[], total=0)
    samples: list[Sample] = []
    output: TaskLog = TaskLog(out="", err="", truncated=False)

    def all_tasks(self) -> list[Task]:
        by_id = {task.id: task for task in [*self.numbers.tasks, *self.tasks]}
        return sorted(by_id.values(), key=lambda task: (task.index, task.rank or 0))

    def page(self, state: TaskState | None, offset: int, limit: int) -> TaskPage:
        matching = [task for task in self.tasks if state in (None, task.state)]
        return TaskPage(tasks=matching[offset : offset + limit], total=len(matching))

    def errors_of(self, task_id: str | None) -> list[ErrorGroup]:
        if task_id is None:
            return self.errors
        if task_id in self.errors_of_tasks:
            return [self.errors_of_tasks[task_id]]
        return [group for group in self.errors if group.task_id == task_id]

    def log(self, task_id: str | None) -> TaskLog:
        if log := self.logs.get(task_id or JOB_LOG):
            return log
        raise RayLabError(
            "not_found",
            "That log was not saved.",
            "The history keeps the logs of a few tasks, the failed ones first.",
        )

    def end_unfinished(self) -> None:
        """Show the tasks that a cut-off run left unfinished as cancelled."""
        for task in [*self.tasks, *self.timeline.tasks, *self.numbers.tasks]:
            if task.state in UNFINISHED:
                task.state = "cancelled"


def without_live_state(cell: Cell) -> Cell:
    """Leaves out what is true only at the moment, or could be acted on only then."""
    cell = cell.model_copy(deep=True)
    cell.cancellable, cell.expected_end, cell.partial = False, None, None
    cell.waiting, cell.held, cell.gpus, cell.pauses = [], [], [], []
    cell.advice = [advice for advice in cell.advice if advice.code in _LASTING_ADVICE]
    for workload in cell.workloads:
        workload.expected_end = None
    for part in [*cell.ranks, *(part for workload in cell.workloads for part in workload.parts)]:
        part.stack_url = None
    return cell


def as_cut_off(cell: SomeCell, reason: str) -> SomeCell:
    """An unfinished run whose kernel, cluster or server has gone."""
    cell = cell.model_copy(deep=True)
    if isinstance(cell, SavedRun):
        cell.is_live = False
        if cell.job and cell.existing:
            cell.partial = f"{reason} {_OUTCOME_UNKNOWN}"
            return cell
        if cell.job:
            cell.job.state = "stopped"
    cell.lost, cell.ended_at, cell.expected_end = reason, None, None
    cell.state = "failed" if cell.state == "failed" else "cancelled"
    cell.counts, cell.nested = as_cancelled(cell.counts), as_cancelled(cell.nested)
    cell.cancellable, cell.waiting, cell.pauses = False, [], []
    for function in cell.functions:
        function.counts = as_cancelled(function.counts)
    for rank in cell.ranks:
        if rank.state in UNFINISHED:
            rank.state, rank.mark, rank.note = "cancelled", None, ""
    cell.workloads = [as_lost(workload) for workload in cell.workloads]
    return cell


def run_id_of(job: Job) -> str:
    """It stays the same when an existing cluster is connected to again."""
    return uuid.uuid5(uuid.NAMESPACE_OID, f"{job.cluster_id}/{job.id}/{job.started_at}").hex


def job_as_cell(job: Job, tasks: Cell | None) -> Cell:
    """A job as a run of the cell that submitted it, with the tasks that Ray lists for it."""
    counts = tasks.counts if tasks else Counts()
    return Cell(
        kernel_id=job.cell.kernel_id if job.cell else "",
        path=job.cell.path if job.cell else "",
        cell_id=job.cell.cell_id if job.cell else "",
        execution_count=job.cell.execution_count if job.cell else None,
        id=run_id_of(job),
        cluster_id=job.cluster_id,
        run_id=0,
        state=_JOB_STATES[job.state],
        counts=counts if job.is_active else as_cancelled(counts),
        failed_actors=tasks.failed_actors if tasks else 0,
        functions=tasks.functions if tasks else [],
        waiting=[],
        earlier=Counts(),
        nested=Counts(),
        held=[],
        gpus=[],
        started_at=job.started_at,
        ended_at=job.ended_at,
        expected_end=None,
        partial=None,
        lost=None,
    )
