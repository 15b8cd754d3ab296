"""Read a cluster's Ray Serve applications."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..clusters.dashboard import Dashboard, Row
from ..masking import mask
from ..records.errors import RayLabError
from ..records.work import Application, Demand, Deployment

_INTERVAL = 1


class Applications:
    """Reads in the background, because Ray's first answer takes seconds and must delay no poll."""

    def __init__(self, dashboard: Dashboard) -> None:
        self.by_name: dict[str, Application] = {}
        self.on_change: Callable[[], None] = lambda: None
        self._dashboard = dashboard
        self._reading: asyncio.Task[None] | None = None
        self._next_reading = 0.0

    def refresh(self, actors: Sequence[Row]) -> None:
        """Ray is asked only while Serve runs, since asking makes the dashboard load Serve."""
        if not any(row["class_name"] == "ServeController" for row in actors):
            self.close()
            self.by_name = {}
        elif (not self._reading or self._reading.done()) and time.monotonic() > self._next_reading:
            self._reading = asyncio.create_task(self._read())

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def _read(self) -> None:
        with suppress(RayLabError):  # The poll itself reports a dashboard that fails.
            answer = await self._dashboard.json("/api/serve/applications/")
            found = {name: _application(row) for name, row in answer["applications"].items()}
            if found != self.by_name:
                self.by_name = found
                self.on_change()
        self._next_reading = time.monotonic() + _INTERVAL


def _application(row: Row) -> Application:
    return Application(
        name=row["name"],
        status=row["status"],
        message=mask(row["message"]),
        route=row["route_prefix"],
        deployments=[_deployment(deployment) for deployment in row["deployments"].values()],
    )


def _deployment(row: Row) -> Deployment:
    replicas = [replica for replica in row["replicas"] if replica["state"] != "STOPPING"]
    resources = {name: n for name, n in (row.get("required_resources") or {}).items() if n}
    return Deployment(
        name=row["name"],
        status=row["status"],
        message=mask(row["message"]),
        demand=Demand(resources=resources),
        wanted=row["target_num_replicas"],
        running=sum(replica["state"] == "RUNNING" for replica in replicas),
        actor_ids=[replica["actor_id"] for replica in replicas if replica.get("actor_id")],
    )
