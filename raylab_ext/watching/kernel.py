"""The service's side of one attached kernel or script."""

import asyncio
import math
import time
import uuid
from collections.abc import Iterable
from typing import Any

from ..clusters.lifetime import ManagedCluster
from ..link.peer import Peer
from ..model.cells import KernelWork
from ..model.errors import RayLabError
from ..model.wire import CellRef
from ..model.work import Report, RunReport

_TIMEOUT = 10
_FLOOD = 200
"""Tasks that end in a second."""


class AttachedKernel:
    """Lasts from `ray_init` until the kernel detaches or dies."""

    def __init__(self, peer: Peer, cluster: ManagedCluster, work: KernelWork) -> None:
        self.attachment_id = uuid.uuid4().hex
        """In each message about this stay, since one may arrive after the next has begun."""
        self.peer = peer
        self.cluster = cluster
        self.work = work
        self.job_id: str | None = None
        self.unverified = 0
        self.reported_at = 0.0
        self._rate = 0.0

    @property
    def is_flooding(self) -> bool:
        return self._rate_now() > _FLOOD

    def _rate_now(self) -> float:
        return self._rate * math.exp(self.reported_at - time.monotonic())

    def accept(self, report: Report) -> None:
        before = [self.work.runs[run.run_id] for run in report.runs if run.run_id in self.work.runs]
        self._rate = self._rate_now() + _ended(report.runs) - _ended(before)
        self.reported_at = time.monotonic()
        self.unverified = report.unverified
        self.work.runs.update({run.run_id: run for run in report.runs})
        for run_id in report.dropped:
            self.work.runs.pop(run_id, None)

    def cell(self, run_id: int | None) -> CellRef | None:
        run = self.work.runs.get(run_id) if run_id is not None else None
        return self.work.cell(run) if run else None

    async def ask(self, op: str, /, *, timeout: float = _TIMEOUT, **args: object) -> Any:
        try:
            return await asyncio.wait_for(self.peer.call(op, **args), timeout)
        except TimeoutError:
            raise RayLabError(
                "kernel_busy",
                f"The kernel of {self.work.path} did not answer.",
                "It may be inside a long call that holds Python's lock. Try again, or restart it.",
            ) from None


def _ended(runs: Iterable[RunReport]) -> int:
    return sum(run.counts.total - run.counts.unfinished for run in runs)
