"""What a kernel's ledger can't see: tasks that its tasks submit, and failures in unread results."""

import time
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import islice

from cachetools import LRUCache

from ...clusters.dashboard import Dashboard, Row
from ...link.messages import GetTaskStates, LocateTasks, MarkFailed
from ...records.wire import Counts
from ...records.work import GroupReport, actor_created_by, is_helper
from .job_tasks import MAX_DEPTH, MAX_NAMES, JobTasks, is_constructor
from .kernel import AttachedKernel
from .kernel_work import NestedWork

_REMEMBERED = 50_000
_LOOKUPS_PER_SCAN = 100


class NestedTasks(JobTasks):
    """Follows one kernel's job through the State API."""

    def __init__(self, kernel: AttachedKernel, dashboard: Dashboard) -> None:
        super().__init__(kernel.job_id, kernel.work, dashboard)
        self._kernel = kernel
        self._runs = LRUCache[str, int](_REMEMBERED)
        self._untold = LRUCache[str, int](_REMEMBERED)
        self._verified = 0
        self._next_verification = 0.0
        self._checked: set[tuple[str, int]] = set()

    def is_nested(self, row: Row) -> bool:
        return not is_constructor(row) and self.has_parent(row)

    def known_run(self, task_id: str) -> int | None:
        return self._runs.get(task_id)

    def take_untold(self) -> dict[str, int]:
        """The runs found since the last call. A task may have reported numbers and ended by now."""
        untold = dict(self._untold)
        self._untold.clear()
        return untold

    async def runs_of(self, rows: Sequence[Row]) -> dict[str, int | None]:
        """The run that each nested task descends from."""
        self.names.update(row["name"] for row in rows if not is_constructor(row))
        # A task keeps its first answer, since that for an actor's child follows the latest call.
        parents = {
            r["task_id"]: r["parent_task_id"] for r in rows if r["task_id"] not in self._runs
        }
        unknown = self._unknown(parents.values(), parents)
        located: dict[str, int] = {}
        lookups = _LOOKUPS_PER_SCAN
        while unknown:
            located |= await self._kernel.ask(LocateTasks(task_ids=list(unknown)))
            # The rest are nested too. Their parents are the next generation to look for.
            for task_id in list(unknown - located.keys())[:lookups]:
                lookups -= 1
                row = self.rows.get(task_id) or await self._dashboard.task(task_id)
                if row and row["parent_task_id"] not in (None, self.driver_task_id):
                    parents[task_id] = row["parent_task_id"]
            found = {parents[task_id] for task_id in unknown if task_id in parents}
            unknown = self._unknown(found, parents) - located.keys()
        for start in parents:
            task_id = start
            for _ in range(MAX_DEPTH):
                if task_id in located or task_id in self._runs or task_id not in parents:
                    break
                task_id = parents[task_id]
            if run_id := located.get(task_id) or self._runs.get(task_id):
                self._runs[start] = self._untold[start] = run_id
        return {row["task_id"]: self._runs.get(row["task_id"]) for row in rows}

    def _unknown(self, task_ids: Iterable[str], listed: Container[str]) -> set[str]:
        return {id_ for id_ in task_ids if id_ not in listed and id_ not in self._runs}

    async def _assign(self) -> None:
        rows = list(self.rows.values())
        runs = await self.runs_of([row for row in rows if self.has_parent(row)])
        by_run = defaultdict(list)
        for row in rows:
            run_id = runs.get(row["task_id"])
            if is_constructor(row) and not is_helper(row["func_or_class_name"]):
                run_id = run_id or self._kernel.creators.get(row["actor_id"])
            if run_id in self.work.runs:
                by_run[run_id].append(row)
        waiting = await self._waiting(by_run)
        nested = {}
        for run_id, own in by_run.items():
            counts, before = self.counts(own), self.work.nested.get(run_id, NestedWork())
            is_active = counts.unfinished or counts != before.counts
            nested[run_id] = NestedWork(
                counts,
                waiting[run_id],
                await self.failed_actors(own),
                time.time() if is_active and before.counts.unfinished else before.active_at,
            )
        self.by_run, self.work.nested = by_run, nested

    async def _waiting(self, by_run: dict[int, list[Row]]) -> dict[int, list[GroupReport]]:
        """For each run, the nested tasks and actors that wait for a node.

        Those with the same name are taken to need what the first of them needs.
        """
        by_name = defaultdict(list)
        for run_id, rows in by_run.items():
            for row in filter(self.has_parent, rows):
                if row["state"] == "PENDING_NODE_ASSIGNMENT" and row["type"] != "ACTOR_TASK":
                    by_name[run_id, row["name"].removesuffix(".__init__")].append(row)
        groups = defaultdict(list)
        for (run_id, name), rows in islice(by_name.items(), MAX_NAMES):
            if demand := await self.demand(min(row["task_id"] for row in rows)):
                ancestors = list({self._holder(id_) for r in rows for id_ in self.ancestors(r)})
                counts = Counts(waiting=len(rows))
                groups[run_id].append(
                    GroupReport(name=name, demand=demand, counts=counts, ancestors=ancestors)
                )
        return groups

    def _holder(self, task_id: str) -> str:
        """The id of what holds a task's resources, which is its actor if it has one."""
        actor_id = self.rows[task_id]["actor_id"] if task_id in self.rows else None
        return actor_id or actor_created_by(task_id) or task_id

    async def verify(self, *, is_settled: bool) -> None:
        """Correct the tasks that the ledger counted as finished although they failed.

        The ledger doesn't read the object that holds a generator's exception, or a very large one.
        """
        kernel, began = self._kernel, time.monotonic()
        unverified = kernel.unverified
        if unverified == self._verified or (began < self._next_verification and not is_settled):
            return
        listing = await self._dashboard.list_rows(
            "tasks", detail=False, job_id=self.job_id, state="FAILED"
        )
        rows = [r for r in listing.rows if (r["task_id"], r["attempt_number"]) not in self._checked]
        states = await kernel.ask(GetTaskStates(task_ids=[row["task_id"] for row in rows]))
        suspects = [row for row in rows if states.get(row["task_id"]) == "finished"]
        if suspects:
            # A failed attempt counts only if no later attempt has finished.
            retried = await self._retried(suspects)
            found = await self.failures(row for row in suspects if row["task_id"] not in retried)
            await kernel.ask(MarkFailed(failures={row["task_id"]: f for row, f in found}))
        for row in rows:
            if states.get(row["task_id"]) not in ("waiting", "running"):
                self._checked.add((row["task_id"], row["attempt_number"]))
        self._next_verification = began + 3 * (time.monotonic() - began)
        if is_settled:  # Ray's report of a failure lags the ledger's count.
            self._verified = unverified

    async def _retried(self, failed: Sequence[Row]) -> set[str]:
        """The ids of the tasks whose latest attempt has not failed."""
        names = {row["name"] for row in failed}
        queries = [{"name": name} for name in names] if len(names) <= MAX_NAMES else [{}]
        if len(failed) <= MAX_NAMES:
            queries = [{"task_id": row["task_id"]} for row in failed]
        rows = []
        for query in queries:
            listing = await self._dashboard.list_rows(
                "tasks", detail=False, job_id=self.job_id, **query
            )
            rows += listing.rows
        latest = {r["task_id"]: r for r in sorted(rows, key=lambda row: row["attempt_number"])}
        return {task_id for task_id, row in latest.items() if row["state"] != "FAILED"}
