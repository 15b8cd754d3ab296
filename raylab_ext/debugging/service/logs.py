"""Read what one task printed."""

import asyncio
from typing import Any

from ...clusters.dashboard import Dashboard, Row
from ...masking import mask
from ...ray_internals.log_monitor import MARKER_START, without_markers
from ...records.errors import RayLabError
from ...records.log_text import as_displayed, download_path
from ...records.wire import TaskLog
from ...records.work import actor_created_by

LOG_LINES = 10_000
_SUFFIXES = ("out", "err")
_MARKERS = (MARKER_START, ":actor_name:", ":job_id:")
_DURING_CALL = (
    "This is what the actor printed during the call. "
    "If its calls overlap, as in a threaded or async actor, their lines are here too."
)
_WHOLE_ACTOR = "This is all that the actor has printed, since Ray kept no log of the call itself."
_WHOLE_WORKER = (
    "Ray kept no log of the task itself. This is the end of its worker's log, "
    "which may have the lines of other tasks."
)

Queries = dict[str, dict[str, Any]]
"""For `out` and `err`, how to ask the dashboard for that log."""


async def read_log(
    dashboard: Dashboard,
    task_id: str,
    attempt: int | None = None,
    lines: int = LOG_LINES,
    *,
    is_running: bool = False,
) -> TaskLog:
    """The id of an actor's constructor stands for all that the actor has printed."""
    if actor_id := actor_created_by(task_id):
        return await _read(dashboard, _both(actor_id=actor_id), lines)
    row = await dashboard.task(task_id, attempt)
    if not row and is_running:  # Ray has yet to list it.
        return TaskLog(out="", err="", truncated=False)
    if not row:
        message = "Ray has no record of this task. It keeps those of the latest 100,000."
        raise RayLabError("not_found", message)
    if row["task_log_info"] and row["worker_id"]:
        queries = _both(task_id=task_id, attempt_number=row["attempt_number"])
        return await _read(dashboard, queries, lines, _DURING_CALL if row["actor_id"] else "")
    # A worker that dies takes with it what it had yet to tell Ray, such as where a log begins.
    has_run = row["start_time_ms"] or row["error_type"] in ("WORKER_DIED", "ACTOR_DIED")
    if not (has_run and row["worker_id"]):
        return TaskLog(out="", err="", truncated=False)
    if row["actor_id"]:
        return await _read(dashboard, _both(actor_id=row["actor_id"]), lines, _WHOLE_ACTOR)
    queries = await _worker_files(dashboard, row)
    was_last = row["error_type"] == "WORKER_DIED"
    return await _read(dashboard, queries, lines, _WHOLE_WORKER, was_last=was_last)


def _both(**query: Any) -> Queries:
    return {suffix: {**query, "suffix": suffix} for suffix in _SUFFIXES}


async def _worker_files(dashboard: Dashboard, row: Row) -> Queries:
    names = await dashboard.log_names(row["node_id"], f"worker-{row['worker_id']}*")
    return {
        suffix: {"node_id": row["node_id"], "filename": name}
        for suffix in _SUFFIXES
        for name in names
        if name.endswith(suffix)
    }


async def _read(
    dashboard: Dashboard, queries: Queries, limit: int, note: str = "", *, was_last: bool = False
) -> TaskLog:
    """`was_last` says that the task was its worker's last, and so follows the last marker."""
    log = TaskLog(out="", err="", truncated=False, note=note)
    for suffix, query in queries.items():
        text, is_cut = await dashboard.log(**query, lines=limit + 1)
        is_cut |= text.count("\n") > limit
        if was_last and (start := text.rfind(MARKER_START)) >= 0:
            marker, _, text = text[start:].partition("\n")
            is_cut = False
            if not without_markers(f"{marker}\n"):  # RayLab's own markers are exact.
                log.note = ""
        lines = as_displayed(without_markers(text)).removesuffix("\n").split("\n")
        text = "\n".join(line for line in lines if not line.startswith(_MARKERS))
        kept = (await asyncio.to_thread(mask, text)).split("\n")[-limit:]
        setattr(log, suffix, "\n".join(kept))
        log.truncated |= is_cut
        log.downloads[suffix] = download_path(query)
    return log
