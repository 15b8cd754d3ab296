"""Map the tasks, actors and placement groups that the broker creates to the user's calls."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cachetools import FIFOCache, LRUCache

from ..failures.causes import Failure
from ..records.wire import TaskState

_MAX_ENTRIES = 50_000
_MAX_STARTED = 1000
_ACTOR_ID = slice(16, None)  # The id of an actor's task ends with the id of the actor.


@dataclass
class Rank:
    """One rank's part in one attempt at a `distributed` call."""

    number: int
    task_id: str
    actor_id: str | None
    state: TaskState = "running"
    failure: Failure | None = None


class BrokerTaskMap:
    """For each call, the broker creates tasks that run the user's code, which are called bodies.

    Everything else that it creates for the call is support, such as a task that reserves a node.
    Only the most recent entries are kept. This class is not thread-safe.
    """

    def __init__(self) -> None:
        self._calls: FIFOCache[str, tuple[str, bool]] = FIFOCache(_MAX_ENTRIES)
        self._bodies: FIFOCache[str, str] = FIFOCache(_MAX_ENTRIES)
        self._gangs: FIFOCache[str, list[Rank]] = FIFOCache(_MAX_ENTRIES, getsizeof=len)
        self._ranks: FIFOCache[str, Rank] = FIFOCache(_MAX_ENTRIES)
        self._actor_ranks: LRUCache[str, int] = LRUCache(_MAX_ENTRIES)
        self.failed_setups: FIFOCache[str, str] = FIFOCache(_MAX_ENTRIES)
        """For each call that failed because its `setup` did, the task that ran that function."""
        self.started: deque[tuple[str, list[Rank]]] = deque(maxlen=_MAX_STARTED)
        """The calls whose ranks have started. Whoever describes them takes them from here."""

    def record(self, call_id: str, role: str, subject: Any) -> None:
        """Take in one report of the broker's `news`."""
        if role == "ranks":
            self._add_ranks(call_id, subject)
        elif role == "rank_finished":
            self._end_rank(subject, "finished", None)
        elif role == "rank_failed":
            self._end_rank(subject[0], "failed", Failure(*subject[1:]).shortened())
        elif role == "failed_setup":
            self.failed_setups[call_id] = subject
        elif role == "ranks_ended":
            _stop(self.gang(call_id))
        else:
            self.add(subject, call_id, is_body=role == "body")

    def note_broker_death(self, actor_id: str) -> None:
        """The broker owned the ranks of its calls, so none runs any more."""
        _stop(r for r in self._ranks.values() if self.call(r.task_id)[_ACTOR_ID] == actor_id)

    def add(self, id_: str, call_id: str, *, is_body: bool) -> None:
        self._calls[id_] = call_id, is_body
        if is_body:
            self._bodies.setdefault(call_id, id_)
        else:  # New support means a new attempt, whose body replaces the previous one.
            self._bodies.pop(call_id, None)
            self._gangs.pop(call_id, None)

    def call(self, id_: str) -> str:
        """Return the id of the call that the broker created this for, or else the same id."""
        return self._calls[id_][0] if id_ in self._calls else id_

    def is_support(self, id_: str) -> bool:
        return id_ in self._calls and not self._calls[id_][1]

    def body(self, call_id: str) -> str:
        """Return the id of the task under which Ray keeps a call's times and logs.

        For a `distributed` call it is rank 0, or the rank whose failure ended the call.
        """
        return self._bodies.get(call_id, call_id)

    def gang(self, call_id: str) -> list[Rank]:
        """Return the ranks of a call's latest attempt. There are none until all have started."""
        return self._gangs.get(call_id, [])

    def ranks(self, call_id: str) -> list[str]:
        """Return the ids of a `distributed` call's bodies in rank order. Other calls have none."""
        return [rank.task_id for rank in self.gang(call_id)]

    def rank_of(self, task_id: str) -> int | None:
        """Return the rank of a body, or of any task of a rank's actor."""
        if rank := self._ranks.get(task_id):
            return rank.number
        return self._actor_ranks.get(task_id[_ACTOR_ID])

    def _add_ranks(self, call_id: str, members: Sequence[tuple[str, str | None]]) -> None:
        """Record the body and the actor, if any, of each rank of a call, in rank order."""
        ranks = self._gangs[call_id] = [Rank(n, *member) for n, member in enumerate(members)]
        self.started.append((call_id, ranks))
        for rank in ranks:
            self.add(rank.task_id, call_id, is_body=True)
            self._ranks[rank.task_id] = rank
            if rank.actor_id:
                self._actor_ranks[rank.actor_id] = rank.number

    def _end_rank(self, task_id: str, state: TaskState, failure: Failure | None) -> None:
        """Record how a rank ended. The first rank to be given a failure is the call's cause."""
        if rank := self._ranks.get(task_id):
            call_id = self.call(task_id)
            shown = self._ranks.get(self.body(call_id))
            if failure and not (shown and shown.failure):
                self._bodies[call_id] = task_id
            rank.state, rank.failure = state, failure


def _stop(ranks: Iterable[Rank]) -> None:
    for rank in ranks:
        if rank.state == "running":
            rank.state = "cancelled"
