"""Gather the reasons why one run's work waits."""

from collections.abc import Iterable
from dataclasses import replace

from ..libraries.registry import LIBRARIES
from ..libraries.waits import as_workloads_waits
from ..records.wire import CellRef, Counts
from ..records.work import GroupReport, RunReport
from ..tasks.service.driver_work import DriverWork
from ..waiting.diagnosis import ClusterSnapshot, Diagnosis
from ..waiting.facts import Step, Wait, WaitCause


def explain(
    work: DriverWork, run: RunReport, diagnosis: Diagnosis, snapshot: ClusterSnapshot
) -> list[Wait]:
    cell = work.cell(run)
    waits = [
        _unless_loading(wait, group, run)
        for group in run.groups
        for wait in diagnosis.tasks(group, cell)
    ]
    called = {group.actor_id for group in run.groups if group.counts.waiting}
    for created in run.actors:
        actor = snapshot.actors.get(created.id)
        if actor and actor.state == created.state == "pending" and actor.id not in called:
            waits.append(diagnosis.actor(actor, cell))
        elif not snapshot.has_listing:
            diagnosis.actor(created, cell)  # Its state is unknown, but it goes before later work.
    for reserved in run.placement_groups:
        group = snapshot.placement_groups.get(reserved.id)
        if group and group.state == "pending":
            waits.append(diagnosis.placement_group(group, cell))
    waits += _nested_waits(run, cell, diagnosis, snapshot)
    if not run.library:
        return waits
    if not run.is_unfinished:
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


def _unless_loading(wait: Wait, group: GroupReport, run: RunReport) -> Wait:
    """Until a worker has loaded, that is what the calls of a function with `setup` wait for."""
    states = {actor.loaded for actor in run.actors if actor.name == group.demand.setup}
    if "loading" in states and "busy" not in states and wait.reason != "dependency":
        return Wait(Step("loading", group.demand.setup), wait.count, subject=wait.subject)
    return wait


def _nested_waits(
    run: RunReport, cell: CellRef, diagnosis: Diagnosis, snapshot: ClusterSnapshot
) -> list[Wait]:
    """Nested work gets a reason only where it lacks resources."""
    needs = [g for g in run.nested.groups if not g.actor_id] + run.nested.waiting_actors
    waits = [w for g in needs if not g.demand.is_unknown for w in diagnosis.tasks(g, cell)]
    awaited = {group.demand.placement_group for group in needs}  # Their waits explain those.
    for reserved in run.nested.placement_groups:
        group = snapshot.placement_groups.get(reserved.id)
        if group and group.state == "pending" and group.id not in awaited:
            waits.append(diagnosis.placement_group(group, cell))
    told = (wait for wait in waits if wait.reason not in ("starting", "arguments"))
    return [replace(wait, count=0, is_nested=True) for wait in told]
