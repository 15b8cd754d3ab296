"""One life of the local cluster, from its start to its stop or failure."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from ..cluster.dashboard import Dashboard
from ..cluster.grants import Grants
from ..cluster.owner import HeadProcess, Interpreter
from ..model.errors import RayLabError, to_problem
from ..model.feasibility import sum_amounts
from ..model.machine import Machine
from ..model.plan import Plan, Settings
from ..model.units import format_size
from ..model.wire import Cluster
from ..model.work import Node, is_shown

LOCAL_ID = "local"


class LocalCluster:
    """Starts on creation. `evict` is awaited before any process ends, so drivers can leave."""

    def __init__(
        self,
        settings: Settings,
        plan: Plan,
        machine: Machine,
        interpreter: Interpreter,
        *,
        dashboard_path: str | None,
        on_change: Callable[[], None],
        evict: Callable[["LocalCluster", str], Awaitable[None]],
    ) -> None:
        self.settings = settings
        self.plan = plan
        self.interpreter = interpreter
        self.head = HeadProcess(plan, interpreter)
        self.dashboard = Dashboard(self.head.dashboard_url, self.head.token)
        self.grants = Grants(self.head.directory)
        self.nodes: list[Node] = []
        self.record = Cluster(
            id=LOCAL_ID,
            state="starting",
            profile=plan.profile,
            simulated=plan.simulated,
            progress="Starting Python",
            nodes=len(plan.nodes),
            started_at=time.time(),
            kernel_name=interpreter.kernel_name,
        )
        self._machine = machine
        self._dashboard_path = dashboard_path
        self._on_change = on_change
        self._evict = evict
        self._waiters = 0
        self._stop = asyncio.Event()
        self._stop_reason = ""
        self._started: asyncio.Future[RayLabError | None] = asyncio.Future()
        self._life = asyncio.create_task(self._live())

    @property
    def is_live(self) -> bool:
        return self.record.state in ("starting", "running")

    async def started(self) -> None:
        """Wait until it takes work. If all who wait are cancelled, so is the start."""
        self._waiters += 1
        try:
            if error := await asyncio.shield(self._started):
                raise error
        finally:
            self._waiters -= 1
            if not self._waiters and self.record.state == "starting":
                self._begin_stop("The start was interrupted.")

    async def stop(self, reason: str) -> None:
        self._begin_stop(reason)
        await asyncio.shield(self._life)

    @property
    def has_stopped(self) -> bool:
        return self._life.done() and self.record.state != "failed"

    def _begin_stop(self, reason: str) -> None:
        if self.is_live:
            self._stop_reason = reason
            self._stop.set()
            self._update(state="stopping", progress="")

    async def _live(self) -> None:
        run, stop = asyncio.create_task(self._run()), asyncio.create_task(self._stop.wait())
        self._life.add_done_callback(lambda _: self._on_change())
        await asyncio.wait([run, stop], return_when="FIRST_COMPLETED")
        failure = run.result() if run.done() and not self._stop.is_set() else None
        run.cancel()
        stop.cancel()
        await asyncio.wait([run])
        if self.record.state == "running":
            self._update(state="stopping")
        await self._evict(self, failure.message if failure else self._stop_reason)
        await self.dashboard.close()
        await self.head.stop()
        if failure:
            self._update(state="failed", error=to_problem(failure), progress="", dashboard_url=None)
        if not self._started.done():
            self._started.set_result(failure or RayLabError("start_cancelled", self._stop_reason))

    async def _run(self) -> RayLabError:
        try:
            ready = await self.head.start(lambda step: self._update(progress=step))
            self.nodes = ready.nodes
            totals = sum_amounts([node.total for node in ready.nodes])
            self._update(
                state="running",
                progress="",
                address=ready.address,
                dashboard_url=self._dashboard_path or await self.head.dashboard_url(),
                resources={name: totals[name] for name in sorted(totals) if is_shown(name)},
                notes=self._notes(),
                python_version=ready.python_version,
                ray_version=ready.ray_version,
                started_at=time.time(),
            )
        except RayLabError as error:
            return error
        self._started.set_result(None)
        return await self.head.failure()

    def _notes(self) -> list[str]:
        notes = list(self.plan.notes)
        found = any(name.startswith("accelerator_type:") for name in self.nodes[0].total)
        if self.plan.nodes[0].detect_others and not (found or "GPU" in self.nodes[0].total):
            notes.insert(0, f"{self._machine.describe_gpus()} Tasks run on the CPU.")
        if self.plan.objects_on_disk:
            notes.append(
                f"/dev/shm has only {format_size(self._machine.shared_memory or 0)} free, so "
                f"objects live in {self.head.directory}, which is slower. Give the container "
                f"{format_size(self.plan.object_store_memory * len(self.nodes))} there: "
                "--shm-size in Docker, or an emptyDir with medium Memory in Kubernetes."
            )
        return notes

    def _update(self, **fields: object) -> None:
        self.record = self.record.model_copy(update=fields)
        self._on_change()
