"""From killing or freezing a process to the queue that says so."""

import signal
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import psutil

from tests.support.server import PARTS, Server
from tests.support.waiting import until

from .common import Row, panel

_WORK = """%ray_init cpu --restart
import os, time, ray
ref = ray.remote(max_retries=0)(lambda: time.sleep(600)).remote()"""
_SIGNALS = {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP}


def _tells(cell: dict[str, Any]) -> bool:
    return bool(cell["lost"] or cell["partial"] or cell["counts"]["failed"])


def _delay(server: Server, part: str, how: str) -> float:
    with server.kernel() as kernel:
        work = kernel.run(_WORK)
        work.until_counts(running=1)
        if part == "kernel":
            process = psutil.Process(kernel.value("os.getpid()"))
        elif part == "worker":
            process = psutil.Process(until(lambda: work.detail("tasks")["tasks"][0]["pid"]))
        else:
            process = server.part(part)
        time.sleep(3)  # The poller slows down.
        began = time.perf_counter()
        process.send_signal(_SIGNALS[how])
        until(lambda: _tells(work.cell) and (part not in PARTS or server.cluster["error"]))
        delay = time.perf_counter() - began
        if how == "frozen":
            process.resume()
    return delay


def measure(directory: Path) -> Iterator[Row]:
    with Server(directory) as server, panel(server):
        faults = product(["worker", "kernel", *PARTS], _SIGNALS)
        delays = {f"a {how} {part}": _delay(server, part, how) for part, how in faults}
    slowest = max(delays, key=delays.__getitem__)
    yield Row(
        f"Until a fault is told: the slowest of {len(delays)}, {slowest}", "s", delays[slowest]
    )
