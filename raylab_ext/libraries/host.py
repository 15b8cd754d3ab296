"""What a kernel offers a library's view."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from ..channel.receiver import Channel
from ..records.work import WorkloadReport
from ..tasks.execution import CellExecution
from ..tasks.kernel.tracker import Tracker


@dataclass(frozen=True)
class TrackedWorkload:
    """A workload that is shown under a cell. Any thread may use it, and no method blocks."""

    tracker: Tracker
    execution: CellExecution
    cancel: Callable[[], None]

    def update(self, report: WorkloadReport) -> None:
        """Replace what is shown. The report must not be changed afterwards."""
        self.tracker.workload(self.execution, report, self.cancel)

    def owning(self) -> AbstractContextManager[None]:
        """What this block, or a thread that it starts, submits to Ray is the workload's own.

        Such tasks, actors and placement groups stay out of the cell's counts. They still give the
        reasons for waiting and the GPUs in use, and a forced cancel ends them.
        """
        return self.tracker.executions.entered(self.execution)


@dataclass(frozen=True)
class Host:
    """The kernel that a library runs in."""

    tracker: Tracker
    channel: Channel
    has_panel: Callable[[], bool]
    """Whether a front end shows strips."""

    def begin(self, report: WorkloadReport, cancel: Callable[[], None]) -> TrackedWorkload:
        """Show a workload under the cell that the calling code belongs to.

        When the user cancels, `cancel` is called on a thread of its own. It should stop the
        workload in the library's own way, so that the user's call returns or raises, and a report
        with the state `cancelled` should follow.
        """
        execution = self.tracker.execution().child(report.kind)
        workload = TrackedWorkload(self.tracker, execution, cancel)
        workload.update(report)
        return workload
