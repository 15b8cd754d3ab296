"""Read what the local cluster's workers tell of their tasks. `channel/task_events.py` writes it."""

import json
import os
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from cachetools import FIFOCache

from ... import masking
from ...channel.task_events import ALONE, CHILD, FAILED, START
from ...debugging.kernel.pauses import Pauses
from ...failures.causes import Capture
from ...ray_internals.patches import optional
from ...records.errors import RayLabError
from ...records.work import actor_created_by
from .early_starts import EarlyStarts
from .ledger import Ledger
from .runs import Run
from .tracker import Tracker

_FEATURE = "follow what workers report of their tasks"
_MAX_FILE_BYTES = 2**22
_MAX_ENTRIES = 50_000
_MAX_CAPTURED = 2**24
"""The total size of the latest failures' tracebacks and variables, in characters."""
_IDLE_READ_INTERVAL = 1


class EventFile:
    """A file of lines that other processes append to, without a lock that could block them."""

    def __init__(self, path: Path, max_bytes: int = _MAX_FILE_BYTES) -> None:
        self._path, self._max_bytes = path, max_bytes
        self._files = [self._create()]
        """The previous file, which a writer may have opened just in time, and the current one."""

    @property
    def has_news(self) -> bool:
        return any(os.fstat(f).st_size > os.lseek(f, 0, os.SEEK_CUR) for f in self._files)

    def read_new(self) -> list[str]:
        # The newer file is read first, so that no line is returned before an earlier one.
        parts = [self._read_lines(file) for file in reversed(self._files)]
        if os.lseek(self._files[-1], 0, os.SEEK_CUR) > self._max_bytes:
            with suppress(OSError):  # The cluster has stopped, or its disk is full.
                self._files.append(self._create())
                if len(self._files) > 2:
                    os.close(self._files.pop(0))
        return b"".join(reversed(parts)).decode(errors="replace").split("\n")[:-1]

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        while self._files:
            os.close(self._files.pop())

    def _create(self) -> int:
        draft = self._path.with_suffix(".new")
        file = os.open(draft, os.O_RDONLY | os.O_CREAT, 0o600)
        draft.replace(self._path)
        return file

    @staticmethod
    def _read_lines(file: int) -> bytes:
        position = os.lseek(file, 0, os.SEEK_CUR)
        data = os.pread(file, max(0, os.fstat(file).st_size - position), position)
        whole = data[: data.rfind(b"\n") + 1]
        os.lseek(file, len(whole), os.SEEK_CUR)
        return whole


class TaskEvents:
    """Feeds the ledger. Call the methods that take it inside `Tracker.open`."""

    def __init__(self, tracker: Tracker, file: EventFile, pauses: Pauses) -> None:
        self.pauses = pauses
        self._tracker, self._file = tracker, file
        self._captures: FIFOCache[str, tuple[str, str | None]] = FIFOCache(
            _MAX_CAPTURED, getsizeof=lambda capture: len(capture[0])
        )
        self._ancestors: FIFOCache[bytes, bytes] = FIFOCache(_MAX_ENTRIES)
        """For each nested task of no known run, an ancestor that may yet become known."""
        self._takeovers: FIFOCache[tuple[str, str], tuple[str, str]] = FIFOCache(_MAX_ENTRIES)
        """For a worker's pid and a marker, the id and name of the task that took it over."""
        self._starts = EarlyStarts()
        self._stopped = threading.Event()
        tracker.inspectors.insert(0, self._inspect)
        threading.Thread(target=self._read_while_idle, name="raylab-events", daemon=True).start()

    def close(self) -> None:
        """Call this after the tracker has stopped."""
        self._stopped.set()
        self._file.close()
        self.pauses.close()

    def read(self, ledger: Ledger) -> None:
        masking.catch_up()
        runs: dict[bytes, Run | None] = {}
        for line in self._file.read_new():
            with suppress(ValueError):  # A full disk cuts a line short.
                kind, rest = line.split(" ", 1)
                if kind == START:
                    self._add_start(rest)
                elif kind == CHILD:
                    parent, child, arguments = rest.split(" ", 2)
                    self._add_child(ledger, bytes.fromhex(parent), bytes.fromhex(child), runs)
                    ledger.note_arguments(bytes.fromhex(child), json.loads(arguments))
                elif kind == FAILED:
                    task_id, facts = rest.split(" ", 1)
                    self._captures[task_id] = facts, ledger.recent_arguments(bytes.fromhex(task_id))
                else:
                    self.pauses.note_event(kind, rest)
        self.pauses.update(ledger, lambda task_id: self.run_of(ledger, task_id))

    def capture(self, task_id: str) -> Capture | None:
        """Return what the worker told of a task's latest exception."""
        if task_id not in self._captures:
            return None
        facts, arguments = self._captures[task_id]
        return Capture(**json.loads(facts), arguments=arguments)

    def printer(self, pid: int, marker: str, name: str) -> tuple[str, str]:
        """Return the id and the name of the task that printed what follows a marker."""
        return self._takeovers.get((str(pid), marker), (marker, name))

    def is_nested(self, ledger: Ledger, task_id: bytes) -> bool:
        return task_id in ledger.nested or task_id in self._ancestors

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

    def _add_start(self, fields: str) -> None:
        pid, task_id, marker, company, name = fields.split(" ", 4)
        if marker != task_id:
            self._takeovers[pid, marker] = task_id, name
        elif (pid, marker) in self._takeovers:  # A retry has the same id.
            del self._takeovers[pid, marker]
        self._captures.pop(task_id, None)
        self._starts.add(int(pid), task_id, is_alone=company == ALONE)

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
            if not self._starts.has_listing:
                calls = ledger.broker_tasks
                started = [id_ for id_ in self._starts.running() if not calls.is_support(id_)]
                task_ids = [bytes.fromhex(calls.call(id_)) for id_ in started]
                self._tracker.settle({*ledger.running, *filter(None, map(ledger.find, task_ids))})
                ledger.set_running(task_ids)

    def _read_while_idle(self) -> None:
        """Actors can go on calling each other while the tracker sleeps."""
        while not self._stopped.wait(_IDLE_READ_INTERVAL):
            with optional(_FEATURE), suppress(RayLabError, OSError):
                if self._file.has_news or self.pauses:
                    with self._tracker.open() as ledger:
                        self._inspect(ledger)


def creator_or_run(ledger: Ledger, task_id: bytes) -> Run | None:
    """Return the run of a task. A constructor belongs to the run that created the actor."""
    actor_id = actor_created_by(task_id.hex())
    creator = ledger.holder_of(actor_id) if actor_id else None
    return creator or ledger.run_of(task_id)
