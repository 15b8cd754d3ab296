"""One Ray job's tasks, as the State API lists them."""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from cachetools import LRUCache

from ...clusters.dashboard import Dashboard, Row
from ...failures.causes import Failure
from ...records.wire import Counts, TaskState
from ...records.work import Demand, is_helper, ungrouped
from .kernel_work import KernelWork
from .orphans import Orphans

_SMALL_JOB = 2000
"""Up to this many tasks, listing all of a job's is cheap enough."""
MAX_NAMES = 10
"""How many functions' tasks are listed in a large job, or given a reason for waiting."""
MAX_DEPTH = 50
_REMEMBERED = 50_000
_SINGLE_LOOKUPS = 5
_RAISED, _KEPT_OF_ERROR = "User exception:\n", 500
_STATES: dict[str, TaskState] = {"RUNNING": "running", "FINISHED": "finished", "FAILED": "failed"}
_CANCELLED = {"state": "FAILED", "error_type": "TASK_CANCELLED"}
_UNFINISHED_STATES = (
    "PENDING_ARGS_AVAIL",
    "PENDING_NODE_ASSIGNMENT",
    "SUBMITTED_TO_WORKER",
    "PENDING_ACTOR_TASK_ORDERING_OR_CONCURRENCY",
    "RUNNING",
)


