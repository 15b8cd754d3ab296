"""One lifetime of a cluster of any kind: its start, its attached kernels, and its stop."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote

from ..clusters.provider import ClusterCallbacks, Health, Provider
from ..link.messages import Detach, TokenChanged
from ..records.concurrency import at_most
from ..records.errors import RayLabError, to_problem
from ..records.wire import Cluster
from ..records.work import is_shown
from ..tasks.service.driver_work import DriverWork
from ..tasks.service.drivers import AttachedKernel
from ..waiting.feasibility import sum_amounts
from .cluster_services import ClusterServices, ServiceOptions

Requester = Literal["user", "job", "ray.init"]
"""Who asked for a cluster. The user does so in the panel, with `ray_init`, or in the config."""

DETACH_TIMEOUT = 8
"""Seconds for which a stop waits for the kernels to leave, before it ends their work instead."""


@dataclass(frozen=True)
class ClusterContext:
    """What all the clusters of one service share."""

    log: logging.Logger
    on_change: Callable[["ManagedCluster"], None] = lambda cluster: None
    on_kernel_left: Callable[[DriverWork], None] = lambda work: None
    dashboard_prefix: str | None = None
    """The path under which the server proxies dashboards, if there is a server."""
    options: ServiceOptions = field(default_factory=ServiceOptions)


class ManagedCluster:
    """Drives a checked provider through its contract. Creating it begins the start."""

    def __init__(self, cluster_id: str, provider: Provider, context: ClusterContext) -> None:
        self.id = cluster_id
        self.lifetime_id = uuid.uuid4().hex
        self.provider = provider
        self.kernels: list[AttachedKernel] = []
        self.requesters: set[Requester] = set()
        self.is_private = False
        """Whether it is there for particular kernels, so that a bare request never means it."""
        self.stop_reason = ""
        self._context = context
        self._services: ClusterServices | None = None
        self._phase: Literal["starting", "running", "stopping", "ended"] = "starting"
        self._progress = ""
        self._session = self._capacity = ""
        self._dashboard_url: str | None = None
        self._started_at = time.time()
        self._health = Health()
        self._failure: RayLabError | None = None
        self._announced: Cluster | None = None
        self._waiters = 0
        self._last_save: asyncio.Task[None] | None = None
        self._leaving: set[asyncio.Task[None]] = set()
        self._poll_requested = asyncio.Event()
        self._start_settled = asyncio.Event()
        self._stop_requested = asyncio.Event()
        self._ended = asyncio.Event()
        self.released = asyncio.create_task(self._live())
        """Is done when the provider has stopped. A busy kernel can delay that beyond `stop`."""

    # State

    @property
    def is_live(self) -> bool:
        return self._phase in ("starting", "running")

    @property
    def is_starting(self) -> bool:
        return self._phase == "starting"

    @property
    def is_serving(self) -> bool:
        """Whether it has `services`."""
        return self._services is not None

    @property
    def has_stopped(self) -> bool:
        """A cluster that failed has not stopped: it stays on show until the user dismisses it."""
        return self._phase == "ended" and not self._failure

    @property
    def release_error(self) -> RayLabError | None:
        failure = self._failure
        return failure if failure and failure.code == "release_failed" else None

    @property
    def services(self) -> ClusterServices:
        if not self._services:
            raise not_running(self.id)
        return self._services

    @property
    def record(self) -> Cluster:
        provider, facts = self.provider, self.provider.facts
        totals = sum_amounts([node.total for node in facts.nodes])
        error = self._failure or self._health.problem
        is_live, progress = self.is_live, self._progress if self.is_starting else facts.progress
        running = sum(node.state == "running" for node in facts.worker_nodes)
        record = Cluster(
            id=self.id,
            lifetime_id=self.lifetime_id,
            state=self._state(),
            profile=facts.profile,
            simulated=facts.simulated,
            existing=not provider.is_owned,
            remote=provider.is_remote,
            private=self.is_private,
            progress=progress if is_live else "",
            expires_at=facts.expires_at if is_live else None,
            size=facts.size,
            worker_nodes=facts.worker_nodes if is_live else [],
            max_nodes=facts.max_nodes,
            autoscales=facts.autoscales,
            address=facts.address,
            dashboard_url=None if self._phase == "ended" else self._dashboard_url,
            resources={name: totals[name] for name in sorted(totals) if is_shown(name)},
            nodes=running if provider.can_scale else len(facts.nodes),
            notes=list(facts.notes),
            error=to_problem(error) if error else None,
            started_at=self._started_at,
            kernel_name=facts.kernel_name,
            python_version=facts.python_version,
            ray_version=facts.ray_version,
            attached=[kernel.work.path for kernel in self.kernels],
        )
        if self._services:
            record.error = record.error or self._services.polling_problem
            record.other_work = self._services.reader.other_work
            record.work_is_known = self._services.is_work_known
        return record

    @property
    def _has_no_purpose(self) -> bool:
        """Like Ray's own, a cluster that only `ray.init()` asked for ends with its drivers."""
        return self.requesters == {"ray.init"} and not self.kernels

    @property
    def _end_reason(self) -> str:
        return self._failure.message if self._failure else self.stop_reason

    def _state(self) -> Literal["starting", "running", "stopping", "failed"]:
        if self._phase == "ended":
            return "failed" if self._failure else "stopping"
        if self._phase == "running" and not self._health.takes_work:
            return "failed"
        return self._phase

    async def is_unused(self) -> bool:
        """Whether replacing it would surely end no work and detach no kernel."""
        if self.kernels or not self._services or not await self._services.is_idle_now():
            return False
        return not self.kernels

    # Starting and stopping

    async def wait_until_ready(self) -> None:
        """Return once it takes work. If every caller is cancelled first, so is the start."""
        was_running = self._phase == "running"
        self._waiters += 1
        try:
            await self._start_settled.wait()
            if was_running:  # A caller that joins is told how it is now, not at the last poll.
                await self._poll_health(is_thorough=True)
        except asyncio.CancelledError:
            if self._waiters == 1 and (self.is_starting or self._has_no_purpose):
                self._request_stop("The start was interrupted.")
            raise
        finally:
            self._waiters -= 1
        if not self.is_live:
            await self._ended.wait()
            raise self._failure or RayLabError("start_cancelled", self.stop_reason)
        if self._health.problem and not self._health.takes_work:
            raise self._health.problem
        self.services.note_use()

    async def scale(self, count: int, *, force: bool) -> None:
        """Return once the nodes have been asked for or released."""
        if not self.provider.can_scale:
            message = f"{self.record.profile} has a fixed size."
            raise RayLabError("bad_request", message, "Slurm, SSH and KubeRay profiles can scale.")
        services = None if self.is_starting else self.services
        may_end_work = count < len(self.provider.facts.worker_nodes) and not force
        busy = await services.busy_node_ids() if services and may_end_work else set()
        try:
            # If the caller gives up, what was asked for must still be recorded.
            await asyncio.shield(self.provider.scale(count, busy, force=force))
        finally:
            if services:
                services.note_use()
            self._announce()

    async def wait_for_nodes(self) -> None:
        await self._start_settled.wait()
        if not self.is_live:
            raise self._failure or RayLabError("start_cancelled", self.stop_reason)
        waiting = asyncio.create_task(self.provider.wait_for_nodes())
        stopping = asyncio.create_task(self._stop_requested.wait())
        try:
            await asyncio.wait([waiting, stopping, self.released], return_when="FIRST_COMPLETED")
            if not waiting.done():
                raise self._failure or RayLabError("start_cancelled", self.stop_reason)
            waiting.result()
            await self._poll_health(is_thorough=False)
        finally:
            waiting.cancel()
            stopping.cancel()

    async def stop(self, reason: str) -> None:
        """Return once all its work has ended, so that its GPUs are free."""
        self._request_stop(reason)
        await self._ended.wait()

    def _request_stop(self, reason: str) -> None:
        if self.is_live:
            self.stop_reason = reason
            self._begin_stopping()
            self._stop_requested.set()

    def _begin_stopping(self) -> None:
        self._phase = "stopping"
        for kernel in self.kernels:
            kernel.work.lost = self._end_reason
        if self._services:
            is_alive = not self._failure
            self._last_save = self._services.close(self._end_reason, is_cluster_alive=is_alive)
            self._services = None
        self._announce()

    async def _live(self) -> None:
        self._announce()
        running = asyncio.create_task(self._run())
        stopping = asyncio.create_task(self._stop_requested.wait())
        await asyncio.wait([running, stopping], return_when="FIRST_COMPLETED")
        if self.is_live:
            self._failure = running.result()
            self._begin_stopping()
        running.cancel()
        stopping.cancel()
        await asyncio.wait([running])
        try:
            await self._release()
        except RayLabError as error:
            self._failure = error  # The panel keeps it on show, since something may be left.
            self._context.log.warning("%s", error)
        except Exception:
            self._context.log.exception("Releasing the cluster %s failed", self.id)
        finally:
            self._mark_ended()

    async def _release(self) -> None:
        """Ray ends a driver's process when its cluster vanishes, so the kernels leave first."""
        failure = self._failure
        try:
            if self._last_save:
                await asyncio.wait([self._last_save])
            await self.provider.prepare_to_stop(failure)
            self._detach_all(self._end_reason, is_cluster_alive=not failure)
            if self._leaving:
                await asyncio.wait(self._leaving, timeout=DETACH_TIMEOUT)
            if self._leaving:
                await self.provider.end_work()
                self._mark_ended()
                await asyncio.gather(*self._leaving)
        finally:
            await self.provider.stop()

    def _mark_ended(self) -> None:
        if self._phase != "ended":
            self._phase = "ended"
            self._start_settled.set()
            self._ended.set()
            self._context.on_change(self)

    async def _run(self) -> RayLabError:
        """Start the cluster, and then poll its health. Returns why it failed."""
        try:
            await self._start()
            while True:
                await at_most(self.provider.poll_interval, self._poll_requested.wait())
                self._poll_requested.clear()
                await self._poll_health(is_thorough=False)
        except RayLabError as error:
            return error
        except Exception as error:  # noqa: BLE001 - or those who wait for the start would hang
            return RayLabError("start_failed", f"RayLab failed: {error!r}.")

    async def _start(self) -> None:
        provider, context = self.provider, self._context
        await provider.start(
            ClusterCallbacks(self._on_progress, self._on_token_changed, self._poll_requested.set)
        )
        if context.dashboard_prefix:
            self._dashboard_url = f"{context.dashboard_prefix}{quote(self.id, safe='')}/"
        else:
            self._dashboard_url = await provider.dashboard.url()
        if self.is_starting:
            self._phase, self._started_at = "running", time.time()
            self._session = provider.facts.session
            self._services = ClusterServices(
                self.id, provider, self.kernels, self._request_stop, context.options, context.log
            )
            self._start_settled.set()
            self._announce()

    async def _poll_health(self, *, is_thorough: bool) -> None:
        health = await self.provider.poll(is_thorough=is_thorough)
        if not self.is_live:
            return
        self._health = health
        if self._services and self._capacity != (
            capacity := repr(self.provider.facts.worker_nodes)
        ):
            self._capacity = capacity
            self._services.poller.note_activity()  # The reasons for waiting change with the nodes.
        if self._session != self.provider.facts.session:
            self._session = self.provider.facts.session
            self.lifetime_id, self._started_at = uuid.uuid4().hex, time.time()
            self._detach_all(f"The cluster {self.id} was restarted.", is_cluster_alive=False)
        elif health.drivers_must_leave:
            self._detach_all(f"The connection to {self.id} was lost.", is_cluster_alive=False)
        self._announce()

    def _on_progress(self, step: str) -> None:
        self._progress = step
        self._announce()

    def _announce(self) -> None:
        if (record := self.record) != self._announced:
            self._announced = record
            self._context.on_change(self)

    # Kernels

    def add_kernel(self, kernel: AttachedKernel) -> None:
        self.services.note_use()
        self.kernels.append(kernel)
        self._announce()

    def remove_kernel(self, kernel: AttachedKernel, reason: str) -> None:
        """Record that a kernel has left, or is about to. Its unfinished work is shown as lost."""
        if kernel in self.kernels:
            self.kernels.remove(kernel)
            kernel.work.lost = reason
            self._context.on_kernel_left(kernel.work)
            if self._services:
                if self._services.recorder:
                    self._services.recorder.on_kernel_left(kernel)
                self._services.note_use()
            self._announce()
            if self._has_no_purpose and not self._waiters:
                self._request_stop("The last notebook that used the cluster has left it.")

    def detach(self, kernel: AttachedKernel, reason: str, *, is_cluster_alive: bool = True) -> None:
        """Have a kernel leave. The request has no timeout, since a kernel may be busy for hours."""
        message = Detach(
            attachment_id=kernel.attachment_id, reason=reason, is_cluster_alive=is_cluster_alive
        )

        async def request() -> None:
            try:
                with suppress(RayLabError):  # A kernel that has died has left too.
                    await kernel.peer.call(message)
            finally:
                self._leaving.discard(task)

        self._leaving.add(task := asyncio.create_task(request()))
        self.remove_kernel(kernel, reason)

    def _detach_all(self, reason: str, *, is_cluster_alive: bool) -> None:
        for kernel in list(self.kernels):
            self.detach(kernel, reason, is_cluster_alive=is_cluster_alive)

    def _on_token_changed(self) -> None:
        for kernel in self.kernels:
            kernel.peer.notify(TokenChanged())


def not_running(cluster_id: str) -> RayLabError:
    message = f"No cluster named {cluster_id[:80]!r} is running."
    return RayLabError("not_found", message, "Start one in the Ray panel, or with %ray_init.")
