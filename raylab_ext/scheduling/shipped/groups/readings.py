"""What each rank tells of its progress, and what the broker concludes from those of all ranks."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

Stack = tuple[tuple[str, int, str], ...]
"""The file, line and function of each frame, the outermost first."""


class Reading(NamedTuple):
    """Its steps and collectives are counted from the start of the call."""

    is_running: bool
    is_held: bool = False
    """Whether its main thread stands still until it gets a plan. One in native code does not."""
    is_due: bool = False
    """Whether it has reached its plan's target, and is finishing that turn of its loop."""
    steps: int = 0
    step_seconds: float = 0
    """How long its latest optimizer step took, or 0 if the next one is long overdue."""
    counts: Mapping[str, int] = {}
    """How many collectives it has entered, by process group."""
    unanswered: Sequence[str] = ()
    """The groups in which a count above another rank's proves that it waits for that rank."""
    is_blocked: bool = False
    """Whether its main thread is inside a function of `torch.distributed`."""
    stack: Stack = ()


class Plan(NamedTuple):
    """When a rank is to stop.

    - `steps`: at the end of the loop's turn in which it takes optimizer step number `target`.
    - `collectives`: likewise, for the collectives of `groups`.
    - `now`: wherever it is.
    - `abandon`: wherever it is, because it waits for a rank that will never come.
    """

    when: Literal["steps", "collectives", "now", "abandon"]
    target: int = 0
    groups: Sequence[str] = ()
    is_forced: bool = False


def plan_stop(readings: Sequence[Reading]) -> list[Plan]:
    """Choose a point ahead of every rank, so that none leaves another waiting in a collective."""
    if not any(reading.counts for reading in readings):  # The ranks don't depend on each other.
        return [Plan("steps", r.steps + 1) if r.step_seconds else Plan("now") for r in readings]
    running = [reading for reading in readings if reading.is_running]
    used = {name for reading in readings for name, count in reading.counts.items() if count}
    if all(reading.step_seconds for reading in running):
        plan = Plan("steps", max(reading.steps for reading in readings) + 1)
    elif not used and is_at_rest(readings):
        plan = Plan("now")
    else:
        shared = {name for name in used if all(name in reading.counts for reading in readings)}
        groups = sorted(shared or {name for reading in readings for name in reading.counts})
        most = max(sum(reading.counts.get(name, 0) for name in groups) for reading in readings)
        plan = Plan("collectives", most + 1, groups)
    return [plan] * len(readings)


def is_at_rest(readings: Sequence[Reading]) -> bool:
    """Whether the ranks are level, and none is in a collective or halfway through a step."""
    running = [reading for reading in readings if reading.is_running]
    is_stepping = any("/torch/optim/" in frame[0] for one in running for frame in one.stack)
    are_level = len({reading.steps for reading in running}) <= 1 and not any(awaited(readings))
    return are_level and not is_stepping and all(reading.is_held for reading in running)


def awaited(readings: Sequence[Reading]) -> list[set[int]]:
    """For each rank, the ranks that have yet to enter a collective which it has entered."""
    return [
        {
            rank
            for name in (reading.counts if reading.is_blocked else reading.unanswered)
            for rank, other in enumerate(readings)
            if other.counts.get(name, reading.counts[name]) < reading.counts[name]
        }
        for reading in readings
    ]


def is_hopeless(readings: Sequence[Reading]) -> bool:
    """Whether a rank waits for one whose call has ended."""
    return any(not readings[rank].is_running for ranks in awaited(readings) for rank in ranks)
