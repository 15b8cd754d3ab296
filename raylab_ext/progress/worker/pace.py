"""In a rank's process, sample how many of its group's barriers it has reached.

`progress/stuck_ranks.py` compares the samples of all ranks. The user's code is only looked at.
"""

import json
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ...ray_internals.log_monitor import ACTOR_MARKER
from .reporter import process_reporter

LOST_PEER = re.compile(
    r"Connection (closed|reset)|Broken pipe|remote process exited|gloo/transport"
    r"|that another rank never entered"
)
"""Matches the errors that usually follow from another rank's failure."""
_INTERVAL = 1
_SETTLED_AFTER = 4
"""After this many seconds without a change, a rank finds out whether it is blocked."""

Barrier = tuple[str, int, bool]
"""A name, how often this rank has reached it, and whether it is there now.

The name of a barrier for all ranks begins with `all:`.
"""


class PaceSampler:
    """Publishes a sample whenever it differs from the previous one, at most once a second."""

    def __init__(
        self, publish: Callable[[Any], None], barriers: Callable[[], list[Barrier]] = list
    ) -> None:
        self._publish, self._own_barriers = publish, barriers
        self._reporter = process_reporter()
        self._earlier_reports = self._reporter.calls
        self._sample: dict[str, Any] = {}
        self._changed_at = 0.0
        self._gloo_groups: list[str] | None = None
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="raylab-pace", daemon=True).start()

    def stop(self) -> None:
        with self._lock, suppress(Exception):
            self._stopped.set()
            if self._sample:
                self._publish({**self._read()[0], "is_settled": True})

    def _run(self) -> None:
        while not self._stopped.wait(_INTERVAL):
            with self._lock, suppress(Exception):
                if not self._stopped.is_set():
                    self._take_sample()

    def _take_sample(self) -> None:
        sample, blocked = self._read()
        if any(self._sample.get(key) != value for key, value in sample.items()):
            self._changed_at, self._gloo_groups = time.monotonic(), None
        elif time.monotonic() - self._changed_at >= _SETTLED_AFTER:
            if unfinished_gloo_work():
                if self._gloo_groups is None:
                    self._gloo_groups = _unfinished_gloo_groups()
                blocked += self._gloo_groups
            sample |= {"is_settled": True, "blocked": sorted(set(blocked))}
        if sample != self._sample:
            self._publish(sample)
            self._sample = sample

    def _read(self) -> tuple[dict[str, Any], list[str]]:
        barriers = [*self._own_barriers(), _initialization()]
        groups = list(_process_groups())
        sample = {
            "reports": self._reporter.calls - self._earlier_reports,
            "counts": {name: count for name, count, _ in [*barriers, *groups]},
            "exact": [name for name, _, is_exact in groups if is_exact],
        }
        return sample, [name for name, _, is_there in barriers if is_there]


def is_running(function: str, file: str) -> bool:
    """Whether any thread is inside a function of this name, in a file whose path ends so."""
    return any(
        frame.f_code.co_name == function and frame.f_code.co_filename.endswith(file)
        for innermost in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(innermost)
    )


def name_output(name: str) -> None:
    """Have Ray put this name before each line that this process prints from now on."""
    marker = f"{ACTOR_MARKER}{' '.join(name.split())}\n"
    for stream, descriptor in ((sys.stdout, 1), (sys.stderr, 2)):
        with suppress(Exception):
            stream.flush()
            os.write(descriptor, marker.encode())


def torch_world() -> Any:
    return getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)


def _initialization() -> Barrier:
    is_there = is_running("init_process_group", "distributed_c10d.py")
    return "all:init", int(is_there or bool(getattr(torch_world(), "default_pg", None))), is_there


def _process_groups() -> Iterator[tuple[str, int, bool]]:
    """Yield each of torch's groups, its sequence number, and whether that counts only collectives.

    gloo also counts messages between two ranks, so ranks that are level can differ in its number.
    """
    for group in list(getattr(torch_world(), "pg_names", ())):
        with suppress(Exception):  # Other back ends have no such number.
            number = group._get_sequence_number_for_group()
            yield _group_name(group.group_name), number, group._get_backend_name() == "nccl"


def _group_name(name: str) -> str:
    return "all:world" if name == torch_world().default_pg.group_name else f"group:{name}"


def _flight_record(*, with_collectives: bool) -> Any:
    """What torch's flight recorder has for gloo. With the collectives, this can take 0.1 s."""
    with suppress(Exception):
        dump = sys.modules["torch"]._C._distributed_c10d._dump_fr_trace_json
        return json.loads(dump(with_collectives, True))
    return {}


def unfinished_gloo_work() -> set[object]:
    """An id of the latest collective of each of gloo's groups, unless it has finished."""
    statuses = _flight_record(with_collectives=False).get("pg_status", {})
    return {
        (group, status["last_enqueued_collective"])
        for group, status in statuses.items()
        if int(status["last_enqueued_collective"]) > int(status["last_completed_collective"])
    }


def _unfinished_gloo_groups() -> list[str]:
    entries = _flight_record(with_collectives=True).get("entries", [])
    return [_group_name(entry["process_group"][0]) for entry in entries if not entry["retired"]]
