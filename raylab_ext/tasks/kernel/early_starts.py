"""Know which tasks run before Ray's dashboard lists them. A new cluster takes work before that."""

import time
from collections.abc import Collection

import psutil

_MAX_CONCURRENT = 1000
_USUAL_LAG = 0.5
"""A dashboard that is up lists a task within this time, with its process and its log."""
_GRACE = 3
"""How long the dashboard may go on leaving out a task that runs."""
_LONGEST_LAG = 15
"""A task that began this long ago, and that the dashboard leaves out, is waiting for a retry."""


class EarlyStarts:
    """Takes the starts that workers report until the first listing. It is not thread-safe."""

    def __init__(self) -> None:
        self.has_listing = False
        self._starts: dict[int, dict[str, float]] = {}
        """For each worker's pid, its tasks and when each was reported."""
        self._first_listing = 0.0

    def add(self, pid: int, task_id: str, *, is_alone: bool) -> None:
        """`is_alone` says that the worker's earlier tasks have ended."""
        if is_alone:
            self._starts.pop(pid, None)
        if not self.has_listing:
            starts = self._starts.setdefault(pid, {})
            starts[task_id] = time.monotonic()
            if len(starts) > _MAX_CONCURRENT:
                del starts[next(iter(starts))]

    def remove(self, pid: int, task_id: str) -> None:
        self._starts.get(pid, {}).pop(task_id, None)

    def running(self) -> list[str]:
        self._starts = {pid: s for pid, s in self._starts.items() if s and psutil.pid_exists(pid)}
        due = (self._first_listing if self.has_listing else time.monotonic()) - _USUAL_LAG
        return [id_ for starts in self._starts.values() for id_, at in starts.items() if at <= due]

    def unlisted(self, listed: Collection[str]) -> list[str]:
        """Given the running tasks that the dashboard lists, return those that it has yet to."""
        now = time.monotonic()
        if not self.has_listing:
            self.has_listing, self._first_listing = True, now
        if now > self._first_listing + _GRACE:
            self._starts = {}
        for starts in self._starts.values():
            old = [id_ for id_, at in starts.items() if at < now - _LONGEST_LAG]
            for id_ in [*old, *listed]:
                starts.pop(id_, None)
        return self.running()
