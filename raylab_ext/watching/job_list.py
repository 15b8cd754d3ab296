"""A cluster's submitted jobs and its other drivers, from Ray's Jobs API."""

import getpass
import os
import socket
import time
from collections.abc import Iterable
from contextlib import suppress

from ..clusters.dashboard import Row
from ..clusters.provider import Provider
from ..model.wire import Job

NAME_KEY, OWNER_KEY = "raylab_name", "raylab_owner"
"""The keys that RayLab adds to a job's metadata."""
_MOST_LISTED = 50
_ACTIVE_INTERVAL, _IDLE_INTERVAL, _SHARED_IDLE_INTERVAL = 1, 4, 10


def current_user() -> str:
    """A name for this server's user that stays the same when the server restarts."""
    platform = os.environ.get("JUPYTERHUB_USER") or os.environ.get("NB_PREFIX")
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return platform or f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()


class JobList:
    """On a shared cluster, this lists only the jobs that this server's user submitted."""

    def __init__(self, provider: Provider, cluster_id: str) -> None:
        self.jobs: list[Job] = []
        self.drivers: list[Row] = []
        """The connected drivers that were not submitted as jobs, such as kernels and scripts."""
        self.submitted_job_ids: set[str] = set()
        """The Ray job ids of the drivers of the submitted jobs that are active."""
        self.user = current_user()
        self._provider = provider
        self._cluster_id = cluster_id
        self._adopted: set[str] = set()
        self._seen_job_ids: set[str] = set()
        self._next_listing = 0.0
        self._submitted_at = self._listed_at = float("-inf")

    @property
    def has_active(self) -> bool:
        """A job that was submitted since the last listing is taken to be active."""
        return self._submitted_at > self._listed_at or any(job.is_active for job in self.jobs)

    def adopt(self, submission_id: str) -> None:
        """Count a job that was just submitted as the user's own."""
        self._adopted.add(submission_id)
        self._submitted_at = time.monotonic()
        self.expire()

    def expire(self) -> None:
        """Make the next `refresh` read the list."""
        self._next_listing = 0

    def expire_unless_known(self, job_ids: Iterable[str]) -> None:
        """Work of a Ray job that has not been seen before means that there is a new driver."""
        if new := set(job_ids) - self._seen_job_ids:
            self._seen_job_ids |= new
            self.expire()

    async def refresh(self) -> None:
        """Read the list, unless the last reading is recent enough."""
        began = time.monotonic()
        if began < self._next_listing:
            return
        rows = await self._provider.dashboard.json("/api/jobs/")
        own = [(row, self.to_job(row)) for row in rows if self.is_own(row)]
        jobs = sorted((job for _, job in own), key=lambda job: (not job.is_active, -job.started_at))
        self.jobs = jobs[:_MOST_LISTED]
        self.submitted_job_ids = {row["job_id"] for row, job in own if job.is_active}
        self.drivers = [r for r in rows if r["type"] == "DRIVER" and r["status"] == "RUNNING"]
        self._listed_at = began
        idle_interval = _SHARED_IDLE_INTERVAL if self._provider.is_shared else _IDLE_INTERVAL
        interval = _ACTIVE_INTERVAL if self.has_active else idle_interval
        self._next_listing = began + max(interval, 20 * (time.monotonic() - began))

    def is_own(self, row: Row) -> bool:
        return row["type"] == "SUBMISSION" and (
            not self._provider.is_shared
            or row["submission_id"] in self._adopted
            or (row["metadata"] or {}).get(OWNER_KEY) == self.user
        )

    def to_job(self, row: Row) -> Job:
        return Job(
            id=row["submission_id"],
            cluster_id=self._cluster_id,
            name=(row["metadata"] or {}).get(NAME_KEY) or row["entrypoint"][:200],
            state=row["status"].lower(),
            # Ray appends the end of the log to its message.
            message=(row["message"] or "").partition(", last available logs")[0][:2000],
            started_at=(row["start_time"] or 0) / 1000,
            ended_at=row["end_time"] and row["end_time"] / 1000,
        )
