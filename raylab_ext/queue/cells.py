"""Build the cells that users see from the kernels' reports and the cluster's snapshot."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from ..fresh_code import old_code_wording
from ..libraries.applications import application_of, build_application
from ..libraries.waits import waits_for_itself
from ..libraries.workloads import UNFINISHED, as_lost, build_parts, build_workload
from ..records.old_code import OldCode
from ..records.wire import (
    Advice,
    Cell,
    Counts,
    FunctionProgress,
    Holder,
    HolderForm,
    LineTime,
    Pause,
    TaskState,
    Workload,
)
from ..records.work import Actor, Holding, RunReport
from ..tasks.service.driver_work import DriverWork
from ..usage.service import gpu_wording
from ..waiting import wording
from ..waiting.blockers import merge_holders
from ..waiting.diagnosis import ClusterSnapshot, Diagnosis
from ..waiting.facts import Wait
from ..waiting.holders import make_holder
from . import cache_wording
from .run_waits import explain, merge

Waits = dict[int, list[Wait]]


def build_cells(
    kernels: Sequence[DriverWork], snapshot: ClusterSnapshot, problem: str | None
) -> list[Cell]:
    """Builds each cell that has work. `problem` says why the snapshot is out of date, if it is."""
    return [cell for builder in _builders(kernels, snapshot, problem) for cell in builder.cells()]


def build_runs(
    kernels: Sequence[DriverWork],
    snapshot: ClusterSnapshot,
    work: DriverWork,
    run_ids: Collection[int],
) -> list[Cell]:
    """Builds some runs of one of the kernels, each without what the cell's other runs did."""
    builder = _builders([*(other for other in kernels if other is not work), work], snapshot, None)
    runs = (builder[-1].run(work.runs[run_id]) for run_id in run_ids if run_id in work.runs)
    return [run for run in runs if _has_work(run) or run.waiting]


def _builders(
    kernels: Sequence[DriverWork], snapshot: ClusterSnapshot, problem: str | None
) -> list["_Builder"]:
    diagnosis = Diagnosis(snapshot)
    waits: list[Waits] = [defaultdict(list) for _ in kernels]
    live = [
        (n, run)
        for n, work in enumerate(kernels)
        if not work.lost
        for run in work.runs.values()
        if run.is_unfinished or run.created or run.nested.created
    ]
    for group in () if snapshot.has_listing else (g for _, run in live for g in run.groups):
        diagnosis.take_running(group)
    for n, run in sorted(live, key=lambda pair: pair[1].started_at):
        waits[n][run.run_id] = explain(kernels[n], run, diagnosis, snapshot)
    return [_Builder(*pair, snapshot, problem) for pair in zip(kernels, waits, strict=True)]


