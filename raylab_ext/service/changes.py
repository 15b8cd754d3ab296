"""A signal that something users can see has changed."""

import asyncio


class Changes:
    """Readers compare versions and rebuild what they show, so a slow one builds no backlog."""

    def __init__(self) -> None:
        self.version = 0
        self._event = asyncio.Event()

    def announce(self) -> None:
        self.version += 1
        self._event.set()
        self._event = asyncio.Event()

    async def after(self, version: int) -> int:
        """Wait for a version other than the given one, and return it."""
        while self.version == version:
            await self._event.wait()
        return self.version
