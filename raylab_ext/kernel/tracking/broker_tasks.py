"""Map the tasks, actors and placement groups that the broker creates to the user's calls."""

from cachetools import FIFOCache

_MAX_ENTRIES = 50_000


class BrokerTaskMap:
    """For each call, the broker creates tasks that run the user's code, which are called bodies.

    Everything else that it creates for the call is support, such as a task that reserves a node.
    Only the most recent entries are kept. This class is not thread-safe.
    """

    def __init__(self) -> None:
        self._calls: FIFOCache[str, tuple[str, bool]] = FIFOCache(_MAX_ENTRIES)
        self._bodies: FIFOCache[str, str] = FIFOCache(_MAX_ENTRIES)

    def add(self, id_: str, call_id: str, *, is_body: bool) -> None:
        self._calls[id_] = call_id, is_body
        if is_body:
            self._bodies.setdefault(call_id, id_)
        else:  # New support means a new attempt, whose body replaces the previous one.
            self._bodies.pop(call_id, None)

    def call(self, id_: str) -> str:
        """Return the id of the call that the broker created this for, or else the same id."""
        return self._calls[id_][0] if id_ in self._calls else id_

    def is_support(self, id_: str) -> bool:
        return id_ in self._calls and not self._calls[id_][1]

    def body(self, call_id: str) -> str:
        """Return the id of the task or first rank under which Ray keeps a call's times and logs."""
        return self._bodies.get(call_id, call_id)
