"""Keep each node's readings over time in bounded memory, and when each cell had work."""

import math
import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from cachetools import LRUCache

from ...clusters.usage import QUANTITIES, Load
from ...records.wire import CellSpan, ClusterCharts, NodeChart, UsageSeries
from ...records.work import RunReport
from ...tasks.service.driver_work import DriverWork

_TIERS = ((0, 450), (60, 720), (900, 672))
"""The seconds that one point stands for, and how many are kept: about 15 minutes of single
readings, 12 hours of minutes and a week of quarter hours."""
_MAX_POINTS = 400
_MAX_NODES, _MAX_CELLS = 1000, 1000
_WIDTH = 1 + len(QUANTITIES)

Row = list[float]
"""The seconds since the log began, and a value or NaN for each quantity."""


class _Track:
    def __init__(self) -> None:
        self.name = ""
        self.limits: dict[str, float] = {}
        self._tiers = [array("f") for _ in _TIERS]
        self._pending: list[list[Row]] = [[] for _ in _TIERS]

    def add(self, row: Row) -> None:
        for (seconds, most), tier, pending in zip(_TIERS, self._tiers, self._pending, strict=True):
            pending.append(row)
            if row[0] < pending[0][0] + seconds:
                return
            tier.extend(row := _merged(pending))
            pending.clear()
            del tier[: max(0, len(tier) - most * _WIDTH)]

    def has_any(self, since: float, until: float) -> bool:
        return min(t[0] for t in self._tiers if t) <= until and self._tiers[0][-_WIDTH] >= since

    def rows(self, since: float, until: float) -> list[Row]:
        """Each time comes from the finest tier that still has it."""
        rows: list[Row] = []
        for tier in filter(None, self._tiers):
            times = tier[::_WIDTH]
            found = range(bisect_left(times, since), bisect_right(times, until))
            rows[:0] = (list(tier[n * _WIDTH : (n + 1) * _WIDTH]) for n in found)
            until = min(until, times[0] - 1)
        size = math.ceil(len(rows) / _MAX_POINTS) or 1
        return [_merged(rows[n : n + size]) for n in range(0, len(rows), size)]


class _Span(NamedTuple):
    work: DriverWork
    run: RunReport
    reported_at: float


class UsageLog:
    def __init__(self) -> None:
        self.began_at = time.time()
        self._tracks = LRUCache[str, _Track](_MAX_NODES)
        self._spans: dict[str, _Span] = {}

    def add(self, at: float, loads: Mapping[str, Load]) -> None:
        for node_id, load in loads.items():
            track = self._tracks[node_id] = self._tracks.get(node_id) or _Track()
            track.name = load.name
            track.limits |= {name: limit for name, (_, limit) in load.values.items()}
            values = (load.values.get(name, (math.nan,))[0] for name in QUANTITIES)
            track.add([at - self.began_at, *values])

    def note_runs(self, work: DriverWork, runs: Iterable[RunReport]) -> None:
        for run in runs:
            if run.workload or (run.groups and run.parent_id is None):
                self._spans[run.id] = _Span(work, run, time.time())
        while len(self._spans) > _MAX_CELLS:
            del self._spans[next(iter(self._spans))]

    def of_nodes(self, names: Collection[str], since: float, until: float) -> list[NodeChart]:
        tracks = (track for track in self._tracks.values() if track.name in names)
        charts = (self._chart(track, since, until) for track in _by_name(tracks))
        return [chart for chart in charts if chart.times]

    def of_cluster(self, seconds: float | None, offset: int, limit: int) -> ClusterCharts:
        """The latest seconds, or with None all that is kept."""
        until = time.time()
        since = max(self.began_at, until - (seconds or math.inf))
        window = since - self.began_at, until - self.began_at
        tracks = _by_name(track for track in self._tracks.values() if track.has_any(*window))
        cells = [
            CellSpan(
                **dict(work.cell(run)),
                started_at=run.started_at,
                ended_at=run.ended_at or (reported_at if work.lost else until),
            )
            for work, run, reported_at in self._spans.values()
        ]
        return ClusterCharts(
            since=since,
            until=until,
            nodes=[self._chart(track, since, until) for track in tracks[offset : offset + limit]],
            total=len(tracks),
            cells=[cell for cell in cells if cell.ended_at >= since],
        )

    def _chart(self, track: _Track, since: float, until: float) -> NodeChart:
        rows = track.rows(since - self.began_at, until - self.began_at)
        return NodeChart(
            name=track.name,
            times=[round(self.began_at + row[0], 1) for row in rows],
            series=[
                UsageSeries(
                    name=name,
                    values=[None if math.isnan(row[n]) else round(row[n]) for row in rows],
                    limit=track.limits[name],
                )
                for n, name in enumerate(QUANTITIES, 1)
                if name in track.limits
            ],
        )


def _by_name(tracks: Iterable[_Track]) -> list[_Track]:
    return sorted(tracks, key=lambda track: (len(track.name), track.name))


def _merged(rows: list[Row]) -> Row:
    """A percentage is averaged. Memory keeps its peak, since that is what ends tasks."""
    if len(rows) == 1:
        return rows[0]
    merged = [rows[-1][0]]
    for n, is_percent in enumerate(QUANTITIES.values(), 1):
        known = [row[n] for row in rows if not math.isnan(row[n])] or [math.nan]
        merged.append(fmean(known) if is_percent else max(known))
    return merged
