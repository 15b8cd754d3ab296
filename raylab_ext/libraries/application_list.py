"""Read a cluster's applications."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..clusters.dashboard import Dashboard, Row
from ..records.cancel_plan import ActorCall
from ..records.errors import RayLabError
from ..records.work import ApplicationReading
from .base import ApplicationLibrary
from .registry import APPLICATION_LIBRARIES

_INTERVAL = 1


class Applications:
    """Reads in the background, because Ray's first answer takes seconds and must delay no poll."""

    def __init__(self, dashboard: Dashboard) -> None:
        self.latest = ApplicationReading()
        self.libraries: list[ApplicationLibrary] = []
        """Those that are running in the cluster."""
        self.on_change: Callable[[], None] = lambda: None
        self._dashboard = dashboard
        self._reading: asyncio.Task[None] | None = None
        self._next_reading = 0.0

    def refresh(self, actors: Sequence[Row], listed_at: float) -> None:
        """Only a library that runs is asked, since asking makes the dashboard load that library."""
        self.libraries = [x for x in APPLICATION_LIBRARIES if any(map(x.is_controller, actors))]
        if not self.libraries:
            self.close()
            self.latest = ApplicationReading(read_at=listed_at)
        elif (not self._reading or self._reading.done()) and time.monotonic() > self._next_reading:
            self._reading = asyncio.create_task(self._read())

    def deletion(self, name: str) -> ActorCall:
        application = self.latest.by_name.get(name)
        for library in self.libraries:
            if application and application.kind == library.kind:
                return library.deletion(name)
        raise RayLabError("not_found", f"The cluster has no application {name[:80]!r}.")

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def _read(self) -> None:
        reading = ApplicationReading(read_at=time.time())
        with suppress(RayLabError):  # The poll itself reports a dashboard that fails.
            for library in self.libraries:
                reading.by_name |= await library.read_applications(self._dashboard)
            previous, self.latest = self.latest, reading
            if reading.by_name != previous.by_name:
                self.on_change()
        self._next_reading = time.monotonic() + _INTERVAL
