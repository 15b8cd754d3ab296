"""The actors and placement groups that a notebook's tasks created, which its ledger never sees."""

from collections.abc import Sequence
from contextlib import suppress

from ..clusters.dashboard import Dashboard, Row
from ..model.errors import RayLabError
from ..model.wire import CellRef
from ..model.work import creation_task_id
from .kernel import AttachedKernel
from .nested_tasks import NestedTasks

_ACTORS_PER_POLL, _TRIES_PER_ACTOR = 10, 8


class NestedActors:
    def __init__(
        self, kernel: AttachedKernel, nested_tasks: NestedTasks, dashboard: Dashboard
    ) -> None:
        self.cells: dict[str, CellRef] = {}
        """The cell that each descends from, by id. An unknown cell names only the notebook."""
        self.working: set[str] = set()
        """The actors that may be at work without a call, as Ray Train's and Ray Serve's are."""
        self._kernel = kernel
        self._nested_tasks = nested_tasks
        self._dashboard = dashboard
        self._runs: dict[str, int] = {}
        self._tries: dict[str, int] = {}

    async def update(self, actors: Sequence[Row], groups: Sequence[Row]) -> None:
        """Find this kernel's among the actors and groups that no cell created itself."""
        job_id, work = self._kernel.job_id, self._kernel.work
        actors = [row for row in actors if row["job_id"] == job_id and row["required_resources"]]
        groups = [row for row in groups if row["creator_job_id"] == job_id]
        if not work.is_silent:
            with suppress(RayLabError):  # They are then attributed to the notebook only.
                await self._trace(actors)
        self.cells = {row["placement_group_id"]: work.cell(None) for row in groups}
        self.working = set()
        for row in actors:
            id_, group_id = row["actor_id"], row.get("placement_group_id")
            run = work.runs.get(self._runs[id_]) if id_ in self._runs else None
            self.cells[id_] = work.cell(run)
            if run and group_id in self.cells:
                self.cells[group_id] = self.cells[id_]
            if not run or run.counts.unfinished:
                self.working.add(id_)
        work.nested_groups = [row["placement_group_id"] for row in groups]

    async def _trace(self, actors: Sequence[Row]) -> None:
        """Find each actor's run through its creation task, which Ray lists late or never."""
        self._tries = {row["actor_id"]: self._tries.get(row["actor_id"], 0) for row in actors}
        self._runs = {id_: run_id for id_, run_id in self._runs.items() if id_ in self._tries}
        alive = [row["actor_id"] for row in actors if row["state"] == "ALIVE"]
        due = [i for i in alive if i not in self._runs and self._tries[i] < _TRIES_PER_ACTOR]
        for id_ in due[:_ACTORS_PER_POLL]:
            self._tries[id_] += 1
            if creation := await self._dashboard.task(creation_task_id(id_)):
                (run_id,) = (await self._nested_tasks.runs_of([creation])).values()
                if run_id is not None:
                    self._runs[id_] = run_id
