"""The sentences that users read about the work of Ray's libraries, and about ranks."""

from collections.abc import Sequence

from ..records.units import format_amount, format_duration
from ..waiting.facts import Amount
from ..waiting.wording import listed

_NAMED_RANKS = 3


def short_pool(running: int, wanted: int, limit: Amount | None, unit: str = "actors") -> str:
    """`limit` is the cluster's total of a resource, if that is too little for them all."""
    text = f"{running} of {wanted} {unit} {'runs' if running == 1 else 'run'}"
    return f"{text}, since the cluster has {format_amount(*limit)}" if limit else text


def silent_rank(rank: int, seconds: float, waiting: Sequence[int]) -> str:
    """`waiting` are the ranks that wait for it."""
    text = f"Rank {rank} has made no progress for {format_duration(max(1, seconds))}"
    if len(waiting) > _NAMED_RANKS:
        return f"{text}; {len(waiting)} ranks wait for it."
    if len(waiting) > 1:
        return f"{text}; ranks {listed([str(one) for one in waiting])} wait for it."
    return f"{text}; rank {waiting[0]} waits for it." if waiting else f"{text}."
