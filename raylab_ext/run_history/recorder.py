"""Save a cluster's runs and jobs to the history as they go, whether or not anyone watches."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from ..clusters.provider import Provider
from ..jobs.service import Jobs
from ..queue.cells import build_runs
from ..queue.poller import Poller
from ..queue.programs import program_cell
from ..queue.reader import ClusterReader
from ..records.errors import RayLabError
from ..records.wire import Cell, Job, SavedRun, TaskLog
from ..tasks.service.drivers import AttachedKernel, Driver, Program
from ..tasks.service.scope import Scope
from .history import HEARTBEAT, History
from .run_details import RunDetailsReader, shortened
from .saved_runs import JOB_LOG, RunDetails, as_cut_off, job_as_cell, run_id_of, without_live_state

_INTERVAL, _STEADY_INTERVAL = 1, 5
_SETTLING_TIME = 3
"""Ray lists a task's end, its log and its children up to this many seconds late."""
_DETAILS_INTERVAL = 10
_PAUSE_FACTOR = 20
"""The pause after some reading is at least this many times the time that it took."""
_LAST_SAVE_TIMEOUT = 2
_REMEMBERED_RUNS = 10_000
_RETRY_TIME = 60
"""Seconds for which an ended run is tried again, if the store or Ray can't be reached."""


@dataclass
class _Entry:
    """A run or a job that may still change. Its times are in `time.monotonic()`."""

    run: SavedRun
    location: str
    scope: Scope | None
    details: RunDetails = field(default_factory=RunDetails)
    changed_at: float = field(default_factory=time.monotonic)
    write_at: float = 0
    is_described: bool = False
    """Whether Ray has been asked about its tasks since it last changed."""
    details_at: float = field(default_factory=lambda: time.monotonic() + _SETTLING_TIME)


