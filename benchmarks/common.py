"""What the benchmarks share."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil
import websocket

from tests.support.server import Server

MB = 2**20
ANY_GPUS = ("env", "--unset=CUDA_VISIBLE_DEVICES")  # Ray then accepts GPUs that don't exist.
STOCK_RAY = {"RayLab": {"serve_ray_init": False}}
"""The config of a server whose kernels run Ray's own `ray.init`."""


class Row(NamedTuple):
    what: str
    unit: str
    ours: float
    beside: str = ""
    theirs: float = 0

    def __str__(self) -> str:
        def say(value: float) -> str:
            return f"{value:,.0f} {self.unit}" if value >= 100 else f"{value:.3g} {self.unit}"

        theirs = f"{self.beside}: {say(self.theirs)}" if self.beside else ""
        ratio = f"{self.ours / self.theirs:.2f}" if self.theirs else ""
        return f"| {self.what} | {say(self.ours)} | {theirs} | {ratio} |"


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def medians(rounds: int, *sides: Callable[[], float]) -> list[float]:
    """The sides take turns, after one round that warms them up."""
    results = [[side() for side in sides] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def medians_in_new_kernels(servers: list[Server], setup: str, code: str) -> list[tuple[float, ...]]:
    """Each figure that the code yields, on each server. All three rounds have a new cluster."""
    results: dict[Server, list[tuple[float, ...]]] = {server: [] for server in servers}
    for _ in range(3):
        for server, rounds in results.items():
            with server.kernel() as kernel:
                kernel.run(setup)
                rounds.append(kernel.value(code))
                kernel.run("ray.shutdown()")
            server.stop_cluster()
    sides = [map(statistics.median, zip(*rounds, strict=True)) for rounds in results.values()]
    return list(zip(*sides, strict=True))


def megabytes(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / MB


@contextmanager
def panel(server: Server) -> Iterator[None]:
    """An events socket that is read, which is all that the server sees of an open panel."""
    socket = server.socket("raylab/api/events")

    def read() -> None:
        with suppress(websocket.WebSocketException, OSError):
            while socket.recv():
                pass

    threading.Thread(target=read, daemon=True).start()
    try:
        yield
    finally:
        socket.abort()
