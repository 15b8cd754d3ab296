"""The calls that a kernel may make over its link."""

import asyncio
from typing import TYPE_CHECKING, Any

from ..clusters.lifetime import ManagedCluster
from ..clusters.local.head_process import Interpreter
from ..clusters.local.provider import LOCAL_ID
from ..link.peer import Peer
from ..model.cells import KernelWork
from ..model.errors import RayLabError
from ..model.jobs import Submission
from ..model.plan import Settings
from ..model.wire import Job
from ..model.work import Node, Report
from ..watching.kernel import AttachedKernel

if TYPE_CHECKING:
    from .service import Service


class KernelConnection:
    """Serves one connection, over which a kernel may attach and detach many times."""

    def __init__(
        self, service: "Service", reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._service = service
        self._member: AttachedKernel | None = None
        self._own: ManagedCluster | None = None
        """The cluster that the kernel has, whether as a driver or for jobs alone."""
        self.peer = Peer(
            reader,
            writer,
            {
                "init": self._init,
                "attached": self._attached,
                "detached": self._detached,
                "report": self._report,
                "status": self._status,
                "stop": self._stop,
                "ancestor": self._ancestor,
                "cluster_for_job": self._cluster_for_job,
                "submit_job": self._submit_job,
                "follow_job": self._follow_job,
            },
        )

    async def run(self) -> None:
        try:
            await self.peer.run()
        finally:
            await self._detached(None, "The kernel stopped.")

    async def _init(
        self,
        settings: dict[str, Any],
        restart: bool,
        python: str,
        environ: dict[str, str],
        kernel_id: str,
        name: str,
    ) -> dict[str, object]:
        service, asked = self._service, Settings.model_validate(settings)
        member = self._member if self._member in service.members else None
        target = service.manager.target(asked, self._own)
        if member and target != member.cluster.record.id and not restart:
            raise RayLabError(
                "conflict",
                f"This kernel is attached to {member.cluster.record.profile}, another cluster.",
                "Run %ray_shutdown first, which ends only this kernel's tasks and actors, or add "
                "--restart.",
            )
        cluster = await self._obtain(asked, restart, Interpreter(python, environ))
        if member in service.members and (
            (restart and cluster.record.existing) or member.cluster is not cluster
        ):
            await service.evict(member, "The kernel attached anew.")
        if cluster.record.address and member not in service.members:
            work = KernelWork(kernel_id, name, cluster.record.id)
            self._member = member = AttachedKernel(self.peer, cluster, work)
            await service.admit(member)
        self._own = cluster
        return {
            "attachment_id": member.attachment_id if member and cluster.record.address else None,
            "cluster": service.describe(cluster),
            "watched": service.has_panel,
            **cluster.admission(),
        }

    async def _obtain(
        self, asked: Settings, restart: bool, interpreter: Interpreter
    ) -> ManagedCluster:
        manager = self._service.manager
        narrator = asyncio.create_task(self._narrate(manager.target(asked, self._own)))
        try:
            found = await manager.init(
                asked, restart=restart, own=self._own, interpreter=interpreter
            )
        finally:
            narrator.cancel()
        return found[0]

    async def _narrate(self, cluster_id: str) -> None:
        version = -1
        while True:
            version = await self._service.changes.after(version)
            for cluster in self._service.clusters():
                if cluster.id == cluster_id:
                    self.peer.notify("progress", cluster=cluster)

    def _holder(self, attachment_id: str) -> AttachedKernel | None:
        return (
            self._member if self._member and self._member.attachment_id == attachment_id else None
        )

    async def _attached(
        self, attachment_id: str, job_id: str, addable: list[dict[str, Any]]
    ) -> None:
        if member := self._holder(attachment_id):
            member.job_id = job_id
            member.cluster.addable = [Node.model_validate(node) for node in addable]

    async def _detached(self, attachment_id: str | None, reason: str) -> None:
        """With no attachment_id, the kernel leaves whatever it has."""
        if attachment_id is None or self._holder(attachment_id):
            if self._member:
                self._service.dismiss(self._member, reason)
            self._member = self._own = None

    async def _report(self, attachment_id: str, report: dict[str, Any]) -> None:
        if member := self._holder(attachment_id):
            member.accept(Report.model_validate(report))
            self._service.note_activity(member.cluster)

    async def _status(self) -> object:
        await self._service.refresh()
        return self._service.snapshot()

    async def _stop(self, cluster_id: str | None) -> None:
        manager = self._service.manager
        cluster_id = cluster_id or next((c.record.id for c in manager.clusters), "")
        verb = "stopped" if cluster_id == LOCAL_ID else "disconnected"
        await manager.stop(cluster_id, f"The cluster was {verb} from a notebook.")

    async def _ancestor(self, task_id: str) -> int | None:
        """The run that a nested task descends from."""
        if not (self._member and (station := self._service.stations.get(self._member.cluster))):
            return None
        lineage = station.monitor.lineage(self._member)
        row = await station.cluster.dashboard.task(task_id)
        return (await lineage.runs_of([row]))[task_id] if row and lineage.is_nested(row) else None

    async def _cluster_for_job(
        self, profile: str | None, python: str, environ: dict[str, str]
    ) -> object:
        cluster = await self._obtain(Settings(profile=profile), False, Interpreter(python, environ))
        self._service.note_activity(cluster)
        return self._service.describe(cluster)

    async def _submit_job(self, cluster_id: str, submission: dict[str, Any]) -> Job:
        jobs = self._service.jobs(cluster_id)
        return await jobs.submit(Submission.model_validate(submission))

    async def _follow_job(self, cluster_id: str, job_id: str) -> Job:
        jobs = self._service.jobs(cluster_id)
        return await jobs.follow(job_id, lambda text: self.peer.call("job_output", text=text))
