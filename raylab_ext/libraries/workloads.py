"""Complete what a library reports with what the cluster's snapshot says."""

from collections.abc import Iterable, Sequence
from urllib.parse import urlencode

from ..records.wire import Part, Workload
from ..records.work import Demand, Node, PartReport, RunReport, creation_task_id, is_shown
from ..waiting import facts
from ..waiting.diagnosis import ClusterSnapshot
from ..waiting.facts import Subject, Wait
from ..waiting.feasibility import could_run, in_order, room_for
from . import workload_wording

UNFINISHED = ("waiting", "running")


def as_workloads_waits(waits: Iterable[Wait], subject: Subject) -> list[Wait]:
    """Keep the waits that a library's user can act on, under the name of the workload."""
    kept = []
    for wait in waits:
        cause = wait.cause
        if isinstance(cause, facts.Impossible):
            cause = facts.Impossible(_part_of(subject), cause.obstacle)
        elif wait.reason not in ("busy", "scaling", "no_worker") and not isinstance(
            cause, facts.NewEnvironment
        ):
            continue
        kept.append(Wait(cause, holders=wait.holders, subject=subject))
    return kept


def _part_of(subject: Subject) -> facts.RequestPart:
    parts: dict[str, facts.RequestPart] = {"data": "operator", "train": "worker", "tune": "trial"}
    return parts.get(subject.form, "replica")


def waits_for_itself(wait: Wait) -> bool:
    """Whether all that a workload waits for is held by that workload."""
    if not (isinstance(wait.cause, facts.Busy) and wait.reason == "busy"):
        return False
    own = (wait.subject, "this_cell")
    return all((group.subject, group.origin.kind) == own for group in wait.cause.held_by)


def build_workload(run: RunReport, waits: Sequence[Wait], snapshot: ClusterSnapshot) -> Workload:
    report = run.workload
    assert report
    workload = Workload(**{**dict(report), "id": run.id, "parts": []})
    workload.parts = build_parts(report.parts, snapshot)
    if report.state not in UNFINISHED:
        workload.expected_end = None
    elif report.kind == "data" and (blocked := _blocked_operator(report.parts, waits, snapshot)):
        workload.note, workload.expected_end = workload_wording.blocked(blocked), None
    return workload


def build_parts(reports: Sequence[PartReport], snapshot: ClusterSnapshot) -> list[Part]:
    waiting_ranks = [r.rank for r in reports if r.is_waiting_for_peer and r.rank is not None]
    parts = []
    for report in reports:
        part = Part(**{name: getattr(report, name) for name in Part.model_fields})
        _locate(part, report, snapshot)
        # A rank that has returned too early is waited for as well.
        if report.state in UNFINISHED or report.silent_since is not None:
            if report.silent_since is not None and report.rank is not None:
                silence = facts.SilentRank(
                    report.rank, snapshot.taken_at - report.silent_since, tuple(waiting_ranks)
                )
                part.mark, part.note = "silent", workload_wording.silent_rank(silence)
            elif pool := _short_pool(report, snapshot):
                part.note = workload_wording.short_pool(pool)
        parts.append(part)
    return parts


def as_lost(workload: Workload) -> Workload:
    """An unfinished workload has ended with its kernel or its cluster."""
    if workload.state not in UNFINISHED:
        return workload
    parts = [
        part.model_copy(update={"state": "cancelled", "mark": None, "note": ""})
        if part.state in UNFINISHED
        else part
        for part in workload.parts
    ]
    return workload.model_copy(update={"state": "cancelled", "parts": parts, "expected_end": None})


def _locate(part: Part, report: PartReport, snapshot: ClusterSnapshot) -> None:
    """Add where a part runs. Only a part with one process has a log and a stack."""
    ids = report.actor_ids or [report.task_id or ""]
    if len(report.actor_ids) == 1:
        part.task_id = part.task_id or creation_task_id(ids[0])
    holdings = [snapshot.holdings_by_id[id_] for id_ in ids if id_ in snapshot.holdings_by_id]
    labels = {gpu for holding in holdings for gpu in holding.gpus}
    part.gpus = part.gpus or sorted(labels, key=lambda label: (len(label), label))
    if len(ids) == len(holdings) == 1 and report.state in UNFINISHED:
        (holding,) = holdings
        part.node = part.node or holding.node_name
        if holding.pid:
            query = urlencode({"pid": holding.pid, "node_id": holding.node_id})
            part.stack_url = f"worker/traceback?{query}"


def _short_pool(report: PartReport, snapshot: ClusterSnapshot) -> facts.ShortPool | None:
    wanted = report.actors_wanted or 0
    actors = [snapshot.actors[id_] for id_ in report.actor_ids if id_ in snapshot.actors]
    running = sum(id_ in snapshot.holdings_by_id for id_ in report.actor_ids)
    # A pool that has run out of input gives up its actors, and none of it is then pending.
    pending = [actor for actor in actors if actor.id not in snapshot.holdings_by_id]
    if not pending or running >= wanted:
        return None
    return facts.ShortPool(running, wanted, limit_of(pending[0].demand, wanted, snapshot.nodes))


def limit_of(demand: Demand, wanted: int, nodes: Sequence[Node]) -> facts.Amount | None:
    """The cluster's total of a resource that would not suffice for that many, even when idle."""
    fitting = [node for node in nodes if could_run(demand, node)]
    if demand.placement_group or demand.selectors or not fitting:
        return None
    for name in filter(is_shown, in_order(demand.resources)):
        need = {name: demand.resources[name]}
        if sum(room_for(need, node.total, wanted) for node in nodes) < wanted:
            return facts.Amount.rounded(name, sum(node.total.get(name, 0) for node in nodes))
    return None


def _blocked_operator(
    operators: Sequence[PartReport], waits: Sequence[Wait], snapshot: ClusterSnapshot
) -> facts.BlockedOperator | None:
    """Find an operator that runs nothing, and never will unless the user acts."""
    for operator in operators:
        has_process = any(id_ in snapshot.holdings_by_id for id_ in operator.actor_ids)
        if operator.state not in UNFINISHED or not operator.demand or has_process:
            continue
        # An operator keeps its actors until all its input has passed, which may need this one.
        pools = {id_ for other in operators for id_ in other.actor_ids}
        fits = any(could_run(operator.demand, node) for node in snapshot.nodes)
        for wait in waits:
            if wait.reason == "infeasible" and not fits:
                return facts.BlockedOperator(operator.name, is_behind_own_actors=False)
            if waits_for_itself(wait) and wait.holders and all(h.id in pools for h in wait.holders):
                return facts.BlockedOperator(operator.name, is_behind_own_actors=True)
    return None
