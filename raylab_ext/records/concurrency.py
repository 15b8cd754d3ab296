"""Make several requests at once, in a task that handles their errors and may be cancelled."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def gather(*requests: Awaitable[T]) -> list[T]:
    """Like `asyncio.gather`, which drops a cancellation that comes just as a request fails."""
    try:
        return await asyncio.gather(*requests)
    except Exception as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from error
        raise
