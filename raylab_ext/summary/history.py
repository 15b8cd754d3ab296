"""A notebook's past runs as text and as HTML."""

import time
from html import escape

from ..records.units import format_duration
from ..records.wire import HistoryPage, SavedRun
from .display import card, profile_name, table_html, table_text
from .run_text import counts_text, progress_text, workload_lines

_HEAD = ("Cell", "Started", "Cluster", "Duration", "Outcome", "Detail")


def history_bundle(page: HistoryPage) -> dict[str, str]:
    rows = [_row(run) for run in page.runs]
    remarks = [] if rows or page.problem else ["This notebook has no saved runs."]
    if page.has_more:
        remarks.append("There are older runs. To see more, add --limit.")
    if page.problem:
        remarks.append(f"{page.problem.message} {page.problem.hint}".strip())
    text = [table_text(_HEAD, rows)] if rows else []
    html = [table_html(_HEAD, rows)] if rows else []
    return {
        "text/plain": "\n".join([*text, *remarks]),
        "text/html": "".join([*html, *(card(escape(remark)) for remark in remarks)]),
    }


def _row(run: SavedRun) -> tuple[str, ...]:
    duration = format_duration((run.ended_at or run.saved_at) - run.started_at)
    names = f"Job {run.job.name}" if run.job else ", ".join(f.name for f in run.functions)
    lines = [
        ": ".join(filter(None, [names, counts_text(run.counts + run.nested, run.reused)])),
        *(workload_lines(workload)[0] for workload in run.workloads),
        progress_text(run),
        run.lost or run.partial,
    ]
    return (
        "" if run.execution_count is None else f"[{run.execution_count}]",
        time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started_at)),
        profile_name(run),
        duration if run.ended_at else f"at least {duration}",
        "cut off" if run.lost else "unknown" if run.partial else run.state,
        "\n".join(filter(None, lines)),
    )
