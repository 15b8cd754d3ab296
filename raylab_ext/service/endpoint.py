"""The calls that a kernel may make over its link."""

import asyncio
from typing import TYPE_CHECKING, Any

from ..cluster.owner import Interpreter
from ..model.cells import KernelWork
from ..model.plan import Settings
from ..model.work import Report
from .link import Peer
from .member import Member

if TYPE_CHECKING:
    from .service import Service


class Endpoint:
    """Serves one connection, over which a kernel may attach and detach many times."""

    def __init__(
        self, service: "Service", reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._service = service
        self._member: Member | None = None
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
            },
        )

    async def run(self) -> None:
        try:
            await self.peer.run()
        finally:
            await self._detached("The kernel stopped.")

    async def _init(
        self,
        settings: dict[str, Any],
        restart: bool,
        python: str,
        environ: dict[str, str],
        kernel_id: str,
        name: str,
    ) -> dict[str, object]:
        service = self._service
        narrator = asyncio.create_task(self._narrate())
        try:
            cluster, started = await service.manager.init(
                Settings.model_validate(settings),
                restart=restart,
                interpreter=Interpreter(python, environ),
            )
        finally:
            narrator.cancel()
        if self._member not in service.members:
            self._member = Member(self.peer, cluster, KernelWork(kernel_id, name))
            await service.admit(self._member)
        return {
            "cluster": service.describe(cluster),
            "started": started,
            "directory": str(cluster.head.directory),
            "token_path": str(cluster.head.token_path),
            "watched": service.has_panel,
        }

    async def _narrate(self) -> None:
        version = -1
        while True:
            version = await self._service.changes.after(version)
            for cluster in self._service.clusters():
                self.peer.notify("progress", cluster=cluster)

    async def _attached(self, job_id: str) -> None:
        if self._member:
            self._member.job_id = job_id

    async def _detached(self, reason: str) -> None:
        if self._member:
            self._service.dismiss(self._member, reason)
            self._member = None

    async def _report(self, report: dict[str, Any]) -> None:
        if self._member:
            self._member.accept(Report.model_validate(report))
            self._service.note_activity()

    async def _status(self) -> object:
        await self._service.refresh()
        return self._service.snapshot()

    async def _stop(self) -> None:
        await self._service.stop_cluster("The cluster was stopped from a notebook.")

    async def _ancestor(self, task_id: str) -> int | None:
        """The run that a nested task descends from."""
        if not (self._member and (monitor := self._service.monitor)):
            return None
        lineage = monitor.lineage(self._member)
        row = await monitor.cluster.dashboard.task(task_id)
        return (await lineage.runs_of([row]))[task_id] if row and lineage.is_nested(row) else None
