"""Read a job's log for the panel, and piece by piece for the cell that waits for the job.

This reads the log's file. Ray's own way to follow a job fails on bytes that are not UTF-8, and
turns each update of a progress bar into a line.
"""

import asyncio
import codecs

import click

from ..clusters.dashboard import Dashboard, Row
from ..masking import MaskedStream, mask
from ..ray_internals.jobs import log_file_of
from ..records.log_text import as_displayed, drop_overwritten

_PANEL_LINES = 1000
_CELL_LINES = 2000
_MOST_CHARACTERS = 200_000
_MOST_BYTES = 2**24
"""Ray can't read a log from an offset. Beyond this size, reading all of it again costs too much."""
_ENDING_LINES, _ENDING_CHARACTERS = 50, 10_000
_WHERE = "Jobs in the Ray panel shows its end, and can download all of it."


async def read_end(dashboard: Dashboard, job: Row, lines: int = _PANEL_LINES) -> str:
    """The last lines of a job's log, as plain text."""
    if not job["driver_node_id"]:
        return ""  # It has not started.
    text, _ = await dashboard.log(**log_file_of(job), lines=lines)
    return (await asyncio.to_thread(mask, as_displayed(click.unstyle(text))))[-_MOST_CHARACTERS:]


class CellLog:
    """Gives a log up to a limit, and then only its end. Colours are left to the front end."""

    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stream = MaskedStream()
        self._offset = 0
        self._shown = ""
        self._is_full = False

    async def read_more(self, job: Row) -> str:
        """What the cell should print next."""
        if self._is_full or not job["driver_node_id"]:
            return ""
        piece = drop_overwritten(self._decoder.decode(await self._read_new_bytes(job)))
        text = await asyncio.to_thread(self._stream.feed, piece)
        shown = drop_overwritten(self._shown + text)
        kept = "\n".join(shown[:_MOST_CHARACTERS].split("\n")[: _CELL_LINES + 1])
        self._shown = kept
        if kept == shown and self._offset < _MOST_BYTES:
            return text
        self._is_full = True
        fitting = text[: max(0, len(text) - len(shown) + len(kept))].removesuffix("\n")
        return f"{fitting}\n\x1b[0m[RayLab] The log is too long for a cell. {_WHERE}\n"

    async def read_rest(self, job: Row) -> str:
        """What the cell should print once the job has ended. A long log's error is at its end."""
        if not self._is_full:
            return self._stream.feed("") + self._decoder.decode(b"", final=True)
        ending = await read_end(self._dashboard, job, _ENDING_LINES)
        return f"[RayLab] The log ends with:\n{ending[-_ENDING_CHARACTERS:]}"

    async def _read_new_bytes(self, job: Row) -> bytes:
        # Ray's endless stream of a log is no use here: it can't tell when all has been sent.
        query, data = {**log_file_of(job), "lines": -1}, bytearray()
        async with self._dashboard.request("GET", "/api/v0/logs/file", params=query) as response:
            while len(data) < _MOST_BYTES and (chunk := await response.content.readany()):
                data += chunk
        new = bytes(data[self._offset :])
        self._offset += len(new)
        return new
