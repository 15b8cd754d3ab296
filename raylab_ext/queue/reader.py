"""Read a cluster once, and join what Ray lists to what the attached kernels know."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from ..clusters.provider import Provider
from ..jobs.job_list import JobList
from ..libraries.application_list import Applications
from ..libraries.applications import application_of, build_application
from ..libraries.registry import is_of_applications
from ..masking import mask
from ..ray_internals.libraries.actors import is_helper
from ..records.concurrency import run_all, yield_periodically
from ..records.errors import RayLabError
from ..records.spec import creation_task_id
from ..records.wire import Cell, CellRef, NodeUsage, OtherWork, Workload
from ..records.work import Actor, Amounts, Node, Owner, PlacementGroup, RunReport, WorkloadReport
from ..tasks.service.drivers import AttachedKernel, Driver, Program
from ..tasks.service.scanner import Scanner
from ..tasks.service.scope import Scope
from ..usage.service.charts import UsageLog
from ..usage.service.gpu_meter import GpuMeter
from ..usage.service.shortages import Shortages
from ..waiting.diagnosis import ClusterSnapshot
from .cells import build_cells
from .live_work import LiveWork, LiveWorkReader
from .other_work import find_other_work, job_id_of
from .programs import program_cell
from .snapshot import build_snapshot, with_new_tasks
from .start_failures import StartFailures

_AUTOSCALER_INTERVAL = _SETTLING_TIME = 5
_MANY = 2000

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
        self.usage_log = UsageLog()
        self.shortages = Shortages()
        self._provider = provider
        self._cluster_id = cluster_id
        self._kernels = kernels
        self._gpu_meter = GpuMeter()
        self._start_failures = StartFailures(provider)
        self._live_work = LiveWorkReader(provider)
        self._all_programs = WeakValueDictionary[str, Program]()
        self._scanners: dict[Driver, Scanner] = {}
        self._listed_ids: set[str] = set()
        self._refused: list[Amounts] = []
        self._has_many_tasks = False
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

    @property
    def trusts_tables(self) -> bool:
        """Whether listing tasks has become costly, and no work is known of but the kernels'."""
        if not self._has_many_tasks:
            self._has_many_tasks = sum(kernel.work.task_count for kernel in self.drivers) > _MANY
        has_others = self.programs or self.other_work or self.job_list.has_active
        is_open = self.applications.libraries or self._provider.is_shared
        return self._has_many_tasks and not (has_others or is_open)

    def outline_of_plain_work(self) -> object:
        """A value that is the same while runs just go on, or None if only Ray can tell more.

        A kernel and its workers know all about tasks that run, and those that wait behind them.
        """
        since, outline = time.time() - _SETTLING_TIME, []
        for kernel in self.drivers:
            is_known = kernel.knows_what_runs
            for run in kernel.work.runs.values():
                if run.is_unfinished or (run.ended_at or 0) > since:
                    has_more = run.created or run.library or run.nested.groups or run.unverified
                    if has_more or not is_known:
                        return None
                    outline += [(run.id, len(run.groups))] * run.is_unfinished
        return None if self.job_list.has_active else outline

    def releasable(self) -> dict[str, str]:
        """The kind of each actor and placement group that users may end, placed or not, by id."""
        cells = build_cells([kernel.work for kernel in self.drivers], self.snapshot, None)
        holders = [holder for cell in [*cells, *self.program_cells(None)] for holder in cell.held]
        holders += [holding.holder for holding in self.snapshot.holdings]
        return {holder.id: holder.kind for holder in holders if holder.releasable}

    def application_records(self) -> list[Workload]:
        reports = self.snapshot.applications.by_name.values()
        return [build_application(report, self.snapshot)[0] for report in reports]

    def workload_of(self, scope: Scope, run: RunReport) -> WorkloadReport | None:
        """An application knows more than the call that deployed it, and can fail after that."""
        return application_of(run, scope.work.runs.values(), self.snapshot) or run.workload

    def program_cells(self, problem: str | None) -> list[Cell]:
        cells = (
            program_cell(program, self.snapshot, problem) for program in self.programs.values()
        )
        return [cell for cell in cells if cell]

    def program(self, job_id: str, name: str) -> Program:
        """A program has one table, which the history may hold before and after it is active."""
        program = self._all_programs.get(job_id) or Program(job_id, name, self._cluster_id)
        return self._all_programs.setdefault(job_id, program)

    def scanner(self, driver: Driver) -> Scanner:
        if driver not in self._scanners:
            self._scanners[driver] = Scanner(driver, self._provider.dashboard)
        return self._scanners[driver]

    def add_new_tasks(self) -> None:
        """Have the snapshot hold the running tasks that kernels know of and Ray has yet to list."""
        self.snapshot = with_new_tasks(self.snapshot, self.drivers, self._provider.usage)

    async def read_nodes(self) -> bool:
        """Read the nodes and their GPUs, which is cheap. Returns whether reservations changed."""
        before, nodes = self.snapshot.nodes, await self._provider.read_nodes()
        if nodes != before:
            self.snapshot = replace(self.snapshot, nodes=nodes)
        await self._provider.usage.sample()
        return _reservations(nodes) != _reservations(before)

    async def read_work(self, *, with_tasks: bool, is_full: bool) -> None:
        kernels, provider = self.drivers, self._provider
        drivers = [*kernels, *self.programs.values()]
        self._scanners = {driver: self.scanner(driver) for driver in drivers}
        # What was registered before the listing began, and is not in it, has gone.
        runs = [(driver, run) for driver in drivers for run in driver.work.runs.values()]
        created = [(d, made) for d, run in runs for made in [*run.created, *run.nested.created]]
        listed_at = time.time()
        live = await self._live_work.read(
            kernels, with_tasks=with_tasks, trusts_tables=self.trusts_tables and not is_full
        )
        owners: Owners = {}
        for found in await run_all(
            *(
                self._observe(driver, live, [m for d, m in created if d is driver], with_tasks)
                for driver in drivers
            )
        ):
            owners.update(found)
        # Ray goes on listing a task for a moment after its table has seen it end.
        live = live._replace(tasks=[row for row in live.tasks if owners.get(row["task_id"], True)])
        self._listed_ids = {*owners, *(id_ for kernel in kernels for id_ in kernel.created_ids)}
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
            programs=self.programs.values(),
            owners={id_: owner for id_, owner in owners.items() if owner},
            job_cells=self.job_list.cells,
            applications=self.applications.latest,
            notebook_job_ids=self.notebook_job_ids,
            refused=self._refused,
            slow_starts=self._start_failures.starts,
        )
        self.add_new_tasks()

    async def describe_nodes(self) -> None:
        """Join the latest readings to the latest work."""
        usage, snapshot = self._provider.usage, self.snapshot
        known, nodes = {node.id: node for node in self.nodes}, []
        async for node in yield_periodically(usage.nodes(snapshot, self._cluster_id)):
            nodes.append(known[node.id] if known.get(node.id) == node else node)
        self.nodes = nodes
        if self.has_real_gpus:
            self.shortages.note_reading(usage.sampled_at, nodes)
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
            job_id: self.program(job_id, name)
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

    async def scan_kernels(self, *, is_settled: bool, report_lag: float) -> None:
        """Scan the job of every kernel if the work has settled, and otherwise that of one.

        Kernels take turns, so that scans take at most a tenth of the time however many there are.
        """
        began = time.monotonic()
        if not is_settled and began < self._next_scan:
            return
        due = []
        for kernel in self.drivers:
            scanner = self.scanner(kernel)
            if kernel.work.is_silent or (kernel.has_high_task_rate and not is_settled):
                continue
            has_news = kernel.reported_at + report_lag > scanner.scanned_at
            if kernel.work.has_unfinished or has_news or kernel.created_ids:
                due.append(scanner)
        due.sort(key=lambda scanner: scanner.scanned_at)
        for scanner in due if is_settled else due[:1]:
            with suppress(RayLabError):  # That kernel may have gone, and the others go on.
                await scanner.scan()
        self._next_scan = began + max(1, 10 * (time.monotonic() - began))

    async def scan_programs(self) -> None:
        """Programs take turns too."""
        began, scanners = time.monotonic(), list(map(self.scanner, self.programs.values()))
        if scanners and began >= self._next_program_scan:
            await min(scanners, key=lambda scanner: scanner.scanned_at).scan()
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
        self,
        driver: Driver,
        live: LiveWork,
        created: Sequence[Actor | PlacementGroup],
        with_tasks: bool,
    ) -> Owners:
        """Tell a table what Ray lists, and learn each task's cell. One that has ended gets None."""
        scanner, job_id, work = self.scanner(driver), driver.job_id, driver.work
        running = [row for row in live.tasks if row["job_id"] == job_id]
        actors = {row["actor_id"]: row for row in live.actors if row["job_id"] == job_id}
        groups = [row["placement_group_id"] for row in live.groups if job_id_of(row) == job_id]
        listed = {*actors, *groups}
        missing = [] if live.is_cut else [made for made in created if made.id not in listed]
        # Ray hears of a placement group at once, but of an actor only a moment later.
        unseen = {
            made.id for made in missing if isinstance(made, Actor) and made.state == "pending"
        }
        gone = [made.id for made in missing if made.id not in unseen]
        gone += await scanner.find_dead(unseen)
        try:
            is_complete = with_tasks and not live.is_cut and job_id not in live.unlisted_job_ids
            owners = await scanner.observe(running, [*listed], gone, is_complete=is_complete)
            work.is_silent = False
            known = {*owners, *(made.id for made in created)}
            await scanner.trace(
                creation_task_id(id_)
                for id_, row in actors.items()
                if not (id_ in known or is_helper(row["class_name"]) or is_of_applications(row))
            )
        except RayLabError as error:
            work.is_silent = error.code == "kernel_busy"
            return {}
        if isinstance(driver, AttachedKernel):
            return {id_: (driver.cell(o.run_id), o) if o else None for id_, o in owners.items()}
        return {id_: None for id_, owner in owners.items() if not owner}


def _reservations(nodes: Sequence[Node]) -> list[object]:
    return [{k: v for k, v in node.free.items() if k != "object_store_memory"} for node in nodes]
