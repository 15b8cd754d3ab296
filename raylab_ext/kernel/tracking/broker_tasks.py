"""Which of the broker's tasks, actors and placement groups work for which of the user's calls."""

from cachetools import FIFOCache

_REMEMBERED = 50_000


class BrokerTaskMap:
    """A body is a task that runs the user's code. Any other part prepares or supports one."""

    def __init__(self) -> None:
        self._calls: FIFOCache[str, tuple[str, bool]] = FIFOCache(_REMEMBERED)
        self._bodies: FIFOCache[str, str] = FIFOCache(_REMEMBERED)

    def add(self, part_id: str, call_id: str, *, is_body: bool) -> None:
        self._calls[part_id] = call_id, is_body
        if is_body:
            self._bodies.setdefault(call_id, part_id)
        else:  # A new attempt has begun.
            self._bodies.pop(call_id, None)

    def call(self, id_: str) -> str:
        """The call that a part works for. Any other id stands for itself."""
        return self._calls[id_][0] if id_ in self._calls else id_

    def is_support(self, id_: str) -> bool:
        return id_ in self._calls and not self._calls[id_][1]

    def body(self, call_id: str) -> str:
        """The task, or the first rank, that Ray has a call's times and logs under."""
        return self._bodies.get(call_id, call_id)
