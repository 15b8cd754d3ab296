"""The table's entries: which run each belongs to, what it waits for, and when it is forgotten."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from cachetools import FIFOCache

from ..records.spec import creation_task_id
from ..records.work import Actor
from .entry import CANCELLED, FINISHED, RUNNING, Entry
from .runs import Run

_KEPT = {"own": 20_000, "nested": 100_000, "unseen": 20_000}
"""How many entries of each kind are kept once they have ended. Ray forgets past 100,000 too."""
KEPT_IDS = 50_000


class Tree:
    def __init__(self, runs: Mapping[int, Run]) -> None:
        self.entries: dict[str, Entry] = {}
        self.gone: FIFOCache[str | None, bool] = FIFOCache(KEPT_IDS)
        """The workers, actors and placement groups that no longer exist."""
        self.changed: set[Run] = set()
        """The runs that have changed since the last report."""
        self.busy: dict[Run, None] = {}
        """The runs that may have unfinished tasks."""
        self._runs = runs
        self._expiring = {kind: deque[Entry]() for kind in _KEPT}
        self._has_forgotten_own = False

    def entry(self, id_: str, at: float) -> Entry:
        if (entry := self.entries.get(id_)) is None:
            entry = self.entries[id_] = Entry(id_, at)
        return entry

    def find_holder(self, id_: str) -> Entry | None:
        """A placement group's entry has its id, and an actor's has that of its constructor."""
        return self.entries.get(id_) or self.entries.get(creation_task_id(id_))

    def recall(self, id_: str) -> Entry | None:
        return self.entries.get(id_) or self._recall(id_, self._runs.values())

    def parent_entry(self, id_: str, at: float) -> Entry:
        if not self.recall(id_):
            self._expire_later(self.entry(id_, at))
        return self.entries[id_]

    def doubted_entry(self, id_: str, at: float) -> Entry:
        """Word of a failure can change the state of an old task whose result was not read."""
        if id_ not in self.entries:
            self._recall(id_, (run for run in self._runs.values() if run.unverified))
        return self.entry(id_, at)

    def _recall(self, task_id: str, runs: Iterable[Run]) -> Entry | None:
        """Make an entry again for a cell's own task, which its run still has in compact form."""
        for run in reversed(list(runs)) if self._has_forgotten_own else ():
            if entry := run.recall(task_id):
                self.entries[task_id] = entry
                self._expire_later(entry)
                return entry
        return None

    def set_parent(self, entry: Entry, parent: Entry | None, at: float) -> None:
        if entry.parent and entry.parent.children:
            entry.parent.children.pop(entry, None)
        entry.parent = parent
        if parent:
            parent.children = parent.children or {}
            parent.children[entry] = None
        self.place(entry, parent.run if parent else None, at)

    def place(self, entry: Entry, run: Run | None, at: float) -> None:
        """Put an entry in a run, along with the descendants that were heard of before it."""
        entries = [entry]
        while entries:
            entry = entries.pop()
            if entry.run is not run:
                if entry.run:
                    entry.run.remove(entry)
                    self.changed.add(entry.run)
                entry.run = run
                entries += reversed(entry.children or ())
            self.update(entry, at)

    def block(self, entry: Entry, dependencies: Sequence[str], run: Run | None) -> None:
        for source in map(self.entries.get, dependencies):
            # A generator doesn't block its dependents: its items are ready while it still runs.
            if source and source.is_counted and source.state <= RUNNING and not source.is_stream:
                source.dependents = source.dependents or []
                source.dependents.append(entry)
                entry.blockers += 1
        if entry.blockers and run and entry.index >= 0:
            run.group(entry.index).blocked += 1

    def _unblock(self, entry: Entry, blockers: int) -> None:
        if entry.blockers:
            entry.blockers -= blockers
            if entry.run:
                self.changed.add(entry.run)
                if entry.index >= 0 and not entry.blockers:
                    entry.run.group(entry.index).blocked -= 1

    def update(self, entry: Entry, at: float) -> None:
        before, run = entry.state, entry.run
        entry.state = state = entry.current_state(self.gone)
        if entry.blockers and state >= RUNNING:
            self._unblock(entry, entry.blockers)
        if state > RUNNING:
            for dependent in entry.dependents or ():
                self._unblock(dependent, 1)
            entry.dependents, entry.ended_at = None, entry.ended_at if before > RUNNING else at
        if run and run.update(entry, self.gone):
            self.changed.add(run)
            if state <= RUNNING:
                self.busy[run] = None
        is_answering = state == FINISHED or (state == RUNNING and not entry.is_constructor)
        if is_answering and entry.spec.actor_id and run:
            self._note_alive(entry.spec.actor_id)
        if entry.parent and entry.parent.bodies and entry in entry.parent.bodies:
            self.update(entry.parent, at)
        if not entry.is_expiring and not self._is_live(entry):
            self._expire_later(entry)

    def _note_alive(self, actor_id: str) -> None:
        """An actor that takes a call has started, though no listing may have caught it."""
        entry = self.entries.get(creation_task_id(actor_id))
        if entry and isinstance(entry.holder, Actor) and entry.holder.state == "pending":
            entry.holder = entry.holder.model_copy(update={"state": "alive"})
            self.update(entry, 0)

    def _is_live(self, entry: Entry) -> bool:
        if not entry.run:
            return False
        if entry.holder:
            return entry.holder.id not in self.gone and entry.state != CANCELLED
        return entry.is_driver or (entry.state <= RUNNING and not entry.spec.is_hidden)

    def _expire_later(self, entry: Entry) -> None:
        kind, entry.is_expiring = _kind(entry), True
        (queue := self._expiring[kind]).append(entry)
        if len(queue) > _KEPT[kind]:
            (oldest := queue.popleft()).is_expiring = False
            if self._is_live(oldest):
                return
            if _kind(oldest) != kind:
                self._expire_later(oldest)  # It has been placed since.
            else:
                self._forget(oldest)

    def _forget(self, entry: Entry) -> None:
        self.entries.pop(entry.id, None)
        self._has_forgotten_own |= entry.index >= 0
        if entry.parent and entry.parent.children:
            entry.parent.children.pop(entry, None)
        if entry.run:
            entry.run.nested.remove(entry, stays_counted=True)


def _kind(entry: Entry) -> str:
    if entry.index >= 0:
        return "own"
    return "nested" if entry.run and not entry.spec.is_hidden else "unseen"
