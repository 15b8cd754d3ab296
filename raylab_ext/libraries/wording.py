"""The sentences that users read about the work of Ray's libraries, and about ranks."""

from ..records.units import format_amount, format_duration
from ..waiting import facts

_NAMED_RANKS = 3


def short_pool(pool: facts.ShortPool, unit: str = "actors") -> str:
    text = f"{pool.running} of {pool.wanted} {unit} {'runs' if pool.running == 1 else 'run'}"
    if not pool.limit:
        return text
    return f"{text}, since the cluster has {format_amount(pool.limit.resource, pool.limit.value)}"


def silent_rank(silence: facts.SilentRank) -> str:
    text = (
        f"Rank {silence.rank} has made no progress for {format_duration(max(1, silence.seconds))}"
    )
    match silence.waiting:
        case ():
            return f"{text}."
        case (only,):
            return f"{text}; rank {only} waits for it."
        case (*others, last) if len(others) < _NAMED_RANKS:
            return f"{text}; ranks {', '.join(map(str, others))} and {last} wait for it."
    return f"{text}; {len(silence.waiting)} ranks wait for it."
