"""One life of the local cluster."""

import asyncio
import time

from ...hardware.checks import shared_memory_fix
from ...model.errors import RayLabError, to_problem
from ...model.machine import Machine
from ...model.plan import Plan, Settings
from ...model.units import format_size
from ...model.wire import Cluster
from ...model.work import Node
from ..dashboard import Dashboard
from ..lifetime import Host, ManagedCluster
from . import health
from .failure_logs import keep_logs
from .head_process import HeadProcess, Interpreter
from .usage import LocalUsage

LOCAL_ID = "local"
_HEALTH_INTERVAL = 2


class LocalCluster(ManagedCluster):
    def __init__(
        self, settings: Settings, plan: Plan, machine: Machine, interpreter: Interpreter, host: Host
    ) -> None:
        self.plan = plan
        self.interpreter = interpreter
        self.head = HeadProcess(plan, interpreter)
        self.dashboard = Dashboard(self.head.dashboard_url, lambda: self.head.token)
        self._machine = machine
        record = Cluster(
            id=LOCAL_ID,
            state="starting",
            profile=plan.profile,
            simulated=plan.simulated,
            progress="Starting Python",
            nodes=len(plan.nodes),
            started_at=time.time(),
            kernel_name=interpreter.kernel_name,
        )
        super().__init__(settings, record, host)

    async def read_nodes(self) -> list[Node]:
        return await self.head.nodes()

    def admission(self) -> dict[str, object]:
        return {"directory": str(self.head.directory), "token_path": str(self.head.token_path)}

    async def stop(self, reason: str) -> None:
        # A kernel can leave only a cluster that answers.
        health.resume(self.head.processes)
        await super().stop(reason)

    async def _start(self) -> None:
        ready = await self.head.start(lambda step: self._update(progress=step))
        self.nodes = ready.nodes
        self.usage = LocalUsage(self.plan, ready.nodes, self.head)
        self._update(
            address=ready.address,
            notes=self._notes(),
            python_version=ready.python_version,
            ray_version=ready.ray_version,
            started_at=time.time(),
        )

    async def _watch(self) -> None:
        """Trouble is shown and left to the user, since it may pass and a restart loses work."""
        failure = asyncio.create_task(self.head.failure())
        try:
            while not (await asyncio.wait([failure], timeout=_HEALTH_INTERVAL))[0]:
                trouble = health.trouble(self.head.processes, self.head.directory)
                self._update(error=trouble and to_problem(trouble))
            raise failure.result()
        finally:
            failure.cancel()

    async def _release(self, failure: RayLabError | None) -> None:
        has_logs = failure or self.record.error
        if (
            has_logs
            and (kept := await asyncio.to_thread(keep_logs, self.head.directory))
            and failure
        ):
            failure.hint += f" Its logs are in {kept}."
        await self.head.stop()

    def _notes(self) -> list[str]:
        notes = list(self.plan.notes)
        found = any(name.startswith("accelerator_type:") for name in self.nodes[0].total)
        if self.plan.nodes[0].detect_others and not (found or "GPU" in self.nodes[0].total):
            notes.insert(0, f"{self._machine.describe_gpus()} Tasks run on the CPU.")
        if self.plan.objects_on_disk:
            notes.append(
                f"/dev/shm has only {format_size(self._machine.shared_memory or 0)} free, so "
                f"objects live in {self.head.directory}, which is slower. "
                + shared_memory_fix(self.plan.object_store_memory * len(self.nodes))
            )
        return notes