class _Builder:
    """Builds the cells of one kernel."""

    def __init__(
        self, work: DriverWork, waits: Waits, snapshot: ClusterSnapshot, problem: str | None
    ) -> None:
        self._work, self._waits, self._snapshot, self._problem = work, waits, snapshot, problem
        self._by_cell: dict[str, list[RunReport]] = defaultdict(list)
        self._children: dict[int, list[RunReport]] = defaultdict(list)
        runs = [work.runs[run_id] for run_id in sorted(work.runs)]
        for run in runs:
            if run.parent_id is None:
                self._by_cell[run.cell_id].append(run)
            else:
                self._children[run.parent_id].append(run)
        self._holdings: dict[int | None, list[Holding]] = defaultdict(list)
        for holding in () if work.lost else snapshot.holdings:
            if holding.holder.cell and holding.holder.cell.kernel_id == work.kernel_id:
                self._holdings[holding.run_id].append(holding)
        lasting = (h.holder for h in snapshot.holdings if h.holder.kind != "task")
        self._placed = {holder.id: holder for holder in merge_holders(lasting)}
        self._called = {task.actor_id for run in runs for task in run.running}

    def cells(self) -> list[Cell]:
        """A cell that has nothing alive is built once, so that old cells cost next to nothing."""
        work, cells, settled = self._work, [], {}
        for cell_id, runs in self._by_cell.items():
            if sources := self._sources_if_settled(runs):
                known = work.settled_cells.get(cell_id)
                settled[cell_id] = (
                    known if known and known[0] == sources else (sources, self._cell(runs))
                )
                cells.append(settled[cell_id][1])
            else:
                cells.append(self._cell(runs))
        work.settled_cells = settled
        return [cell for cell in cells if cell is not None]

    def _sources_if_settled(self, runs: Sequence[RunReport]) -> list[object] | None:
        """Returns all that a cell is built from, unless that includes the cluster's state."""
        work = self._work
        sources: list[object] = [work.path, work.lost, work.nested_is_partial]
        for run in runs:
            for member in self._family(run):
                id_ = member.run_id
                is_alive = member.created or member.nested.created
                is_application = member.workload and member.workload.is_application
                is_shown_live = member.pauses or member.old_code or is_application
                if is_alive or is_shown_live or self._holdings.get(id_) or self._waits.get(id_):
                    return None
                sources.append(member)
            meter = work.gpu_meters.get(run.run_id)
            if self._is_unfinished(run) or (meter and (meter.shared or meter.idle)):
                return None
            sources.append(meter and meter.seconds)
        return sources

    def _cell(self, runs: Sequence[RunReport]) -> Cell | None:
        work, (*older, latest) = self._work, runs
        cell = self.run(latest)
        held = [holder for run in runs for holder in self._held(run)]
        if work.lost:
            family = [member for run in runs for member in self._family(run)]
            return cell if held or any(run.is_unfinished for run in family) else None
        for run in older:
            is_unfinished = self._is_unfinished(run)
            if is_unfinished or self._last_active(run) > latest.started_at:
                earlier = self.run(run)
                earlier.held = []
                if is_unfinished or earlier.state == "failed":
                    cell.earlier_runs.append(earlier)
        left = sum((run.counts + run.nested for run in cell.earlier_runs), Counts())
        cell.earlier = Counts(waiting=left.waiting, running=left.running)
        cell.cancellable = any(run.cancellable for run in (cell, *cell.earlier_runs))
        cell.gpus = self._gpus([holding for run in runs for holding in self._active(run)])
        cell.held = held
        cell.advice = old_code_wording.advice(_old_code(work, runs))
        cell.advice += _lasting_advice(latest)
        cell.advice += gpu_wording.advice([work.gpu_meters.get(run.run_id) for run in runs])
        # An earlier run's actor may be paused with no unfinished call.
        listed = {pause.id for earlier in cell.earlier_runs for pause in earlier.pauses}
        cell.pauses = [
            pause for run in runs for pause in self._pauses(run) if pause.id not in listed
        ]
        return cell if _has_work(cell) or cell.earlier_runs or cell.waiting or held else None

    def run(self, run: RunReport) -> Cell:
        """Builds the part of a cell that one run accounts for."""
        work, family, active = self._work, self._family(run), self._active(run)
        functions = _functions(run, is_lost=bool(work.lost))
        counts, nested = sum((function.counts for function in functions), Counts()), run.nested
        workloads, waits = self._workloads(run)
        waits = merge([*self._waits[run.run_id], *waits])
        is_unfinished = not work.lost and self._is_unfinished(run)
        ends = [member.ended_at for member in family]
        meter = work.gpu_meters.get(run.run_id)
        cell = Cell(
            **dict(work.cell(run)),
            **dict(run.progress),
            id=run.id,
            cluster_id=work.cluster_id,
            run_id=run.run_id,
            cancellable=is_unfinished or self._has_leftovers(run),
            counts=counts,
            reused=min(run.reused, counts.finished),  # A held call ends a moment after its answer.
            unlisted=sum(run.unlisted.values()),
            ranges=run.ranges,
            time_by_line=self._time_by_line(run),
            printed_lines=run.printed_lines,
            failed_actors=nested.failed_actors,
            workloads=[as_lost(workload) for workload in workloads] if work.lost else workloads,
            ranks=[] if work.lost else build_parts(run.ranks, self._snapshot),
            functions=functions,
            waiting=[wording.waiting(wait) for wait in waits],
            earlier=Counts(),
            nested=as_cancelled(nested.counts) if work.lost else nested.counts,
            held=[] if work.lost else [self._loaded_worker(a, run) for a in run.actors if a.loaded],
            gpus=self._gpus(active),
            gpu_use=meter and meter.use,
            advice=[*_lasting_advice(run), *gpu_wording.advice([meter])],
            started_at=run.started_at,
            ended_at=None if None in ends else max(end or 0 for end in ends),
            expected_end=None if work.lost or _is_stalled(waits, active) else run.expected_end,
            partial=self._problem or _unresponsive(work, active) if is_unfinished else None,
            pauses=self._pauses(run),
            lost=work.lost,
        )
        is_listed = nested.groups or not work.kernel_id  # A program has only what Ray lists.
        if not cell.partial and is_listed and work.nested_is_partial:
            cell.partial = wording.NESTED_IS_PARTIAL
        cell.state = _state(cell)
        return cell

    def _time_by_line(self, run: RunReport) -> list[LineTime]:
        for line in run.usage.time_by_line:
            if cell := line.frame.cell:
                cell.kernel_id, cell.path = self._work.kernel_id, self._work.path
        return run.usage.time_by_line

    def _pauses(self, run: RunReport) -> list[Pause]:
        work, pauses = self._work, []
        for member in () if work.lost else self._family(run):
            for pause in (reported.model_copy(deep=True) for reported in member.pauses):
                if cell := pause.frame.cell:
                    cell.kernel_id, cell.path = work.kernel_id, work.path
                for holding in self._snapshot.holdings:
                    # Nodes repeat each other's pids. The id of a call ends with its actor's.
                    if holding.pid == pause.pid and pause.task_id.endswith(holding.id):
                        pause.resources, pause.gpus = holding.holder.resources, holding.gpus
                pauses.append(pause)
        return pauses

    def _workloads(self, run: RunReport) -> tuple[list[Workload], list[Wait]]:
        """Returns a run's workloads, and those of their waits that no part's note explains."""
        workloads, waits = [], []
        for child in self._children[run.run_id]:
            own = self._waits[child.run_id]
            if application := application_of(child, self._work.runs.values(), self._snapshot):
                workload, own = build_application(application, self._snapshot, self._work.cell(run))
                workloads.append(workload.model_copy(update={"id": child.id}))
            elif child.workload:
                workloads.append(build_workload(child, own, self._snapshot))
            # A library queues its own work as a matter of course, unless it needs it all at once.
            is_gang = child.workload and child.workload.is_gang
            waits += [w for w in own if is_gang or not waits_for_itself(w)]
        return workloads, waits

    def _family(self, run: RunReport) -> list[RunReport]:
        return [run, *self._children[run.run_id]]

    def _is_unfinished(self, run: RunReport) -> bool:
        # What a library has left running after its workload has ended is not the user's work.
        children = self._children[run.run_id]
        return run.is_unfinished or any(
            child.workload.state in UNFINISHED if child.workload else child.ended_at is None
            for child in children
        )

    def _has_leftovers(self, run: RunReport) -> bool:
        """Whether a cancelled or failed workload still holds resources, which force would free."""
        return any(
            holding.holder.resources
            for child in self._children[run.run_id]
            if child.is_abandoned
            for holding in self._holdings[child.run_id]
        )

    def _last_active(self, run: RunReport) -> float:
        return max(member.ended_at or 0 for member in self._family(run))

    def _active(self, run: RunReport) -> list[Holding]:
        """Returns what a run's work holds, apart from its idle actors."""
        holdings = (h for member in self._family(run) for h in self._holdings[member.run_id])
        return [h for h in holdings if not h.holder.idle or h.id in self._called]

    def _gpus(self, holdings: Sequence[Holding]) -> list[str]:
        actors = self._snapshot.actors
        busy = [h for h in holdings if h.id in self._called or _is_busy(actors.get(h.holder.id))]
        labels = {gpu for holding in busy for gpu in holding.gpus}
        return sorted(labels, key=lambda label: (len(label), label))

    def _held(self, run: RunReport) -> list[Holder]:
        """Returns the actors and groups that a run and its tasks created, placed or not."""
        held = []
        for made in [*run.created, *run.nested.created]:
            if isinstance(made, Actor) and made.loaded:
                held.append(self._loaded_worker(made, run))
                continue
            form: HolderForm = "actor" if isinstance(made, Actor) else made.form
            label = made.name if isinstance(made, Actor) else made.label
            # The table hears that an actor has started before Ray lists it as placed.
            listed = self._snapshot.actors.get(made.id)
            pending = made.state != "alive" or bool(listed and listed.state == "restarting")
            unlisted = make_holder(
                form, made.id, label, cell=self._work.cell(run), pending=pending, releasable=True
            )
            held.append(self._placed.get(made.id, unlisted))
        return held

    def _loaded_worker(self, actor: Actor, run: RunReport) -> Holder:
        """The kernel's word on its state is more recent than the snapshot."""
        holder = self._placed.get(actor.id) or make_holder("loaded", actor.id, actor.name)
        is_idle, is_loading = actor.loaded == "idle", actor.loaded == "loading"
        # It may still be loading, or running a cancelled call, when nothing else can be cancelled.
        state = {"idle": is_idle, "loading": is_loading, "releasable": not run.is_unfinished}
        return holder.model_copy(update={**state, "cell": self._work.cell(run)})


