"""What a library's view must do, and what the kernel offers it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import ClassVar, Protocol

from ..ray_internals.patches import Patches
from ..records.work import WorkloadReport


class TrackedWorkload(Protocol):
    """A workload that is shown under a cell. Any thread may use it, and no method blocks."""

    def update(self, report: WorkloadReport) -> None:
        """Replace what is shown. The report must not be changed afterwards."""

    def owning(self) -> AbstractContextManager[None]:
        """What this block, or a thread that it starts, submits to Ray is the workload's own.

        Such tasks, actors and placement groups stay out of the cell's counts. They still give the
        reasons for waiting and the GPUs in use, and a forced cancel ends them.
        """


class Host(Protocol):
    """The kernel that a library runs in."""

    @property
    def has_panel(self) -> bool:
        """Whether a front end shows strips."""

    def begin(self, report: WorkloadReport, cancel: Callable[[], None]) -> TrackedWorkload:
        """Show a workload under the cell that the calling code belongs to.

        When the user cancels, `cancel` is called on a thread of its own. It should stop the
        workload in the library's own way, so that the user's call returns or raises, and a report
        with the state `cancelled` should follow.
        """


class Library(ABC):
    """Follows one of Ray's libraries in a kernel, from attaching to detaching."""

    module: ClassVar[str]
    """The view is installed once this has been imported, so that RayLab never imports it."""
    title: ClassVar[str]
    """The library's name in the warning that its view is off, such as `Ray Data`."""

    def __init__(self, host: Host) -> None:
        self.host = host

    @classmethod
    def feature(cls) -> str:
        """What a hook gives to `optional`, so that all faults of one view share one warning."""
        return f"show the work of {cls.title}"

    @abstractmethod
    def install(self, patches: Patches) -> None:
        """Hook into the library, and make every change through `patches`.

        If this raises, as it should when a hook is missing, the changes are undone and the user is
        warned once. A fault in a hook must never reach the user's code.

        The library's own call, such as `fit()`, may be what starts Ray. This then runs in the
        middle of that call, and only a hook on something that it calls later sees that workload.
        """
