"""Sum up each number that a run's tasks report: as a curve if it is one series, or as a range."""

from dataclasses import dataclass, field

from ...records.wire import Curve, Range
from ...tasks.numbers import thinned
from ..curves import curve
from ..series import MAX_NAMES, MAX_POINTS, Point, Series


@dataclass
class _Number:
    call_id: str
    actor_id: str | None
    """The actor whose later calls may continue the curve, since this one gave its steps."""
    points: list[Point] = field(default_factory=list)
    earlier: Series = field(default_factory=Series)
    """The points of that actor's earlier calls."""
    is_shared: bool = False
    latest: dict[str, float | None] = field(default_factory=dict)
    """By call, for the calls that are still kept."""
    forgotten: int = 0

    def add(self, call_id: str, actor_id: str | None, points: list[Point]) -> None:
        if call_id != self.call_id and not self.is_shared:
            last = (self.points or self.earlier.points or [(-float("inf"), 0)])[-1][0]
            goes_on = actor_id and actor_id == self.actor_id and all(s > last for s, _ in points)
            self.is_shared = not goes_on
            for point in self.points:
                self.earlier.add(*point)
        self.call_id, self.points = call_id, points

    @property
    def extremes(self) -> list[tuple[float, str]]:
        finite = [(value, id_) for id_, value in self.latest.items() if value is not None]
        return [min(finite), max(finite)] if finite else []


class RunNumbers:
    def __init__(self) -> None:
        self.metrics: dict[str, float | None] = {}
        """The value of each number that was reported last, by any task."""
        self._numbers: dict[str, _Number] = {}

    def add(
        self,
        call_id: str,
        actor_id: str | None,
        name: str,
        value: float | None,
        points: list[Point],
    ) -> None:
        if name in self._numbers or len(self._numbers) < MAX_NAMES:
            number = self._numbers.get(name) or _Number(call_id, actor_id)
            self._numbers[name], self.metrics[name], number.latest[call_id] = number, value, value
            number.add(call_id, actor_id, points)

    @property
    def extreme_calls(self) -> set[str]:
        """The calls with the lowest or the highest value of a number. Don't forget these."""
        return {id_ for number in self._numbers.values() for _, id_ in number.extremes}

    def forget(self, call_id: str) -> None:
        for number in self._numbers.values():
            if call_id in number.latest:
                del number.latest[call_id]
                number.forgotten += 1

    def curves(self) -> list[Curve]:
        whole = ((name, [*n.earlier.points, *n.points]) for name, n in self._series(shared=False))
        return [curve(name, thinned(points, MAX_POINTS)) for name, points in whole if points]

    def ranges(self) -> list[Range]:
        ranges = []
        for name, number in self._series(shared=True):
            values = [value for value, _ in number.extremes]
            low, high = min(values, default=None), max(values, default=None)
            count = len(number.latest) + number.forgotten
            ranges.append(Range(name=name, low=low, high=high, count=count))
        return ranges

    def _series(self, *, shared: bool) -> list[tuple[str, _Number]]:
        numbers = self._numbers.items()
        return [(name, n) for name, n in numbers if n.is_shared == shared and name != "step"]
