"""The service's end of one kernel's link."""

import asyncio
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager

from .. import masking
from ..link import messages
from ..link.peer import Peer
from ..profiles.plan import Settings
from ..queue.cells import build_runs
from ..records.concurrency import at_most
from ..records.errors import RayLabError, ignoring
from ..records.user_text import masked
from ..records.wire import Cell, Cluster, ErrorGroup, HistoryPage, Job, ObjectStore, Task, Update
from ..run_history.store import Query
from ..tasks.service.driver_work import DriverWork
from ..tasks.service.drivers import AttachedKernel
from ..usage.service.object_store import read_object_store
from .cluster_services import ClusterServices
from .managed_cluster import ManagedCluster
from .manager import ClusterManager
from .overview import Overview
from .ray_init_calls import RayInitCalls

_POLL_WAIT = 1


class KernelConnection:
    """Answers one kernel, which may attach and detach many times over the same link."""

    def __init__(
        self,
        peer: Peer,
        manager: ClusterManager,
        overview: Overview,
        last_used: MutableMapping[str, str],
    ) -> None:
        """`last_used` maps each kernel's id to the lifetime id of the cluster that it last used."""
        self.peer = peer
        self._manager = manager
        self._overview = overview
        self._last_used = last_used
        self._cluster: ManagedCluster | None = None
        """The cluster that the kernel has joined, whether as a driver or for jobs alone."""
        self._kernel: AttachedKernel | None = None
        peer.handle_with(self)

    async def run(self) -> None:
        try:
            await self.peer.run()
        finally:
            self._forget_attachment("The kernel stopped.")

    def _attachment(
        self, attachment_id: str | None = None
    ) -> tuple[ManagedCluster, AttachedKernel] | None:
        """The current attachment, if there is one and it has the given id."""
        cluster, kernel = self._cluster, self._kernel
        if cluster and kernel and kernel in cluster.kernels:
            return (cluster, kernel) if attachment_id in (None, kernel.attachment_id) else None
        return None

    async def _join(self, message: messages.Join) -> messages.JoinReply:
        notes = []
        if message.ray_init:
            calls = RayInitCalls(self._manager, message.settings.overrides, message.interpreter)
            with self._sending_progress():
                cluster = await calls.serve(message.ray_init)
            if calls.is_beside_another:
                notes.append(_sharing_note(cluster))
        else:
            cluster = await self._obtain_or_move(message)
        # The attachment may have ended while the cluster was starting.
        if current := self._attachment():
            reattaches = message.restart and not cluster.provider.is_owned
            if current[0] is not cluster or reattaches:
                current[0].detach(current[1], "The kernel attached anew.")
        if not self._attachment():
            self._cluster, self._kernel = cluster, None
            if cluster.provider.facts.address:
                await self._add_kernel(cluster, message.identity)
        self._last_used[message.identity.kernel_id] = cluster.lifetime_id
        return messages.JoinReply(
            attachment_id=self._kernel.attachment_id if self._kernel else None,
            cluster=cluster.record,
            connection=cluster.provider.connection_info(),
            has_panel=self._overview.has_panel,
            notes=notes + cluster.provider.notes_for(message.interpreter),
        )

    async def _obtain_or_move(self, join: messages.Join) -> ManagedCluster:
        current = self._attachment()
        target_id = self._manager.target(join.settings, self._cluster).cluster_id
        is_elsewhere = current is not None and current[0].id != target_id
        if current and is_elsewhere and not join.restart:
            raise RayLabError(
                "conflict",
                f"This kernel is attached to {current[0].record.profile}, another cluster.",
                "To move it, which ends only this kernel's tasks and actors, add --restart or run "
                "%ray_shutdown first.",
            )
        with self._sending_progress():
            cluster, _ = await self._manager.obtain(
                join.settings,
                restart=join.restart,
                is_move=is_elsewhere or join.has_own_ray,
                own=self._cluster,
                interpreter=join.interpreter,
            )
        return cluster

    async def _add_kernel(self, cluster: ManagedCluster, identity: messages.KernelIdentity) -> None:
        work = DriverWork(identity.kernel_id, identity.name, cluster.id, location=identity.location)
        self._kernel = AttachedKernel(self.peer, work, identity.pid)
        self._overview.on_kernel_joined(identity.kernel_id)
        cluster.add_kernel(self._kernel)
        await self._overview.refresh_paths()

    @contextmanager
    def _sending_progress(self) -> Iterator[None]:
        """While the kernel waits for a cluster, tell it of those that start or stop."""

        async def send() -> None:
            version = -1
            while True:
                version = await self._overview.changes.after(version)
                records = (cluster.record for cluster in self._manager.clusters)
                for record in records:
                    if record.state in ("starting", "stopping") or record.progress:
                        self.peer.notify(messages.ClusterProgress(cluster=record))
                        break

        sending = asyncio.create_task(send())
        try:
            yield
        finally:
            sending.cancel()

    async def _attached(self, message: messages.Attached) -> None:
        if current := self._attachment(message.attachment_id):
            cluster, kernel = current
            kernel.job_id, kernel.has_probe = message.job_id, message.has_probe
            if not cluster.provider.can_scale:
                cluster.provider.facts.addable = message.addable
            if cluster.is_serving:
                cluster.services.reader.notebook_job_ids.add(message.job_id)
                cluster.services.note_use()

    async def _detached(self, message: messages.Detached) -> None:
        current = self._attachment(message.attachment_id)
        if message.attachment_id is None:
            has_left = not (current and current[1].job_id)
        else:
            has_left = current is not None
        if has_left:
            self._forget_attachment(message.reason)

    def _forget_attachment(self, reason: str) -> None:
        if current := self._attachment():
            current[0].remove_kernel(current[1], reason)
        self._cluster = self._kernel = None

    async def _report_work(self, message: messages.ReportWork) -> None:
        if current := self._attachment(message.attachment_id):
            cluster, kernel = current
            if message.report.dropped and cluster.is_serving and cluster.services.recorder:
                cluster.services.recorder.before_runs_are_dropped(kernel, message.report.dropped)
            kernel.accept(message.report)
            if cluster.is_serving:
                cluster.services.reader.add_new_tasks()
                cluster.services.reader.usage_log.note_runs(kernel.work, message.report.runs)
                cluster.services.note_use()
            self._overview.changes.announce()

    async def _note_gpus(self, message: messages.NoteGpus) -> None:
        if current := self._attachment(message.attachment_id):
            current[0].provider.usage.note_gpus(message.gpus)

    async def _add_secret(self, message: messages.AddSecret) -> None:
        masking.remember([message.value])

    async def _get_status(self, message: messages.GetStatus) -> Update:
        await self._overview.refresh()
        return self._overview.snapshot()

    async def _get_own_runs(self, message: messages.GetOwnRuns) -> list[Cell]:
        services, kernel = self._attached_services()
        if message.polls:
            # The counts don't have to wait for a slow dashboard.
            await at_most(_POLL_WAIT, asyncio.shield(services.poller.refresh_unwatched()))
        works = [driver.work for driver in services.reader.drivers]
        return build_runs(works, services.reader.snapshot, kernel.work, message.run_ids)

    async def _get_own_errors(self, message: messages.GetOwnErrors) -> list[ErrorGroup]:
        services, _ = self._attached_services()
        if not (scope := services.find_run(message.id)):
            return []
        groups = await services.errors.of_run(scope, asks_ray=services.poller.has_answered)
        return [ErrorGroup.model_validate(group) for group in masked(groups)]

    async def _explain_death(self, message: messages.ExplainDeath) -> str:
        return await self._attached_services()[0].errors.deaths.of_actor(message.actor_id)

    async def _get_history(self, message: messages.GetHistory) -> HistoryPage:
        if (current := self._attachment()) and current[0].is_serving:
            await self._save_runs(messages.SaveRuns())
        location = message.location or await self._overview.location_of(message.identity)
        query = Query(location, offset=message.offset, limit=message.limit)
        return await self._overview.history.list(query)

    async def _get_saved_tasks(self, message: messages.GetSavedTasks) -> dict[str, list[Task]]:
        tasks = {}
        for id_ in message.ids:
            with ignoring("not_found"):
                tasks[id_] = (await self._overview.history.details(id_)).all_tasks()
        return tasks

    async def _get_objects(self, message: messages.GetObjects) -> ObjectStore:
        _, kernel = self._attached_services()
        assert self._cluster
        store = await read_object_store(self._cluster.provider, [kernel])
        return ObjectStore.model_validate(masked(store))

    async def _save_runs(self, message: messages.SaveRuns) -> None:
        services, kernel = self._attached_services()
        if services.recorder:
            await services.recorder.save_now(kernel)

    def _attached_services(self) -> tuple[ClusterServices, AttachedKernel]:
        if not (current := self._attachment()):
            raise RayLabError("not_found", "This kernel is not attached to a cluster.")
        return current[0].services, current[1]

    async def _stop_cluster(self, message: messages.StopCluster) -> list[str]:
        lifetime_id = self._last_used.get(message.kernel_id)
        for cluster in self._manager.clusters:
            if cluster.lifetime_id == lifetime_id:
                verb = "stopped" if cluster.provider.is_owned else "disconnected"
                await self._manager.stop(cluster.id, f"The cluster was {verb} from a notebook.")
                return []
        return [cluster.record.profile for cluster in self._manager.clusters if cluster.is_live]

    async def _scale_cluster(self, message: messages.ScaleCluster) -> Cluster:
        own = self._cluster if self._cluster and self._cluster.is_live else None
        cluster = own or self._manager.get(self._manager.current_id)
        await cluster.scale(message.nodes, force=message.force)
        with self._sending_progress():
            await cluster.wait_for_nodes()
        return cluster.record

    async def _get_job_cluster(self, message: messages.GetJobCluster) -> Cluster:
        with self._sending_progress():
            cluster, _ = await self._manager.obtain(
                Settings(profile=message.profile),
                requester="job",
                own=self._cluster,
                interpreter=message.interpreter,
            )
        self._last_used.setdefault(message.kernel_id, cluster.lifetime_id)
        return cluster.record

    async def _submit_job(self, message: messages.SubmitJob) -> Job:
        await self._overview.refresh_paths()
        return await self._manager.get(message.cluster_id).services.jobs.submit(message.submission)

    async def _follow_job(self, message: messages.FollowJob) -> Job:
        jobs = self._manager.get(message.cluster_id).services.jobs
        job = await jobs.follow(
            message.job_id, lambda text: self.peer.call(messages.JobOutput(text=text))
        )
        self._overview.changes.announce()
        return job


def _sharing_note(cluster: ManagedCluster) -> str:
    record = cluster.record
    what = "GPUs" if "GPU" in record.resources and not record.simulated else "CPUs"
    return (
        f"This notebook has a cluster of its own. It shares this machine's {what} with another "
        "cluster, and neither knows what the other uses."
    )
