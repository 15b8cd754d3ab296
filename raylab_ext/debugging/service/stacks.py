"""See what a running task is doing, through the py-spy on its node."""

from collections.abc import Sequence
from contextlib import suppress

from ...clusters.dashboard import Dashboard
from ...failures.tracebacks import parse_dump, parse_samples, place_in_cells
from ...link.messages import GetCellSources
from ...records.errors import RayLabError
from ...records.wire import Frame, Sample, ThreadStack
from ...records.work import actor_created_by
from ...tasks.service.scope import Scope

PROFILE_SECONDS = 5


async def read_stack(dashboard: Dashboard, scope: Scope, task_id: str) -> list[ThreadStack]:
    worker = await _worker_of(dashboard, scope, task_id)
    threads = parse_dump(await dashboard.text("/worker/traceback", **worker))
    await link_to_cells(scope, [frame for thread in threads for frame in thread.frames])
    return threads


async def read_profile(dashboard: Dashboard, scope: Scope, task_id: str) -> list[Sample]:
    """Time spent waiting counts too, since a task mostly waits for its GPU or its data."""
    worker = await _worker_of(dashboard, scope, task_id)
    worker |= {"duration": PROFILE_SECONDS, "format": "raw", "idle": 1, "native": 0}
    samples = parse_samples(await dashboard.text("/worker/cpu_profile", **worker))
    await link_to_cells(scope, [frame for sample in samples for frame in sample.frames])
    return samples


async def link_to_cells(scope: Scope, frames: Sequence[Frame]) -> None:
    files = {frame.file for frame in frames if not frame.is_internal}
    if scope.driver.is_kernel and files:
        work = scope.work
        with suppress(RayLabError):  # The frames are of use without their source.
            sources = await scope.driver.ask(GetCellSources(files=list(files)))
            for source in sources.values():
                source.cell.kernel_id, source.cell.path = work.kernel_id, work.path
            place_in_cells(frames, sources)


async def _worker_of(dashboard: Dashboard, scope: Scope, task_id: str) -> dict[str, str | int]:
    """An ended task's worker may run another now, so only a running one is looked at.

    A constructor stands for its actor. Libraries turn off Ray's record of their actors' tasks, so
    the actor's own record is used, which has its process once the constructor has returned.
    """
    if (task := scope.running.get(task_id)) and task.pid and task.node_id:
        return {"pid": task.pid, "node_id": task.node_id, "subprocesses": 0}
    actor_id = actor_created_by(task_id)
    if actor_id and (row := await dashboard.actor(actor_id)) and row["state"] == "ALIVE":
        return {"pid": row["pid"], "node_id": row["node_id"], "subprocesses": 0}
    row = await dashboard.task(task_id)
    if not (row and row["state"] == "RUNNING" and row["worker_pid"] and row["node_id"]):
        raise RayLabError("not_found", f"That {'actor' if actor_id else 'task'} is not running.")
    return {"pid": row["worker_pid"], "node_id": row["node_id"], "subprocesses": 0}
