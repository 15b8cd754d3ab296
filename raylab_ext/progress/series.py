"""One reported number's history. Workers get this by value, so it imports none of RayLab."""

import math
from numbers import Real

MAX_POINTS = 100
MAX_NAMES = 50
"""Numbers with further names are ignored."""

Point = tuple[float, float]
"""A step and a value."""


class Series:
    """An evenly spaced sample of one number's finite values, with the first and the last."""

    def __init__(self) -> None:
        self.latest: float | None = None
        """None if the latest value was not finite."""
        self.count = 0
        """How many finite values it was given."""
        self._sample: list[Point] = []
        self._last: Point | None = None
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
        if self.count % self._stride == 0:
            self._sample.append(self._last)
            if len(self._sample) == MAX_POINTS:
                del self._sample[1::2]
                self._stride *= 2
        self.count += 1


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
