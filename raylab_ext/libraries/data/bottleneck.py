"""Find the operator that holds a pipeline up."""

from collections import defaultdict
from collections.abc import Sequence

from ...ray_internals.libraries.data import Operator

_MIN_DELAY = 1.0
"""An operator is called the slowest only after it has held the others up for this many seconds."""


class Bottleneck:
    """Input queues up before the slowest operator, and by backpressure before earlier ones too.

    It also queues up before a fast operator that waits for a CPU or for its actors. So no operator
    is blamed for more time than it has spent working.
    """

    def __init__(self) -> None:
        self._suspected: dict[Operator, float] = defaultdict(float)
        """For how long each operator had a queue, or was the first one that was busy."""
        self._consumer_delay = 0.0

    def observe(self, operators: Sequence[Operator], seconds: float) -> None:
        if not any(operator.has_output for operator in operators):
            return  # The time goes on starting workers.
        if operators[-1].has_queued_output:
            self._consumer_delay += seconds
            return
        first_busy = next((operator for operator in operators if operator.is_busy), None)
        for operator in operators:
            if operator.has_queued_input or operator is first_busy:
                self._suspected[operator] += seconds

    def slowest(self, operators: Sequence[Operator]) -> Operator | None:
        delays = {one: min(self._suspected[one], one.seconds_worked) for one in operators}
        threshold = max(_MIN_DELAY, self._consumer_delay, max(delays.values()) / 2)
        for operator in reversed(operators if len(operators) > 1 else ()):
            if delays[operator] > threshold:
                return operator
            if self._suspected[operator] > threshold and not operator.has_output:
                return None  # Its speed is known only once it has put out a block.
        return None
