"""Which tasks Ray says are running."""

import time
from collections.abc import Sequence

from ..clusters.dashboard import Dashboard, Row
from .kernel import AttachedKernel

_FLOOD_SHARE = 0.02
_LONGEST_GAP = 30


class RunningTasks:
    """Ray answers by going through every task that it remembers, or those of one job.

    While a notebook's short tasks pass in a flood, that is costly, and those that it finds have
    ended anyway. So the whole list is then read rarely, and other notebooks are asked for by job.
    """

    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard
        self._rows: list[Row] = []
        self._due = 0.0

    async def read(self, members: Sequence[AttachedKernel]) -> list[Row]:
        began, calm = time.monotonic(), [member for member in members if not member.is_flooding]
        if len(calm) == len(members) or began >= self._due:
            self._rows = await self._dashboard.rows("tasks", state="RUNNING")
            self._due = began + min(_LONGEST_GAP, (time.monotonic() - began) / _FLOOD_SHARE)
            return self._rows
        for member in calm:
            job_id, fresh = member.job_id or "", []
            if member.work.unfinished:
                fresh = await self._dashboard.rows("tasks", state="RUNNING", job_id=job_id)
            self._rows = [row for row in self._rows if row["job_id"] != job_id] + fresh
        return self._rows
