"""Submit, follow and stop a cluster's jobs, through Ray's Jobs API."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import aiohttp

from ..clusters.dashboard import Row
from ..clusters.provider import Provider
from ..model import wording
from ..model.errors import RayLabError
from ..model.feasibility import could_run, why_impossible
from ..model.jobs import Submission
from ..model.wire import Job
from ..watching.job_list import NAME_KEY, OWNER_KEY, JobList

JobAction = Literal["submitted", "stopped"]

LOG_LINES = 1000


class Jobs:
    def __init__(
        self, provider: Provider, job_list: JobList, on_action: Callable[[JobAction, str], None]
    ) -> None:
        self._provider = provider
        self._dashboard = provider.dashboard
        self._list = job_list
        self._on_action = on_action
        self._waiting_cells = 0

    @property
    def has_active(self) -> bool:
        return self._waiting_cells > 0 or self._list.has_active

    async def list(self) -> list[Job]:
        await self._list.refresh()
        return self._list.jobs

    def adopt(self, job_id: str) -> None:
        """Count a new job as the user's own, whichever way it was submitted."""
        self._list.adopt(job_id)
        self._on_action("submitted", job_id)

    async def get(self, job_id: str) -> Job:
        return self._list.to_job(await self._row(job_id))

    async def submit(self, submission: Submission) -> Job:
        with self._cell_waits():
            await self._check_feasible(submission)
            body = {
                "entrypoint": submission.command,
                "runtime_env": await self._upload(submission),
                "metadata": {NAME_KEY: submission.name, OWNER_KEY: self._list.user},
                "entrypoint_num_gpus": submission.gpus or None,
                "entrypoint_num_cpus": submission.cpus or None,
            }
            job_id = (await self._dashboard.json("/api/jobs/", "POST", json=body))["submission_id"]
            self.adopt(job_id)
            return await self.get(job_id)

    async def follow(self, job_id: str, emit: Callable[[str], Awaitable[object]]) -> Job:
        """Pass on the job's log until the job ends."""
        with self._cell_waits():
            await self._tail_log(job_id, emit)
            for _ in range(20):  # The log closes a moment before the state changes.
                if not (job := await self.get(job_id)).is_active:
                    self._list.expire()
                    return job
                await asyncio.sleep(0.25)
            raise self._dashboard.unavailable("the job's log broke off")

    async def log(self, job_id: str) -> str:
        if not (node_id := (await self._row(job_id))["driver_node_id"]):
            return ""  # It has not started.
        name = f"job-driver-{job_id}.log"
        return await self._dashboard.log(node_id=node_id, filename=name, lines=LOG_LINES)

    async def stop(self, job_id: str) -> None:
        await self.get(job_id)
        await self._dashboard.json(f"{_path(job_id)}/stop", "POST")
        self._list.expire()
        self._on_action("stopped", job_id)

    async def _check_feasible(self, submission: Submission) -> None:
        demand = submission.demand()
        if any(could_run(demand, node) for node in self._provider.facts.addable):
            return
        if verdict := why_impossible(demand, await self._provider.read_nodes()):
            raise RayLabError("infeasible", wording.impossible(verdict))

    async def _upload(self, submission: Submission) -> dict[str, Any]:
        """Upload the working directory, and return the runtime environment that uses it."""
        package = Path(submission.package)
        with await asyncio.to_thread(package.open, "rb") as file:
            path = f"/api/packages/gcs/{package.name}"
            async with self._dashboard.request("PUT", path, data=file, timeout=600):
                pass
        environment: dict[str, Any] = {"working_dir": f"gcs://{package.name}"}
        environment["env_vars"] = {"PYTHONUNBUFFERED": "1", **submission.variables}
        if submission.packages:
            environment["pip"] = {"packages": submission.packages, "pip_check": False}
        return environment

    async def _tail_log(self, job_id: str, emit: Callable[[str], Awaitable[object]]) -> None:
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
            raise dashboard.unavailable(str(error)) from error

    @contextmanager
    def _cell_waits(self) -> Iterator[None]:
        """A cell waits for its job from before Ray lists it until after it has ended."""
        self._waiting_cells += 1
        try:
            yield
        finally:
            self._waiting_cells -= 1

    async def _row(self, job_id: str) -> Row:
        row: Row = await self._dashboard.json(_path(job_id), absent=_not_found(job_id))
        if not self._list.is_own(row):
            raise _not_found(job_id)
        return row


def _path(job_id: str) -> str:
    return f"/api/jobs/{quote(job_id, safe='')}"


def _not_found(job_id: str) -> RayLabError:
    return RayLabError("not_found", f"You have no job {job_id[:80]!r} on this cluster.")
