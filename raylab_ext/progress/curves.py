"""Keep the history of reported numbers in bounded memory."""

from collections.abc import Iterable, Mapping

from ..records.wire import Curve
from .series import MAX_NAMES, MAX_POINTS, Point, Series, as_number

__all__ = ["MAX_NAMES", "MAX_POINTS", "CurveBuffer", "as_number", "curve"]


class CurveBuffer:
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
