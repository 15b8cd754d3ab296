"""The actors and placement groups that a notebook's tasks created, which its ledger never sees."""

import time
from collections.abc import Sequence
from contextlib import suppress

from ..clusters.dashboard import Dashboard, Row
from ..libraries.registry import is_of_applications
from ..records.errors import RayLabError
from ..records.work import creation_task_id, is_helper
from ..tasks.service.kernel import AttachedKernel
from ..tasks.service.nested_tasks import NestedTasks

_ACTORS_PER_POLL = 10


class NestedActors:
    """Keeps a kernel's `nested_holders` up to date."""

    def __init__(
        self, kernel: AttachedKernel, nested_tasks: NestedTasks, dashboard: Dashboard
    ) -> None:
        self._kernel = kernel
        self._nested_tasks = nested_tasks
        self._dashboard = dashboard
        self._tries: dict[str, tuple[float, float]] = {}
        """For each actor whose run is unknown, the times of the first try and of the next."""
        self._updated_at = 0.0

    async def update(
        self, actors: Sequence[Row], groups: Sequence[Row], tasks: Sequence[Row]
    ) -> None:
        """Find this kernel's among the actors and groups that no cell created itself."""
        job_id, work, began = self._kernel.job_id, self._kernel.work, time.time()
        actors = [
            row
            for row in actors
            if row["job_id"] == job_id
            and not (is_helper(row["class_name"]) or is_of_applications(row))
        ]
        if not work.is_silent:
            with suppress(RayLabError):  # They are then attributed to the notebook only.
                await self._trace(actors)
        known_run = self._nested_tasks.known_run
        runs = {row["actor_id"]: known_run(creation_task_id(row["actor_id"])) for row in actors}
        members = [(row, runs[row["actor_id"]]) for row in actors]
        members += [(row, known_run(row["task_id"])) for row in tasks if row["job_id"] == job_id]
        by_member = {row.get("placement_group_id"): run_id for row, run_id in members if run_id}
        for row in groups:
            if row["creator_job_id"] == job_id and not is_of_applications(row):
                id_ = row["placement_group_id"]
                before = (
                    work.nested_holders[id_] if id_ in work.nested_holders else self._only_run()
                )
                runs[id_] = before or by_member.get(id_)
        work.nested_holders, self._updated_at = runs, began

    def _only_run(self) -> int | None:
        """Ray doesn't say which task created a group. It is known if only one run was at work."""
        work = self._kernel.work
        active = [
            run.run_id
            for run in work.runs.values()
            if run.groups or run.workload
            if work.is_unfinished(run) or (run.ended_at or 0) > self._updated_at - 1
        ]
        return active[0] if len(active) == 1 else None

    async def _trace(self, actors: Sequence[Row]) -> None:
        """Find each actor's run through its creation task, which Ray lists late or never."""
        unknown = [
            row["actor_id"]
            for row in actors
            if row["state"] == "ALIVE"
            if not self._nested_tasks.known_run(creation_task_id(row["actor_id"]))
        ]
        now = time.monotonic()
        self._tries = {id_: self._tries.get(id_, (now, now)) for id_ in unknown}
        due = sorted((at, id_) for id_, (_, at) in self._tries.items() if at <= now)
        for _, id_ in due[:_ACTORS_PER_POLL]:
            # The pauses grow, so an actor that Ray never lists costs less and less.
            first = self._tries[id_][0]
            self._tries[id_] = first, now + (now - first) / 2
            creation = await self._dashboard.task(creation_task_id(id_))
            if creation and self._nested_tasks.has_parent(creation):
                await self._nested_tasks.runs_of([creation])
