"""Remove placement groups at a moment when that is safe.

If a group is removed just as Ray is placing it, its resources are never freed, and Ray doesn't say
when it is placing one. It tries to place a group when the group is new, and within a second of
resources becoming free.
"""

import asyncio
import time
from typing import Any

import ray

_SAFE_DELAY = 3
"""After this many seconds without either event, Ray is assumed not to be placing the group."""


class PlacementGroupRemover:
    def __init__(self) -> None:
        self._freed_at = 0.0
        self._deferred: set[asyncio.Task[None]] = set()

    def remove(self, group: Any, placed: asyncio.Future[Any]) -> None:
        """Removes the group at once if it is placed, and otherwise as soon as that is safe."""
        if placed.done():
            self._freed_at = time.monotonic()
            ray.util.remove_placement_group(group)
        else:
            task = asyncio.create_task(self._remove_later(group, placed))
            self._deferred.add(task)
            task.add_done_callback(self._deferred.discard)

    async def _remove_later(self, group: Any, placed: asyncio.Future[Any]) -> None:
        began = time.monotonic()
        while not placed.done():
            left = max(began, self._freed_at) + _SAFE_DELAY - time.monotonic()
            if left <= 0:
                placed.cancel()
                ray.util.remove_placement_group(group)
                return
            await asyncio.wait([placed], timeout=left)
        self.remove(group, placed)
