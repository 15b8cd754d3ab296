"""Split what a worker writes to one stream into finished lines and lines that update in place."""

import re
from dataclasses import dataclass
from typing import Protocol

from ..ray_internals.log_monitor import UNFINISHED

_CURSOR_UP = re.compile(r"\x1b\[(\d{0,3})A")
_MOVEMENT = re.compile(r"(\r|\n|\x1b\[\d{0,3}A)")
_CONTROL = re.compile(r"\x08|\x1b\[[\d;?]*[A-La-ln-z]")  # Colours, which end in `m`, are kept.
_NOT_LETTERS = re.compile(r"[\W\d_]+")
_MAX_ROWS = 32
_MAX_BAR_LENGTH = 10_000


class Sink(Protocol):
    def add_line(self, text: str) -> None: ...
    def update_bar(self, key: object, text: str) -> None: ...
    def finish_bar(self, key: object) -> None: ...


@dataclass(eq=False)
class _Row:
    text: str = ""
    """What has been written since the last carriage return, and has not been shown as a line."""
    previous: str = ""
    """The latest update that a carriage return has followed."""
    is_bar: bool = False
    returns_first: bool = False
    """Whether updates begin with a carriage return, as tqdm's do, rather than end with one."""
    is_update: bool = False
    """Whether `text` is known to be an update, and not a line that follows the bar."""
    is_shown: bool = False
    sent: str | None = None
    is_open: bool = False


class Terminal:
    """Follows carriage returns, and the moves up that nested bars make."""

    def __init__(self) -> None:
        self._rows = [_Row()]
        self._cursor = 0

    def write_exact(self, lines: list[str], sink: Sink) -> None:
        """Take lines among which the unfinished ones are flagged."""
        self.write(
            "".join(line[:-1] if line[-1:] == UNFINISHED else f"{line}\n" for line in lines), sink
        )

    def write_guessed(self, lines: list[str], sink: Sink) -> None:
        """Take lines whose endings Ray has dropped. Nested bars then share one row."""
        for line in lines:
            text = _CURSOR_UP.sub("", line.replace(UNFINISHED, ""))
            *earlier, last = text.split("\r")
            if text.startswith("\r"):
                self.write(text, sink)
            elif earlier and _letters(earlier[-1]) == _letters(last):
                self.write(f"{text}\r", sink)
            elif text or not self._rows[self._cursor].is_bar:
                self.interrupt()
                self.write(f"{text}\n", sink)

    def interrupt(self) -> None:
        """Keep the text that comes next from being added to a bar's latest update."""
        row = self._rows[self._cursor]
        row.previous, row.text = row.text or row.previous, ""
        row.is_update = row.is_shown = False

    def write(self, text: str, sink: Sink) -> None:
        """Take text as it was written."""
        for token in _MOVEMENT.split(text):
            row = self._rows[self._cursor]
            if token == "\n":
                self._end_row(row, sink)
            elif token == "\r":
                if not row.is_bar:
                    row.is_bar, row.returns_first = True, not (row.text or row.is_shown)
                row.is_update = row.returns_first and not row.text.isspace()
                row.previous, row.text = row.text or row.previous, ""
            elif up := _CURSOR_UP.fullmatch(token):
                self._cursor = max(0, self._cursor - int(up[1] or 1))
            elif row.is_bar:
                row.text += _CONTROL.sub("", token)
            else:
                row.text += token
        row = self._rows[self._cursor]
        if row.text and not row.is_bar:  # As in Ray, it is shown without waiting for its end.
            sink.add_line(row.text)
            row.text, row.is_shown = "", True
        self._send_bars(self._cursor, sink)

    def _end_row(self, row: _Row, sink: Sink) -> None:
        is_line = bool(row.text and not row.is_update) or not (row.is_bar or row.is_shown)
        # A bar that was erased to make room for a line is about to be drawn again.
        stays = is_line and row.is_bar and row.previous.isspace()
        if is_line:
            text, row.text, row.is_shown = row.text, "", True
            self._send_bars(self._cursor + (not stays), sink)
            sink.add_line(text)
        if stays:
            return
        if self._cursor + 1 == len(self._rows):
            if len(self._rows) == _MAX_ROWS:
                self._send_bars(self._cursor, sink)
                del self._rows[0]
                self._cursor -= 1
            self._rows.append(_Row())
        self._cursor += 1

    def _send_bars(self, finished: int, sink: Sink) -> None:
        """Send the bars that have changed. The given number of rows have been left."""
        for position, row in enumerate(self._rows):
            if row.is_bar:
                row.text = row.text[-_MAX_BAR_LENGTH:]
                text = (row.text or row.previous).rstrip()[-_MAX_BAR_LENGTH:]
                if text != row.sent and (text or row.sent):
                    row.sent, row.is_open = text, True
                    sink.update_bar(row, text)
                if row.is_open and position < finished:
                    row.is_open = False
                    sink.finish_bar(row)


def _letters(text: str) -> str:
    return _NOT_LETTERS.sub("", text)
