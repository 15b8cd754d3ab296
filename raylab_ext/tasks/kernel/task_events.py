"""Put in the ledger what workers tell of their tasks."""

from collections import deque
from collections.abc import Callable, Collection
from operator import itemgetter

from cachetools import FIFOCache

from ...channel.events import CHILD, END, FAILED, START, Event
from ...channel.receiver import Channel
from ...failures.causes import Capture
from ...ray_internals.patches import optional
from ...records.work import actor_created_by
from .early_starts import EarlyStarts
from .ledger import Ledger
from .runs import Run
from .tracker import Tracker

_FEATURE = "follow what workers report of their tasks"
_MAX_ENTRIES = 50_000
_MAX_CAPTURED = 2**24
"""The total size of the latest failures' tracebacks and variables, in characters."""


class TaskEvents:
    """Feeds the ledger. Call the methods that take it inside `Tracker.open`."""

    def __init__(self, tracker: Tracker, channel: Channel, *, is_local: bool) -> None:
        self.channel = channel
        self.inspectors: list[Callable[[Ledger], None]] = []
        """Each is called once the latest events are in the ledger."""
        self._tracker, self._is_local = tracker, is_local
        self._events: deque[Event] = deque()
        self._captures: FIFOCache[str, Capture] = FIFOCache(_MAX_CAPTURED, getsizeof=_size)
        self._ancestors: FIFOCache[bytes, bytes] = FIFOCache(_MAX_ENTRIES)
        """For each nested task of no known run, an ancestor that may yet become known."""
        self._starts = EarlyStarts()
        self._submissions = 0
        for kind in (START, END, CHILD, FAILED):
            channel.subscribe(kind, self._receive)
        tracker.inspectors.insert(0, self._inspect)

    def read(self, ledger: Ledger) -> None:
        """Apply the events that the channel has delivered."""
        runs: dict[bytes, Run | None] = {}
        events = [self._events.popleft() for _ in range(len(self._events))]
        for event in sorted(events, key=itemgetter("at")):
            kind, task_id = event["kind"], event["task_id"]
            if kind == START:
                self._captures.pop(task_id, None)
                if self._is_local:
                    self._starts.add(event["pid"], task_id, is_alone=not event["actor_id"])
            elif kind == END:
                self._starts.remove(event["pid"], task_id)
            elif kind == FAILED:
                facts = {name: event[name] for name in ("traceback", "function", "variables")}
                arguments = ledger.recent_arguments(bytes.fromhex(task_id))
                self._captures[task_id] = Capture(**facts, arguments=arguments)
            elif task_id:
                child = bytes.fromhex(task_id)
                self._add_child(ledger, bytes.fromhex(event["parent_id"]), child, runs)
                if event["arguments"] is not None:
                    ledger.note_arguments(child, event["arguments"])
        for inspect in self.inspectors:
            inspect(ledger)

    def capture(self, task_id: str) -> Capture | None:
        """Return what the worker told of a task's latest exception."""
        return self._captures.get(task_id)

    def run_of(self, ledger: Ledger, task_id: bytes) -> Run | None:
        """Return the run that a task belongs to or descends from."""
        task_id = self._ancestor(ledger, task_id)
        if task_id in ledger.nested:
            # The entry becomes the newest, so that a task that is still at work is remembered.
            ledger.nested[task_id] = ledger.nested[task_id]
        return creator_or_run(ledger, task_id)

    def unlisted(self, listed: Collection[str]) -> list[str]:
        """Given the running tasks that Ray lists, return those that it has yet to list."""
        return self._starts.unlisted(listed)

    def _receive(self, events: list[Event]) -> None:
        self._events.extend(events)
        self._tracker.wake()

    def _add_child(
        self, ledger: Ledger, parent: bytes, child: bytes, runs: dict[bytes, Run | None]
    ) -> None:
        parent = self._ancestor(ledger, parent)
        if parent not in runs:
            runs[parent] = self.run_of(ledger, parent)
        if run := runs[parent]:
            ledger.nested[child] = run.execution.serial
        else:
            self._ancestors[child] = parent

    def _ancestor(self, ledger: Ledger, task_id: bytes) -> bytes:
        while task_id in self._ancestors and task_id not in ledger.nested:
            if (ancestor := self._ancestors[task_id]) == task_id:
                break
            task_id = ancestor
        return task_id

    def _inspect(self, ledger: Ledger) -> None:
        with optional(_FEATURE):
            self.read(ledger)
            if ledger.busy_runs or ledger.submissions != self._submissions:
                self._submissions = ledger.submissions
                self.channel.wake()
            if self._is_local and not self._starts.has_listing:
                calls = ledger.broker_tasks
                started = [id_ for id_ in self._starts.running() if not calls.is_support(id_)]
                task_ids = [bytes.fromhex(calls.call(id_)) for id_ in started]
                self._tracker.settle({*ledger.running, *filter(None, map(ledger.find, task_ids))})
                ledger.set_running(task_ids)


def _size(capture: Capture) -> int:
    return len(capture.traceback) + sum(map(len, capture.variables.values()))


def creator_or_run(ledger: Ledger, task_id: bytes) -> Run | None:
    """Return the run of a task. A constructor belongs to the run that created the actor."""
    actor_id = actor_created_by(task_id.hex())
    creator = ledger.holder_of(actor_id) if actor_id else None
    return creator or ledger.run_of(task_id)
