"""The kernel's end of the debugger."""

import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from ...channel.events import PAUSE, Event
from ...channel.receiver import Channel
from ...failures.tracebacks import place_in_cells
from ...records.errors import RayLabError
from ...records.wire import Pause, Prompt
from ...tasks.kernel.cell_sources import cell_sources
from ...tasks.runs import Run
from ...tasks.table import Table
from ..worker import debugging

_MAX_OUTPUT = 100_000
_SILENCE = 6 * debugging.HEARTBEAT


@dataclass
class _Session:
    """One debugger in a worker, from a task's first stop to that task's end."""

    sender: str
    pause: Pause | None = None
    """None while the task runs on."""
    heard_at: float = 0
    text: str = ""
    commands: int = 0
    run: Run | None = None


class Pauses:
    def __init__(self, channel: Channel, on_change: Callable[[], None]) -> None:
        """`on_change` asks for a call of `update`, and must not wait for it."""
        self._channel, self._on_change = channel, on_change
        self._sessions: dict[str, _Session] = {}
        self._shown: list[tuple[_Session, Pause]] = []
        self._runs: set[Run] = set()
        self._sending = threading.Lock()
        channel.subscribe(PAUSE, self._note_events)
        channel.after_read.append(self._choose_shown)

    def enable(self, *, at_failures: bool) -> None:
        mode = debugging.AT_FAILURES if at_failures else debugging.AT_BREAKPOINTS
        self._channel.set(debugging.MODE_SETTING, mode)

    def update(self, table: Table) -> None:
        """Give each run its pauses. Call this inside `Tracker.open`."""
        by_run: dict[Run, list[Pause]] = {}
        for session, pause in self._shown:
            session.run = session.run or table.run_of(pause.task_id)
            # Work of no known cell, such as a Serve replica, must still be within reach.
            if run := session.run or next(reversed(table.runs.values()), None):
                by_run.setdefault(run, []).append(pause)
        for run in set(chain(self._runs, by_run)):
            if run.pauses != by_run.get(run, []):
                run.pauses = by_run.get(run, [])
                table.note_change(run)
        self._runs = set(by_run)

    def read(self, id_: str) -> Prompt:
        return Prompt(text=self._find(id_).text)

    def enter(self, id_: str, command: str) -> None:
        self._send(id_, self._find(id_), command=command)

    def cancel(self, runs: Collection[Run], task_id: str | None) -> None:
        """Have the paused calls on actors end, which Ray's own cancel doesn't reach."""
        for run in self._runs & set(runs):
            for pause in run.pauses:
                if task_id in (None, pause.task_id) and (session := self._sessions.get(pause.id)):
                    self._send(pause.id, session, cancel=True)

    def _find(self, id_: str) -> _Session:
        self._channel.read()
        for session, pause in self._shown:
            if pause.id == id_:
                return session
        raise RayLabError("not_found", "That task is no longer paused.")

    def _note_events(self, events: list[Event]) -> None:
        for event in events:
            session = self._sessions.setdefault(id_ := event["id"], _Session(event["sender"]))
            session.heard_at = time.monotonic()
            session.text = (session.text + event.get("text", ""))[-_MAX_OUTPUT:]
            match event.get("state"):
                case "stopped":
                    sources = cell_sources(event["files"])
                    pause = Pause(id=id_, pid=event["pid"], **event["facts"])
                    place_in_cells([pause.frame], sources)
                    cells = {f: (one.cell.execution_count, one.lines) for f, one in sources.items()}
                    session.pause = pause
                    with suppress(Exception):  # The prompt then shows no lines of cells.
                        self._send(id_, session, sources=cells)
                case "stepping" if session.pause:
                    session.pause = session.pause.model_copy(update={"is_stepping": True})
                case "running":
                    session.pause = None
                case "closed":
                    del self._sessions[id_]

    def _choose_shown(self) -> None:
        """A silent worker was most likely killed. If it was only busy, its pause comes back."""
        since = time.monotonic() - _SILENCE
        shown = [(s, s.pause) for s in self._sessions.values() if s.pause and s.heard_at > since]
        if [pause for _, pause in shown] != [pause for _, pause in self._shown]:
            self._shown = shown
            self._on_change()

    def _send(self, id_: str, session: _Session, **command: object) -> None:
        with self._sending:
            self._channel.send(session.sender, f"{id_}/{session.commands}", command)
            session.commands += 1
