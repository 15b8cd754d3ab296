"""Put text under the cell that it is about, which may have ended long ago."""

import io
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from weakref import WeakKeyDictionary

from ..model.errors import RayLabError
from ..model.work import creation_task_id
from .origins import Origin, ipython
from .runs import Run
from .tracker import Tracker

MAX_LINES = 1000
"""Per run of a cell. A notebook with many more is slow to scroll and to save."""


def write(origin: Origin, latest: Origin, stream: str, text: str) -> None:
    if origin is latest or not origin.request:
        file = getattr(sys, stream)
        file.write(text)
        file.flush()
    else:
        kernel = ipython().kernel
        content = {"name": stream, "text": text}
        kernel.session.send(kernel.iopub_socket, "stream", content, parent=origin.request)


class Prints:
    """Routes what tasks print. Without a front end that names its cells, nothing changes."""

    def __init__(self, tracker: Tracker, ancestor: Callable[[str], int | None], cap: bool) -> None:
        self._tracker = tracker
        self._ancestor = ancestor
        self._cap = cap
        self._lines: WeakKeyDictionary[Origin, int] = WeakKeyDictionary()
        self._origin = lru_cache(maxsize=1024)(self._find_origin)

    def file_for(self, task_id: str, stream: str) -> io.StringIO | None:
        if not self._tracker.origins.latest.request:
            return None
        origin = self._origin(task_id) or self._tracker.origins.latest
        return _Buffer(lambda text: self._deliver(origin, stream, text))

    def _find_origin(self, task_id: str) -> Origin | None:
        with suppress(RayLabError):  # The kernel is leaving the cluster.
            run = self._known_run(task_id)
            if run or (self._tracker.catch_up() and (run := self._known_run(task_id))):
                return run.origin
            with self._tracker.open() as ledger:
                runs = dict(ledger.runs)
            if len(runs) == 1:
                run = next((only for only in runs.values() if only.pending), None)
            run = run or runs.get(self._ancestor(task_id) or 0)
            return run.origin if run else None
        return None

    def _known_run(self, task_id: str) -> Run | None:
        with self._tracker.open() as ledger:
            # What a constructor prints belongs to the cell that created the actor.
            creator = ledger.holder_of(task_id.removeprefix(creation_task_id("")))
            return creator or ledger.run_of(bytes.fromhex(task_id))

    def _deliver(self, origin: Origin, stream: str, text: str) -> None:
        latest, lines = self._tracker.origins.latest, text.splitlines(keepends=True)
        before = self._lines.get(origin, 0)
        self._lines[origin] = before + len(lines)
        room = MAX_LINES - before if self._cap else len(lines)
        if room > 0:
            write(origin, latest, stream, "".join(lines[:room]))
        if 0 <= room < len(lines):
            notice = (
                f"[RayLab] These tasks printed more than {MAX_LINES:,} lines. "
                "For the rest, open the bar under this cell and choose Logs.\n"
            )
            write(origin, latest, "stderr", notice)


class _Buffer(io.StringIO):
    def __init__(self, deliver: Callable[[str], None]) -> None:
        super().__init__()
        self._deliver = deliver

    def flush(self) -> None:
        if text := self.getvalue():
            self.seek(0)
            self.truncate()
            self._deliver(text)
