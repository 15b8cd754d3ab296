"""Tasks whose owner, the worker or actor that submitted them, has died.

Ray drops such a task. Only the owner would report that, so the task stays listed as unfinished.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from cachetools import LRUCache

from ...clusters.dashboard import Dashboard, Row
from ...records.work import actor_created_by

_REMEMBERED = 50_000
_PARENTS_PER_SCAN = 50
_CHECKING_SHARE = 0.02
"""Listing the owners may take this share of the time."""
_LONGEST_GAP = 30


class Orphans:
    """Those of one job."""

    def __init__(self, job_id: str, dashboard: Dashboard) -> None:
        self.task_ids: set[str] = set()
        self._job_id = job_id
        self._dashboard = dashboard
        self._workers: set[str] = set()
        """The workers that may own an unfinished task."""
        self._actors: set[str] = set()
        """The same for actors. Ray lists no worker for a constructor, which may be a parent."""
        self._dead = LRUCache[str, bool](_REMEMBERED)
        self._owners = LRUCache[str, str | None](_REMEMBERED)
        self._next_check = 0.0

    async def check_owners(self) -> None:
        """Call this before listing tasks, so that the list has all that a dead owner reported."""
        began, workers, actors = time.monotonic(), self._workers, self._actors
        if began < self._next_check:
            return
        list_rows = partial(self._dashboard.list_rows, detail=False)
        if workers and (listing := await list_rows("workers", is_alive="True")).is_complete:
            # The workers of a lost node stay listed as alive.
            lost = {row["node_id"] for row in (await list_rows("nodes", state="DEAD")).rows}
            alive = {row["worker_id"] for row in listing.rows if row["node_id"] not in lost}
            self._dead.update(dict.fromkeys(workers - alive, True))
        if actors and (listing := await list_rows("actors", state="!DEAD")).is_complete:
            alive = {row["actor_id"] for row in listing.rows}
            self._dead.update(dict.fromkeys(actors - alive, True))
        self._next_check = began + min(_LONGEST_GAP, (time.monotonic() - began) / _CHECKING_SHARE)

    async def find(self, unfinished: Sequence[Row], attempts: Sequence[Row]) -> None:
        """Set `task_ids` to the orphans among `unfinished`, whose parents are among `attempts`."""
        actors = {
            row["parent_task_id"]: actor_created_by(row["parent_task_id"]) for row in unfinished
        }
        workers = defaultdict(set)
        for row in attempts:
            if row["task_id"] in actors and row["worker_id"]:
                workers[row["task_id"]].add(row["worker_id"])
        self._actors = {id_ for id_ in actors.values() if id_ and id_ not in self._dead}
        self._workers = {id_ for ids in workers.values() for id_ in ids if id_ not in self._dead}
        suspects = [row for row in unfinished if workers[row["parent_task_id"]] - self._workers]
        await self._find_owners([row for row in suspects if row["task_id"] not in self._owners])
        self.task_ids = {
            row["task_id"]
            for row in unfinished
            if (actors[row["parent_task_id"]] or self._owners.get(row["task_id"])) in self._dead
        }

    async def _find_owners(self, rows: Sequence[Row]) -> None:
        """A parent may have been retried. The owner ran its last attempt before the submission."""
        starts = {}
        for parent_id in list({row["parent_task_id"] for row in rows})[:_PARENTS_PER_SCAN]:
            attempts = (await self._dashboard.list_rows("tasks", task_id=parent_id)).rows
            starts[parent_id] = [row for row in attempts if row["start_time_ms"]]
        for state in {row["state"] for row in rows}:
            listing = await self._dashboard.list_rows("tasks", job_id=self._job_id, state=state)
            for row in listing.rows:
                if row["parent_task_id"] in starts:
                    self._owners[row["task_id"]] = _submitter(row, starts[row["parent_task_id"]])


def _submitter(task: Row, attempts: Sequence[Row]) -> str | None:
    earlier = [row for row in attempts if row["start_time_ms"] <= (task["creation_time_ms"] or 0)]
    return max(earlier, key=lambda row: row["attempt_number"])["worker_id"] if earlier else None
