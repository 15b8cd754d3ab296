"""Gather the reasons why one run's work waits."""

from collections.abc import Iterable
from dataclasses import replace

from ..libraries.registry import LIBRARIES
from ..libraries.waits import as_workloads_waits
from ..records.wire import Counts
from ..records.work import GroupReport, PlacementGroup, RunReport
from ..tasks.service.kernel_work import KernelWork
from ..waiting.diagnosis import ClusterSnapshot, Diagnosis
from ..waiting.facts import Wait, WaitCause


def explain(
    work: KernelWork, run: RunReport, diagnosis: Diagnosis, snapshot: ClusterSnapshot
) -> list[Wait]:
    cell = work.cell(run)
    waits = [wait for group in run.groups for wait in diagnosis.tasks(group, cell)]
    called = {group.actor_id for group in run.groups if group.counts.waiting}
    for created in run.actors:
        actor = snapshot.actors.get(created.id)
        if actor and actor.state == "pending" and actor.id not in called:
            waits.append(diagnosis.actor(actor, cell))
        elif not snapshot.has_listing:
            diagnosis.actor(created, cell)  # Its state is unknown, but it goes before later work.
    for reserved in run.placement_groups:
        group = snapshot.placement_groups.get(reserved.id)
        if group and group.state == "pending":
            waits.append(diagnosis.placement_group(group, cell))
    nested = [wait for g in work.nested_of(run).waiting for wait in diagnosis.tasks(g, cell)]
    nested += [diagnosis.placement_group(g, cell) for g in _pending_groups(work, run, snapshot)]
    waits += [replace(w, count=0, is_nested=True) for w in nested if w.reason != "starting"]
    if not run.library:
        return waits
    if not work.is_unfinished(run):
        return []
    # A library may hold work back itself, so that Ray never hears of what it needs.
    library = LIBRARIES[run.library]
    for part in run.workload.parts if run.workload else ():
        if part.demand and not as_workloads_waits(waits, library, run.label):
            withheld = GroupReport(name=part.name, demand=part.demand, counts=Counts(waiting=1))
            waits += diagnosis.tasks(withheld, cell)
    return as_workloads_waits(waits, library, run.label)


def merge(waits: Iterable[Wait]) -> list[Wait]:
    """Returns one wait for each cause. Impossible work comes first, and starting work last."""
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

    Ray doesn't say which task created a group. One whose run is unknown goes to the latest run that
    is unfinished. One that nested work waits for is left out, because that work explains it.
    """
    pending = {
        id_: group
        for id_ in work.nested_holders
        if (group := snapshot.placement_groups.get(id_)) and group.state == "pending"
    }
    if not pending:
        return []
    latest = max((id_ for id_, other in work.runs.items() if other.ended_at is None), default=None)
    awaited = {g.demand.placement_group for nested in work.nested.values() for g in nested.waiting}
    return [
        group
        for id_, group in pending.items()
        if id_ not in awaited and run.run_id == (work.nested_holders[id_] or latest)
    ]
