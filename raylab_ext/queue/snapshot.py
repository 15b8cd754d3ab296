"""Turn the State API's rows into the snapshot that the diagnosis works on."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ..clusters.dashboard import Row
from ..clusters.provider import Provider
from ..clusters.usage import Usage
from ..libraries.applications import deployers
from ..libraries.registry import LIBRARIES, is_of_applications, replica_of
from ..ray_internals.jobs import SUPERVISOR_CLASS, SUPERVISOR_PREFIX
from ..ray_internals.libraries.actors import is_helper
from ..records.concurrency import yield_periodically
from ..records.spec import creation_task_id
from ..records.wire import CellRef, Holder, HolderForm
from ..records.work import (
    LOADED_CLASS,
    Actor,
    Amounts,
    ApplicationReading,
    Demand,
    Holding,
    Node,
    Owner,
    PlacementGroup,
    RunReport,
    ungrouped,
)
from ..tasks.service.drivers import AttachedKernel, Program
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
    programs: Iterable[Program],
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
    runs = (run for program in programs for run in program.work.runs.values())
    builder.actors |= {actor.id: actor for run in runs for actor in run.nested.actors}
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


def with_new_tasks(
    snapshot: ClusterSnapshot, kernels: Sequence[AttachedKernel], usage: Usage
) -> ClusterSnapshot:
    """Add the running tasks that Ray did not list, and drop those of them that have ended."""
    known = snapshot.holdings_by_id
    unlisted = {
        task.id: (kernel, run, task)
        for kernel in kernels
        if not kernel.work.is_silent
        for run in kernel.work.runs.values()
        for task in run.running
        if not task.actor_id and (task.id not in known or known[task.id].is_new)
    }
    if unlisted.keys() == {holding.id for holding in snapshot.holdings if holding.is_new}:
        return snapshot
    usage.refresh_assignments()
    holdings = [h for h in snapshot.holdings if not h.is_new or h.id in unlisted]
    for kernel, run, task in (unlisted[id_] for id_ in unlisted if id_ not in known):
        holder = _as_managed(
            make_holder("task", task.id, task.name, cell=kernel.work.cell(run)), run
        )
        holder.resources = task.resources
        holding = _holding(usage, holder, task.id, task.node_id, task.pid)
        holding.job_id, holding.run_id, holding.is_new = kernel.job_id, run.run_id, True
        holding.placement_group, holding.bundle_index = task.placement_group, task.bundle_index
        holdings.append(holding)
    return snapshot.with_holdings(holdings)


def _holding(
    usage: Usage, holder: Holder, task_id: str, node_id: str | None, pid: int | None
) -> Holding:
    return Holding(
        holder=holder,
        id=holder.id,
        node_id=node_id,
        node_name=usage.node_name(node_id),
        pid=pid,
        gpus=usage.gpu_labels(task_id, node_id, pid),
        slots=usage.slots(task_id),
        is_frozen=usage.is_frozen(pid),
    )


def _as_managed(holder: Holder, run: RunReport | None) -> Holder:
    """What a library holds is shown as its workload."""
    if not (run and run.library) or run.is_abandoned:
        return holder
    noun = LIBRARIES[run.library].noun
    return make_holder(run.library, holder.id, run.label, noun, cell=holder.cell, kind=holder.kind)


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
        created = [
            (work, run, m) for work, run in runs for m in [*run.created, *run.nested.created]
        ]
        self.actors = {made.id: made for *_, made in created if isinstance(made, Actor)}
        self.groups = {made.id: made for *_, made in created if isinstance(made, PlacementGroup)}
        self._usage = usage
        self._owners = owners
        self._job_cells = job_cells
        self._left_behind = left_behind
        self._works = {kernel.job_id: kernel.work for kernel in kernels}
        self._creators = {made.id: (work, run) for work, run, made in created}
        self._busy = {task.actor_id for _, run in runs for task in run.running}
        # Calls that no probe tells of, such as a library's, may be ahead of Ray's list.
        self._busy |= {a.id for _, run in runs if run.is_unfinished for a in run.nested.actors}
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
        busy = {row["actor_id"] for row in tasks} | self._busy
        constructors = {r["actor_id"]: r for r in tasks if r["type"] == "ACTOR_CREATION_TASK"}
        async for row in yield_periodically(actors):
            id_, label = row["actor_id"], row["class_name"]
            form: HolderForm = "actor"
            cell = self._job_cells.get(job_id_of(row))
            if label == SUPERVISOR_CLASS:  # It holds its job's GPUs, and is its process's parent.
                form, label = "job", row["name"].removeprefix(SUPERVISOR_PREFIX)
                cell = self._job_cells.get(label)
            elif label == LOADED_CLASS:
                self._add_loaded_worker(row, is_busy=id_ in busy)
                continue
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

    def _add_loaded_worker(self, row: Row, *, is_busy: bool) -> None:
        """Only a kernel knows the name and the state of its own."""
        id_, known = row["actor_id"], self.actors.get(row["actor_id"])
        if row["state"] == "ALIVE" and (known or job_id_of(row) not in self._works):
            idle = known.loaded == "idle" if known else not is_busy
            holder = make_holder("loaded", id_, known.name if known else "", idle=idle)
            holder.loading = bool(known and known.loaded == "loading")
            holder.cell = self._job_cells.get(job_id_of(row))
            if known:
                self.actors[id_] = known.model_copy(update={"is_busy": not idle})
            self._hold(holder, row, creation_task_id(id_))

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
                facts = self._of_ranks(id_) if group.form == "ranks" else {}
                for bundle in row["bundles"]:
                    cell = self._job_cells.get(job_id_of(row))
                    holder = make_holder(group.form, id_, group.label, cell=cell, **facts)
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

    def _of_ranks(self, group_id: str) -> dict[str, Any]:
        ranks = [holding for holding in self.holdings if holding.placement_group == group_id]
        gpus = sorted({gpu for rank in ranks for gpu in rank.gpus}, key=lambda g: (len(g), g))
        return {"idle": all(rank.holder.idle for rank in ranks), "gpus": gpus}

    def _attribute(self, holder: Holder, row: Row) -> tuple[Holder, RunReport | None]:
        """Return the holder as users know it, and the run that it belongs to."""
        id_, work = holder.id, self._works.get(job_id_of(row))
        run: RunReport | None = None
        if replica := replica_of(row):
            library, name = replica
            run = self._deployers.get(name)
            cell = self._work_of_run[run.id].cell(run) if run else None
            holder = make_holder(library.kind, id_, name, library.noun, cell=cell, deletable=True)
            return holder, run
        if id_ in self._creators:
            work, run = self._creators[id_]
            holder.cell, holder.releasable = work.cell(run), not run.library or run.is_abandoned
            holder.releasable &= holder.idle or holder.form != "loaded"
        elif work and id_ in self._owners:
            # What the broker runs for a call is shown as that call.
            cell, owner = self._owners[id_]
            label, run = owner.name.removesuffix(".__init__"), work.runs.get(owner.run_id)
            holder = make_holder("task", owner.task_id, label, cell=cell, idle=holder.idle)
        elif work and holder.kind != "task" and not is_of_applications(row):
            # Its run is unknown, so it may belong to a library that is at work.
            holder.cell = work.cell(None)
            holder.releasable = not any(r.library and r.is_unfinished for r in work.runs.values())
        else:
            holder.releasable = id_ in self._left_behind
        return _as_managed(holder, run), run

    def _hold(self, holder: Holder, row: Row, task_id: str) -> None:
        id_, owner = holder.id, self._owners.get(holder.id)
        is_preparing = bool(owner and id_ not in self._creators and not owner[1].is_running)
        holder, run = self._attribute(holder, row)
        holder.resources, bundle_index = ungrouped(row["required_resources"] or {})
        pid = row.get("worker_pid") or row.get("pid")
        holding = _holding(self._usage, holder, task_id, row["node_id"], pid)
        holding.id, holding.job_id, holding.run_id = (
            id_,
            job_id_of(row),
            run.run_id if run else None,
        )
        holding.placement_group, holding.bundle_index = row.get("placement_group_id"), bundle_index
        holding.is_preparing = is_preparing
        self.holdings.append(holding)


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
