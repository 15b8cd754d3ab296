"""The part of a driver's work that a request names."""

from dataclasses import dataclass

from ...clusters.dashboard import Row
from ...records.work import RunReport
from .job_tasks import JobTasks
from .kernel import AttachedKernel


@dataclass(frozen=True)
class Scope:
    """A cell, one run of it, or a program."""

    tasks: JobTasks
    kernel: AttachedKernel | None
    """None for a program."""
    cell_id: str
    run_id: int | None
    """None stands for the whole cell, whose details are those of its latest run."""

    @property
    def runs(self) -> list[RunReport]:
        """The executions, the latest last. The kernel may have yet to report the very latest."""
        runs = self.tasks.work.runs_of_cell(self.cell_id)
        return [run for run in runs if self.run_id in (None, run.run_id)]

    @property
    def shown(self) -> list[RunReport]:
        """The run whose details are meant, and those that hold its workloads."""
        return self.tasks.work.with_children(self.runs[-1:])

    @property
    def listed_rows(self) -> list[Row]:
        """That run's tasks and constructors that no ledger counts."""
        return [row for run in self.runs[-1:] for row in self.tasks.by_run.get(run.run_id, ())]
