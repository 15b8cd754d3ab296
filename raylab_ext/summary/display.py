"""The cluster and the queue as text and as HTML, for any front end."""

import sys
import time
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, Self

from ..records.units import format_amount, format_number, format_size, plural
from ..records.wire import Cell, Cluster, Counts, GpuUsage, Holder, Job, NodeUsage, SavedRun, Update
from ..tasks.kernel.executions import ipython
from .run_text import detail_lines, progress_line, workload_lines

_NO_CLUSTER = "No Ray cluster is running. Start one with %ray_init."
_QUIET = "color:var(--jp-ui-font-color2,#616161)"
_CARD = (
    "border-left:3px solid var(--jp-brand-color1,#1976d2);padding:2px 0 2px 10px;line-height:1.7;"
    "font-size:var(--jp-ui-font-size1,13px)"
)
_BADGE = (
    "border:1px solid var(--jp-warn-color0,#e65100);border-radius:8px;padding:0 6px;"
    "font-size:var(--jp-ui-font-size0,11px)"
)


class UpdatingOutput:
    """One output that changes in place in a notebook, and lines on standard error elsewhere."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._step = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            self.clear()

    def show_progress(self, step: str) -> None:
        if step != self._step:
            self._step = step
            self._show(f"{step}…", card(f'<span role="status">{escape(step)}…</span>'))

    def show_cluster(self, cluster: Cluster) -> None:
        self._show(cluster_text(cluster), cluster_html(cluster))

    def show_served(self, cluster: Cluster, notes: Sequence[str]) -> None:
        """The one line that says which cluster a plain `ray.init()` is on."""
        line = f"Ray cluster: {profile_name(cluster)} · {_resources(cluster)}"
        html = escape(line) + _link(cluster, "Open dashboard")
        self._show("\n".join([f"{line} · {cluster.dashboard_url}", *notes]), card(html, notes))

    def show_job(self, job: Job, cluster: Cluster, *, is_followed: bool = True) -> None:
        """An output that is no longer updated names no state, since that would become false."""
        state = job.state if is_followed else "submitted. For its state, run %ray_status."
        title = f"Job {job.id} on {profile_name(cluster)}: {state}"
        link = _link(cluster, "Open in dashboard", f"#/jobs/{job.id}")
        self._show(title, card(f"<b>{escape(title)}</b>{link}"))

    def clear(self) -> None:
        if self._handle:
            self._show("", "<span></span>")

    def _show(self, text: str, html: str) -> None:
        if not hasattr(ipython(), "kernel"):
            print(text, file=sys.stderr, flush=True)
            return
        from IPython.display import display

        bundle = {"text/plain": text, "text/html": html}
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = display(bundle, raw=True, display_id=True)


def profile_name(source: Cluster | SavedRun) -> str:
    return f"{source.profile} (simulated)" if source.simulated else source.profile


def cluster_text(cluster: Cluster) -> str:
    title = f"Ray is {cluster.state}: {profile_name(cluster)}"
    dashboard = cluster.dashboard_url and f"Dashboard: {cluster.dashboard_url}"
    return "\n".join(filter(None, [title, _resources(cluster), dashboard, *_remarks(cluster)]))


def cluster_html(cluster: Cluster) -> str:
    badge = f' <span style="{_BADGE}">simulated</span>' if cluster.simulated else ""
    title = f"<b>Ray is {cluster.state}: {escape(cluster.profile)}</b>{badge}"
    lines = title + _link(cluster, "Open dashboard"), escape(_resources(cluster))
    return card("<br>".join(filter(None, lines)), _remarks(cluster))


def status_text(update: Update) -> str:
    parts = [cluster_text(cluster) for cluster in update.clusters or ()] or [_NO_CLUSTER]
    return "\n\n".join([*parts, *(table_text(*table) for table in _tables(update))])


def status_html(update: Update) -> str:
    parts = [cluster_html(cluster) for cluster in update.clusters or ()] or [card(_NO_CLUSTER)]
    return "".join([*parts, *(table_html(*table) for table in _tables(update))])


def table_text(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Only the last column may have several lines."""
    widths = [max(len(row[n]) for row in (head, *rows)) for n in range(len(head) - 1)]
    lines = []
    for *cells, last in (head, *rows):
        start = "".join(f"{cell:{width}}  " for cell, width in zip(cells, widths, strict=True))
        lines.append((start + last.replace("\n", "\n" + " " * len(start))).rstrip())
    return "\n".join(lines)


