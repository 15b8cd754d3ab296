"""The one poller of a cluster. It runs only while someone watches."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ..clusters.dashboard import Row
from ..clusters.lifetime import ManagedCluster
from ..model.cells import build_cells
from ..model.diagnosis import ClusterSnapshot
from ..model.errors import RayLabError, to_problem
from ..model.wire import CellRef, Problem
from ..model.work import Node, Owner
from ..service.jobs import Jobs
from .kernel import AttachedKernel
from .nested_actors import NestedActors
from .nested_tasks import NestedTasks
from .running_tasks import RunningTasks
from .snapshot import build_snapshot


class _Pace(NamedTuple):
    """Seconds between polls: while things change, while work goes on unchanged, and with none."""

    busy: float
    steady: float
    idle: float
    settle: float
    """Seconds to go on polling after the last activity, since Ray's events lag."""


_LOCAL, _SHARED = _Pace(0.15, 1, 2, 1), _Pace(1, 2, 5, 3)
_LONGEST_REST = 5
_OVERDUE = 7
"""Seconds after which a poll that is still out is said to be late."""
_FIRST_ANSWER = 60
"""The same while the dashboard is still starting."""
_WAIT = "It may be overloaded. If this lasts, restart the cluster."
_UNREGISTERED = 3
"""Seconds after which an actor or placement group that Ray never listed is taken for gone."""


