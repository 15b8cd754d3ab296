"""Follow runs in their cells' outputs, for front ends that show no strips."""

import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from html import escape
from typing import Any

from cachetools import LRUCache

from ..link.messages import GetOwnErrors, GetOwnRuns, Message
from ..ray_internals.patches import optional
from ..records.errors import RayLabError
from ..records.wire import Cell
from ..records.work import Report
from ..run_history.saved_runs import as_cut_off
from ..tasks.execution import CellExecution
from ..tasks.kernel.executions import CellExecutions, ipython
from .display import card
from .run_text import counts_text, detail_lines, error_text, pause_text, times

Ask = Callable[[Message[Any], float], Any]

_FEATURE = "show a summary of each cell's tasks"
_INTERVAL = 1
_TIMEOUT = 3
_SETTLING_TIME = 3
"""Nested tasks are listed late, so a run is followed for this many seconds after its end."""
_LASTING_WAIT = 30
"""Work that has waited this long, while nothing of its run was running, is printed."""
_LINE_INTERVAL = 30
"""Where an output can't be updated, a line is printed at most this often until the run ends."""
_MAX_PRINTED = 20
_MAX_NAMES = 3
_MAX_CELLS = 1000


@dataclass
class _Summary:
    header: Any
    """That of the request which ran the cell, or None outside a kernel."""
    display_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    cell: Cell | None = None
    text: str = ""
    changed_at: float = field(default_factory=time.monotonic)
    stalled_since: float | None = None
    line_at: float = field(default_factory=lambda: time.monotonic() + _LINE_INTERVAL)
    failures: object = None
    printed: set[object] = field(default_factory=set)


