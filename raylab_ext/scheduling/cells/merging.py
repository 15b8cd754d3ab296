"""Merge the output of all ranks, so that a line which they print alike appears once."""

from collections import Counter, deque
from collections.abc import Collection, Hashable, Iterable, Iterator

PATIENCE = 1
"""How many seconds a line waits for the other ranks to print it too."""


def name_ranks(ranks: Iterable[int]) -> str:
    """For example `rank 2`, or `ranks 0-3, 8`."""
    spans: list[list[int]] = []
    for rank in (ordered := sorted(ranks)):
        if spans and spans[-1][-1] == rank - 1:
            spans[-1][1:] = [rank]
        else:
            spans.append([rank])
    listed = ", ".join("-".join(map(str, span)) for span in spans)
    return f"ranks {listed}" if ordered[1:] else f"rank {listed}"


class Merger:
    """Keeps each rank's own order. It does no I/O, and has no clock."""

    def __init__(self, ranks: Collection[int]) -> None:
        self._queues = {rank: deque[tuple[Hashable, float]]() for rank in ranks}
        self._counts = {rank: Counter[Hashable]() for rank in ranks}
        self._running = set(ranks)

    def add(self, rank: int, item: Hashable, due: float) -> None:
        """`due` is when the item stops waiting for its like."""
        self._queues[rank].append((item, due))
        self._counts[rank][item] += 1

    def finish(self, rank: int) -> None:
        self._running.discard(rank)

    def take(self, now: float) -> Iterator[tuple[list[int], Hashable]]:
        """Yield each item that can be shown, with the ranks that have it."""
        while ready := self._ready(now):
            for item, ranks in ready:
                for rank in ranks:
                    self._queues[rank].popleft()
                    self._counts[rank][item] -= 1
                    if not self._counts[rank][item]:
                        del self._counts[rank][item]
                yield ranks, item

    def _ready(self, now: float) -> list[tuple[Hashable, list[int]]]:
        heads: dict[Hashable, list[int]] = {}
        for rank, queue in self._queues.items():
            if queue:
                heads.setdefault(queue[0][0], []).append(rank)
        # An item that another rank has further back waits until that rank has come to it.
        free = [
            (item, ranks)
            for item, ranks in heads.items()
            if sum(item in counts for counts in self._counts.values()) == len(ranks)
        ]
        return [
            (item, ranks)
            for item, ranks in free or list(heads.items())[:1]
            if self._running.issubset(ranks) or any(self._queues[r][0][1] <= now for r in ranks)
        ]
