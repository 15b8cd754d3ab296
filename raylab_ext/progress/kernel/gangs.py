"""Describe the ranks of each run's latest `distributed` call."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...records.work import PartReport
from ...tasks.broker_tasks import Rank
from ...tasks.runs import Run
from ...tasks.table import Table
from ..stuck_ranks import Pace, Peers
from .run_progress import RunProgress, TaskReport

_KEPT_FOR = 10
"""A call that has ended is described for this many seconds more, as its last reports arrive."""


@dataclass
class _Gang:
    call_id: str
    ranks: list[Rank]
    peers: Peers = field(default_factory=lambda: Peers(time.time()))
    ended_at: float | None = None

    @property
    def is_running(self) -> bool:
        return any(rank.state == "running" for rank in self.ranks)


class GangViews:
    """Use this only inside `Tracker.open`."""

    def __init__(self) -> None:
        self._gangs: dict[Run, dict[str, _Gang]] = {}

    def note_pace(self, table: Table, task_id: str, pace: Pace) -> None:
        self._add_started(table)
        call_id, number = table.broker_tasks.call(task_id), table.broker_tasks.rank_of(task_id)
        for gangs in self._gangs.values():
            gang = gangs.get(call_id)
            if gang and number is not None and gang.ranks[number].task_id == task_id:
                gang.peers.update(number, pace, time.time())

    def refresh(self, table: Table, progress: Mapping[Run, RunProgress]) -> None:
        """Set `ranks` on each run, from its latest running call, or else its latest."""
        self._add_started(table)
        now = time.time()
        for run, gangs in list(self._gangs.items()):
            running = {call_id: gang for call_id, gang in gangs.items() if gang.is_running}
            shown = next(reversed((running or gangs).values()))
            self._gangs[run] = running or {shown.call_id: shown}
            reports, call_id = progress.get(run), shown.call_id
            parts = [
                _part(rank, reports.of_rank(call_id, rank.number) if reports else None)
                for rank in shown.ranks
            ]
            shown.peers.mark(parts, now)
            if parts != run.ranks:
                run.ranks = parts
                table.note_change(run)
            if not running:
                shown.ended_at = shown.ended_at or now
                if now - shown.ended_at > _KEPT_FOR:
                    del self._gangs[run]

    def _add_started(self, table: Table) -> None:
        while table.broker_tasks.started:
            call_id, ranks = table.broker_tasks.started.popleft()
            if run := table.run_of(call_id):
                gangs = self._gangs.setdefault(run, {})
                gangs.pop(call_id, None)
                gangs[call_id] = _Gang(call_id, ranks)


def _part(rank: Rank, report: TaskReport | None) -> PartReport:
    return PartReport(
        name=f"rank {rank.number}",
        rank=rank.number,
        state=rank.state,
        task_id=rank.task_id,
        actor_ids=[rank.actor_id] if rank.actor_id else [],
        error=rank.failure.cause if rank.failure else None,
        traceback=rank.failure.traceback if rank.failure else None,
        **(report.model_dump(include={"done", "total", "metrics"}) if report else {}),
    )
