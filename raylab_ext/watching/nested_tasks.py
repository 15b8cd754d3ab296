"""What a kernel's ledger can't see: tasks that its tasks submit, and failures in unread results."""

import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import islice

from cachetools import LRUCache

from ..clusters.dashboard import Dashboard, Row
from ..link.messages import GetTaskStates, LocateTasks, MarkFailed
from ..model.wire import Counts
from ..model.work import Demand, GroupReport, is_helper, ungrouped
from .kernel import AttachedKernel

_SMALL_JOB = 2000
"""Up to this many tasks, listing all of a job's is cheap enough."""
_REMEMBERED = 50_000
_LOOKUPS_PER_SCAN = 100
_MAX_DEPTH = 50
_MAX_NAMES = 10
"""How many functions' nested tasks are listed in a large job, or given a reason for waiting."""
_STATES = {"RUNNING": "running", "FINISHED": "finished", "FAILED": "failed"}


class NestedTasks:
    """Follows one kernel's job through the State API."""

    def __init__(self, kernel: AttachedKernel, dashboard: Dashboard) -> None:
        self._kernel = kernel
        self._dashboard = dashboard
        self._driver_task_id = "f" * 40 + kernel.job_id
        self._runs = LRUCache[str, int](_REMEMBERED)
        self._nested_names: set[str] = set()
        self._demands: dict[str, Demand] = {}
        self._job_size = 0
        self._verified = 0
        self._checked: set[tuple[str, int]] = set()
        self.scanned_at = 0.0

    def is_nested(self, row: Row) -> bool:
        return row["type"] in ("NORMAL_TASK", "ACTOR_TASK") and self._has_parent(row)

    def _has_parent(self, row: Row) -> bool:
        is_machinery = is_helper(row["func_or_class_name"])
        return row["parent_task_id"] not in (None, self._driver_task_id) and not is_machinery

    async def runs_of(self, rows: Sequence[Row]) -> dict[str, int | None]:
        """The run that each nested task descends from."""
        self._nested_names.update(row["name"] for row in rows)
        parents = {row["task_id"]: row["parent_task_id"] for row in rows}
        unknown = self._unknown(parents.values(), parents)
        lookups = _LOOKUPS_PER_SCAN
        while unknown:
            self._runs.update(await self._kernel.ask(LocateTasks(task_ids=list(unknown))))
            # The rest are nested too. Their parents are the next generation to look for.
            for task_id in list(self._unknown(unknown, ()))[:lookups]:
                lookups -= 1
                row = await self._dashboard.task(task_id)
                if row and row["parent_task_id"] not in (None, self._driver_task_id):
                    parents[task_id] = row["parent_task_id"]
            found = {parents[task_id] for task_id in unknown if task_id in parents}
            unknown = self._unknown(found, parents)
        for start in parents:
            task_id = start
            for _ in range(_MAX_DEPTH):
                if task_id in self._runs or task_id not in parents:
                    break
                task_id = parents[task_id]
            if task_id in self._runs:
                self._runs[start] = self._runs[task_id]
        return {row["task_id"]: self._runs.get(row["task_id"]) for row in rows}

    def _unknown(self, task_ids: Iterable[str], listed: Container[str]) -> set[str]:
        return {id_ for id_ in task_ids if id_ not in listed and id_ not in self._runs}

    async def scan(self, *, is_settled: bool) -> None:
        self.scanned_at = time.monotonic()
        await self._count_nested()
        await self._verify(is_settled)

    async def _count_nested(self) -> None:
        kernel, job_id = self._kernel, self._kernel.job_id
        self._job_size = max(
            self._job_size, sum(run.counts.total for run in kernel.work.runs.values())
        )
        is_large = self._job_size > _SMALL_JOB
        if is_large:  # Only the functions that were seen running are listed.
            names = sorted(self._nested_names)[:_MAX_NAMES]
            queries = [{"job_id": job_id, "name": name} for name in names]
        else:
            queries = [{"job_id": job_id}]
        listings = [await self._dashboard.list_rows("tasks", detail=False, **q) for q in queries]
        rows = [row for listing in listings for row in listing.rows]
        self._job_size = max(self._job_size, len(rows))
        attempts = sorted(filter(self.is_nested, rows), key=lambda row: row["attempt_number"])
        latest = {row["task_id"]: row for row in attempts}
        unplaced = [
            row
            for row in rows
            if row["state"] == "PENDING_NODE_ASSIGNMENT" and row["type"] != "ACTOR_TASK"
            if self._has_parent(row)
        ]
        runs = await self.runs_of([*latest.values(), *unplaced])
        states: dict[int, Counter[str]] = {}
        for task_id, row in latest.items():
            if (run_id := runs[task_id]) is not None:
                cancelled = row["error_type"] == "TASK_CANCELLED"
                state = "cancelled" if cancelled else _STATES.get(row["state"], "waiting")
                states.setdefault(run_id, Counter())[state] += 1
        kernel.work.nested = {run_id: Counts(**counts) for run_id, counts in states.items()}
        kernel.work.nested_is_partial = is_large or not all(
            listing.is_complete for listing in listings
        )
        kernel.work.nested_waiting = await self._describe(unplaced, runs)

    async def _describe(
        self, unplaced: Sequence[Row], runs: Mapping[str, int | None]
    ) -> dict[int, list[GroupReport]]:
        """For each run, the nested tasks and actors that wait for a node.

        Those with the same name are taken to need what the first of them needs.
        """
        by_name = defaultdict(list)
        for row in unplaced:
            if (run_id := runs[row["task_id"]]) is not None:
                by_name[run_id, row["name"].removesuffix(".__init__")].append(row["task_id"])
        known, self._demands = self._demands, {}
        groups = defaultdict(list)
        for (run_id, name), task_ids in islice(by_name.items(), _MAX_NAMES):
            first = min(task_ids)
            if demand := known.get(first) or await self._demand(first):
                self._demands[first] = demand
                counts = Counts(waiting=len(task_ids))
                groups[run_id].append(GroupReport(name=name, demand=demand, counts=counts))
        return groups

    async def _demand(self, task_id: str) -> Demand | None:
        row = await self._dashboard.task(task_id)
        if not row:
            return None
        has_fallback = (row.get("fallback_strategy") or {}).get("options")
        selectors = (
            [row["label_selector"]] if row.get("label_selector") and not has_fallback else []
        )
        resources, bundle_index = row["required_resources"] or {}, -1
        if group_id := row["placement_group_id"]:
            resources, bundle_index = ungrouped(resources)
        return Demand(
            resources=resources,
            selectors=selectors,
            placement_group=group_id,
            bundle_index=bundle_index,
        )

    async def _verify(self, is_settled: bool) -> None:
        """Correct the tasks that the ledger counted as finished although they failed.

        The ledger doesn't read the object that holds a generator's exception, or a very large one.
        """
        kernel = self._kernel
        if (unverified := kernel.unverified) == self._verified:
            return
        failed = await self._dashboard.list_rows(
            "tasks", detail=False, job_id=kernel.job_id, state="FAILED"
        )
        attempts = {(row["task_id"], row["attempt_number"]) for row in failed.rows} - self._checked
        states = await kernel.ask(GetTaskStates(task_ids=[task_id for task_id, _ in attempts]))
        for task_id, attempt in attempts:
            if states.get(task_id) == "finished":
                row = await self._dashboard.task(task_id)
                if row and row["state"] == "FAILED":
                    kind, text = row["error_type"], row["error_message"] or ""
                    await kernel.ask(MarkFailed(task_id=task_id, kind=kind, text=text))
            if states.get(task_id) not in ("waiting", "running"):
                self._checked.add((task_id, attempt))
        if is_settled:  # Ray's report of a failure lags the ledger's count.
            self._verified = unverified
