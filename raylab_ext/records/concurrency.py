"""Share the event loop: make several requests at once, and pause a long computation."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

_TIME_SLICE = 0.005


async def run_all(*requests: Coroutine[Any, Any, T]) -> list[T]:
    """Return the results in order. The first error cancels the others, and is raised by itself."""
    try:
        async with asyncio.TaskGroup() as group:
            if tasks := [group.create_task(request) for request in requests]:
                # A group interrupts this task by cancelling it. Before Python 3.13, it takes that
                # back only if the failure comes within the block.
                await asyncio.wait(tasks)
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
    else:
        return [task.result() for task in tasks]
    if (caller := asyncio.current_task()) and caller.cancelling():
        raise asyncio.CancelledError from first  # A group prefers an error to a cancellation.
    raise first


async def yield_periodically(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and pause whenever their consumer has run for a few milliseconds."""
    slice_ends = time.monotonic() + _TIME_SLICE
    for item in items:
        yield item
        if time.monotonic() > slice_ends:
            await asyncio.sleep(0)
            slice_ends = time.monotonic() + _TIME_SLICE
