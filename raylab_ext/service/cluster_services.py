"""The poller of a running cluster, and everything that is built on it."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ..clusters.provider import Provider
from ..debugging.service.errors import Errors
from ..jobs.service import JobAction, Jobs
from ..queue.details import Details
from ..queue.poller import Poll, Poller
from ..queue.reader import ClusterReader
from ..records.units import format_duration
from ..records.wire import Problem
from ..run_history.history import History
from ..run_history.recorder import Recorder
from ..run_history.run_details import RunDetailsReader
from ..tasks.service.drivers import AttachedKernel
from ..tasks.service.scope import Scope
from .canceller import Canceller
from .idle_stop import IdleStop
from .sampler import Sampler


@dataclass(frozen=True)
class ServiceOptions:
    """How the program that hosts the service is told what happens in its clusters."""

    on_job: Callable[[JobAction, str, str], None] = lambda action, cluster_id, job_id: None
    on_running_work: Callable[[], None] = lambda: None
    """Called whenever work is submitted, ends, or is seen running."""
    activity_interval: float | None = None
    """The seconds between checks for running work while nobody watches. None turns them off."""
    history: History | None = None


class ClusterServices:
    """Exists from the moment that a cluster takes work until it begins to stop."""

    def __init__(
        self,
        cluster_id: str,
        provider: Provider,
        kernels: Sequence[AttachedKernel],
        request_stop: Callable[[str], None],
        options: ServiceOptions,
        log: logging.Logger,
    ) -> None:
        self.reader = ClusterReader(provider, cluster_id, kernels)
        self.poller = Poller(
            self.reader, log, is_shared=provider.is_shared, is_owned=provider.is_owned
        )
        self.jobs = Jobs(provider, self.reader.job_list, self._on_job)
        self.details = Details(provider, self.reader.usage_log)
        self.errors = Errors(provider, self.reader.workload_of, self.reader.shortages.explain)
        self.dashboard = provider.dashboard
        self.canceller = Canceller(provider, self.reader, self.jobs, self.note_use)
        self.recorder: Recorder | None = None
        if (history := options.history) and history.days:
            details = RunDetailsReader(provider, self.details, self.errors)
            self.recorder = Recorder(
                history, provider, self.reader, self.poller, self.jobs, details, log
            )
        self._sampler = Sampler(
            provider,
            self.reader,
            self.poller,
            self.recorder.wake if self.recorder else lambda: None,
        )
        self._cluster_id = cluster_id
        self._provider = provider
        self._kernels = kernels
        self._options = options
        self._unsubscribe: Callable[[], None] | None = None
        self._idle_stop: IdleStop | None = None
        if options.activity_interval:
            self.poller.subscribe_every(
                options.activity_interval, self._check_activity, is_exact=False
            )
        if provider.is_owned and (timeout := provider.request.policy.idle_timeout):
            reason = f"The cluster was stopped after {format_duration(timeout)} without work."
            self._idle_stop = IdleStop(timeout, partial(request_stop, reason))
            self.poller.subscribe_every(self._idle_stop.poll_interval, self._check_idleness)

    @property
    def polling_problem(self) -> Problem | None:
        """Why polls fail. Unless polling is live, that may have passed long ago."""
        return self.poller.problem if self.poller.is_live else None

    @property
    def is_work_known(self) -> bool:
        return self.reader.has_read_all and not self.poller.problem

    @property
    def has_running_work(self) -> bool:
        """Whether anything runs that would end with the server. Idle actors don't count."""
        if any(kernel.has_running_tasks for kernel in self._kernels):
            return True
        if not self._provider.is_owned:
            return False
        others = {work.kind for work in self.reader.other_work}
        return self.jobs.has_active or bool(others - {"notebook", "detached"})

    async def is_idle_now(self) -> bool:
        """Read the cluster, and say whether a stop would surely end no work."""
        await self.poller.refresh(is_full=True)
        return self._is_idle()

    async def busy_node_ids(self) -> set[str] | None:
        """Read the cluster, and return the nodes that run work, or None if that is not known."""
        await asyncio.sleep(self.poller.report_lag)  # Ray lists a task that has just started late.
        await self.poller.refresh(is_full=True)
        holdings = self.reader.snapshot.holdings
        return {holding.node_id or "" for holding in holdings} if self.is_work_known else None

    def set_live_polling(self, on_change: Callable[[], None] | None) -> None:
        """Follow the cluster closely and report its changes, or, with None, stop doing so."""
        if on_change and not self._unsubscribe:
            self._unsubscribe = self.poller.subscribe_live(on_change)
        elif self._unsubscribe and not on_change:
            self._unsubscribe()
            self._unsubscribe = None

    def note_use(self) -> None:
        """A kernel came or went, or work was submitted or has ended."""
        self.poller.note_activity()
        self._sampler.wake()
        self._options.on_running_work()
        if self.recorder:
            self.recorder.wake()
        if self._idle_stop:
            self._idle_stop.note_use()

    def find_run(self, id_: str) -> Scope | None:
        for driver in [*self.reader.programs.values(), *self.reader.drivers]:
            for run in driver.work.runs.values():
                if run.id == id_ and run.parent_id is None:
                    return Scope(self.reader.scanner(driver), run.cell_id, run.run_id)
        return None

    def close(self, reason: str, *, is_cluster_alive: bool) -> "asyncio.Task[None] | None":
        """Returns the last saving to the history, for which the cluster should be kept a moment."""
        self.poller.close()
        self._sampler.close()
        self.canceller.close()
        self.jobs.close()
        if not self.recorder:
            return None
        return self.recorder.close(reason, is_cluster_alive=is_cluster_alive)

    def _is_idle(self) -> bool:
        return self.is_work_known and self.reader.is_idle and not self.jobs.has_active

    def _on_job(self, action: JobAction, job_id: str) -> None:
        self.note_use()
        self._options.on_job(action, self._cluster_id, job_id)

    def _check_activity(self, _: Poll) -> None:
        if self.recorder and self.reader.job_list.jobs:  # Any client of Ray's may submit one.
            self.recorder.wake()
        if self.has_running_work:
            self._options.on_running_work()

    def _check_idleness(self, poll: Poll) -> None:
        assert self._idle_stop
        self._idle_stop.note_poll(poll.began_at, is_idle=poll.succeeded and self._is_idle())
