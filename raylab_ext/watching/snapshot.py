"""Turn the State API's rows into the snapshot that the diagnosis works on."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..clusters.dashboard import Row
from ..clusters.usage import Usage
from ..model.diagnosis import ClusterSnapshot
from ..model.holders import make_holder
from ..model.wire import CellRef, Holder, HolderForm
from ..model.work import (
    Actor,
    Demand,
    Holding,
    Node,
    Owner,
    PlacementGroup,
    creation_task_id,
    is_helper,
    ungrouped,
)
from .kernel import AttachedKernel
from .nested_actors import NestedActors

_ACTOR_STATES: dict[str, Any] = {"ALIVE": "alive", "RESTARTING": "restarting"}


def build_snapshot(
    nodes: Sequence[Node],
    members: Sequence[AttachedKernel],
    *,
    tasks: Sequence[Row],
    actors: Sequence[Row],
    groups: Sequence[Row],
    origins: Mapping[str, tuple[CellRef | None, Owner]],
    offspring: Sequence[NestedActors],
    usage: Usage,
    addable: Sequence[Node],
    is_shared: bool,
) -> ClusterSnapshot:
    """`origins` says whose each running task is, and whom the broker's other things work for."""
    runs = [(member, run) for member in members for run in member.work.runs.values()]
    known_actors = {actor.id: actor for _, run in runs for actor in run.actors}
    known_groups = {group.id: group for _, run in runs for group in run.placement_groups}
    creators = {made.id: member.work.cell(run) for member, run in runs for made in run.created}
    calling = {g.actor_id for _, run in runs for g in run.groups if g.counts.unfinished}
    busy = {row["actor_id"] for row in tasks}.union(*(theirs.working for theirs in offspring))
    calling |= busy
    cells = {id_: cell for theirs in offspring for id_, cell in theirs.cells.items()} | creators
    holdings = []

    def hold(holder: Holder, row: Row, task_id: str) -> None:
        is_preparing, holder.releasable = False, holder.id in creators
        if holder.id in origins and holder.id not in creators:
            cell, owner = origins[holder.id]
            name = owner.name.removesuffix(".__init__")
            holder = make_holder("task", owner.task_id, name, cell=cell, idle=holder.idle)
            is_preparing = not owner.is_running
        holder.resources, bundle_index = ungrouped(row["required_resources"] or {})
        pid = row.get("worker_pid") or row.get("pid")
        holdings.append(
            Holding(
                holder=holder,
                node_id=row["node_id"],
                placement_group=row.get("placement_group_id"),
                bundle_index=bundle_index,
                pid=pid,
                gpus=usage.labels(task_id, row["node_id"], pid),
                slots=usage.slots(task_id),
                is_frozen=usage.is_frozen(pid),
                is_preparing=is_preparing,
            )
        )

    for row in tasks:
        if row["type"] == "NORMAL_TASK":
            hold(make_holder("task", row["task_id"], row["name"]), row, row["task_id"])
    constructing = {row["actor_id"]: row for row in tasks if row["type"] == "ACTOR_CREATION_TASK"}
    for row in actors:
        id_, name = row["actor_id"], row["class_name"]
        form: HolderForm = "actor"
        if name == "JobSupervisor" and row["required_resources"]:  # It holds its job's GPUs.
            form, name = "job", row["name"].removeprefix("_ray_internal_job_actor_")
            calling.add(id_)
        elif is_helper(name) and id_ not in origins:
            continue
        state = _ACTOR_STATES.get(row["state"], "pending")
        # It has its resources already, or doesn't ask for them yet.
        is_asking = id_ not in constructing and row["state"] != "DEPENDENCIES_UNREADY"
        demand = known_actors[id_].demand if is_asking and id_ in known_actors else Demand()
        known_actors[id_] = Actor(
            id=id_, name=name, demand=demand, state=state, is_busy=id_ in busy
        )
        if state == "alive" or id_ in constructing:
            idle = state == "alive" and id_ not in calling
            holder = make_holder(form, id_, name, idle=idle, cell=cells.get(id_))
            placed = {**row, "node_id": constructing.get(id_, row)["node_id"]}
            hold(holder, placed, creation_task_id(id_))
    for row in groups:
        id_, is_placed = row["placement_group_id"], row["state"] == "CREATED"
        bundles = [bundle["unit_resources"] for bundle in row["bundles"]]
        group = known_groups.get(id_) or PlacementGroup(
            id=id_, label=row["name"], bundles=bundles, strategy="PACK"
        )
        known_groups[id_] = group.model_copy(update={"state": "alive" if is_placed else "pending"})
        for bundle in row["bundles"] if is_placed else ():
            holder = make_holder(group.form, id_, group.label, cell=cells.get(id_))
            hold(holder, {**bundle, "required_resources": bundle["unit_resources"]}, "")
    # On a shared cluster they may be someone else's.
    detached = {} if is_shared else _detached(members, [*actors, *groups])
    return ClusterSnapshot(nodes, holdings, known_actors, known_groups, addable, detached)


def _detached(members: Sequence[AttachedKernel], rows: Sequence[Row]) -> dict[str, str]:
    """What outlives its kernel has no handle left, and often a namespace that nobody chose."""
    jobs = {member.job_id for member in members}
    commands = {}
    for row in rows:
        kind = row.get("class_name", "")
        if not row["is_detached"] or is_helper(kind):
            continue
        if (row.get("job_id") or row["creator_job_id"]) in jobs:
            continue
        command = "%ray_init --restart"
        if kind.startswith("ServeReplica:"):
            command = "serve.shutdown()"
        elif kind and row["name"]:
            command = f"ray.kill(ray.get_actor({row['name']!r}, {row['ray_namespace']!r}))"
        commands[row.get("actor_id") or row["placement_group_id"]] = command
    return commands
