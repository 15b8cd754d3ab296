"""The service's view of each driver: an attached kernel, or a program."""

import asyncio
import math
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable

from ...link.messages import Message, Reply
from ...link.peer import Peer
from ...records.errors import RayLabError
from ...records.spec import Spec
from ...records.wire import CellRef
from ...records.work import Report, RunReport
from ..answers import answer
from ..events import Submitted
from ..execution import CellExecution
from ..table import Table
from .driver_work import DriverWork

_TIMEOUT = 10
_STALL = 1.5
"""A kernel's report can lag by a second, so a run with nothing running is not stalled before."""
_HIGH_RATE = 200
"""The number of tasks ending each second above which listing them is a waste of Ray's time."""


class Driver(ABC):
    """A process that submits work, and the table of that work."""

    is_kernel: bool
    """Whether RayLab runs in it, and so sees what it submits."""

    def __init__(self, work: DriverWork) -> None:
        self.work = work
        self.job_id = ""
        """The id of its Ray job. It is empty until a kernel has become a driver."""
        self.has_probe = False
        """Whether its workers report their tasks."""
        self.reported_at = 0.0
        self._rate = 0.0
        self.changed_runs: set[int] = set()
        """The cells' executions that have changed since the recorder last saw them."""

    @abstractmethod
    async def ask(self, message: Message[Reply], *, timeout: float = _TIMEOUT) -> Reply: ...

    @property
    def task_id(self) -> str:
        """The id under which Ray lists it as the parent of what it submits."""
        return "f" * 40 + self.job_id

    @property
    def has_high_task_rate(self) -> bool:
        return self._current_rate() > _HIGH_RATE

    @property
    def knows_what_runs(self) -> bool:
        """Whether all its unfinished runs have only plain tasks, which run or keep ending."""
        is_moving = time.monotonic() < self.reported_at + _STALL
        runs = (run for run in self.work.runs.values() if run.is_unfinished or run.created)
        return (self.has_probe and not self.work.is_silent) and all(
            run.is_plain and (run.running or is_moving or not run.is_unfinished) for run in runs
        )

    @property
    def has_running_tasks(self) -> bool:
        return any(
            run.counts.running
            or run.nested.counts.running
            or (run.workload and run.workload.state == "running")
            for run in self.work.runs.values()
            if run.is_unfinished or run.workload
        )

    @property
    def created_ids(self) -> list[str]:
        """The live actors and placement groups that the kernel itself created."""
        return [created.id for run in self.work.runs.values() for created in run.created]

    def accept(self, report: Report) -> None:
        runs = self.work.runs
        before = [runs[run.run_id] for run in report.runs if run.run_id in runs]
        self._rate = self._current_rate() + _count_ended(report.runs) - _count_ended(before)
        self.reported_at = time.monotonic()
        runs.update({run.run_id: run for run in report.runs})
        self.changed_runs.update(run.parent_id or run.run_id for run in report.runs)
        for run_id in report.dropped:
            runs.pop(run_id, None)
            self.work.gpu_meters.pop(run_id, None)
            self.changed_runs.discard(run_id)

    def cell(self, run_id: int) -> CellRef | None:
        run = self.work.runs.get(run_id)
        return self.work.cell(run) if run else None

    def _current_rate(self) -> float:
        """Tasks ended per second, as an average that decays over one second."""
        return self._rate * math.exp(self.reported_at - time.monotonic())


class AttachedKernel(Driver):
    """One attachment. It lasts from the reply to `Join` until the kernel detaches or dies."""

    is_kernel = True

    def __init__(self, peer: Peer, work: DriverWork, pid: int) -> None:
        super().__init__(work)
        self.attachment_id = uuid.uuid4().hex
        """Messages carry this, because one may arrive after the next attachment has begun."""
        self.peer = peer
        self.pid = pid

    async def ask(self, message: Message[Reply], *, timeout: float = _TIMEOUT) -> Reply:
        try:
            async with asyncio.timeout(timeout):
                return await self.peer.call(message)
        except TimeoutError:
            raise RayLabError(
                "kernel_busy",
                f"The kernel of {self.work.path} did not answer.",
                "It may be inside a long call that holds Python's lock. Try again, or restart it.",
            ) from None


class Program(Driver):
    """A job, or a script that doesn't use RayLab. The service holds its table of one run."""

    is_kernel = False

    def __init__(self, job_id: str, name: str, cluster_id: str) -> None:
        super().__init__(DriverWork("", name, cluster_id))
        self.job_id = job_id
        self._table = Table()
        itself = Spec(name, name, is_hidden=True)
        self._table.apply(Submitted(self.task_id, CellExecution(""), itself, time.time()))
        self._take_report()

    async def ask(self, message: Message[Reply], *, timeout: float = _TIMEOUT) -> Reply:
        reply: Reply = answer(self._table, self.job_id, message)
        self._take_report()
        return reply

    def _take_report(self) -> None:
        if report := self._table.take_report():
            self.accept(report)


def _count_ended(runs: Iterable[RunReport]) -> int:
    groups = (group for run in runs for group in [*run.groups, *run.nested.groups])
    return sum(group.counts.total - group.counts.unfinished for group in groups)