def _lasting_advice(run: RunReport) -> list[Advice]:
    of_usage = run.usage.memory or run.usage.slow_setup
    return [*cache_wording.advice(run.cache_notes), *filter(None, [of_usage])]


def _is_busy(actor: Actor | None) -> bool:
    return actor is None or actor.is_busy


def _has_work(cell: Cell) -> bool:
    parts = cell.functions, cell.nested.total, cell.workloads, cell.failed_actors, cell.pauses
    return any(parts)


def _functions(run: RunReport, *, is_lost: bool) -> list[FunctionProgress]:
    functions: dict[str, FunctionProgress] = {}
    for group in run.groups:
        new = FunctionProgress(name=group.name, actor_class=group.actor_class, counts=Counts())
        counts = as_cancelled(group.counts) if is_lost else group.counts
        functions.setdefault(group.name, new).counts += counts
    for name, count in run.unlisted.items():
        new = FunctionProgress(name=name, counts=Counts())
        functions.setdefault(name, new).counts += Counts(finished=count)
    return list(functions.values())


def _state(cell: Cell) -> TaskState:
    states = {state for state, count in cell.counts + cell.nested if count}
    states |= {workload.state for workload in cell.workloads}
    if cell.failed_actors or any(p.state == "failed" for w in cell.workloads for p in w.parts):
        states.add("failed")
    if cell.waiting:
        states.add("waiting")
    order: tuple[TaskState, ...] = ("failed", "running", "waiting", "cancelled")
    return next(
        (state for state in order if state in states), "cancelled" if cell.lost else "finished"
    )


