"""Applications, as users see them, and which call of a kernel each one is shown under."""

from collections.abc import Iterable

from ..records.wire import CellRef, Counts, Workload
from ..records.work import GroupReport, RunReport, WorkloadReport
from ..waiting.diagnosis import ClusterSnapshot, Diagnosis
from ..waiting.facts import Wait
from ..waiting.wording import waiting
from . import wording
from .registry import LIBRARIES
from .waits import as_workloads_waits
from .workloads import UNFINISHED, build_parts, limit_of


def deployers(runs: Iterable[RunReport]) -> dict[str, RunReport]:
    """The run that last deployed each application."""
    deployed = (run for run in runs if run.workload and run.workload.deployed)
    return {run.label: run for run in sorted(deployed, key=lambda run: run.started_at)}


def application_of(
    run: RunReport, runs: Iterable[RunReport], snapshot: ClusterSnapshot
) -> WorkloadReport | None:
    """The present state of the application that a run deployed, unless another run replaced it.

    `runs` are all those of its kernel. The service's reading counts only if it is later than the
    kernel's, since an earlier one may describe the version that this run has replaced.
    """
    call = run.workload
    if not (call and call.deployed) or call.state == "cancelled":
        return None
    if deployers(runs).get(call.name) is not run:
        is_done = call.state == "finished"
        return call.model_copy(update={"status": "REPLACED"}) if is_done else None
    latest = max(call.deployed, snapshot.applications, key=lambda reading: reading.read_at)
    application = latest.by_name.get(call.name)
    # A call that failed may have left an earlier version running.
    if application and call.state == "failed" and application.state != "failed":
        return None
    return application


def build_application(
    report: WorkloadReport, snapshot: ClusterSnapshot, cell: CellRef | None = None
) -> tuple[Workload, list[Wait]]:
    """Returns the application, and why its parts wait."""
    library, waits = LIBRARIES[report.kind], []
    parts = build_parts(report.parts, snapshot)
    for part, own in zip(parts, report.parts, strict=True):
        running, wanted = int(part.done or 0), int(part.total or 0)
        placed = sum(id_ in snapshot.holdings_by_id for id_ in own.actor_ids)
        unplaced = wanted - max(placed, running)
        is_wanted = part.state in UNFINISHED and report.state != "cancelled"
        if not (is_wanted and own.demand and unplaced > 0):
            continue
        group = GroupReport(name="", demand=own.demand, counts=Counts(waiting=unplaced))
        found = as_workloads_waits(Diagnosis(snapshot).tasks(group, cell), library, report.name)
        limit = limit_of(own.demand, wanted, snapshot.nodes)
        if found and limit and found[0].reason == "busy":
            part.note = wording.short_pool(running, wanted, limit, report.unit)
        elif found:
            part.note = waiting(found[0]).message
        waits += found
    id_ = f"{report.kind}:{report.name}"
    return Workload(**{**dict(report), "id": id_, "parts": parts}), waits