class Recorder:
    def __init__(
        self,
        history: History,
        provider: Provider,
        reader: ClusterReader,
        poller: Poller,
        jobs: Jobs,
        details: RunDetailsReader,
        log: logging.Logger,
    ) -> None:
        self._history, self._provider, self._reader = history, provider, reader
        self._poller, self._jobs, self._details, self._log = poller, jobs, details, log
        self._entries: dict[str, _Entry] = {}
        self._fingerprints = LRUCache[str, int](_REMEMBERED_RUNS)
        """Those of the settled runs, which a kernel reports again when one of their actors ends."""
        self._departed: list[_Entry] = []
        """Runs whose kernels left before Ray could be asked for their times and logs."""
        self._ended_jobs: set[str] = set()
        self._began_at = time.time()
        self._wake = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    def wake(self) -> None:
        self._wake.set()

    async def save_now(self, kernel: AttachedKernel | None = None) -> None:
        """Save all that a kernel, or the whole cluster, would take with it. This is brief."""
        self._collect(self._reader.drivers)
        await self._save_last([e for e in self._entries.values() if kernel in (None, _kernel(e))])

    def before_runs_are_dropped(self, kernel: AttachedKernel, run_ids: list[int]) -> None:
        runs = (kernel.work.runs.get(run_id) for run_id in run_ids)
        if not kernel.changed_runs.isdisjoint(run_ids) or any(
            run and run.id in self._entries for run in runs
        ):
            self._collect([kernel])

    def on_kernel_left(self, kernel: AttachedKernel) -> None:
        self._collect([kernel])
        entries = [entry for entry in self._entries.values() if _kernel(entry) is kernel]
        self._end(entries, kernel.work.lost)
        self._departed += [entry for entry in entries if not entry.is_described]

    def close(self, reason: str, *, is_cluster_alive: bool) -> "asyncio.Task[None]":
        """The cluster should be left as it is until the returned task is done."""
        self._task.cancel()
        self._collect(self._reader.drivers)
        entries = list(self._entries.values())
        self._end(entries, reason)
        return asyncio.create_task(self._save_last(entries if is_cluster_alive else []))

    async def _run(self) -> None:
        pause: float = _INTERVAL
        has_failed = False
        while await self._wake.wait():
            await asyncio.sleep(pause)
            self._wake.clear()
            began = time.monotonic()
            try:
                await self._save_round()
                has_failed = False
            except Exception:  # noqa: BLE001 - the next round tries again
                if not has_failed:
                    self._log.warning("Saving runs to the history failed", exc_info=True)
                has_failed = True
            if has_failed or self._entries or self._departed or self._jobs.has_active:
                self._wake.set()
            is_steady = all(e.changed_at < began - _STEADY_INTERVAL for e in self._entries.values())
            is_busy = any(kernel.has_high_task_rate for kernel in self._reader.drivers)
            pause = _STEADY_INTERVAL if is_busy or (is_steady and self._entries) else _INTERVAL

    async def _save_round(self) -> None:
        # The counts are saved before the poll too, since a new cluster is slow to answer.
        self._collect(self._reader.drivers)
        await self._write_due()
        if not (self._entries or self._departed or self._jobs.has_active):
            return
        await self._poller.refresh_unwatched()
        while self._departed and self._poller.has_answered:
            entry = self._departed.pop()
            await self._details.update_from_ray(entry.details, entry.run)
            await self._write(entry, entry.details)
        self._collect(self._reader.drivers)
        for entry in list(self._entries.values()):
            now = time.monotonic()
            is_settled = not entry.run.is_live and now >= entry.changed_at + _SETTLING_TIME
            kernel = _kernel(entry)
            if (is_settled or now >= entry.details_at) and not (
                kernel and kernel.has_high_task_rate
            ):
                await self._read_details(entry)
                took = time.monotonic() - now
                entry.details_at = now + max(_DETAILS_INTERVAL, _PAUSE_FACTOR * took)
                is_saved = await self._write(entry, entry.details)
                # A new cluster's dashboard may have yet to answer, and the logs come from there.
                is_whole = is_saved and (entry.is_described or not entry.scope)
                if is_settled and now >= entry.changed_at + (
                    _SETTLING_TIME if is_whole else _RETRY_TIME
                ):
                    self._forget(entry)
        await self._write_due()

    async def _write_due(self) -> None:
        for entry in list(self._entries.values()):
            if time.monotonic() >= entry.write_at:
                await self._write(entry, None)

    def _write(self, entry: _Entry, details: RunDetails | None) -> "asyncio.Future[bool]":
        entry.write_at = time.monotonic() + HEARTBEAT
        return self._history.save(entry.run, entry.location, details)

    async def _save_last(self, entries: list[_Entry]) -> None:
        entries.sort(key=lambda entry: entry.run.state != "failed")
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_SAVE_TIMEOUT):
                for entry in entries:
                    await self._read_details(entry)
        if entries:
            await asyncio.wait([self._write(e, e.details) for e in entries], timeout=1)

    async def _read_details(self, entry: _Entry) -> None:
        job, scope, asks_ray = entry.run.job, entry.scope, self._poller.has_answered
        if scope:
            if job:
                with suppress(RayLabError):
                    await scope.scanner.scan()
                    if entry.run.id in self._entries:
                        self._update_job(job)
            await self._details.update(entry.details, scope, entry.run, asks_ray=asks_ray)
            entry.is_described = asks_ray
        if job:
            with suppress(RayLabError):
                log = TaskLog(out=await self._jobs.log(job.id), err="", truncated=False)
                entry.details.logs[JOB_LOG] = shortened(log)

    def _end(self, entries: list[_Entry], reason: str | None) -> None:
        for entry in entries:
            if entry.run.is_live:
                entry.run = as_cut_off(entry.run, reason or "")
            self._write(entry, None)
            self._forget(entry)

    def _forget(self, entry: _Entry) -> None:
        self._entries.pop(entry.run.id, None)
        self._fingerprints[entry.run.id] = hash(repr(entry.run))
        if entry.run.job:
            self._ended_jobs.add(entry.run.job.id)

    def _collect(self, kernels: list[AttachedKernel]) -> None:
        """Bring the entries up to date with what the kernels have reported and Ray has listed."""
        for kernel in kernels:
            for cell in self._runs_of(kernel):
                scope = Scope(self._reader.scanner(kernel), cell.cell_id, cell.run_id)
                source = kernel.work.runs[cell.run_id].source
                run = self._to_saved(cell, is_live=cell.cancellable, source=source)
                self._update(run, kernel.work.location, scope)
        for job in self._reader.job_list.jobs:
            is_ours = job.is_active or job.started_at >= self._began_at
            if job.id not in self._ended_jobs and (is_ours or run_id_of(job) in self._entries):
                self._update_job(job)

    def _runs_of(self, kernel: AttachedKernel) -> Iterator[Cell]:
        open_ids = {e.run.run_id for e in self._entries.values() if _kernel(e) is kernel}
        if run_ids := open_ids | kernel.changed_runs:
            # Whether a run was cut off is decided here, for each run, and not for the whole kernel.
            work = replace(kernel.work, lost=None)
            others = [other.work for other in self._reader.drivers if other is not kernel]
            yield from build_runs(others, self._reader.snapshot, work, run_ids)
        kernel.changed_runs.clear()  # After a fault, these runs are tried again.

    def _update_job(self, job: Job) -> None:
        entry = self._entries.get(run_id_of(job))
        scope = entry.scope if entry else None
        if not scope and (driver_id := self._reader.job_list.driver_ids.get(job.id)):
            scope = Scope(self._reader.scanner(self._reader.program(driver_id, job.name)))
        cell, source = job_as_cell(job, self._tasks_of(scope)), self._jobs.sources.get(job.id, "")
        run = self._to_saved(cell, is_live=job.is_active, source=source, job=job)
        self._update(run, self._location_of(job), scope)

    def _tasks_of(self, scope: Scope | None) -> Cell | None:
        if scope and isinstance(scope.driver, Program):
            return program_cell(scope.driver, self._reader.snapshot, None)
        return None

    def _location_of(self, job: Job) -> str:
        return self._history.locate(job.cell.path) if job.cell else ""

    def _to_saved(
        self, cell: Cell, *, is_live: bool, source: str = "", job: Job | None = None
    ) -> SavedRun:
        facts = self._provider.facts
        return SavedRun(
            **dict(without_live_state(cell)),
            source=source,
            profile=facts.profile,
            simulated=facts.simulated,
            existing=not self._provider.is_owned,
            is_live=is_live,
            job=job and job.model_copy(update={"log_path": None}),
        )

    def _update(self, run: SavedRun, location: str, scope: Scope | None) -> None:
        if run.id not in self._entries and self._fingerprints.get(run.id) == hash(repr(run)):
            return
        entry = self._entries.setdefault(run.id, _Entry(run, location, scope))
        is_new = not entry.write_at
        if run.state == "failed" and (is_new or entry.run.state != "failed"):
            entry.details_at = 0
        # The GPU time grows for as long as an actor lives. It is saved with the other changes.
        if run != entry.run.model_copy(update={"gpu_use": run.gpu_use}):
            entry.changed_at, entry.write_at, entry.is_described = time.monotonic(), 0, False
        entry.run, entry.scope = run, scope


def _kernel(entry: _Entry) -> Driver | None:
    return entry.scope.driver if entry.scope and not entry.run.job else None
