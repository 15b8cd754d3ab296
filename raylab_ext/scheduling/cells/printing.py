"""Show the ranks' output under the running cell."""

import itertools
import sys
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from IPython.display import clear_output, publish_display_data

from ...masking import mask_printed
from ...output.terminal import Terminal
from .merging import PATIENCE, Merger, name_ranks

_STREAMS = ("stdout", "stderr")


@dataclass(eq=False)
class _Shown:
    """Something other than a line of text. It equals nothing else, and so is never merged."""

    kind: str
    content: Any


@dataclass
class _Stream:
    """One stream of one rank. This is its terminal's sink."""

    printer: "Printer"
    rank: int
    name: str
    terminal: Terminal = field(default_factory=Terminal)
    unfinished: str = ""
    written_at: float = 0

    def write(self, text: str) -> None:
        """A line that has no end yet is kept back for a while, unless it is a progress bar."""
        finished, newline, rest = (self.unfinished + text).replace("\r\n", "\n").rpartition("\n")
        self.unfinished, self.written_at = (
            rest,
            self.written_at if self.unfinished else time.monotonic(),
        )
        self.terminal.write(finished + newline, self)
        if "\r" in rest or "\x1b[A" in rest:
            self.flush()

    def flush(self) -> None:
        text, self.unfinished = self.unfinished, ""
        self.terminal.write(text, self)

    def add_line(self, text: str) -> None:
        self.printer.merger.add(self.rank, (self.name, text), time.monotonic() + PATIENCE)

    def update_bar(self, key: object, text: str) -> None:
        self.printer.add_shown(self.rank, "bar", (key, text))

    def finish_bar(self, key: object) -> None:
        pass


class Printer:
    """Displays and progress bars come from the first of the ranks alone."""

    def __init__(self, ranks: Collection[int], size: int) -> None:
        self.merger = Merger(ranks)
        self.result: tuple[dict[str, Any], dict[str, Any]] | None = None
        """The data and the metadata of the cell's last expression."""
        self._first, self._is_alone = min(ranks), size == 1
        self._streams = {(r, name): _Stream(self, r, name) for r in ranks for name in _STREAMS}
        self._bars: dict[object, str] = {}

    def add(self, rank: int, items: list[tuple[str, Any]]) -> None:
        for kind, alike in itertools.groupby(items, lambda item: item[0]):
            contents = [content for _, content in alike]
            if kind in _STREAMS and self._is_alone:
                self.add_shown(rank, kind, "".join(contents))
            elif stream := self._streams.get((rank, kind)):
                stream.write("".join(contents))
            elif kind == "outcome":
                self._finish(rank)
            else:
                for content in contents:
                    self.add_shown(rank, kind, content)

    def add_shown(self, rank: int, kind: str, content: Any) -> None:
        if rank == self._first:
            self.merger.add(rank, _Shown(kind, content), 0)

    def show(self) -> None:
        """Show all that need not wait for another rank."""
        now = time.monotonic()
        for stream in self._streams.values():
            if stream.unfinished and now > stream.written_at + PATIENCE:
                stream.flush()
        item: Any
        for ranks, item in self.merger.take(now):
            if isinstance(item, _Shown):
                self._show(item.kind, item.content)
            else:
                self._show(item[0], f"[{name_ranks(ranks)}] {item[1]}\n")

    def close(self) -> None:
        for rank, _ in self._streams:
            self._finish(rank)
        self.show()

    def _finish(self, rank: int) -> None:
        for name in _STREAMS:
            if stream := self._streams.get((rank, name)):
                stream.flush()
        self.merger.finish(rank)

    def _show(self, kind: str, content: Any) -> None:
        if kind in _STREAMS:
            getattr(sys, kind).write(mask_printed(content))
        elif kind == "result":
            self.result = content
        elif kind == "clear":
            clear_output(wait=content)
            self._bars.clear()
        elif kind == "display":
            publish_display_data(content[0], content[1], **content[2])
        elif (is_update := content[0] in self._bars) or content[1]:
            display_id = self._bars.setdefault(content[0], uuid.uuid4().hex)
            data = {"text/plain": mask_printed(content[1])}
            publish_display_data(data, transient={"display_id": display_id}, update=is_update)
