"""Gather a run's errors from its kernel, its libraries and Ray, with their frames."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import click

from ...clusters.dashboard import Row
from ...clusters.provider import Provider
from ...failures.causes import Failure
from ...failures.groups import ErrorGroups
from ...failures.tracebacks import parse_traceback
from ...link.messages import GetCaptures, ListErrors
from ...records.errors import RayLabError
from ...records.wire import ErrorGroup
from ...records.work import (
    PartReport,
    RunReport,
    WorkloadReport,
    actor_created_by,
    creation_task_id,
)
from ...tasks.service.job_tasks import failure_of
from ...tasks.service.other_tasks import add_arguments, listed_tasks
from ...tasks.service.scope import Scope
from .deaths import Deaths
from .stacks import link_to_cells

_MAX_CAUSES = 50


class Errors:
    def __init__(
        self, provider: Provider, workload_of: Callable[[Scope, RunReport], WorkloadReport | None]
    ) -> None:
        self._workload_of = workload_of
        self._provider = provider
        self._dashboard = provider.dashboard
        self._deaths = Deaths(provider.dashboard)

    async def of_run(self, scope: Scope, *, asks_ray: bool = True) -> list[ErrorGroup]:
        groups = await self._own(scope, None)
        for run in scope.shown:
            groups += self._of_workload(scope, run)
        if asks_ray:
            with suppress(RayLabError):  # The kernel's errors are known without the dashboard.
                listed = await self._listed(scope, await scope.tasks.failures(scope.listed_rows))
                # A call on an actor whose constructor failed has the constructor's error already.
                causes = {group.cause for group in groups}
                groups += [
                    group
                    for group in listed
                    if not (actor_created_by(group.task_id) and group.cause in causes)
                ]
        return await self._completed(scope, groups, asks_ray=asks_ray)

    async def of_task(self, scope: Scope, task_id: str) -> list[ErrorGroup]:
        """One task's own error, or nothing if it has none or nobody has kept it."""
        groups = await self._own(scope, task_id)
        if not groups and actor_created_by(task_id):
            of_parts = (g for run in scope.shown for g in self._of_workload(scope, run))
            groups = [group for group in of_parts if task_id in group.tasks]
        if not groups:
            row = await self._dashboard.task(task_id)
            if row and row["state"] == "FAILED" and row["job_id"] == scope.tasks.job_id:
                groups = await self._listed(scope, [(row, failure_of(row))])
        return await self._completed(scope, groups, asks_ray=True)

    async def _own(self, scope: Scope, task_id: str | None) -> list[ErrorGroup]:
        if not scope.kernel:
            return []
        message = ListErrors(cell_id=scope.cell_id, run_id=scope.run_id, task_id=task_id)
        return await scope.kernel.ask(message)

    async def _listed(
        self, scope: Scope, failures: Sequence[tuple[Row, Failure]]
    ) -> list[ErrorGroup]:
        rows, groups = {row["task_id"]: row for row, _ in failures}, ErrorGroups[str]()
        for row, failure in failures:
            groups.add(row["func_or_class_name"], failure, row["task_id"])
        gpus = {}
        for id_ in groups.first_tasks:
            if not rows[id_]["actor_id"] and (demand := await scope.tasks.demand(id_)):
                gpus[id_] = demand.resources.get("GPU", 0)
        tasks, simulated = listed_tasks(scope, rows.values()), self._provider.facts.simulated
        records = groups.records(
            tasks.__getitem__, lambda id_, failure: failure.hint(gpus.get(id_), simulated)
        )
        await add_arguments(scope, [t for r in records for m in r.messages for t in m.tasks])
        return records

    def _of_workload(self, scope: Scope, run: RunReport) -> list[ErrorGroup]:
        if not (workload := self._workload_of(scope, run)):
            return []
        failed = [part for part in workload.parts if part.error]
        whole = PartReport(**workload.model_dump(include={"name", "state", "error", "traceback"}))
        groups: dict[str, ErrorGroup] = {}
        for source in failed or [whole]:
            if source.error:
                actor_ids = source.actor_ids
                task_id = creation_task_id(actor_ids[0]) if len(actor_ids) == 1 else ""
                failure = Failure("TASK_EXECUTION_EXCEPTION", source.traceback or source.error)
                new = ErrorGroup(
                    cause=source.error,
                    function=source.name,
                    count=0,
                    task_id=task_id,
                    traceback=failure.traceback,
                    hint=failure.hint(None, self._provider.facts.simulated),
                )
                group = groups.setdefault(source.error, new)
                group.count += 1
                group.tasks += [task_id] if task_id else []
        return list(groups.values())[:_MAX_CAUSES]

    async def _completed(
        self, scope: Scope, groups: list[ErrorGroup], *, asks_ray: bool
    ) -> list[ErrorGroup]:
        """Add what the workers know, and the frames with their source."""
        captures = {}
        if scope.kernel and groups:
            captures = await scope.kernel.ask(GetCaptures(task_ids=[g.task_id for g in groups]))
        for group in groups:
            if capture := captures.get(group.task_id):
                # Ray's own lists have only the last few hundred characters.
                group.traceback = click.unstyle(capture.traceback).strip()
                group.variables, group.variables_of = capture.variables, capture.function
            group.frames = parse_traceback(group.traceback)
        if asks_ray:
            groups = [part for group in groups for part in await self._deaths.split(group)]
        await link_to_cells(scope, [frame for group in groups for frame in group.frames])
        return groups
