"""A cluster's submitted jobs and its other drivers, from Ray's Jobs API."""

import getpass
import os
import socket
import time
from collections.abc import Iterable
from contextlib import suppress

from pydantic import ValidationError

from ..clusters.dashboard import Row
from ..clusters.provider import Provider
from ..masking import mask
from ..ray_internals.jobs import log_file_of
from ..records.log_text import download_path
from ..records.wire import CellRef, Job, NotebookProgress

NAME_KEY, OWNER_KEY, CELL_KEY = "raylab_name", "raylab_owner", "raylab_cell"
"""The keys that RayLab adds to a job's metadata."""
STOPS_KEY = "raylab_stops"
"""Marks a job of RayLab's own, and gives the id of the pending job that it stops, if any."""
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
        self.cluster_id = cluster_id
        self.jobs: list[Job] = []
        self.drivers: list[Row] = []
        """The connected drivers that were not submitted as jobs, such as kernels and scripts."""
        self.submitted_job_ids: set[str] = set()
        """The Ray job ids of the drivers of the submitted jobs that are active."""
        self.programs: dict[str, str] = {}
        """The name of each active submitted job that has a driver, by its Ray job id."""
        self.driver_ids: dict[str, str] = {}
        """The Ray job id of each submitted job that has had a driver, by its submission id."""
        self.cells: dict[str, CellRef] = {}
        """The cell that submitted each job, by its submission id and by its driver's Ray job id."""
        self.notebook_paths: dict[str, str] = {}
        """The notebooks' paths on the server, by kernel id. Kernels know only their file names."""
        self.notebooks: dict[str, NotebookProgress] = {}
        """How far each job that runs a notebook has come, by its submission id."""
        self.user = current_user()
        self._provider = provider
        self._adopted: set[str] = set()
        self._stopped_at: dict[str, float] = {}
        """When each job was stopped that was pending at the time."""
        self._ended: dict[str, Row] = {}
        """The last row of each job that a cell has followed to its end. A listing may be older."""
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

    def note_stopped(self, submission_id: str) -> None:
        """Show a pending job as stopped from now on, which Ray itself doesn't."""
        self._stopped_at.setdefault(submission_id, time.time())

    def update(self, row: Row) -> Job:
        """Take in one job's row, which is newer than the list. Returns the job."""
        job = self.to_job(row)
        self.jobs = [job if listed.id == job.id else listed for listed in self.jobs]
        if not job.is_active:
            self._ended[job.id] = row
        return job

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
        own_rows = [self._ended.get(row["submission_id"], row) for row in rows if self.is_own(row)]
        for row in own_rows:
            if stopped_id := _metadata(row).get(STOPS_KEY):
                self._stopped_at.setdefault(stopped_id, row["start_time"] / 1000)
        own = [(row, self.to_job(row)) for row in own_rows if STOPS_KEY not in _metadata(row)]
        jobs = sorted((job for _, job in own), key=lambda job: (not job.is_active, -job.started_at))
        self.jobs = jobs[:_MOST_LISTED]
        self.submitted_job_ids = {row["job_id"] for row, job in own if job.is_active}
        self.programs = {r["job_id"]: job.name for r, job in own if job.is_active and r["job_id"]}
        self.driver_ids = {job.id: row["job_id"] for row, job in own if row["job_id"]}
        self.cells = {
            id_: job.cell for row, job in own if job.cell for id_ in (job.id, row["job_id"]) if id_
        }
        self.drivers = [r for r in rows if r["type"] == "DRIVER" and r["status"] == "RUNNING"]
        self._listed_at = began
        idle_interval = _SHARED_IDLE_INTERVAL if self._provider.is_shared else _IDLE_INTERVAL
        interval = _ACTIVE_INTERVAL if self.has_active else idle_interval
        self._next_listing = began + max(interval, 20 * (time.monotonic() - began))

    def is_own(self, row: Row) -> bool:
        return row["type"] == "SUBMISSION" and (
            not self._provider.is_shared
            or row["submission_id"] in self._adopted
            or _metadata(row).get(OWNER_KEY) == self.user
        )

    def locate(self, cell: CellRef) -> CellRef:
        """The cell with its notebook's current path, if that is known."""
        return cell.model_copy(update={"path": self.notebook_paths.get(cell.kernel_id, cell.path)})

    def to_job(self, row: Row) -> Job:
        job = Job(
            id=row["submission_id"],
            cluster_id=self.cluster_id,
            name=_metadata(row).get(NAME_KEY) or mask(row["entrypoint"])[:200],
            cell=self._cell_of(row),
            state=row["status"].lower(),
            # Ray appends the end of the log to its message.
            message=mask((row["message"] or "").partition(", last available logs")[0])[:2000],
            started_at=(row["start_time"] or 0) / 1000,
            ended_at=row["end_time"] and row["end_time"] / 1000,
            log_path=_log_path(row),
            notebook=self.notebooks.get(row["submission_id"]),
        )
        # A job with an exit code had started just before the stop, and has ended by itself.
        if job.id in self._stopped_at and row["driver_exit_code"] is None:
            job.state, job.message, job.ended_at = "stopped", "", self._stopped_at[job.id]
        return job

    def _cell_of(self, row: Row) -> CellRef | None:
        if text := _metadata(row).get(CELL_KEY):
            with suppress(ValidationError):  # Any client of Ray's can write metadata.
                return self.locate(CellRef.model_validate_json(text))
        return None


def _log_path(row: Row) -> str | None:
    if not row["driver_node_id"]:
        return None
    return download_path({**log_file_of(row), "download_filename": f"{row['submission_id']}.log"})


def _metadata(row: Row) -> dict[str, str]:
    return row["metadata"] or {}
