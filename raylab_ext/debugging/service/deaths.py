"""Tell apart the tasks whose workers died, all of which Ray reports with one error."""

import re
import signal
import time
from contextlib import suppress

from cachetools import LRUCache

from ...clusters.dashboard import Dashboard, Row
from ...failures import wording
from ...failures.causes import Failure
from ...failures.tracebacks import parse_crash
from ...failures.wording import Death
from ...masking import mask
from ...records.errors import RayLabError
from ...records.spec import creation_task_id
from ...records.wire import ErrorGroup, ErrorMessage, Frame
from ...workers.exits import EXITS_LOG

_ACTOR_DIED = Failure("ACTOR_DIED", "").cause
_DEATHS = {Failure("WORKER_DIED", "").cause, _ACTOR_DIED}
_EXAMINED = 10
"""How many of a group's tasks are looked up, each with several requests."""
_REMEMBERED = 500
_LONGEST_DETAIL = 300
_CRASH_LINES, _EXIT_LINES = 300, 10_000
_SETTLING_TIME = 2
"""A process's exit status is logged a moment after Ray has seen its connection close."""
_SYSTEM_EXIT = re.compile(r"Worker exits with an exit code (.{1,80}?)\.(?: |$)")
_VANISHED = re.compile(r"RPC error|connection error", re.IGNORECASE)


class Deaths:
    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard
        self._known = LRUCache[str, tuple[Death, list[Frame]]](_REMEMBERED)

    async def split(self, group: ErrorGroup) -> list[ErrorGroup]:
        """Returns a group for each way in which the workers died. Other groups stay as they are."""
        examined = group.tasks[:_EXAMINED]
        if group.cause not in _DEATHS or not examined:
            return [group]
        with suppress(RayLabError):
            await self._examine([id_ for id_ in examined if id_ not in self._known])
        by_death: dict[Death, list[str]] = {}
        for id_ in filter(self._known.__contains__, examined):
            by_death.setdefault(self._known[id_][0], []).append(id_)
        parts = [self._explained(group, ids) for ids in by_death.values()]
        explained = {id_ for ids in by_death.values() for id_ in ids}
        if len(explained) == group.count:
            return parts
        if len(parts) > 1 and (rest := [id_ for id_ in group.tasks if id_ not in explained]):
            return [*parts, _part_of(group, rest, group.count - len(explained), group.cause)]
        if parts and parts[0].task_id == group.task_id:
            group.hint = f"Of the first: {parts[0].cause}. {parts[0].hint}"
            group.frames = parts[0].frames
        return [group]

    async def of_actor(self, actor_id: str) -> str:
        """Returns sentences on how its process ended, or nothing if Ray has yet to list that."""
        # An actor that has died young may have told Ray of none of its tasks.
        actors = (await self._dashboard.list_rows("actors", actor_id=actor_id)).rows
        places = [(actor["node_id"], actor["pid"]) for actor in actors]
        for worker in await self._dead_workers():
            if (worker["node_id"], worker["pid"]) in places and (
                found := await self._settled(worker)
            ):
                cause, hint = wording.death_cause(found[0])
                return f"{cause and f'{cause}. '}{hint}".strip()
        return ""

    def _explained(self, group: ErrorGroup, ids: list[str]) -> ErrorGroup:
        death, frames = self._known[ids[0]]
        cause, hint = wording.death_cause(death)
        part = _part_of(group, ids, len(ids), cause or group.cause)
        part.frames = [frame.model_copy() for frame in frames]
        is_actor = group.cause == _ACTOR_DIED
        part.hint = f"{hint} {group.hint}".strip() if is_actor or not hint else hint
        return part

    async def _examine(self, task_ids: list[str]) -> None:
        if not task_ids:
            return
        workers = {worker["worker_id"]: worker for worker in await self._dead_workers()}
        for id_ in task_ids:
            row = await self._dashboard.task(id_)
            if row and row["actor_id"] and not row["worker_id"]:  # The call had yet to start.
                row = await self._dashboard.task(creation_task_id(row["actor_id"]))
            # Ray may have yet to list the task or its worker's death.
            worker = workers.get(row["worker_id"]) if row else None
            if worker and (found := await self._settled(worker)):
                self._known[id_] = found

    async def _dead_workers(self) -> list[Row]:
        return (await self._dashboard.list_rows("workers", is_alive="False")).rows

    async def _settled(self, worker: Row) -> tuple[Death, list[Frame]] | None:
        death, frames = await self._death_of(worker)
        is_settled = time.time() > worker["end_time_ms"] / 1000 + _SETTLING_TIME
        return (death, frames) if is_settled or death.kind != "unknown" else None

    async def _death_of(self, worker: Row) -> tuple[Death, list[Frame]]:
        detail = worker["exit_detail"] or ""
        if "receives a SIGTERM" in detail:
            return Death("signal", "SIGTERM"), []
        if match := _SYSTEM_EXIT.search(mask(detail)):
            return Death("sys_exit", match[1] if match[1].isdigit() else repr(match[1])), []
        if not _VANISHED.search(detail):  # Ray has ended it, so the signal would mislead.
            return Death("by_ray", mask(detail).partition("\n")[0][:_LONGEST_DETAIL]), []
        log = await self._read(worker, f"worker-{worker['worker_id']}*.err", _CRASH_LINES)
        if crash := parse_crash(log):
            return Death("crash", crash[0]), crash[1]
        exits = await self._read(worker, EXITS_LOG, _EXIT_LINES)
        if not (codes := re.findall(rf"^{worker['pid']} (-?\d+)$", exits, re.MULTILINE)):
            return Death("unknown"), []
        code = int(codes[-1])
        return Death("exit", str(code)) if code >= 0 else Death("signal", _signal_name(-code)), []

    async def _read(self, worker: Row, pattern: str, lines: int) -> str:
        node_id = worker["node_id"]
        for name in await self._dashboard.log_names(node_id, pattern):
            return mask((await self._dashboard.log(node_id=node_id, filename=name, lines=lines))[0])
        return ""


def _part_of(group: ErrorGroup, ids: list[str], count: int, cause: str) -> ErrorGroup:
    tasks = [task for message in group.messages for task in message.tasks if task.id in ids]
    messages = [ErrorMessage(text=cause, count=count, tasks=tasks)]
    position = group.position if ids[0] == group.task_id else None
    changes = {"cause": cause, "count": count, "tasks": ids, "messages": messages}
    return group.model_copy(update={**changes, "task_id": ids[0], "position": position})


def _signal_name(number: int) -> str:
    with suppress(ValueError):
        return signal.Signals(number).name
    return f"signal {number}"
