"""The driver's end of the debugger. `worker/debugging.py` describes the files that it uses."""

import json
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import chain

import psutil

from ...failures.tracebacks import place_in_cells
from ...records.errors import RayLabError
from ...records.wire import Pause, Prompt
from ...tasks.kernel.ledger import Ledger
from ...tasks.kernel.runs import Run
from ..worker import debugging
from .cell_sources import cell_sources

_MAX_OUTPUT = 100_000


@dataclass
class _Entry:
    pause: Pause
    run: Run | None = None


class Pauses:
    """Call its methods inside `Tracker.open`."""

    def __init__(self, directory: str, job_id: str) -> None:
        self._directory = directory
        self._mode_file = debugging.mode_file(directory, job_id)
        self._entries: dict[str, _Entry] = {}
        self._runs: set[Run] = set()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def enable(self, *, at_failures: bool) -> None:
        draft = self._mode_file.with_suffix(".new")
        draft.write_text(debugging.AT_FAILURES if at_failures else debugging.AT_BREAKPOINTS)
        draft.replace(self._mode_file)

    def close(self) -> None:
        self._mode_file.unlink(missing_ok=True)

    def note_event(self, kind: str, rest: str) -> None:
        id_, _, text = rest.partition(" ")
        if kind == debugging.PAUSE:
            facts = json.loads(text)
            pause, sources = Pause(id=id_, **facts), cell_sources(facts["files"])
            place_in_cells([pause.frame], sources)
            self._entries[id_] = _Entry(pause)
            cells = {file: (one.cell.execution_count, one.lines) for file, one in sources.items()}
            self._send(id_, sources=cells)
        elif kind == debugging.STEP and (entry := self._entries.get(id_)):
            entry.pause = entry.pause.model_copy(update={"is_stepping": True})
        else:
            self._entries.pop(id_, None)

    def update(self, ledger: Ledger, run_of: Callable[[bytes], Run | None]) -> None:
        """Give each run its pauses, and forget those whose workers were killed."""
        by_run: dict[Run, list[Pause]] = {}
        for id_, entry in list(self._entries.items()):
            if not psutil.pid_exists(entry.pause.pid):
                del self._entries[id_]
                continue
            entry.run = entry.run or run_of(bytes.fromhex(entry.pause.task_id))
            # Work of no known cell, such as a Serve replica, must still be within reach.
            if run := entry.run or next(reversed(ledger.runs.values()), None):
                by_run.setdefault(run, []).append(entry.pause)
        for run in set(chain(self._runs, by_run)):
            if run.pauses != by_run.get(run, []):
                run.pauses = by_run.get(run, [])
                ledger.note_change(run)
        self._runs = set(by_run)

    def read(self, id_: str) -> Prompt:
        self._check(id_)
        try:
            with debugging.output_file(self._directory, id_).open("rb") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size - _MAX_OUTPUT))
                return Prompt(text=file.read().decode(errors="replace"))
        except FileNotFoundError:
            raise _not_paused() from None

    def enter(self, id_: str, command: str) -> None:
        self._check(id_)
        self._send(id_, command=command)

    def cancel(self, runs: Collection[Run], task_id: str | None) -> None:
        """Have the paused calls on actors end, which Ray's own cancel doesn't reach."""
        for run in self._runs & set(runs):
            for pause in run.pauses:
                if task_id in (None, pause.task_id):
                    self._send(pause.id, cancel=True)

    def _check(self, id_: str) -> None:
        if id_ not in self._entries:
            raise _not_paused()

    def _send(self, id_: str, **message: object) -> None:
        with debugging.commands_file(self._directory, id_).open("a") as file:
            file.write(json.dumps(message) + "\n")


def _not_paused() -> RayLabError:
    return RayLabError("not_found", "That task is no longer paused.")
