"""The tasks of a run that no ledger counts, as records."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...clusters.dashboard import Row
from ...link.messages import GetArguments
from ...records.wire import Task
from ...records.work import creation_task_id
from .job_tasks import is_constructor
from .scope import Scope


def other_tasks(scope: Scope) -> list[Task]:
    """The ranks of a run's training runs, and then its nested tasks, or a program's tasks."""
    found: list[dict[str, Any]] = [
        {
            "id": creation_task_id(part.actor_ids[0]),
            "name": run.label,
            "state": part.state,
            "rank": part.rank,
            "error": part.error,
        }
        for run in scope.shown
        for part in (run.workload.parts if run.workload else ())
        if part.rank is not None and part.actor_ids
    ]
    # Ray lists tasks in no particular order, and a page must not change between two requests.
    rows = sorted(scope.listed_rows, key=lambda row: (row["name"], row["task_id"]))
    found += [_fields(scope, row) for row in rows if not is_constructor(row)]
    own = scope.runs[-1].counts.total if scope.kernel and scope.runs else 0
    return [
        Task(**fields, index=index, job_id=scope.tasks.job_id)
        for index, fields in enumerate(found, own)
    ]


def listed_tasks(scope: Scope, rows: Iterable[Row]) -> dict[str, Task]:
    """A record for each row, by id. One that the run's list doesn't have gets the index 0."""
    job_id = scope.tasks.job_id
    tasks = {row["task_id"]: Task(**_fields(scope, row), index=0, job_id=job_id) for row in rows}
    return tasks | {task.id: task for task in other_tasks(scope) if task.id in tasks}


async def add_arguments(scope: Scope, tasks: Sequence[Task]) -> None:
    if scope.kernel and (wanted := {task.id: task for task in tasks if task.arguments is None}):
        found = await scope.kernel.ask(GetArguments(task_ids=list(wanted)))
        for task_id, arguments in found.items():
            wanted[task_id].arguments = arguments


def _fields(scope: Scope, row: Row) -> dict[str, Any]:
    tasks = scope.tasks
    return {
        "id": row["task_id"],
        "name": row["name"],
        "state": tasks.state(row),
        "is_nested": tasks.has_parent(row),
    }