class JobTasks(ABC):
    """A subclass says which run each task belongs to, and keeps `work` up to date."""

    def __init__(self, job_id: str, work: KernelWork, dashboard: Dashboard) -> None:
        self.job_id = job_id
        self.work = work
        self.driver_task_id = "f" * 40 + job_id
        self.rows: dict[str, Row] = {}
        """The latest attempt of each task in the last listing."""
        self.by_run: dict[int, list[Row]] = {}
        """The tasks and constructors that no ledger counts."""
        self.names: set[str] = set()
        """The functions whose tasks are listed even in a large job."""
        self.scanned_at = 0.0
        self.orphans = Orphans(job_id, dashboard)
        self._dashboard = dashboard
        self._size = 0
        self._scanning = asyncio.Lock()
        self._listed_at = 0.0
        """When the last scan that succeeded began."""
        self._unfinished_listed_at = 0.0
        """The same for the scans that asked for all unfinished tasks."""
        self._cancelled = LRUCache[str, bool](_REMEMBERED)
        self._demands = LRUCache[str, Demand](_REMEMBERED)
        self._failures = LRUCache[tuple[str, int], Failure](_SMALL_JOB * 5)

    @property
    def lists_only_failures(self) -> bool:
        """Whether a plain scan can find no unfinished task: the job is large, with no `names`."""
        return self._is_large() and not self.names

    async def scan(self, *, all_unfinished: bool = False) -> None:
        """List the tasks. Of a large job, some waiting ones are listed only if asked for.

        Ray builds all its lists in one thread, and goes on with one that nobody waits for. So
        scans take turns, and one that began after this call serves as well.
        """
        asked_at = time.monotonic()
        async with self._scanning:
            if (self._unfinished_listed_at if all_unfinished else self._listed_at) > asked_at:
                return
            self.scanned_at = time.monotonic()
            await self._scan(all_unfinished)
            self._listed_at = self.scanned_at
            if all_unfinished:
                self._unfinished_listed_at = self.scanned_at

    def _is_large(self) -> bool:
        self._size = max(self._size, sum(run.counts.total for run in self.work.runs.values()))
        return self._size > _SMALL_JOB

    async def _scan(self, all_unfinished: bool) -> None:
        queries: list[dict[str, str]] = [{}]
        if is_large := self._is_large():
            states = ("FAILED", *_UNFINISHED_STATES) if all_unfinished else ("FAILED",)
            queries = [{"state": state} for state in states]
            queries += [{"name": name} for name in sorted(self.names)[:MAX_NAMES]]
        await self.orphans.check_owners()
        listings = [
            await self._dashboard.list_rows("tasks", detail=False, job_id=self.job_id, **query)
            for query in queries
        ]
        attempts = [row for listing in listings for row in listing.rows]
        attempts.sort(key=lambda row: row["attempt_number"])
        rows = {row["task_id"]: row for row in attempts}
        unfinished = [row for row in rows.values() if row["state"] not in ("FINISHED", "FAILED")]
        await self.orphans.find(list(filter(self.has_parent, unfinished)), attempts)
        self.rows = rows | {id_: rows[id_] | _CANCELLED for id_ in self.orphans.task_ids}
        self._size = max(self._size, len(self.rows))
        self.work.nested_is_partial = is_large or not all(one.is_complete for one in listings)
        await self._assign()

    @abstractmethod
    async def _assign(self) -> None:
        """Set `by_run`, and bring `work` up to date, from `rows`."""

    def has_parent(self, row: Row) -> bool:
        """Whether this is a user's task or constructor that another task submitted."""
        is_machinery = is_helper(row["func_or_class_name"])
        return row["parent_task_id"] not in (None, self.driver_task_id) and not is_machinery

    def ancestors(self, row: Row) -> Iterator[str]:
        """The ids of the tasks that a task descends from, as far as the last listing has them."""
        current: Row | None = row
        for _ in range(MAX_DEPTH):
            if not current or current["parent_task_id"] in (None, self.driver_task_id):
                return
            yield current["parent_task_id"]
            current = self.rows.get(current["parent_task_id"])

    def note_cancelled(self, task_id: str) -> None:
        """Ray lists a task that is cancelled as it runs as finished, and one forced as failed."""
        self._cancelled[task_id] = True

    def state(self, row: Row) -> TaskState:
        state = _STATES.get(row["state"], "waiting")
        if state not in ("finished", "failed"):
            return state
        if row["error_type"] == "TASK_CANCELLED" or row["task_id"] in self._cancelled:
            return "cancelled"
        is_success = Failure(row["error_type"] or "", "").is_success_of(row["func_or_class_name"])
        return "finished" if is_success else state

    def counts(self, rows: Iterable[Row]) -> Counts:
        return Counts.model_validate(Counter(self.state(r) for r in rows if not is_constructor(r)))

    async def failures(self, rows: Iterable[Row]) -> list[tuple[Row, Failure]]:
        """Why each of the failed ones among these failed. A constructor counts if it raised."""
        failed = [row for row in rows if self.state(row) == "failed"]
        missing = [row["task_id"] for row in failed if _attempt(row) not in self._failures]
        if len(missing) > _SINGLE_LOOKUPS:
            query = {"job_id": self.job_id, "state": "FAILED"}
            details = (await self._dashboard.list_rows("tasks", detail=True, **query)).rows
        else:
            details = [row for id_ in missing if (row := await self._dashboard.task(id_))]
        wanted = set(missing)
        for row in details:
            if row["state"] == "FAILED" and row["task_id"] in wanted:
                self._failures[_attempt(row)] = failure_of(row)
        found = [(row, self._failures.get(_attempt(row))) for row in failed]
        return [
            (row, failure)
            for row, failure in found
            if failure and (not is_constructor(row) or failure.facts.event == "constructor_raised")
        ]

    async def failed_actors(self, rows: Sequence[Row]) -> int:
        return len(await self.failures(filter(is_constructor, rows)))

    async def demand(self, task_id: str) -> Demand | None:
        if task_id not in self._demands and (row := await self._dashboard.task(task_id)):
            self._demands[task_id] = demand_of(row)
        return self._demands.get(task_id)


def is_constructor(row: Row) -> bool:
    return bool(row["type"] == "ACTOR_CREATION_TASK")


def demand_of(row: Row) -> Demand:
    """What a task needs, from its detailed row."""
    has_fallback = (row.get("fallback_strategy") or {}).get("options")
    selectors = [row["label_selector"]] if row.get("label_selector") and not has_fallback else []
    resources, bundle_index = row["required_resources"] or {}, -1
    if group_id := row["placement_group_id"]:
        resources, bundle_index = ungrouped(resources)
    return Demand(
        resources=resources,
        selectors=selectors,
        placement_group=group_id,
        bundle_index=bundle_index,
    )


def _attempt(row: Row) -> tuple[str, int]:
    return row["task_id"], row["attempt_number"]


def failure_of(row: Row) -> Failure:
    text = row["error_message"] or ""
    if len(text) - len(_RAISED) >= _KEPT_OF_ERROR and text.startswith(_RAISED):
        # Ray has kept only the end, whose first word may be the rest of a secret.
        text = _RAISED + re.sub(r"^\S+", "…", text.removeprefix(_RAISED))
    failure = Failure(row["error_type"] or "", text)
    return failure.in_constructor() if is_constructor(row) else failure
