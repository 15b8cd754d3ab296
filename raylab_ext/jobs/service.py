"""Submit, follow and stop a cluster's jobs, through Ray's Jobs API."""

import asyncio
import shlex
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import resources
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from cachetools import LRUCache

from .. import ray_internals
from ..clusters.dashboard import Row
from ..clusters.provider import Provider
from ..ray_internals.jobs import SUPERVISOR_NAMESPACE, SUPERVISOR_PREFIX
from ..records.cancel_plan import CancelPlan
from ..records.errors import RayLabError
from ..records.jobs import NotebookRun, Submission
from ..records.wire import Job
from ..records.work import WORKER_RESOURCE
from ..waiting import wording
from ..waiting.feasibility import could_run, why_impossible
from .job_list import CELL_KEY, NAME_KEY, OWNER_KEY, STOPS_KEY, JobList
from .launch import plan_launch
from .log import CellLog, read_end
from .notebooks.copies import Copies

JobAction = Literal["submitted", "stopped"]

_PRIVATE_INTERVAL, _SHARED_INTERVAL = 0.5, 1
"""The least seconds between two readings of a job that a cell waits for."""
_OUTAGE_LIMIT = 30
"""Seconds for which a cell goes on waiting for a job that can't be read."""
_REMEMBERED_SOURCES = 100
_AUTOSCALER_TIMEOUT = 15
_MOST_CANCELS = 300
_CANCEL_TIMEOUT = 90
_KILL_ACTOR = "import ray, sys; ray.init(); ray.kill(ray.get_actor(*sys.argv[1:]))"


