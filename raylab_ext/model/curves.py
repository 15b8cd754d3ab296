"""Keep the history of reported numbers in bounded memory."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real

from .wire import Curve

MAX_POINTS = 100
MAX_NAMES = 50
"""Numbers with further names are ignored."""

Point = tuple[float, float]
"""A step and a value."""


class Series:
    """An evenly spaced sample of one number's finite values, with the first and the last of them.

    Workers get this class by value, so it may use only the standard library.
    """

    def __init__(self) -> None:
        self.latest: float | None = None
        """None if the latest value was not finite."""
        self._sample: list[Point] = []
        self._last: Point | None = None
        self._count = 0
        self._stride = 1

    @property
    def points(self) -> list[Point]:
        if self._last is None or self._last is self._sample[-1]:
            return list(self._sample)
        return [*self._sample, self._last]

    def add(self, step: float, value: float) -> None:
        if not math.isfinite(value):
            self.latest = None
            return
        self.latest, self._last = value, (step, value)
        if self._count % self._stride == 0:
            self._sample.append(self._last)
            if len(self._sample) == MAX_POINTS:
                del self._sample[1::2]
                self._stride *= 2
        self._count += 1


class History:
    """The latest value and the curve of each number that some work reports."""

    def __init__(self) -> None:
        self._series: dict[str, Series] = {}

    def add(self, step: float, values: Mapping[str, object]) -> None:
        """Record one report. Values that are not numbers are ignored."""
        for name, value in values.items():
            if (number := as_number(value)) is None:
                continue
            if name not in self._series and len(self._series) < MAX_NAMES:
                self._series[name] = Series()
            if name in self._series:
                self._series[name].add(step, number)

    def metrics(self) -> dict[str, float | None]:
        return {str(name): series.latest for name, series in self._series.items()}

    def curves(self) -> list[Curve]:
        series = ((name, series.points) for name, series in self._series.items())
        return [curve(str(name), points) for name, points in series if points]


def curve(name: str, points: Iterable[Point]) -> Curve:
    steps, values = zip(*points, strict=True)
    return Curve(name=name, steps=list(steps), values=list(values))


def as_number(value: object) -> float | None:
    """Convert a number, or an array or a tensor with one element. Returns None for all else."""
    try:
        if not isinstance(value, Real):
            value = value.item()  # type: ignore[attr-defined]
        return float(value) if isinstance(value, Real) else None
    except OverflowError:
        return math.inf
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return None
