"""Allow a costly step as long as it is rare."""

import time


class Allowance:
    """A token bucket. Threads that share one may together take slightly more than it allows."""

    def __init__(self, burst: float, per_second: float) -> None:
        self._burst, self._per_second = burst, per_second
        self._left, self._checked_at = burst, time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        left = min(self._burst, self._left + (now - self._checked_at) * self._per_second)
        self._left, self._checked_at = left - (left >= 1), now
        return left >= 1

    def resume(self) -> None:
        """Call this after the step, or a slow step would refill the bucket for itself."""
        self._checked_at = time.monotonic()
