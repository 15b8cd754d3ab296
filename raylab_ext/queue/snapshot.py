"""Turn the State API's rows into the snapshot that the diagnosis works on."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..clusters.dashboard import Row
from ..clusters.provider import Provider
from ..clusters.usage import Usage
from ..libraries.applications import deployers
from ..libraries.registry import LIBRARIES, is_of_applications, replica_of
from ..ray_internals.jobs import SUPERVISOR_CLASS, SUPERVISOR_PREFIX
from ..records.concurrency import yield_periodically
from ..records.wire import CellRef, Holder, HolderForm
from ..records.work import (
    Actor,
    Amounts,
    ApplicationReading,
    Demand,
    Holding,
    Node,
    Owner,
    PlacementGroup,
    RunReport,
    creation_task_id,
    is_helper,
    ungrouped,
)
from ..tasks.service.kernel import AttachedKernel
from ..tasks.service.kernel_work import KernelWork
from ..waiting.diagnosis import ClusterSnapshot
from ..waiting.holders import make_holder
from ..waiting.slow_starts import SlowStarts
from .live_work import LiveWork
from .other_work import job_id_of

_ACTOR_STATES: dict[str, Any] = {"ALIVE": "alive", "RESTARTING": "restarting"}


async def build_snapshot(
    provider: Provider,
    nodes: Sequence[Node],
    kernels: Sequence[AttachedKernel],
    live: LiveWork,
    *,
    owners: Mapping[str, tuple[CellRef | None, Owner]],
    job_cells: Mapping[str, CellRef],
    applications: ApplicationReading,
    notebook_job_ids: Collection[str],
    refused: Sequence[Amounts] = (),
    slow_starts: SlowStarts | None = None,
) -> ClusterSnapshot:
    """`owners` gives the cell and the user's call behind each running task and broker's part.

    `job_cells` gives the cell that submitted a job, by the job's submission id or Ray job id.
    """
    job_ids, rows = {kernel.job_id for kernel in kernels}, [*live.actors, *live.groups]
    if provider.is_shared:  # The others there may be someone else's.
        rows = [row for row in rows if job_id_of(row) in notebook_job_ids]
    left = [row for row in rows if _is_left_behind(row, job_ids)]
    builder = _Builder(provider.usage, kernels, owners, job_cells, set(map(_id_of, left)))
    await builder.add_tasks(live.tasks)
    await builder.add_actors(live.actors, live.tasks)
    await builder.add_groups(live.groups)
    snapshot = ClusterSnapshot(
        nodes,
        builder.holdings,
        builder.actors,
        builder.groups,
        provider.facts.addable,
        commands_to_end_detached(job_ids, left),
        applications,
        time.time(),
        provider.facts.spare,
        refused,
        slow_starts=slow_starts or SlowStarts(),
    )
    async for node in yield_periodically(nodes):
        snapshot.pool(node)  # It is kept, so that no later diagnosis has to build them all at once.
    return snapshot


class _Builder:
    """Starts from the actors and groups that kernels report, and adds what Ray lists."""

    def __init__(
        self,
        usage: Usage,
        kernels: Sequence[AttachedKernel],
        owners: Mapping[str, tuple[CellRef | None, Owner]],
        job_cells: Mapping[str, CellRef],
        left_behind: Collection[str],
    ) -> None:
        runs = [(kernel.work, run) for kernel in kernels for run in kernel.work.runs.values()]
        self.holdings: list[Holding] = []
        self.actors = {actor.id: actor for _, run in runs for actor in run.actors}
        self.groups = {group.id: group for _, run in runs for group in run.placement_groups}
        self._usage = usage
        self._owners = owners
        self._job_cells = job_cells
        self._left_behind = left_behind
        self._works = {kernel.job_id: kernel.work for kernel in kernels}
        self._creators: dict[str, tuple[KernelWork, RunReport | None]] = {
            id_: (work, work.runs.get(run_id or 0))
            for work in self._works.values()
            for id_, run_id in work.nested_holders.items()
        }
        self._nested = set(self._creators)
        self._creators |= {made.id: (work, run) for work, run in runs for made in run.created}
        self._deployers = deployers(run for _, run in runs)
        self._work_of_run = {run.id: work for work, run in runs}
        self._with_calls = {
            g.actor_id for _, run in runs for g in run.groups if g.counts.unfinished
        }

    async def add_tasks(self, tasks: Sequence[Row]) -> None:
        async for row in yield_periodically(tasks):
            if row["type"] == "NORMAL_TASK":
                id_, cell = row["task_id"], self._job_cells.get(job_id_of(row))
                self._hold(make_holder("task", id_, row["name"], cell=cell), row, id_)

    async def add_actors(self, actors: Sequence[Row], tasks: Sequence[Row]) -> None:
        busy = {row["actor_id"] for row in tasks} | set(filter(self._may_work, self._nested))
        constructors = {r["actor_id"]: r for r in tasks if r["type"] == "ACTOR_CREATION_TASK"}
        async for row in yield_periodically(actors):
            id_, label = row["actor_id"], row["class_name"]
            form: HolderForm = "actor"
            cell = self._job_cells.get(job_id_of(row))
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

    async def add_groups(self, groups: Sequence[Row]) -> None:
        async for row in yield_periodically(groups):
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
                    holder = make_holder(
                        group.form, id_, group.label, cell=self._job_cells.get(job_id_of(row))
                    )
                    self._hold(
                        holder,
                        {
                            **row,
                            **bundle,
                            "placement_group_id": None,
                            "required_resources": bundle["unit_resources"],
                        },
                        "",
                    )

    def _may_work(self, id_: str) -> bool:
        """Whether a nested actor may have calls that Ray has yet to list."""
        work, run = self._creators[id_]
        return not run or work.is_unfinished(run)

    def _attribute(self, holder: Holder, row: Row) -> tuple[Holder, RunReport | None]:
        """Return the holder as users know it, and the run that it belongs to."""
        id_, work, run = holder.id, self._works.get(job_id_of(row)), None
        if replica := replica_of(row):
            library, name = replica
            run = self._deployers.get(name)
            cell = self._work_of_run[run.id].cell(run) if run else None
            holder = make_holder(library.kind, id_, name, library.noun, cell=cell, deletable=True)
            return holder, run
        if id_ in self._creators:
            work, run = self._creators[id_]
            holder.cell = work.cell(run)
            # One whose run is unknown may belong to a library that is at work.
            runs = [run] if run else filter(work.is_unfinished, work.runs.values())
            holder.releasable = all(not one.library or one.is_abandoned for one in runs)
        elif work and id_ in self._owners:
            # What the broker runs for a call is shown as that call.
            cell, owner = self._owners[id_]
            label, run = owner.name.removesuffix(".__init__"), work.runs.get(owner.run_id)
            holder = make_holder("task", owner.task_id, label, cell=cell, idle=holder.idle)
        else:
            holder.releasable = id_ in self._left_behind
        if run and run.library and not run.is_abandoned:
            noun = LIBRARIES[run.library].noun
            holder = make_holder(
                run.library, id_, run.label, noun, cell=holder.cell, kind=holder.kind
            )
        return holder, run

    def _hold(self, holder: Holder, row: Row, task_id: str) -> None:
        id_, owner = holder.id, self._owners.get(holder.id)
        is_preparing = bool(owner and id_ not in self._creators and not owner[1].is_running)
        holder, run = self._attribute(holder, row)
        holder.resources, bundle_index = ungrouped(row["required_resources"] or {})
        pid = row.get("worker_pid") or row.get("pid")
        self.holdings.append(
            Holding(
                holder=holder,
                id=id_,
                job_id=job_id_of(row),
                run_id=run and run.run_id,
                node_id=row["node_id"],
                node_name=self._usage.node_name(row["node_id"]),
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
    """The command that ends each named, detached actor whose kernel has gone.

    The user has no handle to these any more, and often doesn't know their generated namespace.
    """
    return {
        row["actor_id"]: f"ray.kill(ray.get_actor({row['name']!r}, {row['ray_namespace']!r}))"
        for row in rows
        if _is_left_behind(row, live_job_ids) and "actor_id" in row and row["name"]
    }


def _is_left_behind(row: Row, live_job_ids: Collection[str]) -> bool:
    is_users = not (is_helper(row.get("class_name", "")) or is_of_applications(row))
    return bool(row["is_detached"]) and is_users and job_id_of(row) not in live_job_ids


def _id_of(row: Row) -> str:
    return str(row.get("actor_id") or row["placement_group_id"])
