"""Turn the State API's rows into the snapshot that the diagnosis works on."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..clusters.dashboard import Row
from ..clusters.provider import Provider
from ..clusters.usage import Usage
from ..compat.jobs import SUPERVISOR_CLASS, SUPERVISOR_PREFIX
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
from .live_work import LiveWork
from .nested_actors import NestedActors
from .other_work import job_id_of, serve_application

_ACTOR_STATES: dict[str, Any] = {"ALIVE": "alive", "RESTARTING": "restarting"}


def build_snapshot(
    provider: Provider,
    nodes: Sequence[Node],
    kernels: Sequence[AttachedKernel],
    live: LiveWork,
    *,
    owners: Mapping[str, tuple[CellRef | None, Owner]],
    nested_actors: Sequence[NestedActors],
    job_cells: Mapping[str, CellRef],
) -> ClusterSnapshot:
    """`owners` gives the cell and the user's call behind each running task and broker's part.

    `job_cells` gives the cell that submitted a job, by the job's submission id or Ray job id.
    """
    builder = _Builder(provider.usage, kernels, owners, nested_actors, job_cells)
    builder.add_tasks(live.tasks)
    builder.add_actors(live.actors, live.tasks)
    builder.add_groups(live.groups)
    detached = {}
    if not provider.is_shared:  # On a shared cluster they may be someone else's.
        job_ids = {kernel.job_id for kernel in kernels}
        detached = commands_to_end_detached(job_ids, [*live.actors, *live.groups])
    return ClusterSnapshot(
        nodes, builder.holdings, builder.actors, builder.groups, provider.facts.addable, detached
    )


class _Builder:
    """Starts from the actors and groups that kernels report, and adds what Ray lists."""

    def __init__(
        self,
        usage: Usage,
        kernels: Sequence[AttachedKernel],
        owners: Mapping[str, tuple[CellRef | None, Owner]],
        nested_actors: Sequence[NestedActors],
        job_cells: Mapping[str, CellRef],
    ) -> None:
        runs = [(kernel.work, run) for kernel in kernels for run in kernel.work.runs.values()]
        self.holdings: list[Holding] = []
        self.actors = {actor.id: actor for _, run in runs for actor in run.actors}
        self.groups = {group.id: group for _, run in runs for group in run.placement_groups}
        self._usage = usage
        self._owners = owners
        self._job_cells = job_cells
        self._creators = {made.id: work.cell(run) for work, run in runs for made in run.created}
        self._cells = {id_: cell for nested in nested_actors for id_, cell in nested.cells.items()}
        self._cells |= self._creators
        self._with_calls = {
            g.actor_id for _, run in runs for g in run.groups if g.counts.unfinished
        }
        self._maybe_working = {id_ for nested in nested_actors for id_ in nested.working}

    def add_tasks(self, tasks: Sequence[Row]) -> None:
        for row in tasks:
            if row["type"] == "NORMAL_TASK":
                id_, cell = row["task_id"], self._job_cells.get(job_id_of(row))
                self._hold(make_holder("task", id_, row["name"], cell=cell), row, id_)

    def add_actors(self, actors: Sequence[Row], tasks: Sequence[Row]) -> None:
        busy = {row["actor_id"] for row in tasks} | self._maybe_working
        constructors = {r["actor_id"]: r for r in tasks if r["type"] == "ACTOR_CREATION_TASK"}
        for row in actors:
            id_, label = row["actor_id"], row["class_name"]
            form: HolderForm = "actor"
            cell = self._cell_of(id_, row)
            if label == SUPERVISOR_CLASS:  # It holds its job's GPUs, and is its process's parent.
                form, label = "job", row["name"].removeprefix(SUPERVISOR_PREFIX)
                cell = self._job_cells.get(label)
            elif is_helper(label) and id_ not in self._owners:
                continue
            state = _ACTOR_STATES.get(row["state"], "pending")
            # An actor has its resources once its constructor runs, and it doesn't ask for them
            # before its arguments are ready.
            is_asking = id_ not in constructors and row["state"] != "DEPENDENCIES_UNREADY"
            demand = self.actors[id_].demand if is_asking and id_ in self.actors else Demand()
            self.actors[id_] = Actor(
                id=id_, name=label, demand=demand, state=state, is_busy=id_ in busy
            )
            if state == "alive" or id_ in constructors:
                is_working = form == "job" or id_ in busy or id_ in self._with_calls
                idle = state == "alive" and not is_working
                holder = make_holder(form, id_, label, idle=idle, cell=cell)
                placed = {**row, "node_id": constructors.get(id_, row)["node_id"]}
                self._hold(holder, placed, creation_task_id(id_))

    def add_groups(self, groups: Sequence[Row]) -> None:
        for row in groups:
            id_, is_placed = row["placement_group_id"], row["state"] == "CREATED"
            bundles = [bundle["unit_resources"] for bundle in row["bundles"]]
            group = self.groups.get(id_) or PlacementGroup(
                id=id_, label=row["name"], bundles=bundles, strategy="PACK"
            )
            self.groups[id_] = group.model_copy(
                update={"state": "alive" if is_placed else "pending"}
            )
            if is_placed:
                for bundle in row["bundles"]:
                    holder = make_holder(group.form, id_, group.label, cell=self._cell_of(id_, row))
                    self._hold(
                        holder, {**bundle, "required_resources": bundle["unit_resources"]}, ""
                    )

    def _cell_of(self, id_: str, row: Row) -> CellRef | None:
        return self._cells.get(id_) or self._job_cells.get(job_id_of(row))

    def _hold(self, holder: Holder, row: Row, task_id: str) -> None:
        is_preparing, holder.releasable = False, holder.id in self._creators
        if holder.id in self._owners and not holder.releasable:
            # What the broker runs for a call is shown as that call.
            cell, owner = self._owners[holder.id]
            label = owner.name.removesuffix(".__init__")
            holder = make_holder("task", owner.task_id, label, cell=cell, idle=holder.idle)
            is_preparing = not owner.is_running
        holder.resources, bundle_index = ungrouped(row["required_resources"] or {})
        pid = row.get("worker_pid") or row.get("pid")
        self.holdings.append(
            Holding(
                holder=holder,
                node_id=row["node_id"],
                placement_group=row.get("placement_group_id"),
                bundle_index=bundle_index,
                pid=pid,
                gpus=self._usage.gpu_labels(task_id, row["node_id"], pid),
                slots=self._usage.slots(task_id),
                is_frozen=self._usage.is_frozen(pid),
                is_preparing=is_preparing,
            )
        )


def commands_to_end_detached(live_job_ids: Collection[str], rows: Sequence[Row]) -> dict[str, str]:
    """The command that ends each detached actor or placement group whose kernel has gone.

    The user has no handle to these any more, and often doesn't know their generated namespace.
    """
    commands = {}
    for row in rows:
        class_name = row.get("class_name", "")
        if not row["is_detached"] or is_helper(class_name) or job_id_of(row) in live_job_ids:
            continue
        command = "%ray_init --restart"
        if serve_application(row):
            command = "serve.shutdown()"
        elif class_name and row["name"]:
            command = f"ray.kill(ray.get_actor({row['name']!r}, {row['ray_namespace']!r}))"
        commands[row.get("actor_id") or row["placement_group_id"]] = command
    return commands
