"""What is known of one driver's work, from its own reports and from Ray's lists."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ...records.wire import Cell, CellRef, Counts
from ...records.work import GroupReport, RunReport
from ...usage.gpu_use import RunMeter


@dataclass
class NestedWork:
    """What Ray lists of one run, and its kernel can't see."""

    counts: Counts = field(default_factory=Counts)
    waiting: Sequence[GroupReport] = ()
    """The tasks and actors that wait for a node."""
    failed_actors: int = 0
    """How many actors failed in their constructors, whether the cell or a task created them."""
    active_at: float = 0
    """When some of it was last seen unfinished."""


@dataclass
class KernelWork:
    """What one kernel has reported since it attached."""

    kernel_id: str
    path: str
    cluster_id: str
    runs: dict[int, RunReport] = field(default_factory=dict)
    nested: Mapping[int, NestedWork] = field(default_factory=dict)
    nested_is_partial: bool = False
    nested_holders: Mapping[str, int | None] = field(default_factory=dict)
    """The run of each actor and placement group that a task created, or None if it is unknown."""
    gpu_meters: dict[int, RunMeter] = field(default_factory=dict)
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

    def nested_of(self, run: RunReport) -> NestedWork:
        return self.nested.get(run.run_id) or _NO_NESTED_WORK

    def is_unfinished(self, run: RunReport) -> bool:
        return run.ended_at is None or bool(self.nested_of(run).counts.unfinished)

    def with_children(self, runs: Iterable[RunReport]) -> list[RunReport]:
        """The runs, and those that hold what libraries do for them."""
        ids = {run.run_id for run in runs}
        return _in_order(r for r in self.runs.values() if r.run_id in ids or r.parent_id in ids)

    def runs_of_cell(self, cell_id: str) -> list[RunReport]:
        """A cell's executions, the latest last."""
        runs = self.runs.values()
        return _in_order(run for run in runs if run.cell_id == cell_id and run.parent_id is None)

    @property
    def has_unfinished(self) -> bool:
        return any(map(self.is_unfinished, self.runs.values()))


def _in_order(runs: Iterable[RunReport]) -> list[RunReport]:
    return sorted(runs, key=lambda run: run.run_id)


_NO_NESTED_WORK = NestedWork()
