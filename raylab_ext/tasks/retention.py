"""Decide which ended runs the table drops."""

from collections import defaultdict
from collections.abc import Collection

from .execution import CellExecution
from .runs import Run

MAX_RUNS = 1000
"""Above this number of cells, the oldest ones with nothing left alive are dropped."""
_KEPT_EARLIER_RUNS = 3
"""A replaced run may have nested work that nobody has seen yet, or a failure to show."""
_KEPT_WORKLOADS = 20


def runs_to_drop(runs: Collection[Run], pinned: Collection[Run]) -> set[Run]:
    alive = {run.execution.root for run in runs if run.is_alive or run in pinned}
    by_cell: dict[str, list[Run]] = defaultdict(list)
    children: dict[CellExecution, list[Run]] = defaultdict(list)
    for run in runs:
        parent = run.execution.parent
        (children[parent] if parent else by_cell[run.execution.cell_id]).append(run)
    dropped: set[Run] = set()
    excess = len(by_cell) - MAX_RUNS
    for of_cell in by_cell.values():
        *earlier, latest = sorted(of_cell, key=lambda run: run.execution.serial)
        ended = [run for run in earlier if run.execution not in alive]
        with_work = [run for run in ended if run.size or run.execution in children]
        dropped |= {*ended} - {*with_work[-_KEPT_EARLIER_RUNS:]}
        if excess > 0 and latest.execution not in alive and len(ended) == len(earlier):
            dropped.update(of_cell)
            excess -= 1
    parents = {run.execution for run in dropped}
    for parent, of_parent in children.items():
        ended = [run for run in of_parent if run.workload and not run.is_alive]
        # The failed ones go last, since the cell's state depends on them.
        ended.sort(key=lambda run: bool(run.workload and run.workload.state == "failed"))
        dropped.update(of_parent if parent in parents else ended[:-_KEPT_WORKLOADS])
    return dropped
