"""Give placement groups back at a moment when that is safe.

Ray never frees the resources of a group that is removed just as it is being placed, and doesn't say
when that is. It places a group when it is new, or within a second of resources coming free.
"""

import asyncio
import time
from typing import Any

import ray

_CALM = 3
"""Seconds after which a group that is still pending is taken to be out of the scheduler's hands."""


class Removals:
    def __init__(self) -> None:
        self._freed_at = 0.0
        self._deferred: set[asyncio.Task[None]] = set()

    def remove(self, group: Any, placed: asyncio.Future[Any]) -> None:
        if placed.done():
            self._freed_at = time.monotonic()
            ray.util.remove_placement_group(group)
        else:
            self._deferred.add(task := asyncio.create_task(self._remove_later(group, placed)))
            task.add_done_callback(self._deferred.discard)

    async def _remove_later(self, group: Any, placed: asyncio.Future[Any]) -> None:
        began = time.monotonic()
        while not placed.done():
            if (left := max(began, self._freed_at) + _CALM - time.monotonic()) <= 0:
                placed.cancel()
                ray.util.remove_placement_group(group)
                return
            await asyncio.wait([placed], timeout=left)
        self.remove(group, placed)