class Summaries:
    def __init__(
        self,
        executions: CellExecutions,
        ask: Ask,
        flush: Callable[[], None],
        has_strip: Callable[[CellExecution], bool],
    ) -> None:
        """`flush` reports the latest counts to the service."""
        self._executions, self._ask, self._flush = executions, ask, flush
        self._has_strip = has_strip
        self._shell = ipython()
        self._kernel = getattr(self._shell, "kernel", None)
        self._header: Any = None
        self._known = LRUCache[int, _Summary](_MAX_CELLS)
        self._followed: set[int] = set()
        self._reported: set[int] = set()
        """The tracker adds to this, and must not wait for the lock."""
        self._updated: dict[str, _Summary] = {}
        self._lock = threading.RLock()
        self._wake, self._stopped = threading.Event(), threading.Event()
        self._before_cell(None)
        if self._shell:
            self._shell.events.register("pre_run_cell", self._before_cell)
            self._shell.events.register("post_run_cell", self._after_cell)
        threading.Thread(target=self._run, name="raylab-summary", daemon=True).start()

    def note_report(self, report: Report) -> None:
        self._reported.update([run.parent_id or run.run_id for run in report.runs])
        self._wake.set()

    def finish(self) -> None:
        """Show the latest state. Call it while the kernel is still attached."""
        with optional(_FEATURE):
            self._flush()
            self._update(polls=False, is_last=True)

    def close(self, reason: str) -> None:
        if self._stopped.is_set():
            return
        self._stopped.set()
        self._wake.set()
        if self._shell:
            self._shell.events.unregister("pre_run_cell", self._before_cell)
            self._shell.events.unregister("post_run_cell", self._after_cell)
        with self._lock, optional(_FEATURE):
            for summary in self._known.values():
                if summary.cell and summary.cell.cancellable:
                    self._show(summary, as_cut_off(summary.cell, reason), is_last=True)
                elif summary.cell and summary.cell.held:
                    self._show(summary, summary.cell.model_copy(update={"held": []}), is_last=True)

    def _before_cell(self, _: object) -> None:
        execution = self._executions.latest
        with self._lock:
            self._header = self._kernel.get_parent().get("header") if self._kernel else None
            if not (self._has_strip(execution) or execution.serial in self._known):
                self._known[execution.serial] = _Summary(self._header)

    def _after_cell(self, _: object) -> None:
        """A tool such as papermill reads a cell's output only until that cell ends."""
        with optional(_FEATURE):
            if self._followed or self._executions.latest.serial in self._known:
                self._flush()
                self._update(polls=False, is_last=False)
            with self._lock:  # An update that was sent between two cells may have been dropped.
                updated, self._updated = self._updated, {}
                for summary in updated.values():
                    if summary.header is not self._header:
                        self._display(summary, "update_display_data", self._header)

    def _run(self) -> None:
        while self._wake.wait() and not self._stopped.wait(_INTERVAL):
            self._wake.clear()
            with optional(_FEATURE):
                self._update(polls=True, is_last=False)
            if self._followed:
                self._wake.set()

    def _update(self, *, polls: bool, is_last: bool) -> None:
        with suppress(RayLabError, TimeoutError):  # The next update tries again.
            # A poll is slow, so its answer is not used: the cell may have ended meanwhile.
            if polls and (run_ids := self._take_followed()):
                self._ask(GetOwnRuns(run_ids=run_ids, polls=True), _TIMEOUT)
            with self._lock:
                if self._stopped.is_set() or not (run_ids := self._take_followed()):
                    return
                for cell in self._ask(GetOwnRuns(run_ids=run_ids, polls=False), _TIMEOUT):
                    if summary := self._known.get(cell.run_id):
                        self._show(summary, cell, is_last=is_last)
                        self._print_news(summary, cell)
                self._followed = set(filter(self._may_change, run_ids))

    def _take_followed(self) -> list[int]:
        with self._lock:
            while self._reported:
                if summary := self._known.get(run_id := self._reported.pop()):
                    self._followed.add(run_id)
                    summary.changed_at = time.monotonic()
            return sorted(self._followed)

    def _may_change(self, run_id: int) -> bool:
        if not (summary := self._known.get(run_id)):
            return False
        is_unfinished = summary.cell and (summary.cell.cancellable or summary.cell.waiting)
        return bool(is_unfinished) or time.monotonic() < summary.changed_at + _SETTLING_TIME

    def _show(self, summary: _Summary, cell: Cell, *, is_last: bool) -> None:
        now, text = time.monotonic(), summary_text(cell, time.time())
        if cell != summary.cell:
            summary.cell, summary.changed_at = cell, now
        if text == summary.text:
            return
        if summary.header:
            is_new, summary.text = not summary.text, text
            if is_new:
                self._display(summary, "display_data", summary.header)
            else:
                self._display(summary, "update_display_data", self._header)
                self._updated[summary.display_id] = summary
        # A script is one long run, which may go on after each of its tasks has ended.
        elif is_last or now >= summary.line_at or (self._shell and not cell.cancellable):
            summary.text, summary.line_at = text, now + _LINE_INTERVAL
            self._print(summary, text)

    def _print_news(self, summary: _Summary, cell: Cell) -> None:
        news: dict[object, str] = {(p.id, p.frame.line): pause_text(p) for p in cell.pauses}
        if not cell.waiting or (cell.counts + cell.nested).running:
            summary.stalled_since = None
        elif summary.stalled_since is None:
            summary.stalled_since = time.monotonic()
        elif time.monotonic() - summary.stalled_since >= _LASTING_WAIT:
            # What can never start has been printed already.
            waits = (wait for wait in cell.waiting if wait.reason != "infeasible" or not wait.count)
            # A reason is printed again once its holders are known, since that brings the way out.
            news |= {(w.name, w.reason, bool(w.holders)): f"{w.name}: {w.message}" for w in waits}
        failed_parts = sum(part.state == "failed" for w in cell.workloads for part in w.parts)
        failures = cell.state, cell.counts.failed, cell.nested.failed, failed_parts
        if cell.state == "failed" and failures != summary.failures:
            groups = self._ask(GetOwnErrors(id=cell.id), _TIMEOUT)
            news |= {(group.function, group.task_id): error_text(group) for group in groups}
            summary.failures = failures
        for key, text in news.items():
            if key not in summary.printed and len(summary.printed) < _MAX_PRINTED:
                summary.printed.add(key)
                self._print(summary, text)

    def _display(self, summary: _Summary, kind: str, header: Any) -> None:
        html = card("<br>".join(map(escape, summary.text.split("\n"))))
        content = {
            "data": {"text/plain": summary.text, "text/html": html},
            "metadata": {"raylab": {"summary": True}},
            "transient": {"display_id": summary.display_id},
        }
        self._send(kind, content, header)

    def _print(self, summary: _Summary, text: str) -> None:
        if summary.header:
            # A front end that doesn't name its cells drops what comes for one that has ended.
            header = summary.header if self._executions.latest.request else self._header
            self._send("stream", {"name": "stderr", "text": f"[RayLab] {text}\n"}, header)
        else:
            print(f"[RayLab] {text}", file=sys.stderr, flush=True)

    def _send(self, kind: str, content: dict[str, Any], header: Any) -> None:
        kernel: Any = self._kernel
        kernel.session.send(kernel.iopub_socket, kind, content, parent=header)


def summary_text(cell: Cell, now: float) -> str:
    names = [function.name for function in cell.functions]
    if len(names) > _MAX_NAMES:
        names = [f"{names[0]} and {len(names) - 1} more"]
    counts = counts_text(cell.counts, cell.reused)
    facts = [f"{', '.join(names)}: {counts}", *times(cell, now)] if names else []
    lines = [" · ".join(facts), *detail_lines(cell)]
    if cell.cancellable or cell.waiting:  # The output may be saved like this, and outlive the run.
        lines.append(time.strftime("As of %Y-%m-%d %H:%M:%S.", time.localtime(now)))
    return "\n".join(filter(None, lines))
