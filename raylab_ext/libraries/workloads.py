"""Complete what a library reports with what the cluster's snapshot says."""

from collections.abc import Sequence
from urllib.parse import urlencode

from ..records.spec import creation_task_id
from ..records.wire import Part, Workload
from ..records.work import Demand, Node, PartReport, RunReport, is_shown
from ..waiting import facts
from ..waiting.diagnosis import ClusterSnapshot
from ..waiting.facts import Wait
from ..waiting.feasibility import could_run, in_order, room_for
from . import wording
from .registry import LIBRARIES

UNFINISHED = ("waiting", "running")


def build_workload(run: RunReport, waits: Sequence[Wait], snapshot: ClusterSnapshot) -> Workload:
    report = run.workload
    assert report
    workload = Workload(**{**dict(report), "id": run.id, "parts": []})
    workload.parts = build_parts(report.parts, snapshot)
    if report.state not in UNFINISHED:
        workload.expected_end = None
    elif stuck := LIBRARIES[report.kind].why_stuck(report, waits, snapshot):
        workload.is_stuck, workload.note, workload.expected_end = True, stuck, None
    return workload


def build_parts(reports: Sequence[PartReport], snapshot: ClusterSnapshot) -> list[Part]:
    waiting = [r.rank for r in reports if r.is_waiting_for_peer and r.rank is not None]
    parts = []
    for report in reports:
        part = Part(**{name: getattr(report, name) for name in Part.model_fields})
        _locate(part, report, snapshot)
        # A rank that has returned too early is waited for as well.
        if report.silent_since is not None and report.rank is not None:
            seconds = snapshot.taken_at - report.silent_since
            part.mark, part.note = "silent", wording.silent_rank(report.rank, seconds, waiting)
        elif report.state in UNFINISHED:
            part.note = _short_pool(report, snapshot) or part.note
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


def _short_pool(report: PartReport, snapshot: ClusterSnapshot) -> str | None:
    wanted = report.actors_wanted or 0
    actors = [snapshot.actors[id_] for id_ in report.actor_ids if id_ in snapshot.actors]
    running = sum(id_ in snapshot.holdings_by_id for id_ in report.actor_ids)
    # A pool that has run out of input gives up its actors, and none of it is then pending.
    pending = [actor for actor in actors if actor.id not in snapshot.holdings_by_id]
    if not pending or running >= wanted:
        return None
    return wording.short_pool(running, wanted, limit_of(pending[0].demand, wanted, snapshot.nodes))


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
