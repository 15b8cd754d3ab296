"""Keep what each cell prints, since a page that has closed never gets it."""

import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache

from ..masking import mask
from ..ray_internals.patches import Patches
from ..records.log_text import drop_overwritten
from ..records.wire import TaskLog
from ..tasks.kernel.executions import ipython
from ..tasks.kernel.tracker import Tracker
from ..tasks.runs import Run
from ..tasks.table import Table

_FEATURE = "keep what cells print"
_MAX_CHARACTERS = 100_000
_MAX_CELLS = 100
_REPORT_INTERVAL = 2


@dataclass
class _Transcript:
    pieces: deque[str] = field(default_factory=deque)
    size: int = 0
    lines: int = 0
    is_cut: bool = False

    def add(self, text: str) -> None:
        self.pieces.append(text[-2 * _MAX_CHARACTERS :])
        self.size, self.lines = self.size + len(self.pieces[-1]), self.lines + text.count("\n")
        while self.size - len(self.pieces[0]) >= _MAX_CHARACTERS:
            self.size, self.is_cut = self.size - len(self.pieces.popleft()), True


class Transcripts:
    """A page has a session id, which is in each of its requests.

    The server doesn't say which page has closed, so every session that was known then is in doubt.
    The browser settles that, by counting the lines that its notebook has.
    """

    def __init__(self, patches: Patches, tracker: Tracker, *, has_panel: bool) -> None:
        self._tracker, self._has_panel = tracker, has_panel
        self._transcripts = LRUCache[str, _Transcript](_MAX_CELLS)
        """By the id of the request that ran the cell."""
        self._messages = deque[tuple[str, str, Any]]()
        self._sessions: set[str] = set()
        self._doubted: set[str] = set()
        self._unreported: set[str] = set()
        self._report_at = 0.0
        if kernel := getattr(ipython(), "kernel", None):
            self._sessions.add(kernel.get_parent().get("header", {}).get("session", ""))
            patches.before(kernel.session, "send", self._note_message, _FEATURE)
            tracker.inspectors.append(self._inspect)

    def note_pages(self, *, has_panel: bool, has_closed: bool) -> None:
        self._has_panel = has_panel
        if has_closed:
            self._doubted |= self._sessions

    def read(self, run: Run) -> TaskLog:
        """Call this inside `Tracker.open`."""
        self._take_messages()
        transcript = self._transcripts.get(_request_id(run), _Transcript())
        text = mask(drop_overwritten("".join(transcript.pieces)))
        is_cut = transcript.is_cut or len(text) > _MAX_CHARACTERS
        # A secret may have been cut in two, so the first line goes whole.
        text = text[-_MAX_CHARACTERS:].partition("\n")[2] if is_cut else text
        return TaskLog(out=text, err="", truncated=is_cut)

    def _note_message(
        self, _: object, message: Any, content: Any = None, *more: Any, **named: Any
    ) -> None:
        """Any thread may be sending."""
        kind, parent = message, more[0] if more else named.get("parent")
        if isinstance(message, dict):
            kind, content, parent = (
                message["msg_type"],
                message["content"],
                message["parent_header"],
            )
        parent = (parent or {}).get("header", parent) or {}
        self._sessions.add(session := parent.get("session", ""))
        if kind in ("stream", "error", "clear_output") and "msg_id" in parent:
            self._messages.append((parent["msg_id"], kind, content))
            if not self._has_panel:
                self._doubted.add(session)
            if session in self._doubted or len(self._messages) > _MAX_CELLS:
                self._tracker.wake()

    def _take_messages(self) -> None:
        while self._messages:
            request_id, kind, content = self._messages.popleft()
            if kind == "clear_output" or request_id not in self._transcripts:
                self._transcripts[request_id] = _Transcript()
            if kind != "clear_output":
                text = content.get("text") or "\n".join([*content.get("traceback", ()), ""])
                self._transcripts[request_id].add(text)
            self._unreported.add(request_id)

    def _inspect(self, table: Table) -> None:
        self._take_messages()
        if not (self._unreported and self._doubted):
            self._unreported.clear()
        elif time.monotonic() < self._report_at:
            self._tracker.wake()
        else:
            self._report_at = time.monotonic() + _REPORT_INTERVAL
            for run in table.runs.values():
                id_, execution = _request_id(run), run.execution
                is_news = id_ in self._unreported and id_ in self._transcripts
                if (
                    is_news
                    and not execution.parent
                    and execution.request["session"] in self._doubted
                ):
                    run.printed_lines = self._transcripts[id_].lines
                    table.note_change(run)
            self._unreported.clear()


def _request_id(run: Run) -> str:
    return str((run.execution.request or {}).get("msg_id", ""))
