"""The service's view of one attached kernel or script."""

import asyncio
import math
import time
import uuid
from collections.abc import Iterable

from cachetools import LRUCache

from ...link.messages import Message, Reply
from ...link.peer import Peer
from ...records.errors import RayLabError
from ...records.wire import CellRef
from ...records.work import Report, RunReport
from .kernel_work import KernelWork

_TIMEOUT = 10
_REMEMBERED_ACTORS = 10_000
_HIGH_RATE = 200
"""The number of tasks ending each second above which listing them is a waste of Ray's time."""


class AttachedKernel:
    """One attachment. It lasts from the reply to `Join` until the kernel detaches or dies."""

    def __init__(self, peer: Peer, work: KernelWork, pid: int) -> None:
        self.attachment_id = uuid.uuid4().hex
        """Messages carry this, because one may arrive after the next attachment has begun."""
        self.peer = peer
        self.work = work
        self.pid = pid
        self.job_id = ""
        """The id of its Ray job. It is empty until the kernel has become a driver."""
        self.unverified = 0
        self.creators = LRUCache[str, int](_REMEMBERED_ACTORS)
        """The run that created each actor, even one that has died since."""
        self.reported_at = 0.0
        self._rate = 0.0
        self._changed_runs: set[int] = set()

    @property
    def has_high_task_rate(self) -> bool:
        return self._current_rate() > _HIGH_RATE

    @property
    def has_running_tasks(self) -> bool:
        work = self.work
        return any(
            run.counts.running
            or work.nested_of(run).counts.running
            or (run.workload and run.workload.state == "running")
            for run in work.runs.values()
            if work.is_unfinished(run) or run.workload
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
        self.unverified = report.unverified
        runs.update({run.run_id: run for run in report.runs})
        self.creators.update({a.id: run.run_id for run in report.runs for a in run.actors})
        self._changed_runs.update(run.parent_id or run.run_id for run in report.runs)
        for run_id in report.dropped:
            runs.pop(run_id, None)
            self.work.gpu_meters.pop(run_id, None)
            self._changed_runs.discard(run_id)

    def note_changed(self, run_ids: Iterable[int]) -> None:
        self._changed_runs.update(run_ids)

    def has_changed(self, run_ids: Iterable[int]) -> bool:
        return not self._changed_runs.isdisjoint(run_ids)

    def take_changed_runs(self) -> set[int]:
        """The cells' executions that have been reported since the last call."""
        changed, self._changed_runs = self._changed_runs, set()
        return changed

    def cell(self, run_id: int) -> CellRef | None:
        run = self.work.runs.get(run_id)
        return self.work.cell(run) if run else None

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

    def _current_rate(self) -> float:
        """Tasks ended per second, as an average that decays over one second."""
        return self._rate * math.exp(self.reported_at - time.monotonic())


def _count_ended(runs: Iterable[RunReport]) -> int:
    return sum(run.counts.total - run.counts.unfinished for run in runs)