class Jobs:
    def __init__(
        self, provider: Provider, job_list: JobList, on_action: Callable[[JobAction, str], None]
    ) -> None:
        self.sources = LRUCache[str, str](_REMEMBERED_SOURCES)
        """The code of the cell that submitted each job. Ray's metadata would show it to others."""
        self._provider = provider
        self._dashboard = provider.dashboard
        self._list = job_list
        self._on_action = on_action
        self._waiting_cells = 0
        self._copies = Copies(
            job_list.cluster_id,
            provider.dashboard,
            self._row,
            job_list.notebooks,
            outlasts_server=provider.is_remote,
        )

    def close(self) -> None:
        self._copies.close()

    @property
    def has_active(self) -> bool:
        return self._waiting_cells > 0 or self._copies.is_busy or self._list.has_active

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
            doubt = await self._check_feasible(submission)
            await self._upload(Path(submission.package))
            entrypoint, runtime_env = plan_launch(submission, self._provider)
            body: dict[str, object] = {
                "entrypoint": entrypoint,
                "runtime_env": runtime_env,
                "metadata": {
                    NAME_KEY: submission.name,
                    OWNER_KEY: self._list.user,
                    CELL_KEY: self._list.locate(submission.cell).model_dump_json(),
                },
                "entrypoint_num_gpus": submission.gpus or None,
                "entrypoint_num_cpus": submission.cpus or None,
            }
            if self._has_worker_nodes and not submission.demand().resources:
                # Ray would run it on the head, which is a login machine or a small pod. A CPU would
                # do too, but the job's own tasks may need all of a node's.
                body["entrypoint_resources"] = {WORKER_RESOURCE: 0.001}
            job_id = await self._post(body, submission.notebook)
            self.sources[job_id] = submission.source
            self.adopt(job_id)
            if doubt and await self._is_refused_by_autoscaler(job_id, submission):
                await self.stop(job_id)
                raise doubt
            return await self.get(job_id)

    async def _post(self, body: dict[str, object], notebook: NotebookRun | None) -> str:
        """A notebook's copy is made first, so that no job runs whose outputs can't be saved."""
        copy = await asyncio.to_thread(self._copies.create, notebook) if notebook else None
        try:
            job_id = str(
                (await self._dashboard.json("/api/jobs/", "POST", json=body))["submission_id"]
            )
        except RayLabError:
            if copy:
                copy.unlink(missing_ok=True)
            raise
        if notebook and copy:
            self._copies.follow(job_id, notebook, copy)
        return job_id

    async def follow(self, job_id: str, emit: Callable[[str], Awaitable[object]]) -> Job:
        """Pass on the job's log until the job ends."""
        log, answered_at = CellLog(self._dashboard), time.monotonic()
        interval = _SHARED_INTERVAL if self._provider.is_shared else _PRIVATE_INTERVAL
        with self._cell_waits():
            while True:
                began, job = time.monotonic(), None
                try:
                    # The state is read first, so that the log of a job that has ended is whole.
                    job = self._list.update(row := await self._row(job_id))
                    if text := await log.read_more(row):
                        await emit(text)
                    if not job.is_active:
                        if text := await log.read_rest(row):
                            await emit(text)
                        break
                    answered_at = time.monotonic()
                except RayLabError as error:
                    if not self._may_pass(error, answered_at):
                        if not job or job.is_active:
                            raise
                        await emit(
                            f"\n[RayLab] The log can't be read to its end. {error.message}\n"
                        )
                        break
                await asyncio.sleep(min(10, max(interval, 10 * (time.monotonic() - began))))
            await self._copies.until_saved(job_id)
            self._list.expire()
            return job.model_copy(update={"notebook": self._list.notebooks.get(job_id)})

    async def log(self, job_id: str) -> str:
        return await read_end(self._dashboard, await self._row(job_id))

    async def stop(self, job_id: str) -> None:
        job = await self.get(job_id)
        answer = await self._dashboard.json(f"{_path(job_id)}/stop", "POST")
        if job.state == "pending" and answer["stopped"]:
            self._list.note_stopped(job_id)
            with suppress(RayLabError):  # Ray then stops the job once it gets its resources.
                await self._remove_from_queue(job_id)
        self._list.expire()
        self._on_action("stopped", job_id)

    async def _remove_from_queue(self, job_id: str) -> None:
        """Kill a pending job's supervisor, which Ray would leave waiting for its resources.

        Only a driver can kill an actor, so a small job does it. That job's metadata is also the
        record of the stop for a later server, because Ray marks the stopped job as failed.
        """
        await self._run_hidden(
            [_KILL_ACTOR, SUPERVISOR_PREFIX + job_id, SUPERVISOR_NAMESPACE], job_id
        )

    async def carry_out(self, plan: CancelPlan) -> None:
        """End work from a small job, for when no kernel is attached that could."""
        source = resources.files(ray_internals).joinpath("cancel_plans.py").read_text()
        # A command line has limited room. The children of these parents are cancelled in any case.
        few = {"tasks": plan.tasks[:_MOST_CANCELS], "parents": plan.parents[:_MOST_CANCELS]}
        job_id = await self._run_hidden([source, plan.model_copy(update=few).model_dump_json()])
        with suppress(TimeoutError):
            async with asyncio.timeout(_CANCEL_TIMEOUT):
                while (job := await self.get(job_id)).is_active:  # noqa: ASYNC110 - Ray is polled
                    await asyncio.sleep(_PRIVATE_INTERVAL)
                if job.state == "succeeded":
                    return
        hint = f"The dashboard has the log of the job {job_id}, which was to do it."
        raise RayLabError("dashboard_failed", "Ray could not end it.", hint)

    async def _run_hidden(self, arguments: Sequence[str], stopped_id: str = "") -> str:
        """Submit Python source and its arguments as a job that users are not shown."""
        python = "python" if self._provider.is_remote else self._provider.request.interpreter.python
        metadata = {OWNER_KEY: self._list.user, STOPS_KEY: stopped_id}
        body: dict[str, object] = {
            "entrypoint": shlex.join([python, "-c", *arguments]),
            "metadata": metadata,
        }
        return await self._post(body, None)

    @property
    def _has_worker_nodes(self) -> bool:
        """Whether the cluster has, or can get, nodes that RayLab has marked as workers."""
        facts = self._provider.facts
        nodes = [*facts.nodes, *facts.addable, *facts.spare]
        return any(WORKER_RESOURCE in node.total for node in nodes)

    def _may_pass(self, error: RayLabError, answered_at: float) -> bool:
        """Whether a reading that failed is worth trying again."""
        return (
            error.code in ("dashboard_unavailable", "dashboard_failed")
            and not self._dashboard.session.closed
            and time.monotonic() - answered_at < _OUTAGE_LIMIT
        )

    async def _check_feasible(self, submission: Submission) -> RayLabError | None:
        """Returns the error to raise if the autoscaler, whose nodes are not known, has none."""
        demand, addable = submission.demand(), self._provider.facts.addable
        if any(could_run(demand, node) and not node.is_any for node in addable):
            return None
        if not (verdict := why_impossible(demand, await self._provider.read_nodes())):
            return None
        error = RayLabError("infeasible", wording.impossible(verdict))
        if any(could_run(demand, node) for node in self._provider.facts.spare):
            error.hint = "Add a node in the Ray panel, or with %ray_scale."
        if not any(node.is_any for node in addable):
            raise error
        return error

    async def _is_refused_by_autoscaler(self, job_id: str, submission: Submission) -> bool:
        deadline = time.monotonic() + _AUTOSCALER_TIMEOUT
        while time.monotonic() < deadline and (await self.get(job_id)).state == "pending":
            if submission.demand().resources in await self._dashboard.refused_needs():
                return True
            await asyncio.sleep(_SHARED_INTERVAL)
        return False

    async def _upload(self, package: Path) -> None:
        with await asyncio.to_thread(package.open, "rb") as file:
            path = f"/api/packages/gcs/{package.name}"
            async with self._dashboard.request("PUT", path, data=file, timeout=600):
                pass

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
