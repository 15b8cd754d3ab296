"""Put text under the cell that it is about, which may have ended long ago."""

import io
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from weakref import WeakKeyDictionary

from ..compat.cluster_state import addable_nodes, read_nodes
from ..model.errors import RayLabError
from ..model.feasibility import why_group_impossible, why_impossible
from ..model.work import Node
from .ledger import Ledger
from .origins import Origin, ipython
from .runs import WAITING
from .tracker import Tracker

MAX_LINES = 1000
"""Per run of a cell. A notebook with many more is slow to scroll and to save."""

_ADDABLE = 64
"""How many nodes of each kind an autoscaler is taken to add."""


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
            for _ in range(3 if self._tracker.has_broker else 1):  # Its word may be on the way.
                with self._tracker.open() as ledger:
                    if run := ledger.run_of(bytes.fromhex(task_id)):
                        return run.origin
                    runs = dict(ledger.runs)
                time.sleep(0.01 * self._tracker.has_broker)
            if len(runs) == 1:
                (run,) = runs.values()
            run = run or runs.get(self._ancestor(task_id) or 0)
            return run.origin if run else None
        return None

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


class Alarm:
    """Says in the cell when work can never start, unless a panel is there to show it."""

    def __init__(self, latest: Callable[[], Origin], watched: bool) -> None:
        self.watched = watched
        self._latest = latest
        self._judged: WeakKeyDictionary[Origin, set[object]] = WeakKeyDictionary()

    def inspect(self, ledger: Ledger) -> None:
        if self.watched:
            return
        nodes: list[Node] = []
        for run in ledger.runs.values():
            if not run.is_alive:
                continue
            judged = self._judged.setdefault(run.origin, set())
            specs = {g.spec for g in run.groups if g.counts[WAITING] and not g.spec.actor_id}
            fresh = {*specs, *run.actors, *run.placement_groups} - judged
            if not fresh:
                continue
            judged |= fresh
            nodes = nodes or [*read_nodes(), *addable_nodes() * _ADDABLE]
            demands = [(spec.name, spec.demand()) for spec in specs & fresh]
            demands += [(a.name, a.demand) for a in run.actors.values() if a.id in fresh]
            verdicts = [(n, why_impossible(d, nodes)) for n, d in demands if not d.placement_group]
            verdicts += [
                (group.name, why_group_impossible(group.bundles, group.strategy, nodes))
                for group in run.placement_groups.values()
                if group.id in fresh
            ]
            for name, verdict in dict.fromkeys(verdicts):
                if verdict:
                    write(run.origin, self._latest(), "stderr", f"[RayLab] {name}: {verdict}\n")
