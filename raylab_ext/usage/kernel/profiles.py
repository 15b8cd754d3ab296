"""Add up the stacks that workers sample, by run and by the user's own lines."""

import linecache
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from weakref import WeakKeyDictionary

from ...channel.events import USAGE, Event
from ...channel.receiver import Channel
from ...failures.tracebacks import place_in_cells
from ...masking import mask_code
from ...masking.short_form import is_internal
from ...records.wire import Frame, LineTime, Sample
from ...tasks.entry import Entry
from ...tasks.events import Measured
from ...tasks.kernel.cell_sources import cell_sources
from ...tasks.kernel.tracker import Tracker
from ...tasks.runs import Run
from ...tasks.table import Table
from ..worker.stacks import Place, Stack, users_line
from .slow_setup import GpuFunction

_LEAST_SECONDS = 0.3
"""With less than this, there are too few samples to say anything."""
_LEAST_SHARE = 0.01
_MAX_LINES, _MAX_STACKS, _MAX_SAMPLES = 10, 2000, 500
_MAX_UNPLACED, _PATIENCE = 10_000, 40
_LONGEST_LINE = 200


@dataclass
class _Profile:
    stacks: Counter[Stack] = field(default_factory=Counter)
    lines: Counter[Place] = field(default_factory=Counter)
    seconds: float = 0
    frames: dict[Place, Frame] = field(default_factory=dict)
    gpu_functions: dict[str, GpuFunction] = field(default_factory=dict)

    def add(self, call: Entry, stack: Stack, seconds: float) -> None:
        line = users_line(stack)
        if stack not in self.stacks and len(self.stacks) >= _MAX_STACKS:
            stack = (line,) if line else ()
        self.stacks[stack] += seconds  # type: ignore[assignment]
        self.seconds += seconds
        if line:
            self.lines[line] += seconds  # type: ignore[assignment]
            if GpuFunction.suits(call.spec):
                function = self.gpu_functions.setdefault(call.spec.function, GpuFunction())
                function.add(call.id, stack[0], seconds)

    def slowest_lines(self) -> list[LineTime]:
        """A comprehension has frames of its own, whose time goes to the line that it is on."""
        by_line, places = Counter[tuple[str, int]](), dict[tuple[str, int], Place]()
        for place, seconds in self.lines.items():
            by_line[place[:2]] += seconds
            places.setdefault(place[:2], place)
        slowest = by_line.most_common(_MAX_LINES) if self.seconds >= _LEAST_SECONDS else []
        return [
            self._line_time(places[line], seconds / self.seconds)
            for line, seconds in slowest
            if seconds >= _LEAST_SHARE * self.seconds
        ]

    def _line_time(self, place: Place, share: float) -> LineTime:
        if not (frame := self.frames.get(place)):
            frame = self.frames[place] = _frame(place)
            place_in_cells([frame], cell_sources([frame.file]))
            source = frame.source or mask_code(linecache.getline(frame.file, frame.line).strip())
            frame.source = source[:_LONGEST_LINE]
        file = f"cell [{frame.cell.execution_count}]" if frame.cell else PurePath(frame.file).name
        where = f"{file}, line {frame.line}"
        return LineTime(where=where, code=frame.source, share=round(share, 3), frame=frame)


class Profiles:
    """Use `samples` only inside `Tracker.open`."""

    def __init__(self, tracker: Tracker, channel: Channel) -> None:
        self._profiles = WeakKeyDictionary[Run, _Profile]()
        self._unplaced = deque[tuple[Event, float]](maxlen=_MAX_UNPLACED)
        """The samples whose tasks may belong to no run yet, each with when to give up on it."""
        channel.subscribe(USAGE, lambda batch: tracker.enqueue(partial(self._receive, batch)))
        tracker.inspectors.append(self._inspect)

    def samples(self, run: Run) -> list[Sample]:
        stacks = self._profiles.get(run, _Profile()).stacks.most_common(_MAX_SAMPLES)
        return [
            Sample(frames=list(map(_frame, stack)), count=round(1000 * seconds))
            for stack, seconds in stacks
        ]

    def _receive(self, batch: list[Event], table: Table) -> None:
        now = time.time()
        for event in batch:
            peaks = event["peak_memory"], event["peak_gpu_memory"]
            table.apply(Measured(event["task_id"], event["attempt"], *peaks, now))
            if event["stacks"]:
                self._unplaced.append((event, now + _PATIENCE))

    def _inspect(self, table: Table) -> None:
        changed = set()
        for event, deadline in [self._unplaced.popleft() for _ in range(len(self._unplaced))]:
            call = table.find(table.broker_tasks.call(event["task_id"]))
            if call and call.run and (run := table.runs.get(call.run.execution.root.serial)):
                profile = self._profiles.setdefault(run, _Profile())
                for stack, seconds in event["stacks"]:
                    profile.add(call, tuple(map(tuple, stack)), seconds)
                changed.add(run)
            elif time.time() < deadline:
                self._unplaced.append((event, deadline))
        for run in changed:
            profile = self._profiles[run]
            advice = (function.advice() for function in profile.gpu_functions.values())
            facts = {
                "time_by_line": profile.slowest_lines(),
                "slow_setup": next(filter(None, advice), None),
            }
            if (usage := run.usage.model_copy(update=facts)) != run.usage:
                run.usage = usage
                table.note_change(run)


def _frame(place: Place) -> Frame:
    file, line, function = place
    return Frame(function=function, file=file, line=line, is_internal=is_internal(file))