class Poller:
    def __init__(
        self,
        cluster: ManagedCluster,
        members: Callable[[], Sequence[AttachedKernel]],
        jobs: Jobs,
        on_change: Callable[[], None],
        log: logging.Logger,
    ) -> None:
        self.cluster = cluster
        self.snapshot = ClusterSnapshot(cluster.nodes, addable=cluster.addable)
        self.problem: Problem | None = None
        self._pace = _SHARED if cluster.record.existing else _LOCAL
        self._jobs = jobs
        self._running = RunningTasks(cluster.dashboard)
        self._has_answered = False
        self._members = members
        self._on_change = on_change
        self._log = log
        self._lineages: dict[AttachedKernel, NestedTasks] = {}
        self._offspring: dict[AttachedKernel, NestedActors] = {}
        self._expiry: dict[str, float] = {}
        self._active_at: float | None = time.monotonic()
        self._activity = asyncio.Event()
        self._lock = asyncio.Lock()
        self._polled_at = self._next_scan = self._changed_at = 0.0

    def note_activity(self) -> None:
        self._active_at = self._changed_at = time.monotonic()
        self._activity.set()

    def lineage(self, member: AttachedKernel) -> NestedTasks:
        if member not in self._lineages:
            self._lineages[member] = NestedTasks(member, self.cluster.dashboard)
        return self._lineages[member]

    async def run(self) -> None:
        while True:
            began, was_starting = time.monotonic(), not self._has_answered
            self._activity.clear()
            await self.refresh()
            if was_starting or any(member.work.is_silent for member in self._members()):
                began = time.monotonic()  # That wait says nothing of Ray's load.
            await self._rest(time.monotonic() - began)

    async def _rest(self, cost: float) -> None:
        """A poll's cost grows with the number of tasks, and Ray keeps most of the time."""
        pace = self._pace
        is_flood = any(member.is_flooding for member in self._members())
        pause = min(_LONGEST_REST, max(pace.steady if is_flood else pace.busy, 4 * cost))
        await asyncio.sleep(pause)
        if not self._expects_change():
            longest = pace.idle if self._active_at is None else pace.steady
            with suppress(TimeoutError):
                await asyncio.wait_for(self._activity.wait(), longest - pause)

    def _expects_change(self) -> bool:
        """A task starts soon after another is submitted or ends, or once its worker is up."""
        if time.monotonic() - self._changed_at < self._pace.settle:
            return True
        cells = build_cells(
            [m.work for m in self._members() if m.work.unfinished], self.snapshot, None
        )
        reasons = {waiting.reason for cell in cells for waiting in cell.waiting}
        return "starting" in reasons or (
            "actor" in reasons and any(a.state != "alive" for a in self.snapshot.actors.values())
        )

    async def refresh(self) -> None:
        """Poll, unless a poll that began since this call serves as well."""
        asked_at = time.monotonic()
        async with self._lock:
            if self._polled_at > asked_at:
                return
            self._polled_at = time.monotonic()
            late = RayLabError("dashboard_unavailable", "Ray is slow to answer.", _WAIT)
            timeout = _OVERDUE if self._has_answered else _FIRST_ANSWER
            alarm = asyncio.get_running_loop().call_later(timeout, self._conclude, late)
            try:
                await self._poll()
                self._has_answered = True
                self._conclude(None)
            except RayLabError as error:
                self._conclude(error)
            except Exception as error:  # noqa: BLE001 - shown in the strips; polling goes on
                if not self.problem:
                    self._log.warning("Polling Ray failed", exc_info=True)
                self._conclude(
                    RayLabError("internal", f"RayLab can't read Ray's state: {error!r}.")
                )
            finally:
                alarm.cancel()

    def _conclude(self, error: RayLabError | None) -> None:
        self.problem = to_problem(error) if error else None
        self._on_change()

    async def _poll(self) -> None:
        nodes = await self.cluster.read_nodes()
        members = [member for member in self._members() if member.job_id]
        self._lineages = {m: lineage for m, lineage in self._lineages.items() if m in members}
        # Reading the nodes is nearly free, and shows work that no kernel reports, such as a job's.
        if _reservations(nodes) != _reservations(self.snapshot.nodes):
            self.note_activity()
        elif any(member.work.unfinished for member in members):
            self._active_at = time.monotonic()
        self.snapshot = replace(self.snapshot, nodes=nodes)
        await self.cluster.usage.sample()
        if (active_at := self._active_at) is None:
            # An idle actor may have ended, and a shared cluster's nodes don't show others' work.
            is_shared = self.cluster.record.existing
            if is_shared or any(run.actors for m in members for run in m.work.runs.values()):
                await self._survey(nodes, members, with_tasks=is_shared)
            await self._jobs.poll()
            return
        is_last = time.monotonic() - active_at > self._pace.settle
        await self._survey(nodes, members, with_tasks=True)
        self._on_change()
        await self._jobs.poll()
        await self._scan([m for m in members if not m.work.is_silent], is_last)
        if is_last and self._active_at == active_at:
            self._active_at = None

    async def _scan(self, members: list[AttachedKernel], is_last: bool) -> None:
        """Notebooks take turns, so more of them cost no more, and at most a tenth of the time."""
        began = time.monotonic()
        if not (is_last or began >= self._next_scan):
            return
        # One whose work ended before its last scan has nothing new.
        due = [
            self.lineage(member)
            for member in members
            if is_last or not member.is_flooding
            if member.work.unfinished
            or member.reported_at + self._pace.settle > self.lineage(member).scanned_at
            or any(run.actors for run in member.work.runs.values())
        ]
        due.sort(key=lambda lineage: lineage.scanned_at)
        for lineage in due if is_last else due[:1]:
            with suppress(RayLabError):  # The kernel may be gone. The others go on.
                await lineage.scan(is_settled=is_last)
        self._next_scan = began + max(1, 10 * (time.monotonic() - began))

    async def _survey(
        self, nodes: list[Node], members: list[AttachedKernel], *, with_tasks: bool
    ) -> None:
        dashboard = self.cluster.dashboard
        actors, groups = await asyncio.gather(
            dashboard.rows("actors", state="!DEAD"),
            dashboard.rows("placement_groups", state="!REMOVED"),
        )
        tasks = await self._running.read(members) if with_tasks else []
        listed = {row["actor_id"] for row in actors} | {r["placement_group_id"] for r in groups}
        gone = self._gone(members, listed)
        others = {
            row[key]: row.get("job_id") or row["creator_job_id"]
            for rows, key in ((actors, "actor_id"), (groups, "placement_group_id"))
            for row in rows
        }
        origins: dict[str, tuple[CellRef | None, Owner] | None] = {}
        for found in await asyncio.gather(
            *(self._observe(m, tasks, others, gone) for m in members)
        ):
            origins.update(found)
        # Ray goes on listing a task for a moment after its kernel saw it end.
        tasks = [row for row in tasks if origins.get(row["task_id"], True)]
        known = {
            *origins,
            *(x.id for m in members for r in m.work.runs.values() for x in r.created),
        }
        self._offspring = {
            member: self._offspring.get(member)
            or NestedActors(member, self.lineage(member), dashboard)
            for member in members
        }
        for offspring in self._offspring.values():
            await offspring.update(
                [row for row in actors if row["actor_id"] not in known],
                [row for row in groups if row["placement_group_id"] not in known],
            )
        self.cluster.usage.refresh_assignments()
        self.snapshot = build_snapshot(
            nodes,
            members,
            tasks=tasks,
            actors=actors,
            groups=groups,
            origins={id_: origin for id_, origin in origins.items() if origin},
            offspring=list(self._offspring.values()),
            usage=self.cluster.usage,
            addable=self.cluster.addable,
            is_shared=self.cluster.record.existing,
        )

    async def _observe(
        self, member: AttachedKernel, tasks: list[Row], others: dict[str, str], gone: list[str]
    ) -> dict[str, tuple[CellRef | None, Owner] | None]:
        """Tell a kernel what runs, and learn each thing's origin, or None if it has ended."""
        rows = [row for row in tasks if row["job_id"] == member.job_id]
        lineage = self.lineage(member)
        nested = [row for row in rows if lineage.is_nested(row)]
        try:
            known = await member.ask(
                "observe",
                running=[row["task_id"] for row in rows],
                others=[id_ for id_, job_id in others.items() if job_id == member.job_id],
                gone=gone,
                timeout=2,
            )
            member.work.is_silent = False
            runs = await lineage.runs_of(nested)
        except RayLabError as error:
            member.work.is_silent = error.code == "kernel_busy"
            return {}
        owners = {id_: owner and Owner.model_validate(owner) for id_, owner in known.items()}
        for row in nested:
            if (run_id := runs[row["task_id"]]) is not None:
                id_ = row["task_id"]
                owners[id_] = Owner(run_id=run_id, task_id=id_, name=row["name"], is_running=True)
        return {id_: (member.cell(o.run_id), o) if o else None for id_, o in owners.items()}

    def _gone(self, members: list[AttachedKernel], listed: set[str]) -> list[str]:
        now = time.monotonic()
        self._expiry = {
            created.id: now
            if created.id in listed
            else self._expiry.get(created.id, now + _UNREGISTERED)
            for member in members
            for run in member.work.runs.values()
            for created in run.created
        }
        return [id_ for id_, expiry in self._expiry.items() if expiry < now]


def _reservations(nodes: Sequence[Node]) -> list[object]:
    return [{k: v for k, v in node.free.items() if k != "object_store_memory"} for node in nodes]
