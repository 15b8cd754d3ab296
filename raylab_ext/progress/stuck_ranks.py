"""Find the ranks that have fallen behind and gone silent while the others wait for them."""

from collections.abc import Collection, Sequence

from ..records.wire import Record
from ..records.work import PartReport

THRESHOLD = 10
"""How many seconds a rank must be silent, and another must wait for it."""
_USUAL_GAPS = 10
"""Where only calls of `report` can be compared, a silence must be this many times the longest."""


class Pace(Record):
    """A sample of one rank, as `progress/worker/pace.py` takes it."""

    reports: int = 0
    """How often it has called `report`."""
    counts: dict[str, int] = {}
    """How often it has reached each barrier. A process group is one barrier."""
    exact: list[str] = []
    """The barriers at which a higher count than another rank's proves that it waits for that."""
    blocked: list[str] = []
    """The barriers at which it is known to wait."""
    is_settled: bool = False
    """Whether the rank has confirmed that it stands still, so that the sample is not merely old."""


class Peers:
    """The ranks of one attempt. Times are the reader's, since nodes' clocks differ."""

    def __init__(self, now: float) -> None:
        self._began = now
        self._paces: dict[int, Pace] = {}
        self._changed_at: dict[int, float] = {}
        self._longest_gap = 0.0

    def update(self, rank: int, pace: Pace, now: float) -> None:
        previous = self._paces.get(rank)
        self._paces[rank] = pace
        if (
            not previous
            or (previous.reports, previous.counts) != (pace.reports, pace.counts)
            or (previous.blocked and not pace.blocked)
        ):
            if previous and previous.reports:
                self._longest_gap = max(self._longest_gap, now - self._changed_at[rank])
            self._changed_at[rank] = now

    def mark(self, parts: Sequence[PartReport], now: float) -> None:
        """Set `silent_since` and `is_waiting_for_peer` on parts, which are in rank order."""
        if any(part.state not in ("running", "finished") for part in parts):
            return
        paces = {rank: self._paces.get(rank) or Pace() for rank in range(len(parts))}
        since = {rank: self._changed_at.get(rank, self._began) for rank in paces}
        still = {rank: pace for rank, pace in paces.items() if now - since[rank] >= THRESHOLD}
        running = {rank for rank, part in enumerate(parts) if part.state == "running"}
        silent, waiting = _behind_at_barriers(still, running)
        if not silent and len(running) == len(parts):
            limit = _USUAL_GAPS * self._longest_gap
            silent = {r for r in _behind_in_reports(paces) if r in still and now - since[r] > limit}
        for rank in silent:
            parts[rank].silent_since = since[rank]
        for rank in waiting:
            parts[rank].is_waiting_for_peer = True


def _behind_at_barriers(
    still: dict[int, Pace], running: Collection[int]
) -> tuple[set[int], set[int]]:
    """Return the ranks that are waited for but wait for nobody, and the ranks that wait."""
    behind: set[int] = set()
    waiting = {rank for rank, pace in still.items() if pace.blocked and rank in running}
    for name in {name for pace in still.values() for name in (*pace.blocked, *pace.exact)}:
        members = {
            rank: pace.counts.get(name, 0)
            for rank, pace in still.items()
            if name in pace.counts or name.startswith("all:")
        }
        ahead = [rank for rank in members if name in still[rank].blocked and rank in running]
        if not ahead:
            members = {
                rank: count
                for rank, count in members.items()
                if still[rank].is_settled and name in still[rank].exact
            }
            least = min(members.values(), default=0)
            ahead = [rank for rank, count in members.items() if count > least and rank in running]
        furthest = max((members[rank] for rank in ahead), default=0)
        behind |= {rank for rank, count in members.items() if count < furthest}
        waiting.update(ahead)
    silent = behind - waiting
    return silent, waiting if silent else set()


def _behind_in_reports(paces: dict[int, Pace]) -> set[int]:
    """Return the ranks that have reported, but less often than the others, if those are as many.

    Nothing shows whether the others wait for them.
    """
    least = min((pace.reports for pace in paces.values()), default=0)
    behind = {rank for rank, pace in paces.items() if pace.reports == least}
    is_clear = least > 0 and 2 * len(behind) <= len(paces)
    return {rank for rank in behind if not paces[rank].blocked} if is_clear else set()
