"""Put text under the cell that it is about, which may have ended long ago."""

import sys
import threading
import uuid
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from ..ray_internals.features import PRINTS
from ..ray_internals.patches import optional
from ..tasks.execution import CellExecution
from ..tasks.kernel.executions import CellExecutions, ipython

MAX_LINES = 1000
"""The most for each run of a cell. A notebook with many more is slow to scroll and to save."""
MAX_DISPLAYS = 20
"""JupyterLab folds a cell's outputs after the 50th, and the lines between two bars are one too."""
_MAX_SHARED_BARS = 200
_MIN_PAUSE = 0.1
_MESSAGES_A_SECOND = 200
"""Jupyter's server drops output above 1,000 messages a second."""
_MAX_PAUSE = 1


def write(execution: CellExecution, latest: CellExecution, stream: str, text: str) -> None:
    """Write to `stdout` or `stderr` of the given execution's cell."""
    if execution.root is latest or not execution.request:
        copy_context().run(_print, getattr(sys, stream), execution.request, text)
    else:
        _send(execution, "stream", {"name": stream, "text": text})


def _print(file: Any, request: Any, text: str) -> None:
    """ipykernel turns its streams to the next cell a moment before that cell is the latest."""
    if request and isinstance(parent := getattr(file, "_parent_header", None), ContextVar):
        parent.set(request)
    file.write(text)
    file.flush()


def _send(execution: CellExecution, kind: str, content: dict[str, Any]) -> None:
    kernel = ipython().kernel
    kernel.session.send(kernel.iopub_socket, kind, content, parent=execution.request)


@dataclass(eq=False)
class _Display:
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    bars: dict[object, str] = field(default_factory=dict)
    is_queued: bool = False
    is_shown: bool = False


@dataclass
class _Lines:
    stream: str
    lines: list[str]


@dataclass
class _Cell:
    line_count: int = 0
    displays: dict[object, _Display] = field(default_factory=dict)
    shared: _Display = field(default_factory=_Display)
    """Holds the unfinished bars that have no display of their own."""


class Outbox:
    """Gathers lines and updates of bars, and sends them in few messages from its own thread."""

    def __init__(self, executions: CellExecutions, *, is_capped: bool) -> None:
        self._executions, self._is_capped = executions, is_capped
        self._cells: WeakKeyDictionary[CellExecution, _Cell] = WeakKeyDictionary()
        self._queued: dict[CellExecution, list[_Lines | _Display]] = {}
        self._lock = threading.RLock()
        self._sending = threading.Lock()
        self._wake, self._stopped = threading.Event(), threading.Event()
        threading.Thread(target=self._send_until_closed, name="raylab-output", daemon=True).start()

    def add_line(self, execution: CellExecution, stream: str, line: str) -> None:
        with self._lock:
            cell = self._cell(execution)
            cell.line_count += 1
            if self._is_capped and cell.line_count > MAX_LINES:
                if cell.line_count > MAX_LINES + 1:
                    return
                stream, line = (
                    "stderr",
                    (
                        f"[RayLab] These tasks printed more than {MAX_LINES:,} lines. "
                        "For the rest, open the bar under this cell and choose Logs."
                    ),
                )
            queue = self._queue(execution)
            if queue and isinstance(last := queue[-1], _Lines) and last.stream == stream:
                last.lines.append(line)
            else:
                queue.append(_Lines(stream, [line]))

    def update_bar(self, execution: CellExecution, key: object, text: str) -> None:
        with self._lock:
            cell = self._cell(execution)
            if key not in cell.displays and len(cell.displays) < MAX_DISPLAYS - 1:
                cell.displays[key] = _Display()
            display = cell.displays.get(key, cell.shared)
            display.bars[key] = text
            if len(display.bars) > _MAX_SHARED_BARS:
                del display.bars[next(iter(display.bars))]
            self._queue_display(execution, display)

    def finish_bar(self, execution: CellExecution, stream: str, key: object) -> None:
        """A bar that shares a display leaves it, and becomes an ordinary line."""
        with self._lock:
            shared = self._cell(execution).shared
            if (text := shared.bars.pop(key, None)) is not None:
                self._queue_display(execution, shared)
                if text:
                    self.add_line(execution, stream, text)

    def flush(self) -> int:
        """Send what has been gathered, and return the number of messages."""
        with self._sending:
            with self._lock:
                queued, self._queued = self._queued, {}
            for execution, items in queued.items():
                for item in items:
                    with optional(PRINTS):
                        if isinstance(item, _Lines):
                            text = "\n".join([*item.lines, ""])
                            write(execution, self._executions.latest, item.stream, text)
                        else:
                            self._show(execution, item)
            return sum(map(len, queued.values()))

    def close(self) -> None:
        self._stopped.set()
        self._wake.set()
        self.flush()

    def _cell(self, execution: CellExecution) -> _Cell:
        if (cell := self._cells.get(execution)) is None:
            cell = self._cells[execution] = _Cell()
        return cell

    def _queue(self, execution: CellExecution) -> list[_Lines | _Display]:
        self._wake.set()
        return self._queued.setdefault(execution, [])

    def _queue_display(self, execution: CellExecution, display: _Display) -> None:
        if not display.is_queued:
            display.is_queued = True
            self._queue(execution).append(display)

    def _show(self, execution: CellExecution, display: _Display) -> None:
        with self._lock:
            display.is_queued = False
            text = "\n".join(filter(None, display.bars.values()))
        if text or display.is_shown:
            kind = "update_display_data" if display.is_shown else "display_data"
            display.is_shown = True
            transient = {"display_id": display.id}
            content = {"data": {"text/plain": text}, "metadata": {}, "transient": transient}
            _send(execution, kind, content)

    def _send_until_closed(self) -> None:
        while self._wake.wait() and not self._stopped.is_set():
            self._wake.clear()
            pause = max(_MIN_PAUSE, self.flush() / _MESSAGES_A_SECOND)
            if self._stopped.wait(min(_MAX_PAUSE, pause)):
                return
