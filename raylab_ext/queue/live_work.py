"""List a cluster's running tasks, live actors and live placement groups."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..clusters.dashboard import Listing, Row
from ..clusters.provider import Provider
from ..link.messages import ListPlacementGroups
from ..records.concurrency import run_all
from ..records.errors import RayLabError
from ..tasks.service.drivers import AttachedKernel

_LISTING_SHARE = 0.02
"""While some kernel needs no list, listing all running tasks may take this share of the time."""
_LONGEST_GAP = 30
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
    unlisted_job_ids: Collection[str] = ()
    """The jobs whose tasks were not listed this time."""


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
        self._skips = False
        self._unlisted: set[str] = set()

    async def read(
        self, kernels: Sequence[AttachedKernel], *, with_tasks: bool, trusts_tables: bool
    ) -> LiveWork:
        actors, groups = await run_all(self._actors(), self._groups(kernels))
        if with_tasks:
            await self._refresh_tasks(kernels, trusts_tables)
        else:
            self._tasks, self._unlisted, self._skips = Listing([], is_complete=True), set(), False
        is_cut = not (self._tasks.is_complete and actors.is_complete and groups.is_complete)
        return LiveWork(self._tasks.rows, actors.rows, groups.rows, is_cut, self._unlisted)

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

    async def _refresh_tasks(self, kernels: Sequence[AttachedKernel], trusts_tables: bool) -> None:
        """Ray answers by going through every task that it remembers, or every task of one job.

        A kernel needs no such list while its table knows what runs, or while its tasks end so fast
        that those listed have ended too. The whole list is then read rarely, and other kernels'
        tasks by job.
        """
        unlisted = {
            kernel.job_id
            for kernel in kernels
            if kernel.has_high_task_rate or (trusts_tables and kernel.knows_what_runs)
        }
        began = time.monotonic()
        if not self._skips:
            self._listed_at = began
        self._skips = bool(unlisted)
        gap = min(_LONGEST_GAP, self._cost / _LISTING_SHARE)
        if not unlisted or began >= self._listed_at + gap:
            self._tasks = await self._dashboard.list_rows("tasks", state="RUNNING")
            self._listed_at, self._cost, self._unlisted = began, time.monotonic() - began, set()
            return
        job_ids = {kernel.job_id for kernel in kernels}
        running = {t.id for k in kernels for run in k.work.runs.values() for t in run.running}
        rows = [
            row
            for row in self._tasks.rows
            if (row["job_id"] not in job_ids and not trusts_tables)
            or (row["job_id"] in unlisted and row["task_id"] in running)
        ]
        for kernel in kernels:
            if kernel.job_id not in unlisted and kernel.work.has_unfinished:
                own = self._dashboard.list_rows("tasks", state="RUNNING", job_id=kernel.job_id)
                rows += (await own).rows
        self._tasks, self._unlisted = self._tasks._replace(rows=rows), unlisted
