"""Share the event loop: wait for changes, make requests at once, and pause a long computation."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_TIME_SLICE = 0.005


class Changes:
    """Readers compare versions and rebuild what they show, so a slow one builds no backlog."""

    def __init__(self) -> None:
        self.version = 0
        self._event = asyncio.Event()

    def announce(self) -> None:
        self.version += 1
        self._event.set()
        self._event = asyncio.Event()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._event.wait()

    async def after(self, version: int) -> int:
        """Wait for a version other than the given one, and return it."""
        await self.until(lambda: self.version != version)
        return self.version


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


async def at_most(seconds: float, waiting: Awaitable[object]) -> None:
    """Wait for something, and go on without it after that many seconds."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await waiting


async def yield_periodically(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and pause whenever their consumer has run for a few milliseconds."""
    slice_ends = time.monotonic() + _TIME_SLICE
    for item in items:
        yield item
        if time.monotonic() > slice_ends:
            await asyncio.sleep(0)
            slice_ends = time.monotonic() + _TIME_SLICE