def _old_code(work: DriverWork, runs: Sequence[RunReport]) -> list[OldCode]:
    """Returns what is old in a cell's latest run, and in the actors that its earlier runs left."""
    if not any(run.old_code for run in runs):
        return []
    facts = list(runs[-1].old_code)
    for run in runs[:-1]:
        facts += [f for f in run.old_code if f.holder_id in {made.id for made in run.created}]
    alive = {made.id for run in work.runs.values() for made in run.created}
    return [fact for fact in facts if fact.holder_id is None or fact.holder_id in alive]


def _is_stalled(waiting: Sequence[Wait], own: Sequence[Holding]) -> bool:
    """Whether some of a cell's tasks wait for the user to act, so that no end can be estimated."""
    if any(
        wait.is_nested and (wait.reason == "infeasible" or wait.is_deadlock) for wait in waiting
    ):
        return True
    waits = [wait for wait in waiting if wait.count]
    if any(wait.reason == "infeasible" for wait in waits):
        return True
    # While some of its tasks run or start, the others will get their turn without a release.
    if any(holding.holder.kind == "task" for holding in own):
        return False
    if any(wait.reason == "starting" for wait in waits):
        return False
    return any(
        wait.holders and all(h.releasable or h.deletable for h in wait.holders) for wait in waits
    )


def _unresponsive(work: DriverWork, own: Sequence[Holding]) -> str | None:
    if work.is_silent:
        return wording.KERNEL_IS_SILENT
    for holding in own:
        if holding.is_frozen:
            return wording.frozen_worker(holding)
    return None


def as_cancelled(counts: Counts) -> Counts:
    cancelled = counts.cancelled + counts.unfinished
    return Counts(finished=counts.finished, failed=counts.failed, cancelled=cancelled)
