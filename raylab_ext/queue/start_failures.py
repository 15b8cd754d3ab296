"""Find out why workers don't start, from Ray's list of workers and from its logs.

Ray goes on trying for ever, and fails no task. A worker that dies before it has registered is not
even listed, and leaves only what it wrote to the standard error that it shares with its raylet.
"""

import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from ..clusters.dashboard import Row
from ..clusters.provider import Provider
from ..masking import mask
from ..records.errors import RayLabError
from ..records.work import Node
from ..waiting.facts import Step
from ..waiting.slow_starts import SlowStarts

_INTERVAL = 2
_MOST_LOGS = 8
_LINES = 60
_LONGEST_LINE = 200
_LONGEST_RETRY_DELAY = 70
"""Ray waits up to a minute before it retries a task that it has killed for lack of memory."""
_JUST_STARTED_MS = 3000
_MEMORY_USE = re.compile(r"was (\S+)GB (?:used )?/ (\S+)GB")
_LOG_PREFIX = re.compile(r"^\[\d{4}-.*?\] (?:\(raylet\) )?\S+:\d+: +")
_FATAL = re.compile(
    r"^[\w.]*(?:Error|Exception)\b|Fatal Python error|Check failed|Too many open files"
    r"|error while loading|Failed to start worker|: not found$|Segmentation fault"
)


class StartFailures:
    def __init__(self, provider: Provider) -> None:
        self.starts = SlowStarts()
        self._provider = provider
        self._logged: dict[tuple[str, str], tuple[str, int, float]] = {}
        """The end of each raylet's errors, with the number of workers and the time when it came."""
        self._next_reading = 0.0

    async def update(self, nodes: Sequence[Node]) -> None:
        now = time.time()
        if self.starts.needs_cause(now) and now >= self._next_reading:
            with suppress(RayLabError):
                self.starts.cause, self.starts.logged_at = await self._find_cause(nodes, now)
            self._next_reading = now + max(_INTERVAL, 10 * (time.time() - now))

    async def _find_cause(self, nodes: Sequence[Node], now: float) -> tuple[Step, float]:
        rows = (await self._provider.dashboard.list_rows("workers")).rows
        workers = [row for row in rows if row["worker_type"] == "WORKER"]
        recently = (now - _LONGEST_RETRY_DELAY) * 1000
        for row in workers:
            if row["exit_type"] == "NODE_OUT_OF_MEMORY" and row["end_time_ms"] > recently:
                use = _MEMORY_USE.search(row["exit_detail"])
                return Step(
                    "killed_for_memory", f"{use[1]} of {use[2]} GB" if use else "unknown"
                ), now
        # On a shared cluster, the other failures may be those of someone else's workers.
        if self._provider.is_shared:
            return Step("slow_worker"), now
        last_line = ""
        async for log, text in self._raylet_errors(nodes):
            if self._logged.get(log, ("",))[0] != text:
                self._logged[log] = text, len(workers), now
            # Once another worker has registered, an error no longer shows that none can.
            if (failure := failure_in(text)) and self._logged[log][1] == len(workers):
                return failure, self._logged[log][2]
            last_line = failure.detail if failure else _plain(text.rpartition("\n")[2]) or last_line
        newest = max(workers, key=lambda row: row["start_time_ms"], default=None)
        if newest and _has_crashed_at_once(newest) and newest["end_time_ms"] > recently:
            text = await self._read(node_id=newest["node_id"], pid=newest["pid"], suffix="err")
            return failure_in(text) or Step("slow_worker", last_line), now
        return Step("slow_worker", last_line), now

    async def _raylet_errors(
        self, nodes: Sequence[Node]
    ) -> AsyncIterator[tuple[tuple[str, str], str]]:
        """The nodes of one machine share a directory of logs, and number their files."""
        machines = {node.host: node.id for node in nodes if node.total.get("CPU")}
        for host, node_id in list(machines.items())[:_MOST_LOGS]:
            names = await self._provider.dashboard.log_names(node_id, "raylet*.err")
            for name in names[:_MOST_LOGS]:
                yield (host, name), await self._read(node_id=node_id, filename=name)

    async def _read(self, **query: str | int) -> str:
        return mask((await self._provider.dashboard.log(**query, lines=_LINES))[0]).strip()


def failure_in(log: str) -> Step | None:
    """Reads the last two different errors, since the second is often a result of the first."""
    errors = dict.fromkeys(
        line for line in map(_plain, log.split("\n")[::-1]) if _FATAL.search(line)
    )
    if not errors:
        return None
    detail = "; ".join(list(errors)[1::-1])
    return Step("too_many_files" if "Too many open files" in detail else "workers_die", detail)


def _plain(line: str) -> str:
    return _LOG_PREFIX.sub("", line).strip()[:_LONGEST_LINE]


def _has_crashed_at_once(worker: Row) -> bool:
    lifetime = worker["end_time_ms"] - worker["start_time_ms"]
    return bool(worker["exit_type"] == "SYSTEM_ERROR" and lifetime < _JUST_STARTED_MS)
