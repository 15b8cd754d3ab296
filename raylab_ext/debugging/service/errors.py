"""Gather a run's errors from its kernel, its libraries and Ray, with their frames."""

from collections.abc import Callable

import click

from ...clusters.dashboard import Row
from ...clusters.provider import Provider
from ...failures.causes import Failure
from ...failures.groups import ErrorGroups
from ...failures.tracebacks import parse_traceback
from ...link.messages import GetCaptures, ListErrors
from ...records.spec import creation_task_id
from ...records.wire import ErrorGroup, Task
from ...records.work import PartReport, RunReport, WorkloadReport, actor_created_by, is_call
from ...tasks.service.rows import failure_of
from ...tasks.service.scope import Scope
from .deaths import Deaths
from .stacks import link_to_cells

_MAX_CAUSES = 50


class Errors:
    def __init__(
        self,
        provider: Provider,
        workload_of: Callable[[Scope, RunReport], WorkloadReport | None],
        explain_memory: Callable[[Scope, ErrorGroup, Task, float], None],
    ) -> None:
        self._workload_of, self._explain_memory = workload_of, explain_memory
        self._provider = provider
        self._dashboard = provider.dashboard
        self.deaths = Deaths(provider.dashboard)

    async def of_run(self, scope: Scope, *, asks_ray: bool = True) -> list[ErrorGroup]:
        of_tasks = await self._of_tasks(scope, None)
        groups = [group for group in of_tasks if not actor_created_by(group.task_id)]
        for run in scope.shown:
            groups += self._of_workload(scope, run)
        # A call on an actor whose constructor failed has the constructor's error already.
        causes = {group.cause for group in groups}
        groups += [g for g in of_tasks if actor_created_by(g.task_id) and g.cause not in causes]
        return await self._completed(scope, groups, asks_ray=asks_ray)

    async def of_task(self, scope: Scope, task_id: str) -> list[ErrorGroup]:
        """One task's own error, or nothing if it has none or nobody has kept it."""
        groups = await self._of_tasks(scope, task_id)
        if not groups and actor_created_by(task_id):
            of_parts = (g for run in scope.shown for g in self._of_workload(scope, run))
            groups = [group for group in of_parts if task_id in group.tasks]
        if not groups:
            row = await self._dashboard.task(task_id)
            if row and row["state"] == "FAILED" and row["job_id"] == scope.driver.job_id:
                groups = self._of_row(row)
        return await self._completed(scope, groups, asks_ray=True)

    async def _of_tasks(self, scope: Scope, task_id: str | None) -> list[ErrorGroup]:
        simulated = self._provider.facts.simulated
        return await scope.driver.ask(
            ListErrors(**scope.about, task_id=task_id, simulated=simulated)
        )

    def _of_row(self, row: Row) -> list[ErrorGroup]:
        """Ray may still have the end of an error that the table has not kept."""
        groups, simulated = ErrorGroups[str](), self._provider.facts.simulated
        groups.add(row["func_or_class_name"], failure_of(row), row["task_id"])
        return groups.records(
            lambda id_: Task(
                id=id_, index=0, name=row["name"], state="failed", job_id=row["job_id"]
            ),
            lambda _, failure: failure.hint(None, simulated),
        )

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
        if groups:
            captures = await scope.driver.ask(GetCaptures(task_ids=[g.task_id for g in groups]))
        for group in groups:
            if capture := captures.get(group.task_id):
                # Ray's own lists have only the last few hundred characters.
                group.traceback = click.unstyle(capture.traceback).strip()
                group.variables, group.variables_of = capture.variables, capture.function
            group.frames = parse_traceback(group.traceback)
        if asks_ray:
            groups = [part for group in groups for part in await self.deaths.split(group)]
        usage = self._provider.usage
        usage.refresh_assignments()
        for group in groups:
            tasks = (task for message in group.messages for task in message.tasks)
            if first := next((task for task in tasks if task.id == group.task_id), None):
                holder_id = creation_task_id(first.id[16:]) if is_call(first.id) else first.id
                first.gpus = usage.gpu_labels(holder_id, first.node_id, first.pid)
                self._explain_memory(scope, group, first, 3 * usage.interval)
        await link_to_cells(scope, [frame for group in groups for frame in group.frames])
        return groups
