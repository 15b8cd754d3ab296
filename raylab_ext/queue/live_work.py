"""List a cluster's running tasks, live actors and live placement groups."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ..clusters.dashboard import Listing, Row
from ..clusters.provider import Provider
from ..link.messages import ListPlacementGroups
from ..records.concurrency import run_all
from ..records.errors import RayLabError
from ..tasks.service.drivers import AttachedKernel

_LISTING_SHARE = 0.02
"""While tasks end at a high rate, listing all running ones may take this share of the time."""
_LONGEST_GAP = 30
_MANY = 2000
# An actor that changes state between two requests is still found, since each state is asked for
# after every state that leads to it.
_LIVE_ACTOR_STATES = (
    "DEPENDENCIES_UNREADY",
    "PENDING_CREATION",
    "RESTARTING",
    "ALIVE",
    "RESTARTING",
)


class LiveWork(NamedTuple):
    """Rows of the State API."""

    tasks: Sequence[Row] = ()
    actors: Sequence[Row] = ()
    groups: Sequence[Row] = ()
    is_cut: bool = False
    """Whether Ray left rows out. A missing row then says nothing."""


class LiveWorkReader:
    """Ray remembers dead actors and removed groups, and cuts its lists before it filters them.

    Once a list has been cut it will always be, so from then on this reads it in a slower way.
    """

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._dashboard = provider.dashboard
        self._has_many_actors = False
        self._has_many_groups = False
        self._tasks = Listing([], is_complete=True)
        self._listed_at = self._cost = 0.0
        self._is_fast = False

    async def read(self, kernels: Sequence[AttachedKernel], *, with_tasks: bool) -> LiveWork:
        actors, groups = await run_all(self._actors(), self._groups(kernels))
        if with_tasks:
            await self._refresh_tasks(kernels)
        tasks = self._tasks if with_tasks else Listing([], is_complete=True)
        is_complete = tasks.is_complete and actors.is_complete and groups.is_complete
        return LiveWork(tasks.rows, actors.rows, groups.rows, is_cut=not is_complete)

    async def _actors(self) -> Listing:
        if not self._has_many_actors:
            listing = await self._dashboard.list_rows("actors", state="!DEAD")
            if listing.is_complete:
                return listing
            self._has_many_actors = True
        listings = [await self._dashboard.list_rows("actors", state=s) for s in _LIVE_ACTOR_STATES]
        latest = {row["actor_id"]: row for listing in listings for row in listing.rows}
        return Listing(list(latest.values()), all(listing.is_complete for listing in listings))

    async def _groups(self, kernels: Sequence[AttachedKernel]) -> Listing:
        """The State API can't filter groups in the GCS, but the provider or a driver can."""
        if self._has_many_groups and (rows := await self._groups_from_gcs(kernels)) is not None:
            return Listing(rows, is_complete=True)
        listing = await self._dashboard.list_rows("placement_groups", state="!REMOVED")
        if listing.is_complete or self._has_many_groups:
            return listing
        self._has_many_groups = True
        return await self._groups(kernels)

    async def _groups_from_gcs(self, kernels: Sequence[AttachedKernel]) -> list[Row] | None:
        if (rows := await self._provider.read_placement_groups()) is not None:
            return rows
        for kernel in kernels:
            if not kernel.work.is_silent:
                with suppress(RayLabError):
                    return await kernel.ask(ListPlacementGroups())
        return None

    async def _refresh_tasks(self, kernels: Sequence[AttachedKernel]) -> None:
        """Ray answers by going through every task that it remembers, or every task of one job.

        That is costly while a kernel's tasks end at a high rate, and those that it finds have ended
        by then anyway. So the whole list is then read rarely, and other kernels' tasks by job.
        """
        has_many = any(r.counts.total > _MANY for k in kernels for r in k.work.runs.values())
        if has_many and not self._is_fast and any(k.work.has_unfinished for k in kernels):
            await asyncio.sleep(min(1, self._cost))  # The rate of new work is known by then.
        began, was_fast = time.monotonic(), self._is_fast
        slow = [kernel for kernel in kernels if not kernel.has_high_task_rate]
        self._is_fast = len(slow) < len(kernels)
        if not was_fast:
            self._listed_at = began
        gap = min(_LONGEST_GAP, self._cost / _LISTING_SHARE)
        if not self._is_fast or began >= self._listed_at + gap:
            self._tasks = await self._dashboard.list_rows("tasks", state="RUNNING")
            self._listed_at, self._cost = began, time.monotonic() - began
            return
        for kernel in slow:
            rows = [row for row in self._tasks.rows if row["job_id"] != kernel.job_id]
            if kernel.work.has_unfinished:
                own = await self._dashboard.list_rows(
                    "tasks", state="RUNNING", job_id=kernel.job_id
                )
                rows += own.rows
            self._tasks = self._tasks._replace(rows=rows)
