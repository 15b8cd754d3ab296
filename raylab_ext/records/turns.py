"""Let the event loop serve others during a long computation."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_TURN = 0.005


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and pause whenever their consumer has run for a few milliseconds."""
    turn_ends = time.monotonic() + _TURN
    for item in items:
        yield item
        if time.monotonic() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = time.monotonic() + _TURN
