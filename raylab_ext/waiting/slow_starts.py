"""Notice work that has had its resources for seconds, and still has no worker."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from .facts import Step

_SUSPECT_AFTER = 4
_SLOW_AFTER = 10
_FORGOTTEN_AFTER = 5
"""Work that nobody has asked about for this many seconds before a poll is no longer starting."""


@dataclass
class _Start:
    since: float
    started: int
    asked_at: float


class SlowStarts:
    """Each diagnosis asks about the work that is starting, and the service then finds the cause."""

    def __init__(self) -> None:
        self.cause = Step("slow_worker")
        self.logged_at = math.inf
        """When the error behind `cause` was first read. Work that came later may have another."""
        self._starts: dict[Hashable, _Start] = {}
        self._polled_at = 0.0

    def explain(self, work: Hashable, started: int, now: float) -> Step | None:
        """Returns None while a start is ordinary. `started` counts the work's tasks that have."""
        start = self._starts.get(work)
        if not start or started > start.started:
            start = self._starts[work] = _Start(now, started, now)
        start.asked_at = now
        cause = (
            Step("slow_worker", self.cause.detail) if start.since > self.logged_at else self.cause
        )
        patience = _SUSPECT_AFTER if cause.reason == "no_worker" else _SLOW_AFTER
        return cause if now - start.since >= patience else None

    def needs_cause(self, now: float) -> bool:
        self._starts = {
            work: start
            for work, start in self._starts.items()
            if self._polled_at - start.asked_at < _FORGOTTEN_AFTER
        }
        self._polled_at = now
        if any(now - start.since >= _SUSPECT_AFTER for start in self._starts.values()):
            return True
        self.cause = Step("slow_worker")
        return False
