"""The kernel's side of the contract in `libraries/base.py`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from ..records.work import WorkloadReport
from ..tasks.kernel.executions import CellExecution
from ..tasks.kernel.tracker import Tracker


@dataclass(frozen=True)
class _TrackedWorkload:
    tracker: Tracker
    execution: CellExecution
    cancel: Callable[[], None]

    def update(self, report: WorkloadReport) -> None:
        self.tracker.workload(self.execution, report, self.cancel)

    def owning(self) -> AbstractContextManager[None]:
        return self.tracker.executions.entered(self.execution)


class WorkloadHost:
    def __init__(self, tracker: Tracker, has_panel: Callable[[], bool]) -> None:
        self._tracker = tracker
        self._has_panel = has_panel

    @property
    def has_panel(self) -> bool:
        return self._has_panel()

    def begin(self, report: WorkloadReport, cancel: Callable[[], None]) -> _TrackedWorkload:
        execution = self._tracker.execution().child(report.kind)
        workload = _TrackedWorkload(self._tracker, execution, cancel)
        workload.update(report)
        return workload
