"""The work of jobs, and of scripts that don't use RayLab, known from Ray's lists alone."""

import time
import uuid
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import islice

from ..clusters.dashboard import Dashboard, Row
from ..ray_internals.libraries.actors import is_library_actor
from ..records.wire import Cell, Counts
from ..records.work import Demand, GroupReport, Holding, RunReport, is_helper
from ..tasks.service.job_tasks import MAX_NAMES, JobTasks, is_constructor
from ..tasks.service.kernel_work import KernelWork, NestedWork
from ..waiting.diagnosis import ClusterSnapshot
from .cells import build_cells

RUN_ID = 1


class Program(JobTasks):
    """It is shown like a cell with one run."""

    def __init__(self, job_id: str, name: str, cluster_id: str, dashboard: Dashboard) -> None:
        super().__init__(job_id, KernelWork("", name, cluster_id), dashboard)
        self.work.runs[RUN_ID] = self._run = RunReport(
            id=uuid.uuid4().hex,
            run_id=RUN_ID,
            cell_id="",
            execution_count=None,
            started_at=time.time(),
            ended_at=time.time(),
            expected_end=None,
            groups=[],
            actors=[],
            placement_groups=[],
        )

    def cell(self, snapshot: ClusterSnapshot, problem: str | None) -> Cell | None:
        own = [h for h in snapshot.holdings if h.job_id == self.job_id and h.holder.form != "job"]
        # Which of its actors and groups a library manages can't be told from outside.
        uses_library = any(is_library_actor(holding.holder.label) for holding in own)
        adopted = {h.id: self._adopt(h, uses_library) for h in own if not h.holder.deletable}
        self.work.nested_holders = {i: RUN_ID for i, h in adopted.items() if h.holder.releasable}
        holdings = [
            self._adopt(holding, uses_library) if holding.id in adopted else holding
            for holding in snapshot.holdings
        ]
        snapshot = replace(snapshot, holdings=holdings, unlisted=self._unlisted(own))
        cells = build_cells([self.work], snapshot, problem)
        return cells[0] if cells else None

    def _unlisted(self, own: list[Holding]) -> list[GroupReport]:
        """A scan follows the poll, so it can count more running tasks than the snapshot has."""
        listed = Counter(row["func_or_class_name"] for h in own if (row := self.rows.get(h.id)))
        return [
            group.model_copy(update={"counts": Counts(running=more)})
            for group in self._run.groups
            if (more := group.counts.running - listed[group.name]) > 0
        ]

    def _adopt(self, holding: Holding, uses_library: bool) -> Holding:
        releasable = holding.holder.kind != "task" and not uses_library
        holder = holding.holder.model_copy(
            update={"cell": self.work.cell(self._run), "releasable": releasable}
        )
        return holding.model_copy(update={"holder": holder, "run_id": RUN_ID})

    async def _assign(self) -> None:
        rows = [
            row
            for row in self.rows.values()
            if row["type"] != "DRIVER_TASK" and not is_helper(row["func_or_class_name"])
        ]
        by_name = defaultdict(list)
        for row in rows:
            if not is_constructor(row):
                by_name[row["func_or_class_name"]].append(row)
        self.names.update(row["name"] for row in rows if row["state"] == "RUNNING")
        self._run.groups = [
            await self._group(name, same, is_explained=position < MAX_NAMES)
            for position, (name, same) in enumerate(islice(by_name.items(), 5 * MAX_NAMES))
        ]
        is_unfinished = self._run.counts.unfinished
        self._run.ended_at = None if is_unfinished else self._run.ended_at or time.time()
        self.work.settled_cells.clear()  # The run was changed in place.
        self.by_run = {RUN_ID: rows}
        self.work.nested = {RUN_ID: NestedWork(failed_actors=await self.failed_actors(rows))}
        self.work.nested_is_partial |= len(by_name) > len(self._run.groups)

    async def _group(self, name: str, rows: list[Row], *, is_explained: bool) -> GroupReport:
        waiting = [row for row in rows if self.state(row) == "waiting"]
        actor_id = (waiting or rows)[0]["actor_id"]
        demand: Demand | None = Demand()
        if waiting and not actor_id:
            first = min(row["task_id"] for row in waiting)
            demand = await self.demand(first) if is_explained else None
        return GroupReport(
            name=name,
            demand=demand or Demand(is_unknown=True),
            actor_id=actor_id,
            actor_class=name.rpartition(".")[0] if actor_id else None,
            counts=self.counts(rows),
            blocked=sum(row["state"] == "PENDING_ARGS_AVAIL" for row in waiting),
        )
