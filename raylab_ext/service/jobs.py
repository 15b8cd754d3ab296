"""A cluster's jobs, through Ray's Jobs API."""

import asyncio
import getpass
import os
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp

from ..clusters.dashboard import Row, unavailable
from ..clusters.lifetime import ManagedCluster
from ..model.errors import RayLabError
from ..model.feasibility import could_run, why_impossible
from ..model.jobs import Submission
from ..model.wire import Job

LISTED = 50
LOG_LINES = 1000
_ACTIVE_INTERVAL, _IDLE_INTERVAL = 1, 10
_NAME, _OWNER = "raylab_name", "raylab_owner"


def owner() -> str:
    """Who this server's user is, in a way that outlasts the server."""
    platform = os.environ.get("JUPYTERHUB_USER") or os.environ.get("NB_PREFIX")
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return platform or f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()


class Jobs:
    """On an existing cluster, only those that this server's user submitted."""

    def __init__(self, cluster: ManagedCluster, on_event: Callable[[str, str], None]) -> None:
        self.listed: list[Job] = []
        self._cluster = cluster
        self._dashboard = cluster.dashboard
        self._on_event = on_event
        self._owner = owner()
        self._adopted: set[str] = set()
        self._next_listing = 0.0
        self._users = 0

    @property
    def has_active(self) -> bool:
        return self._users > 0 or any(job.is_active for job in self.listed)

    def adopt(self, job_id: str) -> None:
        """Take a job for the user's own, whichever way it was submitted."""
        self._adopted.add(job_id)
        self._changed("submitted", job_id)

    async def poll(self, *, at_once: bool = False) -> None:
        if at_once or time.monotonic() >= self._next_listing:
            began = time.monotonic()
            rows = [row for row in await self._dashboard.json("/api/jobs/") if self._is_own(row)]
            jobs = sorted(
                map(self._job, rows), key=lambda job: (not job.is_active, -job.started_at)
            )
            self.listed = jobs[:LISTED]
            pause = _ACTIVE_INTERVAL if self.has_active else _IDLE_INTERVAL
            self._next_listing = began + max(pause, 20 * (time.monotonic() - began))

    async def get(self, job_id: str) -> Job:
        return self._job(await self._row(job_id))

    async def submit(self, submission: Submission) -> Job:
        with self._in_use():
            return await self._submit(submission)

    async def _submit(self, submission: Submission) -> Job:
        demand, cluster = submission.demand(), self._cluster
        if not any(could_run(demand, node) for node in cluster.addable) and (
            verdict := why_impossible(demand, await cluster.read_nodes())
        ):
            raise RayLabError("infeasible", verdict)
        package = Path(submission.package)
        with await asyncio.to_thread(package.open, "rb") as file:
            path = f"/api/packages/gcs/{package.name}"
            async with self._dashboard.request("PUT", path, data=file, timeout=600):
                pass
        environment: dict[str, Any] = {"working_dir": f"gcs://{package.name}"}
        environment["env_vars"] = {"PYTHONUNBUFFERED": "1", **submission.variables}
        if submission.packages:
            environment["pip"] = {"packages": submission.packages, "pip_check": False}
        body = {
            "entrypoint": submission.command,
            "runtime_env": environment,
            "metadata": {_NAME: submission.name, _OWNER: self._owner},
            "entrypoint_num_gpus": submission.gpus or None,
            "entrypoint_num_cpus": submission.cpus or None,
        }
        job_id = (await self._dashboard.json("/api/jobs/", "POST", json=body))["submission_id"]
        self.adopt(job_id)
        return await self.get(job_id)

    async def follow(self, job_id: str, emit: Callable[[str], Awaitable[object]]) -> Job:
        """Pass on the job's log until it ends."""
        with self._in_use():
            return await self._follow(job_id, emit)

    async def _follow(self, job_id: str, emit: Callable[[str], Awaitable[object]]) -> Job:
        dashboard = self._dashboard
        url = f"{await dashboard.url()}{_path(job_id)}/logs/tail"
        try:
            connecting = dashboard.session.ws_connect(
                url, headers=dashboard.credentials(), max_msg_size=0
            )
            async with connecting as tail:
                async for message in tail:
                    if isinstance(message.data, str):
                        await emit(message.data)
        except aiohttp.ClientError as error:
            raise unavailable(str(error)) from error
        for _ in range(20):  # The log closes a moment before the state changes.
            if not (job := await self.get(job_id)).is_active:
                self._next_listing = 0
                return job
            await asyncio.sleep(0.25)
        raise unavailable("the job's log broke off")

    async def log(self, job_id: str) -> str:
        if not (node_id := (await self._row(job_id))["driver_node_id"]):
            return ""  # It has not started.
        name = f"job-driver-{job_id}.log"
        return await self._dashboard.log(node_id=node_id, filename=name, lines=LOG_LINES)

    async def stop(self, job_id: str) -> None:
        await self.get(job_id)
        await self._dashboard.json(f"{_path(job_id)}/stop", "POST")
        self._changed("stopped", job_id)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        """A cell waits for its job from before Ray lists it until after it has ended."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1

    async def _row(self, job_id: str) -> Row:
        row: Row = await self._dashboard.json(_path(job_id), absent=_not_found(job_id))
        if not self._is_own(row):
            raise _not_found(job_id)
        return row

    def _changed(self, action: str, job_id: str) -> None:
        self._next_listing = 0
        self._on_event(action, job_id)

    def _is_own(self, row: Row) -> bool:
        return row["type"] == "SUBMISSION" and (
            not self._cluster.record.existing
            or row["submission_id"] in self._adopted
            or (row["metadata"] or {}).get(_OWNER) == self._owner
        )

    def _job(self, row: Row) -> Job:
        return Job(
            id=row["submission_id"],
            cluster_id=self._cluster.record.id,
            name=(row["metadata"] or {}).get(_NAME) or row["entrypoint"][:200],
            state=row["status"].lower(),
            # What follows is the end of the log.
            message=(row["message"] or "").partition(", last available logs")[0][:2000],
            started_at=(row["start_time"] or 0) / 1000,
            ended_at=row["end_time"] and row["end_time"] / 1000,
        )


def _path(job_id: str) -> str:
    return f"/api/jobs/{quote(job_id, safe='')}"


def _not_found(job_id: str) -> RayLabError:
    return RayLabError("not_found", f"You have no job {job_id[:80]!r} on this cluster.")
