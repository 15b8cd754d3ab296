"""Build the cells that users see from the kernels' reports and the cluster's snapshot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from . import old_code_wording, wording
from .diagnosis import ClusterSnapshot, Diagnosis, merge_holders
from .facts import Wait, WaitCause
from .holders import make_holder
from .old_code import OldCode
from .wire import Cell, CellRef, Counts, FunctionProgress, Holder
from .work import Actor, GroupReport, Holding, PlacementGroup, RunReport


@dataclass
class KernelWork:
    """What one kernel has reported since it attached."""

    kernel_id: str
    path: str
    cluster_id: str
    runs: dict[int, RunReport] = field(default_factory=dict)
    nested: Mapping[int, Counts] = field(default_factory=dict)
    nested_is_partial: bool = False
    nested_waiting: Mapping[int, list[GroupReport]] = field(default_factory=dict)
    nested_groups: Sequence[str] = ()
    """The ids of the placement groups that its tasks created."""
    lost: str | None = None
    is_silent: bool = False
    """Whether the kernel failed to answer the latest poll."""

    def cell(self, run: RunReport | None) -> CellRef:
        return CellRef(
            kernel_id=self.kernel_id,
            path=self.path,
            cell_id=run.cell_id if run else "",
            execution_count=run.execution_count if run else None,
        )

    @property
    def unfinished(self) -> int:
        own = sum(run.counts.unfinished for run in self.runs.values())
        return own + sum(counts.unfinished for counts in self.nested.values())


def build_cells(
    kernels: Sequence[KernelWork], snapshot: ClusterSnapshot, problem: str | None
) -> list[Cell]:
    """Builds each cell that has work. `problem` says why the snapshot is out of date, if it is."""
    diagnosis = Diagnosis(snapshot)
    live = [(work, run) for work in kernels if not work.lost for run in work.runs.values()]
    waiting = {
        (work.kernel_id, run.run_id): _explain(work, run, diagnosis, snapshot)
        for work, run in sorted(live, key=lambda pair: pair[1].started_at)
    }
    cells = []
    for work in kernels:
        by_cell: dict[str, list[RunReport]] = {}
        for _, run in sorted(work.runs.items()):
            by_cell.setdefault(run.cell_id, []).append(run)
        for runs in by_cell.values():
            reasons = waiting.get((work.kernel_id, runs[-1].run_id), [])
            if cell := _cell(work, runs, reasons, snapshot, problem):
                cells.append(cell)
    return cells


def _explain(
    work: KernelWork, run: RunReport, diagnosis: Diagnosis, snapshot: ClusterSnapshot
) -> list[Wait]:
    """Returns one wait for each cause. Impossible work comes first, and starting work last."""
    cell = work.cell(run)
    waits = [wait for group in run.groups for wait in diagnosis.tasks(group, cell)]
    called = {group.actor_id for group in run.groups if group.counts.waiting}
    for created in run.actors:
        actor = snapshot.actors.get(created.id)
        if actor and actor.state == "pending" and actor.id not in called:
            waits.append(diagnosis.actor(actor, cell))
    for reserved in run.placement_groups:
        group = snapshot.placement_groups.get(reserved.id)
        if group and group.state == "pending":
            waits.append(diagnosis.placement_group(group, cell))
    nested = [w for g in work.nested_waiting.get(run.run_id, ()) for w in diagnosis.tasks(g, cell)]
    nested += [diagnosis.placement_group(g, cell) for g in _pending_groups(work, run, snapshot)]
    waits += [replace(w, count=0, is_nested=True) for w in nested if w.reason != "starting"]
    merged: dict[WaitCause, Wait] = {}
    for wait in waits:
        if first := merged.get(wait.cause):
            wait = replace(first, count=first.count + wait.count)
        merged[wait.cause] = wait
    return sorted(merged.values(), key=lambda w: (w.reason != "infeasible", w.reason == "starting"))


def _pending_groups(
    work: KernelWork, run: RunReport, snapshot: ClusterSnapshot
) -> list[PlacementGroup]:
    """Returns the pending placement groups that tasks created and that are shown under this run.

    Ray doesn't say which task created a group, so all go to the latest run that has a running task.
    A group that nested work waits for is left out, because it is already explained under that
    work's cell.
    """
    groups = [snapshot.placement_groups.get(id_) for id_ in work.nested_groups]
    pending = [group for group in groups if group and group.state == "pending"]
    if not pending:
        return []
    running = [run_id for run_id, other in work.runs.items() if other.counts.running]
    if run.run_id != max(running, default=None):
        return []
    awaited = {g.demand.placement_group for nested in work.nested_waiting.values() for g in nested}
    return [group for group in pending if group.id not in awaited]


def _cell(
    work: KernelWork,
    runs: Sequence[RunReport],
    waiting: list[Wait],
    snapshot: ClusterSnapshot,
    problem: str | None,
) -> Cell | None:
    *older, latest = runs
    ref = work.cell(latest)
    functions: dict[str, Counts] = {}
    for group in latest.groups:
        functions[group.name] = functions.get(group.name, Counts()) + group.counts
    classes = {group.name: group.actor_class for group in latest.groups}
    left = sum((run.counts + work.nested.get(run.run_id, Counts()) for run in older), Counts())
    earlier = Counts(waiting=left.waiting, running=left.running)
    nested = work.nested.get(latest.run_id, Counts())
    held = _held(work, runs, snapshot)
    if work.lost:
        if not (latest.counts.unfinished or earlier.total or nested.unfinished or held):
            return None
        functions = {name: _as_cancelled(counts) for name, counts in functions.items()}
        earlier, nested, held = Counts(), _as_cancelled(nested), []
    elif not (functions or earlier.total or nested.total or held):
        return None
    counts = sum(functions.values(), Counts())
    own = [] if work.lost else _active_holdings(ref, snapshot)
    resting = {id_ for id_, actor in snapshot.actors.items() if not actor.is_busy}
    gpus = [gpu for holding in own if holding.holder.id not in resting for gpu in holding.gpus]
    caveat = None
    if counts.unfinished:
        caveat = problem or _unresponsive_caveat(work, own)
    if not caveat and nested.total and work.nested_is_partial:
        caveat = wording.NESTED_IS_PARTIAL
    return Cell(
        **dict(ref),
        id=latest.id,
        cluster_id=work.cluster_id,
        run_id=latest.run_id,
        counts=counts,
        functions=[
            FunctionProgress(name=name, actor_class=classes[name], counts=n)
            for name, n in functions.items()
        ],
        waiting=[wording.waiting(wait) for wait in waiting],
        earlier=earlier,
        nested=nested,
        held=held,
        gpus=sorted(set(gpus), key=lambda label: (len(label), label)),
        started_at=latest.started_at,
        ended_at=latest.ended_at,
        expected_end=None if work.lost or _is_stalled(waiting, own) else latest.expected_end,
        advice=old_code_wording.advice(_old_code(work, runs)),
        partial=caveat,
        lost=work.lost,
    )


def _old_code(work: KernelWork, runs: Sequence[RunReport]) -> list[OldCode]:
    """Returns what is old in a cell's latest run, and in the actors that its earlier runs left."""
    if work.lost or not any(run.old_code for run in runs):
        return []
    facts = list(runs[-1].old_code)
    for run in runs[:-1]:
        facts += [f for f in run.old_code if f.holder_id in {made.id for made in run.created}]
    alive = {made.id for run in work.runs.values() for made in run.created}
    return [fact for fact in facts if fact.holder_id is None or fact.holder_id in alive]


