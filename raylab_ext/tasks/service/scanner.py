"""Tell one driver's table what Ray's State API knows of that driver's work."""

import asyncio
import time
from collections.abc import Collection, Iterable, Sequence

from cachetools import LRUCache

from ...clusters.dashboard import Dashboard, Row
from ...link.messages import GetDoubts, Observe
from ...ray_internals.libraries.actors import is_helper
from ...records.listing import Doubts, Listed, Stage
from ...records.work import Owner, actor_created_by
from .drivers import Driver
from .rows import is_constructor, is_detailed, latest_attempts, listed_from, stage_of

_SMALL_JOB = 2000
"""Up to this many tasks, listing all of a job's is cheap enough."""
_MAX_NAMES = 10
_MAX_LOOKUPS = 20
_REMEMBERED = 100_000
_ANSWER_TIMEOUT = 2
_CHECKING_SHARE = 0.02
"""Listing the workers may take this share of the time."""
_LONGEST_GAP = 30
_UNFINISHED_STATES = (
    "PENDING_ARGS_AVAIL",
    "PENDING_NODE_ASSIGNMENT",
    "SUBMITTED_TO_WORKER",
    "PENDING_ACTOR_TASK_ORDERING_OR_CONCURRENCY",
    "RUNNING",
)


class Scanner:
    """`observe` passes on each poll of the cluster. `scan` asks Ray about this job alone."""

    def __init__(self, driver: Driver, dashboard: Dashboard) -> None:
        self.driver = driver
        self.scanned_at = 0.0
        self._dashboard = dashboard
        self._running: dict[str, Row] = {}
        self._is_complete = False
        """Whether the latest poll listed all of them."""
        self._names: dict[str, None] = {}
        """The functions whose tasks have been seen running, and that no cell submitted."""
        self._told = LRUCache[tuple[str, int], tuple[Stage, bool]](_REMEMBERED)
        """The stage that the table knows of each attempt, and whether it has had the details."""
        self._first_workers = LRUCache[str, str | None](_REMEMBERED)
        """Each task's worker, or None once it has been retried."""
        self._lookups = LRUCache[str, tuple[float, float]](_REMEMBERED)
        """When each id was first in doubt, and when it may be looked up next."""
        self._unfinished: set[str] = set()
        """The tasks that were in doubt at the last scan."""
        self._size = self._verified = 0
        self._next_worker_check = self._unfinished_listed_at = 0.0
        self._scanning = asyncio.Lock()

    @property
    def is_large(self) -> bool:
        self._size = max(self._size, self.driver.work.task_count)
        return self._size > _SMALL_JOB

    @property
    def has_open_questions(self) -> bool:
        """Whether tasks may end or fail with no word of it but Ray's."""
        return any(
            run.nested.counts.unfinished
            or (self._is_complete and any(task.id not in self._running for task in run.running))
            for run in self.driver.work.runs.values()
            if run.is_unfinished
        )

    async def observe(
        self, running: Sequence[Row], others: list[str], gone: list[str], *, is_complete: bool
    ) -> dict[str, Owner | None]:
        """Takes the job's running tasks, and the ids of its actors and placement groups."""
        rows = {row["task_id"]: row for row in running}
        left = [row for id_, row in self._running.items() if is_complete and id_ not in rows]
        listed, now = self._news(running), time.time()
        listed += [Listed(row["task_id"], row["attempt_number"], Stage.OVER, now) for row in left]
        if not self.driver.has_probe:
            unwatched = (row["task_id"] for row in left if self._is_unowned(row))
            listed += await self._look_up(list(unwatched)[:_MAX_LOOKUPS])
        self._names.update((row["name"], None) for row in running if self._is_unowned(row))
        message = Observe(at=now, listed=listed, gone=gone, running=list(rows), others=others)
        owners = await self._tell(message, _ANSWER_TIMEOUT)
        self._running = rows if is_complete else self._running | rows
        self._is_complete = is_complete
        return owners

    async def find_dead(self, actor_ids: Iterable[str]) -> list[str]:
        """Of actors that Ray doesn't list as alive, those that it has not merely yet to hear of."""
        rows = [await self._dashboard.actor(id_) for id_ in self._due(actor_ids, first_delay=0)]
        return [row["actor_id"] for row in rows if row and row["state"] == "DEAD"]

    async def trace(self, constructor_ids: Iterable[str]) -> None:
        """Find the parents of actors that the table doesn't have."""
        if listed := await self._look_up(self._due(constructor_ids, first_delay=0)):
            await self._tell(Observe(at=time.time(), listed=listed))

    async def scan(self, *, all_unfinished: bool = False) -> None:
        """List the job's tasks. Of a large job, the waiting ones are listed only if asked for.

        Ray builds all its lists in one thread, and goes on with one that nobody waits for. So
        scans take turns, and one that began after this call serves as well.
        """
        asked_at = time.monotonic()
        async with self._scanning:
            if (self._unfinished_listed_at if all_unfinished else self.scanned_at) > asked_at:
                return
            began = time.monotonic()
            try:
                await self._scan(all_unfinished)
            finally:
                self.scanned_at = began
            if all_unfinished:
                self._unfinished_listed_at = began

    async def _scan(self, all_unfinished: bool) -> None:
        driver, is_large = self.driver, self.is_large
        rows = await self._list_large(all_unfinished) if is_large else await self._list()
        self._size = max(self._size, len(rows))
        driver.work.nested_is_partial = is_large and not driver.has_probe
        await self._tell(Observe(at=time.time(), listed=self._news(rows)))
        doubts = await driver.ask(GetDoubts())
        gone, listed = await self._dead_workers(doubts.owners), await self._resolve(doubts)
        if gone or listed:
            await self._tell(Observe(at=time.time(), listed=listed, gone=gone))

    async def _list(self, *, detail: bool = False, **query: str) -> list[Row]:
        query["job_id"] = self.driver.job_id
        return (await self._dashboard.list_rows("tasks", detail=detail, **query)).rows

    async def _list_large(self, all_unfinished: bool) -> list[Row]:
        runs, rows = self.driver.work.runs.values(), []
        if not self.driver.has_probe:
            for state in _UNFINISHED_STATES if all_unfinished else ():
                rows += await self._list(state=state)
            for name in list(self._names)[-_MAX_NAMES:]:
                rows += await self._list(name=name)
        unverified = sum(run.unverified for run in runs)
        is_verified = unverified == self._verified
        if not self.driver.has_probe or not is_verified or self.has_open_questions:
            failed = [row for row in await self._list(state="FAILED") if self._is_new(row)]
            if is_verified:  # The owner has told of its own failures, and a probe of exceptions.
                failed = list(filter(self._is_unowned, failed))
            if is_verified and self.driver.has_probe:
                failed = [row for row in failed if row["error_type"] != "TASK_EXECUTION_EXCEPTION"]
            rows += [*failed, *await self._later_attempts(failed)]
            # Ray's word of a failure lags the owner's count, so the last listing must come later.
            if time.monotonic() > self.driver.reported_at + 1:
                self._verified = unverified
        return rows

    async def _later_attempts(self, failed: Sequence[Row]) -> list[Row]:
        """A failed attempt is the task's outcome only if Ray has not retried it."""
        failed = [row for row in failed if row["error_type"] != "TASK_CANCELLED"]
        names = {row["name"] for row in failed}
        queries = [{"name": name} for name in names] if len(names) <= _MAX_NAMES else [{}]
        if len(failed) <= _MAX_LOOKUPS:
            queries = [{"task_id": row["task_id"]} for row in failed]
        return [row for query in queries for row in await self._list(detail=False, **query)]

    async def _resolve(self, doubts: Doubts) -> list[Listed]:
        ids = self._due(doubts.undescribed, first_delay=0)
        found: list[Listed] = []
        if self.is_large:
            listed = set(self._running) if self._is_complete else set()
            stuck, self._unfinished = self._unfinished, set(doubts.unfinished) - listed
            stuck &= self._unfinished
            ids += self._due(stuck, first_delay=1)
            # If none of many has moved, one listing costs less than a lookup for each.
            is_stalled = len(self._unfinished) == len(stuck) > _MAX_LOOKUPS
            if is_stalled and self._due([f"{min(stuck)} and others"], first_delay=0):
                groups = (g for run in self.driver.work.runs.values() for g in run.nested.groups)
                for name in list({g.name for g in groups if g.counts.waiting})[:_MAX_NAMES]:
                    found += self._news(await self._list(name=name))
        if len(wanted := set(doubts.unexplained)) <= _MAX_LOOKUPS:
            ids += self._due(wanted, first_delay=0)
        elif self._due([f"{len(wanted)} failures"], first_delay=0):
            rows = await self._list(detail=True, state="FAILED")
            found += self._news(row for row in rows if row["task_id"] in wanted)
        return found + await self._look_up(ids)

    async def _look_up(self, task_ids: Iterable[str]) -> list[Listed]:
        found = []
        for task_id in task_ids:
            if row := await self._dashboard.task(task_id):
                found.append(listed_from(row, time.time(), await self._owner_of(row)))
        return found

    async def _owner_of(self, row: Row) -> str | None:
        """A parent may have been retried. The owner ran its last attempt before the submission."""
        parent_id = row["parent_task_id"] or ""
        if not self._is_nested(row) or actor_created_by(parent_id):
            return None
        if worker_id := self._first_workers.get(parent_id):
            return worker_id
        attempts = await self._list(detail=True, task_id=parent_id)
        created_at = row["creation_time_ms"] or 0
        earlier = [one for one in attempts if 0 < (one["start_time_ms"] or 0) <= created_at]
        return latest_attempts(earlier)[0]["worker_id"] if earlier else None

    async def _dead_workers(self, owners: Collection[str]) -> list[str]:
        """Only an owner reports how its tasks end, so those of a dead one stay listed."""
        began = time.monotonic()
        if not owners or began < self._next_worker_check:
            return []
        workers = await self._dashboard.list_rows("workers", detail=False, is_alive="True")
        # The workers of a lost node stay listed as alive.
        lost = await self._dashboard.list_rows("nodes", detail=False, state="DEAD")
        lost_ids = {row["node_id"] for row in lost.rows}
        alive = {row["worker_id"] for row in workers.rows if row["node_id"] not in lost_ids}
        gap = (time.monotonic() - began) / _CHECKING_SHARE
        self._next_worker_check = began + min(_LONGEST_GAP, gap)
        return [id_ for id_ in owners if id_ not in alive] if workers.is_complete else []

    def _due(self, ids: Iterable[str], first_delay: float) -> list[str]:
        """The pauses between lookups grow, so an id that Ray can't explain costs less and less."""
        now, due = time.monotonic(), []
        for id_ in ids:
            first, next_ = self._lookups.setdefault(id_, (now, now + first_delay))
            if next_ <= now:
                due.append((next_, id_, first))
        due = sorted(due)[:_MAX_LOOKUPS]
        for _, id_, first in due:
            self._lookups[id_] = first, now + min(_LONGEST_GAP, (now - first) / 2)
        return [id_ for _, id_, _ in due]

    def _news(self, rows: Iterable[Row]) -> list[Listed]:
        """The latest attempt of each task, unless the table has been told as much before."""
        latest, now = latest_attempts(rows), time.time()
        for row in latest:
            self._first_workers[row["task_id"]] = (
                None if row["attempt_number"] else row["worker_id"]
            )
        return [
            listed_from(row, now, self._first_workers.get(row["parent_task_id"]))
            for row in latest
            if row["type"] != "DRIVER_TASK" and self._is_new(row)
            # A kernel knows the rest about its own tasks.
            if self._is_unowned(row)
            or row["state"] in ("RUNNING", "FAILED")
            or row["attempt_number"]
            or is_constructor(row)
        ]

    def _is_new(self, row: Row) -> bool:
        told = self._told.get((row["task_id"], row["attempt_number"]), (Stage.UNLISTED, False))
        return told < (stage_of(row), is_detailed(row))

    async def _tell(self, message: Observe, timeout: float = 10) -> dict[str, Owner | None]:
        # Only the polls follow a running task until it stops, so only they may say that it runs.
        polled = set(message.running)
        message.listed = [
            one._replace(stage=Stage.PENDING)
            if one.stage == Stage.RUNNING and one.task_id not in polled
            else one
            for one in message.listed
        ]
        owners = await self.driver.ask(message, timeout=timeout)
        for listed in message.listed:
            key = listed.task_id, listed.attempt
            extent = listed.stage, not (listed.spec and listed.spec.is_unknown)
            self._told[key] = max(extent, self._told.get(key, extent))
        return owners

    def _is_nested(self, row: Row) -> bool:
        return row["parent_task_id"] not in (None, self.driver.task_id)

    def _is_unowned(self, row: Row) -> bool:
        """Whether this is a user's task whose owner says nothing to RayLab."""
        is_watched = self.driver.is_kernel and not self._is_nested(row)
        return not (is_watched or is_helper(row["func_or_class_name"]))
