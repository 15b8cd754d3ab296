"""Stop a cluster that has had no work for a while."""

import time
from collections.abc import Callable

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.5, 30


class IdleStop:
    """Counts from the first poll that found the cluster idle.

    Counting from the last poll that found work would count the gap between two polls as idle time.
    On a busy machine that gap can be longer than the timeout.
    """

    def __init__(
        self, timeout: float, stop: Callable[[], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.poll_interval = min(_LONGEST_INTERVAL, max(_SHORTEST_INTERVAL, timeout / 10))
        self._timeout = timeout
        self._stop = stop
        self._clock = clock
        self._used_at = clock()
        self._idle_since: float | None = None

    def note_use(self) -> None:
        self._used_at, self._idle_since = self._clock(), None

    def note_poll(self, began_at: float, *, is_idle: bool) -> None:
        """A poll that began before the latest use may have missed that use's work."""
        if not is_idle or began_at < self._used_at:
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = self._clock()
        elif began_at - self._idle_since >= self._timeout:
            self._stop()