def _active_holdings(ref: CellRef, snapshot: ClusterSnapshot) -> list[Holding]:
    """Returns what a cell's work holds, apart from its idle actors."""
    holdings = []
    for holding in snapshot.holdings:
        cell = holding.holder.cell
        is_own = cell and (cell.kernel_id, cell.cell_id) == (ref.kernel_id, ref.cell_id)
        if is_own and not holding.holder.idle:
            holdings.append(holding)
    return holdings


def _is_stalled(waiting: Sequence[Wait], own: Sequence[Holding]) -> bool:
    """Whether some of a cell's tasks wait for the user to act, so that no end can be estimated."""
    waits = [wait for wait in waiting if wait.count]
    if any(wait.reason == "infeasible" for wait in waits):
        return True
    # While some of its tasks run or start, the others will get their turn without a release.
    if any(holding.holder.kind == "task" for holding in own):
        return False
    if any(wait.reason == "starting" for wait in waits):
        return False
    return any(wait.holders and all(h.releasable for h in wait.holders) for wait in waits)


def _unresponsive_caveat(work: KernelWork, own: Sequence[Holding]) -> str | None:
    if work.is_silent:
        return wording.KERNEL_IS_SILENT
    for holding in own:
        if holding.is_frozen:
            return wording.frozen_worker(holding)
    return None


def _held(work: KernelWork, runs: Sequence[RunReport], snapshot: ClusterSnapshot) -> list[Holder]:
    """Returns the actors and placement groups that the runs created, whether placed or not."""
    placed = {h.id: h for h in merge_holders(holding.holder for holding in snapshot.holdings)}
    held = []
    for run in runs:
        unplaced = partial(make_holder, cell=work.cell(run), pending=True, releasable=True)
        for made in run.created:
            if isinstance(made, Actor):
                held.append(placed.get(made.id) or unplaced("actor", made.id, made.name))
            else:
                held.append(placed.get(made.id) or unplaced(made.form, made.id, made.label))
    return held


def _as_cancelled(counts: Counts) -> Counts:
    cancelled = counts.cancelled + counts.unfinished
    return Counts(finished=counts.finished, failed=counts.failed, cancelled=cancelled)
