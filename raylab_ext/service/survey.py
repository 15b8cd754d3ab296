"""Turn the State API's rows into the scene that the diagnosis works on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..cluster.dashboard import Row
from ..model.diagnosis import Scene
from ..model.wire import CellRef, Holder
from ..model.work import (
    Actor,
    Amounts,
    Demand,
    Holding,
    Node,
    PlacementGroup,
    creation_task_id,
    group_name,
    group_resource,
    is_helper,
)
from .member import Member

_ACTOR_STATES: dict[str, Any] = {"ALIVE": "alive", "RESTARTING": "restarting"}


def build_scene(
    nodes: Sequence[Node],
    members: Sequence[Member],
    *,
    tasks: Sequence[Row],
    actors: Sequence[Row],
    groups: Sequence[Row],
    cells: Mapping[str, CellRef | None],
    gpus: Callable[[str, str | None], list[str]],
) -> Scene:
    """`cells` says where each running task came from, and `gpus` what a task holds on a node."""
    runs = [(member, run) for member in members for run in member.work.runs.values()]
    known_actors = {actor.id: actor for _, run in runs for actor in run.actors}
    known_groups = {group.id: group for _, run in runs for group in run.placement_groups}
    creators = {
        created.id: member.work.cell(run) for member, run in runs for created in run.created
    }
    calling = {g.actor_id for _, run in runs for g in run.groups if g.counts.unfinished}
    calling |= {row["actor_id"] for row in tasks}

    def holding(kind: Any, id_: str, name: str, row: Row, task_id: str, **more: Any) -> Holding:
        resources, bundle_index = _unformat(row["required_resources"] or {})
        return Holding(
            holder=Holder(kind=kind, id=id_, name=name, resources=resources, **more),
            node_id=row["node_id"],
            placement_group=row["placement_group_id"],
            bundle_index=bundle_index,
            pid=row.get("worker_pid") or row.get("pid"),
            gpus=gpus(task_id, row["node_id"]),
        )

    holdings = [
        holding(
            "task", row["task_id"], row["name"], row, row["task_id"], cell=cells.get(row["task_id"])
        )
        for row in tasks
        if row["type"] == "NORMAL_TASK"
    ]
    constructing = {row["actor_id"]: row for row in tasks if row["type"] == "ACTOR_CREATION_TASK"}
    for row in actors:
        id_, name = row["actor_id"], row["class_name"]
        if is_helper(name):
            continue
        state = _ACTOR_STATES.get(row["state"], "pending")
        demand = Demand(resources=_unformat(row["required_resources"] or {})[0])
        if id_ in known_actors:
            demand = known_actors[id_].demand
        if id_ in constructing or row["state"] == "DEPENDENCIES_UNREADY":
            demand = Demand()  # It has its resources, or doesn't ask for them yet.
        known_actors[id_] = Actor(id=id_, name=name, demand=demand, state=state)
        if state == "alive" or id_ in constructing:
            placed = {**row, "node_id": constructing.get(id_, row)["node_id"]}
            more = {"idle": state == "alive" and id_ not in calling, "cell": creators.get(id_)}
            holdings.append(holding("actor", id_, name, placed, creation_task_id(id_), **more))
    for row in groups:
        id_, is_placed = row["placement_group_id"], row["state"] == "CREATED"
        bundles = [bundle["unit_resources"] for bundle in row["bundles"]]
        group = known_groups.get(id_) or PlacementGroup(
            id=id_, name=group_name(row["name"]), bundles=bundles, strategy="PACK"
        )
        known_groups[id_] = group.model_copy(update={"state": "alive" if is_placed else "pending"})
        for bundle in row["bundles"] if is_placed else ():
            holder = Holder(
                kind="placement_group",
                id=id_,
                name=group.name,
                resources=bundle["unit_resources"],
                cell=creators.get(id_),
            )
            holdings.append(Holding(holder=holder, node_id=bundle["node_id"]))
    return Scene(nodes, holdings, known_actors, known_groups)


def _unformat(required: Amounts) -> tuple[Amounts, int]:
    """Resources under their own names, and the bundle that they are in, or -1."""
    resources, bundle_index = {}, -1
    for name, amount in required.items():
        if renamed := group_resource(name):
            name, bundle_index = renamed[1], max(bundle_index, int(renamed[2] or -1))
        if name != "bundle":
            resources[name] = amount
    return resources, bundle_index
