"""What is known of one driver's work, from the reports of its table."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ...records.wire import Cell, CellRef
from ...records.work import RunReport

if TYPE_CHECKING:
    from ...usage.service.gpu_use import RunMeter


@dataclass
class DriverWork:
    """What one table has reported: a kernel's since it attached, or a program's."""

    kernel_id: str
    path: str
    cluster_id: str
    runs: dict[int, RunReport] = field(default_factory=dict)
    nested_is_partial: bool = False
    """Whether the tasks that only Ray's lists tell of are too many to list."""
    gpu_meters: dict[int, "RunMeter"] = field(default_factory=dict)
    """By the run of a cell."""
    settled_cells: dict[str, tuple[object, Cell | None]] = field(default_factory=dict)
    """Each cell that has nothing alive, and what it was built from, by its id."""
    lost: str | None = None
    is_silent: bool = False
    """Whether the kernel failed to answer the latest poll."""
    location: str = ""
    """The absolute path of its notebook or script."""

    def cell(self, run: RunReport | None) -> CellRef:
        return CellRef(
            kernel_id=self.kernel_id,
            path=self.path,
            cell_id=run.cell_id if run else "",
            execution_count=run.execution_count if run else None,
        )

    def with_children(self, runs: Iterable[RunReport]) -> list[RunReport]:
        """The runs, and those that hold what libraries do for them."""
        ids = {run.run_id for run in runs}
        return _in_order(r for r in self.runs.values() if r.run_id in ids or r.parent_id in ids)

    def runs_of_cell(self, cell_id: str) -> list[RunReport]:
        """A cell's executions, the latest last."""
        runs = self.runs.values()
        return _in_order(run for run in runs if run.cell_id == cell_id and run.parent_id is None)

    @property
    def task_count(self) -> int:
        groups = (
            group for run in self.runs.values() for group in [*run.groups, *run.nested.groups]
        )
        return sum(group.counts.total for group in groups)

    @property
    def has_unfinished(self) -> bool:
        return any(run.is_unfinished for run in self.runs.values())


def _in_order(runs: Iterable[RunReport]) -> list[RunReport]:
    return sorted(runs, key=lambda run: run.run_id)