def table_html(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        style = "text-align:left;vertical-align:top;white-space:pre-line"
        return f"<tr>{''.join(f'<{tag} style={style!r}>{escape(c)}</{tag}>' for c in cells)}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    table = f"<thead>{row('th', head)}</thead><tbody>{body}</tbody>"
    return f'<table style="margin:8px 0 0">{table}</table>'


def _link(cluster: Cluster, text: str, page: str = "") -> str:
    if not (url := cluster.dashboard_url):
        return ""
    url = escape(f"{url.rstrip('/')}/{page}" if page else url)
    return f' &nbsp; <a href="{url}" target="_blank" rel="noopener">{text}</a>'


def card(html: str, remarks: Iterable[str] = ()) -> str:
    html += "".join(f'<br><span style="{_QUIET}">{escape(remark)}</span>' for remark in remarks)
    return f'<div class="raylab-Output tex2jax_ignore mathjax_ignore" style="{_CARD}">{html}</div>'


def _resources(cluster: Cluster) -> str:
    amounts = sorted(cluster.resources.items(), key=lambda item: _display_order(item[0]))
    parts = [format_amount(name, n) for name, n in amounts if name != "object_store_memory"]
    if cluster.nodes > 1:
        parts.insert(0, plural(cluster.nodes, "node"))
    return " · ".join(parts)


def _display_order(resource: str) -> int:
    return {"GPU": 0, "CPU": 1, "memory": 2, "object_store_memory": 3}.get(resource, 4)


def _remarks(cluster: Cluster) -> list[str]:
    remarks = list(cluster.notes)
    if cluster.simulated and "GPU" in cluster.resources:
        remarks.insert(0, "Ray schedules these GPUs, but CUDA can't use them.")
    if cluster.expires_at:
        remarks.append(
            f"Its time is up at {time.strftime('%H:%M %Z', time.localtime(cluster.expires_at))}."
        )
    if cluster.progress and cluster.state == "running":
        remarks.append(f"{cluster.progress}.")
    return remarks + ([cluster.error.message, cluster.error.hint] if cluster.error else [])


def _tables(update: Update) -> list[tuple[Sequence[str], list[Sequence[str]]]]:
    nodes, clusters = update.nodes or [], update.clusters or []
    gpus = [gpu for node in nodes for gpu in node.gpus]
    tables: list[tuple[Sequence[str], list[Sequence[str]]]] = [
        (("Node", "Reserved"), [(node.name, _reserved(node)) for node in nodes]),
        (("GPU", "Model", "Use"), [(gpu.label, gpu.model, _use(gpu)) for gpu in gpus]),
        (
            ("Unit", "Held by"),
            [
                (f"{unit.resource} {unit.id} of {node.name}", _names(unit.holders))
                for node in nodes
                for unit in node.units
            ],
        ),
        (
            ("Application", "Route", "Status"),
            [
                (application.name, application.route or "", "\n".join(workload_lines(application)))
                for cluster in clusters
                for application in cluster.applications
            ],
        ),
        (
            ("Cell", *(state.capitalize() for state in Counts.model_fields), "Detail"),
            [
                (_cell_name(cell), *(f"{n:,}" for _, n in cell.counts), _detail(cell, update.now))
                for cell in [*update.cells, *(p for c in clusters for p in c.programs)]
            ],
        ),
        (("Job", "Name", "State"), [(job.id, job.name, job.state) for job in update.jobs or ()]),
    ]
    return [table for table in tables if table[1]]


def _reserved(node: NodeUsage) -> str:
    parts = []
    for name in sorted(node.total, key=_display_order):
        number = format_size if name.endswith("memory") else format_number
        label = "object store" if name == "object_store_memory" else name
        parts.append(f"{label} {number(node.reserved[name])} / {number(node.total[name])}")
    if node.memory_used is not None:
        parts.append(f"{format_size(node.memory_used)} of RAM in use")
    if node.spilled:
        parts.append(f"{format_size(node.spilled)} spilled{' so far' * node.spilled_is_total}")
    return " · ".join(parts)


def _names(holders: Iterable[Holder]) -> str:
    return ", ".join(holder.name for holder in holders)


def _use(gpu: GpuUsage) -> str:
    state = "reserved" if gpu.reserved else "may be held" if gpu.reserved is None else "free"
    lines = [_names(gpu.holders) or state]
    if reading := gpu.reading:
        metrics = (
            ("load", reading.utilization, "{} %".format),
            ("memory", reading.memory_used, format_size),
            ("temperature", reading.temperature, "{} °C".format),
            ("power", reading.power, "{:.0f} W".format),
        )
        lines.append(
            " · ".join(f"{k} {'n/a' if v is None else format_(v)}" for k, v, format_ in metrics)
        )
        for process in reading.processes:
            owner = process.holder.name if process.holder else process.name
            memory = "n/a" if process.memory is None else format_size(process.memory)
            foreign = " (not Ray's)" if process.is_ray is False else ""
            lines.append(f"process {process.pid} {owner}{foreign}: {memory}")
    return "\n".join(lines)


def _cell_name(cell: Cell) -> str:
    return cell.path if cell.execution_count is None else f"{cell.path} [{cell.execution_count}]"


def _detail(cell: Cell, now: float) -> str:
    return "\n".join(filter(None, [progress_line(cell, now), *detail_lines(cell)]))
