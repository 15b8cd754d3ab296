"""From kernels' reports and the cluster's snapshot to the queue that users see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from .diagnosis import ClusterSnapshot, Diagnosis, merge_holders
from .holders import make_holder
from .wire import Cell, CellRef, Counts, FunctionProgress, Holder, Waiting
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
    """It did not answer the latest poll."""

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
    """`problem` says why the snapshot is out of date, if it is."""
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
) -> list[Waiting]:
    cell = work.cell(run)
    reasons = [reason for group in run.groups for reason in diagnosis.tasks(group, cell)]
    called = {group.actor_id for group in run.groups if group.counts.waiting}
    for created in run.actors:
        actor = snapshot.actors.get(created.id)
        if actor and actor.state == "pending" and actor.id not in called:
            reasons.append(diagnosis.actor(actor, cell))
    for reserved in run.placement_groups:
        group = snapshot.placement_groups.get(reserved.id)
        if group and group.state == "pending":
            reasons.append(diagnosis.placement_group(group, cell))
    nested = [r for g in work.nested_waiting.get(run.run_id, ()) for r in diagnosis.tasks(g, cell)]
    nested += [diagnosis.placement_group(g, cell) for g in _pending_groups(work, run, snapshot)]
    reasons += [
        reason.model_copy(update={"count": 0, "name": f"nested {reason.name}"})
        for reason in nested
        if reason.reason != "starting"
    ]
    merged: dict[str, Waiting] = {}
    for reason in reasons:
        if known := merged.get(reason.message):
            reason = known.model_copy(update={"count": known.count + reason.count})
        merged[reason.message] = reason
    return sorted(merged.values(), key=lambda r: (r.reason != "infeasible", r.reason == "starting"))


def _pending_groups(
    work: KernelWork, run: RunReport, snapshot: ClusterSnapshot
) -> list[PlacementGroup]:
    """Ray doesn't say which task created a group, so it goes to the latest run with one running.

    A group that nested work waits for is left out, since that work tells of it under its own cell.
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
    waiting: list[Waiting],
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
        functions = {name: _ended(counts) for name, counts in functions.items()}
        earlier, nested, held = Counts(), _ended(nested), []
    elif not (functions or earlier.total or nested.total or held):
        return None
    counts = sum(functions.values(), Counts())
    own = [
        holding
        for holding in snapshot.holdings
        if (cell := holding.holder.cell) and not holding.holder.idle and not work.lost
        if (cell.kernel_id, cell.cell_id) == (ref.kernel_id, ref.cell_id)
    ]
    resting = {id_ for id_, actor in snapshot.actors.items() if not actor.is_busy}
    gpus = [gpu for holding in own if holding.holder.id not in resting for gpu in holding.gpus]
    caveat = (problem or _trouble(work, own)) if counts.unfinished else None
    if nested.total and work.nested_is_partial:
        caveat = caveat or "Ray lists only some of the nested tasks, so there may be more."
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
        waiting=waiting,
        earlier=earlier,
        nested=nested,
        held=held,
        gpus=sorted(set(gpus), key=lambda label: (len(label), label)),
        started_at=latest.started_at,
        ended_at=latest.ended_at,
        expected_end=None if work.lost or _is_stalled(waiting, own) else latest.expected_end,
        partial=caveat,
        lost=work.lost,
    )


def _is_stalled(waiting: Sequence[Waiting], own: Sequence[Holding]) -> bool:
    """Whether some of a cell's work waits for the user, so that no end can be foretold."""
    reasons = [reason for reason in waiting if reason.count]
    takes_turns = any(holding.holder.kind == "task" for holding in own) or any(
        reason.reason == "starting" for reason in reasons
    )
    return any(
        reason.reason == "infeasible"
        or (reason.holders and all(h.releasable for h in reason.holders) and not takes_turns)
        for reason in reasons
    )


def _trouble(work: KernelWork, own: Sequence[Holding]) -> str | None:
    if work.is_silent:
        return "The kernel does not answer, so these counts may be out of date."
    if frozen := next((holding for holding in own if holding.is_frozen), None):
        name = frozen.holder.name
        return f"The worker of {name} is frozen (process {frozen.pid}). Force it to stop."
    return None


def _held(work: KernelWork, runs: Sequence[RunReport], snapshot: ClusterSnapshot) -> list[Holder]:
    """The runs' actors and placement groups."""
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


def _ended(counts: Counts) -> Counts:
    cancelled = counts.cancelled + counts.unfinished
    return Counts(finished=counts.finished, failed=counts.failed, cancelled=cancelled)
