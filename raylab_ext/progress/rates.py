"""Measure how fast a count grows."""

from collections import deque

_MAX_POINTS = 30
_MIN_GAP = 1.0
_ENOUGH_POINTS = 4
"""With fewer increases than this, one batch that ends early or late would decide the estimate."""
_OVERDUE_FACTOR = 3


class Rate:
    """The recent growth of a count that rises in steps, such as rows that arrive in blocks."""

    def __init__(self, started_at: float) -> None:
        self._started_at = started_at
        self._points: deque[tuple[float, float]] = deque(maxlen=_MAX_POINTS)

    def add(self, now: float, count: float) -> None:
        points = self._points
        if count <= (points[-1][1] if points else 0):
            return
        # Increases that follow each other closely, as those of parallel workers do, count as one.
        if points and now - points[-1][0] < _MIN_GAP:
            points[-1] = (points[-1][0], count)
        else:
            points.append((now, count))

    def per_second(self, now: float) -> float | None:
        """Leaves out the start-up once it can, and falls while the next increase is overdue."""
        if not self._points or now - self._started_at < _MIN_GAP:
            return None
        (first_at, first), (last_at, last) = self._points[0], self._points[-1]
        if len(self._points) < _ENOUGH_POINTS:
            return last / (now - self._started_at)
        return (last - first) / (max(last_at, now - self._usual_gap) - first_at)

    def expected_end(self, now: float, total: float) -> float | None:
        """None unless the count has risen several times, and is still rising."""
        if len(self._points) < _ENOUGH_POINTS or not (rate := self.per_second(now)):
            return None
        last_at, last = self._points[-1]
        if now - last_at > _OVERDUE_FACTOR * self._usual_gap:
            return None
        end = last_at + (total - last) / rate
        return end if end > now else None

    @property
    def _usual_gap(self) -> float:
        return (self._points[-1][0] - self._points[0][0]) / (len(self._points) - 1)
