"""The part of a driver's work that a request names."""

from dataclasses import dataclass
from typing import Any

from ...records.work import RunningTask, RunReport
from .driver_work import DriverWork
from .drivers import Driver
from .scanner import Scanner


@dataclass(frozen=True)
class Scope:
    """A cell, one run of it, or a program."""

    scanner: Scanner
    cell_id: str = ""
    run_id: int | None = None
    """None stands for the whole cell, whose details are those of its latest run."""

    @property
    def driver(self) -> Driver:
        return self.scanner.driver

    @property
    def work(self) -> DriverWork:
        return self.driver.work

    @property
    def about(self) -> dict[str, Any]:
        """The fields by which a message names it."""
        return {"cell_id": self.cell_id, "run_id": self.run_id}

    @property
    def runs(self) -> list[RunReport]:
        """The executions, the latest last. The kernel may have yet to report the very latest."""
        if self.run_id is None:
            return self.work.runs_of_cell(self.cell_id)
        run = self.work.runs.get(self.run_id)
        return [run] if run and run.cell_id == self.cell_id and run.parent_id is None else []

    @property
    def shown(self) -> list[RunReport]:
        """The run whose details are meant, and those that hold its workloads."""
        return self.work.with_children(self.runs[-1:])

    @property
    def running(self) -> dict[str, RunningTask]:
        """The driver's running tasks, which its table knows of before Ray lists them."""
        return {task.id: task for run in self.work.runs.values() for task in run.running}
