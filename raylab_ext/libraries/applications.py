"""Ray Serve's applications, as users see them."""

from collections.abc import Sequence

from ..failures.causes import Failure
from ..records.wire import CellRef, Counts, Part, TaskState, Workload
from ..records.work import SERVE_FAILURES, Application, Deployment, GroupReport, PartReport
from ..waiting import facts, wording
from ..waiting.diagnosis import ClusterSnapshot, Diagnosis
from ..waiting.facts import Subject, Wait
from . import workload_wording
from .workloads import as_workloads_waits, build_parts, limit_of

_STATES: dict[str, TaskState] = {"RUNNING": "running", "DELETING": "cancelled"}


def build_application(
    application: Application, snapshot: ClusterSnapshot, cell: CellRef | None = None
) -> tuple[Workload, list[Wait]]:
    """Returns the application, and why its deployments wait."""
    subject, is_failed = Subject("serve", application.name), application.is_failed
    state = "failed" if is_failed else _STATES.get(application.status, "waiting")
    parts, waits = [], []
    for deployment in application.deployments:
        own = _waits(deployment, subject, snapshot, cell) if state != "cancelled" else []
        parts.append(_part(deployment, own, snapshot))
        waits += own
    workload = Workload(
        id=f"serve:{application.name}",
        kind="serve",
        name=application.name,
        state=state,
        done=sum(deployment.running for deployment in application.deployments),
        total=sum(deployment.wanted for deployment in application.deployments),
        unit="replicas",
        parts=parts,
        status=application.status,
        route=application.route,
    )
    if is_failed:
        cause = next((part for part in parts if part.error), None)
        workload.error = cause.error if cause else _error_line(application.message)
        workload.traceback = cause.traceback if cause else application.message
    return workload, waits


def _waits(
    deployment: Deployment, subject: Subject, snapshot: ClusterSnapshot, cell: CellRef | None
) -> list[Wait]:
    placed = sum(id_ in snapshot.holdings_by_id for id_ in deployment.actor_ids)
    unplaced = deployment.wanted - max(placed, deployment.running)
    if unplaced <= 0 or deployment.status in SERVE_FAILURES:
        return []
    group = GroupReport(name="", demand=deployment.demand, counts=Counts(waiting=unplaced))
    return as_workloads_waits(Diagnosis(snapshot).tasks(group, cell), subject)


def _part(deployment: Deployment, waits: Sequence[Wait], snapshot: ClusterSnapshot) -> Part:
    is_failed = deployment.status in SERVE_FAILURES
    is_running = deployment.running > 0 or deployment.wanted == 0
    report = PartReport(
        name=deployment.name,
        state="failed" if is_failed else "running" if is_running else "waiting",
        done=deployment.running,
        total=deployment.wanted,
        actor_ids=deployment.actor_ids,
    )
    (part,) = build_parts([report], snapshot)
    if is_failed:
        part.error = _error_line(deployment.message)
        part.traceback = Failure("", deployment.message).traceback
    elif waits:
        limit = limit_of(deployment.demand, deployment.wanted, snapshot.nodes)
        pool = facts.ShortPool(deployment.running, deployment.wanted, limit)
        is_capped = limit and waits[0].reason == "busy"
        part.note = (
            workload_wording.short_pool(pool, "replicas")
            if is_capped
            else wording.waiting(waits[0]).message
        )
    return part


def _error_line(message: str) -> str:
    """Serve's message may end with the traceback of the user's code."""
    exception = Failure("TASK_EXECUTION_EXCEPTION", message).facts.exception
    return exception if '\n  File "' in message and exception else message.partition("\n")[0]
