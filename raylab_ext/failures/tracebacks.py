"""Read frames from the text of tracebacks, of crash reports and of py-spy's output."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from ..masking.short_form import is_internal
from ..records.wire import CellRef, Frame, Record, Sample, ThreadStack

_FRAME = re.compile(r'^  File "(.+)", line (\d+),? in (.+)\n?((?:    .*\n?)*)', re.MULTILINE)
_CRASH = re.compile(r"^Fatal Python error: (.+)\n((?s:.*))", re.MULTILINE)
_CRASHED_THREAD = re.compile(r"^(?:Current thread .*|Stack .*):\n((?:  .*\n?)+)", re.MULTILINE)
_THREAD = re.compile(r'^Thread (\w+)(?: \(.*?\))?(?:: "(.*)")?\n((?:    .*\n?)*)', re.MULTILINE)
_SPIED_FRAME = re.compile(r"\s*(.+?) \((.+?)(?::(\d+))?\)")
_THREAD_MACHINERY = ("threading.py", "concurrent/futures/", "asyncio/", "selectors.py", "queue.py")
_MAX_SAMPLES = 500


class CellSource(Record):
    """The code that IPython compiled under one file name."""

    cell: CellRef
    lines: list[str]
    blank_lines: int
    """How many lines at the cell's start IPython left out."""


def parse_traceback(text: str) -> list[Frame]:
    """Returns the frames of all chained exceptions, in the order of the text."""
    matches = list(_FRAME.finditer(text))
    ends = [match.start() for match in matches[1:]] + [len(text)]
    frames: list[Frame] = []
    for match, end in zip(matches, ends, strict=False):
        frame = _frame(match[3], match[1], match[2])
        frame.source = match[4].partition("\n")[0].strip()
        frame.followed_by = text[match.end() : end].strip("\n")
        # Ray runs an async actor's methods through futures.
        if frames and frames[-1].is_internal and "/concurrent/futures/" in frame.file:
            frame.is_internal = True
        frames.append(frame)
    return frames


def parse_crash(log: str) -> tuple[str, list[Frame]] | None:
    """Returns the reason and the stack that Python wrote to a log as it crashed."""
    if not (crash := _CRASH.search(log)):
        return None
    thread = _CRASHED_THREAD.search(crash[2])
    return crash[1], parse_traceback(thread[1])[::-1] if thread else []


def parse_dump(text: str) -> list[ThreadStack]:
    """Reads `py-spy dump`. Threads that run none of the user's code are left out, if any does."""
    threads = [
        ThreadStack(name=match[2] or match[1], frames=_spied(match[3].splitlines()[::-1]))
        for match in _THREAD.finditer(text)
    ]
    return [thread for thread in threads if _from_user_code(thread.frames)] or threads


def parse_samples(text: str) -> list[Sample]:
    """Reads `py-spy record --format raw`, and returns the commonest stacks of the user's code."""
    counts = Counter[tuple[tuple[str, str, int], ...]]()
    for line in text.splitlines():
        stack, _, count = line.rpartition(" ")
        if count.isdigit() and (frames := _from_user_code(_spied(stack.split(";")))):
            counts[tuple((f.function, f.file, f.line) for f in frames)] += int(count)
    return [
        Sample(frames=[_frame(*place) for place in stack], count=count)
        for stack, count in counts.most_common(_MAX_SAMPLES)
    ]


def place_in_cells(frames: Iterable[Frame], sources: Mapping[str, CellSource]) -> None:
    """Give each frame of a notebook's code its cell, its line there, and that line's text."""
    for frame in frames:
        if (source := sources.get(frame.file)) and not frame.cell:
            texts = dict(enumerate(map(str.strip, source.lines), 1))
            frame.source = texts.get(frame.line, frame.source)
            equal = [n + source.blank_lines for n, text in texts.items() if text == frame.source]
            frame.equal_lines = equal if len(equal) > 1 else []
            frame.cell = source.cell
            frame.line += source.blank_lines


def _frame(function: str, file: str, line: str | int | None) -> Frame:
    return Frame(function=function, file=file, line=int(line or 0), is_internal=is_internal(file))


def _spied(lines: Iterable[str]) -> list[Frame]:
    return [_frame(*match.groups()) for match in map(_SPIED_FRAME.fullmatch, lines) if match]


def _from_user_code(frames: list[Frame]) -> list[Frame]:
    """Returns a stack from the user's outermost frame on, or nothing if it has none."""
    for position, frame in enumerate(frames):
        if not (frame.is_internal or frame.file.startswith(_THREAD_MACHINERY)):
            return frames[position:]
    return []
