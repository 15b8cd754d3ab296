"""Put text under the cell that it is about, which may have ended long ago."""

import io
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from weakref import WeakKeyDictionary

from ...model.errors import RayLabError
from ...model.work import creation_task_id
from ..tracking.executions import CellExecution, ipython
from ..tracking.runs import Run
from ..tracking.tracker import Tracker

MAX_LINES = 1000
"""The most for each run of a cell. A notebook with many more is slow to scroll and to save."""


def write(execution: CellExecution, latest: CellExecution, stream: str, text: str) -> None:
    """Write to `stdout` or `stderr` of the given execution's cell."""
    if execution is latest or not execution.request:
        file = getattr(sys, stream)
        file.write(text)
        file.flush()
    else:
        kernel = ipython().kernel
        content = {"name": stream, "text": text}
        kernel.session.send(kernel.iopub_socket, "stream", content, parent=execution.request)


class Prints:
    """Routes what tasks print. Without a front end that names its cells, nothing changes."""

    def __init__(
        self, tracker: Tracker, find_ancestor_run: Callable[[str], int | None], is_capped: bool
    ) -> None:
        self._tracker = tracker
        self._find_ancestor_run = find_ancestor_run
        self._is_capped = is_capped
        self._lines: WeakKeyDictionary[CellExecution, int] = WeakKeyDictionary()
        self._execution = lru_cache(maxsize=1024)(self._find_execution)

    def file_for(self, task_id: str, stream: str) -> io.StringIO | None:
        if not self._tracker.executions.latest.request:
            return None
        execution = self._execution(task_id) or self._tracker.executions.latest
        return _Buffer(lambda text: self._deliver(execution, stream, text))

    def _find_execution(self, task_id: str) -> CellExecution | None:
        with suppress(RayLabError):  # The kernel is leaving the cluster.
            run = self._known_run(task_id)
            if run or (self._tracker.catch_up() and (run := self._known_run(task_id))):
                return run.execution
            with self._tracker.open() as ledger:
                runs = dict(ledger.runs)
            if len(runs) == 1:
                run = next((only for only in runs.values() if only.pending), None)
            run = run or runs.get(self._find_ancestor_run(task_id) or 0)
            return run.execution if run else None
        return None

    def _known_run(self, task_id: str) -> Run | None:
        with self._tracker.open() as ledger:
            # What a constructor prints belongs to the cell that created the actor.
            creator = ledger.holder_of(task_id.removeprefix(creation_task_id("")))
            return creator or ledger.run_of(bytes.fromhex(task_id))

    def _deliver(self, execution: CellExecution, stream: str, text: str) -> None:
        latest, lines = self._tracker.executions.latest, text.splitlines(keepends=True)
        before = self._lines.get(execution, 0)
        self._lines[execution] = before + len(lines)
        room = MAX_LINES - before if self._is_capped else len(lines)
        if room > 0:
            write(execution, latest, stream, "".join(lines[:room]))
        if 0 <= room < len(lines):
            notice = (
                f"[RayLab] These tasks printed more than {MAX_LINES:,} lines. "
                "For the rest, open the bar under this cell and choose Logs.\n"
            )
            write(execution, latest, "stderr", notice)


class _Buffer(io.StringIO):
    def __init__(self, deliver: Callable[[str], None]) -> None:
        super().__init__()
        self._deliver = deliver

    def flush(self) -> None:
        if text := self.getvalue():
            self.seek(0)
            self.truncate()
            self._deliver(text)
