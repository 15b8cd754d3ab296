"""The numbers that one task has reported."""

from array import array
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import TypeVar

from ..records.wire import Curve

T = TypeVar("T")

_MAX_CURVES = 8


class TaskNumbers:
    def __init__(
        self, metrics: dict[str, float | None], points: Mapping[str, Sequence[tuple[float, float]]]
    ) -> None:
        self.metrics = metrics
        self._points = {
            name: array("d", chain.from_iterable(pairs))
            for name, pairs in islice(points.items(), _MAX_CURVES)
            if len(pairs) > 1
        }

    @property
    def curve_count(self) -> int:
        return len(self._points)

    def curves(self, most_points: int) -> list[Curve]:
        return [
            Curve(
                name=name,
                steps=thinned(flat[::2], most_points),
                values=thinned(flat[1::2], most_points),
            )
            for name, flat in self._points.items()
        ]


def thinned(items: Sequence[T], most: int) -> list[T]:
    """An even sample, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[n * (len(items) - 1) // (most - 1)] for n in range(most)]
