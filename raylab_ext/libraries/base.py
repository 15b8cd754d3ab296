"""What a library declares. `host.py` has what the kernel offers its view."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ..records.cancel_plan import ActorCall
from ..records.spec import WorkloadKind
from ..records.wire import TaskState
from ..records.work import WorkloadReport
from ..waiting.diagnosis import ClusterSnapshot
from ..waiting.facts import Requester, Wait

if TYPE_CHECKING:  # Kernels import this module, and have no use for aiohttp.
    from ..clusters.dashboard import Dashboard, Row


class Library:
    """One of Ray's libraries, in the folder that is named for its kind.

    The server loads this declaration, so it must not import Ray. The library's view is the folder's
    `kernel.py`, which a kernel loads once the user has imported `module`. It has a `FEATURE`, and
    `install(host, patches)`, which hooks into the library and makes every change through `patches`.
    If that raises, as it should when a hook is missing, the changes are undone and the user is
    warned once. A fault in a hook must never reach the user's code.

    The library's own call, such as `fit()`, may be what starts Ray. `install` then runs in the
    middle of that call, and only a hook on something that it calls later sees that workload.
    """

    kind: ClassVar[WorkloadKind]
    module: ClassVar[str]
    noun: ClassVar[str]
    """What one of its workloads is called in a sentence."""
    unit: ClassVar[str]
    """What a workload's `done` and `total` count."""
    requester: ClassVar[Requester]
    is_gang: ClassVar[bool] = False
    has_task_logs: ClassVar[bool] = False
    """See `WorkloadReport` for these two."""

    def report(self, name: str, state: TaskState, **fields: Any) -> WorkloadReport:
        return WorkloadReport(
            kind=self.kind,
            name=name,
            state=state,
            unit=self.unit,
            is_gang=self.is_gang,
            has_task_logs=self.has_task_logs,
            is_application=isinstance(self, ApplicationLibrary),
            **fields,
        )

    def why_stuck(
        self, report: WorkloadReport, waits: Sequence[Wait], snapshot: ClusterSnapshot
    ) -> str | None:
        """Why an unfinished workload can't advance until the user acts, if its waits don't say."""
        return None


class ApplicationLibrary(Library, ABC):
    """A library whose workloads are applications, which outlive the kernel that deployed them."""

    @abstractmethod
    def is_controller(self, actor: "Row") -> bool:
        """Whether this actor shows that the library is running in the cluster."""

    @abstractmethod
    def manages(self, row: "Row") -> bool:
        """Whether an actor or a placement group is the library's, whichever job it belongs to."""

    @abstractmethod
    def application_of(self, row: "Row") -> str | None:
        """The name of the application that an actor is a replica of."""

    @abstractmethod
    async def read_applications(self, dashboard: "Dashboard") -> dict[str, WorkloadReport]:
        """The applications by name. A part's `done` and `total` count its replicas."""

    @abstractmethod
    def deletion(self, name: str) -> ActorCall:
        """The call that deletes an application."""
