"""Read a cluster once, and join what Ray lists to what the attached kernels know."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..clusters.provider import Provider
from ..jobs.job_list import JobList
from ..libraries.application_list import Applications
from ..libraries.applications import application_of, build_application
from ..link.messages import Observe
from ..masking import mask
from ..records.concurrency import run_all, yield_periodically
from ..records.errors import RayLabError
from ..records.wire import Cell, CellRef, NodeUsage, OtherWork, Workload
from ..records.work import (
    Amounts,
    Node,
    Owner,
    RunReport,
    WorkloadReport,
    creation_task_id,
    is_helper,
)
from ..tasks.service.kernel import AttachedKernel
from ..tasks.service.nested_tasks import NestedTasks
from ..tasks.service.scope import Scope
from ..usage.gpu_meter import GpuMeter
from ..waiting.diagnosis import ClusterSnapshot
from .cells import build_cells
from .live_work import LiveWork, LiveWorkReader
from .nested_actors import NestedActors
from .other_work import find_other_work, job_id_of
from .programs import Program
from .snapshot import build_snapshot
from .start_failures import StartFailures

_REGISTRATION_TIME = 3
"""Seconds after which an actor or a placement group that Ray has never listed is taken for gone."""
_KERNEL_TIMEOUT = 2
_AUTOSCALER_INTERVAL = 5

Owners = dict[str, tuple[CellRef | None, Owner] | None]


class ClusterReader:
    """Holds the latest results. The poller decides when each part is read."""

    def __init__(
        self, provider: Provider, cluster_id: str, kernels: Sequence[AttachedKernel]
    ) -> None:
        """`kernels` is the cluster's own list, which changes as kernels come and go."""
        facts = provider.facts
        self.snapshot = ClusterSnapshot(facts.nodes, addable=facts.addable, has_listing=False)
        self.nodes: list[NodeUsage] = list(provider.usage.nodes(self.snapshot, cluster_id))
        """The nodes as the panel shows them. One that is unchanged stays the same object."""
        self.live = LiveWork()
        self.has_read_all = False
        """Whether the last reading listed all the work. It is false before the first."""
        self.job_list = JobList(provider, cluster_id)
        self.applications = Applications(provider.dashboard)
        self.programs: dict[str, Program] = {}
        """The active jobs, and the scripts that don't use RayLab, by their Ray job ids."""
        self.other_work: list[OtherWork] = []
        self.notebook_job_ids: set[str] = set()
        """The Ray jobs of all the kernels that have been attached. They are not scripts."""
        self._provider = provider
        self._cluster_id = cluster_id
        self._kernels = kernels
        self._gpu_meter = GpuMeter()
        self._start_failures = StartFailures(provider)
        self._live_work = LiveWorkReader(provider)
        self._nested_tasks: dict[AttachedKernel, NestedTasks] = {}
        self._nested_actors: dict[AttachedKernel, NestedActors] = {}
        self._listed_ids: set[str] = set()
        self._gone_after: dict[str, float] = {}
        self._refused: list[Amounts] = []
        self._next_scan = self._next_program_scan = self._next_refusals = 0.0

    @property
    def drivers(self) -> list[AttachedKernel]:
        """The kernels that have finished attaching."""
        return [kernel for kernel in self._kernels if kernel.job_id]

    @property
    def is_idle(self) -> bool:
        """Whether the last reading shows that a stop would end no work. False if it can't tell."""
        return self.has_read_all and not (
            self.live.tasks
            or self.live.groups
            or any(not is_helper(row["class_name"]) for row in self.live.actors)
            or self.other_work
            or self.job_list.has_active
            or any(not k.job_id or k.work.is_silent or k.work.has_unfinished for k in self._kernels)
        )

    @property
    def has_real_gpus(self) -> bool:
        has_gpus = any(node.total.get("GPU") for node in self.snapshot.nodes)
        return has_gpus and not self._provider.facts.simulated

    def releasable_ids(self) -> set[str]:
        """The actors and placement groups that users may end, whether placed or not."""
        cells = build_cells([kernel.work for kernel in self.drivers], self.snapshot, None)
        holders = [holder for cell in [*cells, *self.program_cells(None)] for holder in cell.held]
        holders += [holding.holder for holding in self.snapshot.holdings]
        return {holder.id for holder in holders if holder.releasable}

    def application_records(self) -> list[Workload]:
        reports = self.snapshot.applications.by_name.values()
        return [build_application(report, self.snapshot)[0] for report in reports]

    def workload_of(self, scope: Scope, run: RunReport) -> WorkloadReport | None:
        """An application knows more than the call that deployed it, and can fail after that."""
        return application_of(run, scope.tasks.work.runs.values(), self.snapshot) or run.workload

    def program_cells(self, problem: str | None) -> list[Cell]:
        cells = (program.cell(self.snapshot, problem) for program in self.programs.values())
        return [cell for cell in cells if cell]

    def nested_tasks(self, kernel: AttachedKernel) -> NestedTasks:
        if kernel not in self._nested_tasks:
            self._nested_tasks[kernel] = NestedTasks(kernel, self._provider.dashboard)
        return self._nested_tasks[kernel]

    async def read_nodes(self) -> bool:
        """Read the nodes and their GPUs, which is cheap. Returns whether reservations changed."""
        before, nodes = self.snapshot.nodes, await self._provider.read_nodes()
        if nodes != before:
            self.snapshot = replace(self.snapshot, nodes=nodes)
        await self._provider.usage.sample()
        return _reservations(nodes) != _reservations(before)

    async def read_work(self, *, with_tasks: bool) -> None:
        kernels, provider = self.drivers, self._provider
        self._nested_tasks = {kernel: self.nested_tasks(kernel) for kernel in kernels}
        listed_at = time.time()
        live = await self._live_work.read(kernels, with_tasks=with_tasks)
        jobs = [*self._nested_tasks.values(), *self.programs.values()]
        orphans = {id_ for job in jobs for id_ in job.orphans.task_ids}
        live = live._replace(tasks=[row for row in live.tasks if row["task_id"] not in orphans])
        job_ids = {row["actor_id"]: job_id_of(row) for row in live.actors}
        job_ids |= {row["placement_group_id"]: job_id_of(row) for row in live.groups}
        gone = [] if live.is_cut else self._find_gone(kernels, job_ids)
        owners: Owners = {}
        for found in await run_all(*(self._observe(k, live, job_ids, gone) for k in kernels)):
            owners.update(found)
        # Ray goes on listing a task for a moment after its kernel has seen it end.
        live = live._replace(tasks=[row for row in live.tasks if owners.get(row["task_id"], True)])
        self._listed_ids = {*owners, *_created_ids(kernels)}
        await self._trace_nested_actors(kernels, live)
        if self.job_list.has_active:  # The list says which cell a job's work belongs to.
            await self._refresh_job_list(live)
        provider.usage.refresh_assignments()
        self.applications.refresh(live.actors, listed_at)
        await self._read_refusals()
        await self._start_failures.update(self.snapshot.nodes)
        self.live, self.has_read_all = live, not live.is_cut
        self.snapshot = await build_snapshot(
            provider,
            self.snapshot.nodes,
            kernels,
            live,
            owners={id_: owner for id_, owner in owners.items() if owner},
            job_cells=self.job_list.cells,
            applications=self.applications.latest,
            notebook_job_ids=self.notebook_job_ids,
            refused=self._refused,
            slow_starts=self._start_failures.starts,
        )

    async def describe_nodes(self) -> None:
        """Join the latest readings to the latest work."""
        usage, snapshot = self._provider.usage, self.snapshot
        known, nodes = {node.id: node for node in self.nodes}, []
        async for node in yield_periodically(usage.nodes(snapshot, self._cluster_id)):
            nodes.append(known[node.id] if known.get(node.id) == node else node)
        self.nodes = nodes
        if self.has_real_gpus:
            await self._gpu_meter.update(usage.sampled_at, nodes, snapshot.holdings, self.drivers)

    async def read_jobs(self) -> None:
        """Read the jobs and the drivers if that is due, and sum up the work of others."""
        live, job_list = self.live, self.job_list
        await self._refresh_job_list(live)
        attaching = {str(kernel.pid) for kernel in self._kernels if not kernel.job_id}
        scripts = {
            row["job_id"]: mask(row["entrypoint"])[:200]
            for row in job_list.drivers
            if row["job_id"] not in self.notebook_job_ids
            if row["driver_info"]["pid"] not in attaching
        }
        # On a shared cluster, a script may be someone else's.
        programs = job_list.programs | ({} if self._provider.is_shared else scripts)
        self.programs = {
            job_id: self.programs.get(job_id)
            or Program(job_id, name, self._cluster_id, self._provider.dashboard)
            for job_id, name in programs.items()
            if job_id not in self.notebook_job_ids
        }
        self.other_work = find_other_work(
            live,
            notebooks={kernel.job_id: kernel.work.path for kernel in self.drivers},
            scripts=scripts,
            listed_ids=self._listed_ids,
            listed_job_ids=job_list.submitted_job_ids,
            ends_with_stop=self._provider.is_owned,
        )

    async def scan_nested_tasks(self, *, is_settled: bool, report_lag: float) -> None:
        """Count nested tasks: of every kernel if the work has settled, and otherwise of one.

        Kernels take turns, so that scans take at most a tenth of the time however many there are.
        """
        for kernel in self.drivers:
            if not kernel.work.is_silent:
                with suppress(RayLabError):
                    await self.nested_tasks(kernel).verify(is_settled=is_settled)
        began = time.monotonic()
        if not is_settled and began < self._next_scan:
            return
        due = []
        for kernel in self.drivers:
            nested = self.nested_tasks(kernel)
            if kernel.work.is_silent or (kernel.has_high_task_rate and not is_settled):
                continue
            has_news = kernel.reported_at + report_lag > nested.scanned_at
            has_actors = any(run.actors for run in kernel.work.runs.values())
            if kernel.work.has_unfinished or has_news or has_actors:
                due.append(nested)
        due.sort(key=lambda nested: nested.scanned_at)
        for nested in due if is_settled else due[:1]:
            with suppress(RayLabError):  # That kernel may have gone, and the others go on.
                await nested.scan()
        self._next_scan = began + max(1, 10 * (time.monotonic() - began))

    async def scan_programs(self) -> None:
        """Programs take turns too."""
        began = time.monotonic()
        if self.programs and began >= self._next_program_scan:
            await min(self.programs.values(), key=lambda program: program.scanned_at).scan()
            self._next_program_scan = began + max(1, 10 * (time.monotonic() - began))

    async def _read_refusals(self) -> None:
        is_unknown = any(node.is_any for node in self._provider.facts.addable)
        has_work = any(k.work.has_unfinished or k.created_ids for k in self.drivers)
        if is_unknown and has_work and time.monotonic() >= self._next_refusals:
            self._next_refusals = time.monotonic() + _AUTOSCALER_INTERVAL
            self._refused = await self._provider.dashboard.refused_needs()

    async def _refresh_job_list(self, live: LiveWork) -> None:
        if not self._provider.is_shared:
            job_ids = set(map(job_id_of, [*live.tasks, *live.actors, *live.groups]))
            self.job_list.expire_unless_known(job_ids - self.notebook_job_ids)
        await self.job_list.refresh()

    async def _observe(
        self, kernel: AttachedKernel, live: LiveWork, job_ids: dict[str, str], gone: list[str]
    ) -> Owners:
        """Tell a kernel what runs, and learn each task's cell. A task that has ended gets None."""
        rows = [row for row in live.tasks if row["job_id"] == kernel.job_id]
        nested_tasks = self.nested_tasks(kernel)
        nested = [row for row in rows if nested_tasks.is_nested(row)]
        work = kernel.work
        actors = [id_ for id_ in work.nested_holders if id_ in self.snapshot.actors]
        task_ids = [*(row["task_id"] for row in nested), *map(creation_task_id, actors)]
        pinned = {run_id for run_id, below in work.nested.items() if below.counts.unfinished}
        message = Observe(
            nested=nested_tasks.take_untold()
            | {id_: run_id for id_ in task_ids if (run_id := nested_tasks.known_run(id_))},
            pinned=[*pinned, *filter(None, set(work.nested_holders.values()))],
            running=[row["task_id"] for row in rows],
            others=[id_ for id_, job_id in job_ids.items() if job_id == kernel.job_id],
            gone=gone,
        )
        try:
            owners = await kernel.ask(message, timeout=_KERNEL_TIMEOUT)
            kernel.work.is_silent = False
            runs = await nested_tasks.runs_of(nested)
        except RayLabError as error:
            kernel.work.is_silent = error.code == "kernel_busy"
            return {}
        for row in nested:
            id_ = row["task_id"]
            if (run_id := runs[id_]) is not None:
                owners[id_] = Owner(run_id=run_id, task_id=id_, name=row["name"], is_running=True)
        return {id_: (kernel.cell(o.run_id), o) if o else None for id_, o in owners.items()}

    async def _trace_nested_actors(self, kernels: list[AttachedKernel], live: LiveWork) -> None:
        self._nested_actors = {
            kernel: self._nested_actors.get(kernel)
            or NestedActors(kernel, self.nested_tasks(kernel), self._provider.dashboard)
            for kernel in kernels
        }
        for nested in self._nested_actors.values():
            await nested.update(
                [row for row in live.actors if row["actor_id"] not in self._listed_ids],
                [row for row in live.groups if row["placement_group_id"] not in self._listed_ids],
                live.tasks,
            )

    def _find_gone(self, kernels: list[AttachedKernel], listed: dict[str, str]) -> list[str]:
        """The actors and placement groups that cells created, and that no longer exist."""
        now = time.monotonic()
        self._gone_after = {
            id_: now if id_ in listed else self._gone_after.get(id_, now + _REGISTRATION_TIME)
            for id_ in _created_ids(kernels)
        }
        return [id_ for id_, deadline in self._gone_after.items() if deadline < now]


def _created_ids(kernels: Sequence[AttachedKernel]) -> list[str]:
    return [id_ for kernel in kernels for id_ in kernel.created_ids]


def _reservations(nodes: Sequence[Node]) -> list[object]:
    return [{k: v for k, v in node.free.items() if k != "object_store_memory"} for node in nodes]
