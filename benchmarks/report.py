"""What `raylab.report` costs a task."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.support.server import Server

from .common import MB, Row, medians

_DEFINE = """
import time, psutil, ray, raylab_ext as raylab
raylab.ray_init("cpu")
@ray.remote
def loop(calls):
    raylab.report(loss=0.0)
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    for step in range(calls):
        raylab.report(loss=1 / (step + 1), done=step, total=calls)
    return (time.perf_counter() - began) / calls, psutil.Process().memory_info().rss - before
@ray.remote
def short(reports):
    if reports:
        raylab.report(score=1.0)
def cost(reports):
    began = time.perf_counter()
    ray.get([short.remote(reports) for _ in range(5000)])
    return time.perf_counter() - began
"""


def measure(directory: Path) -> Iterator[Row]:
    with Server(directory) as server:
        kernel = server.kernel()
        kernel.run(_DEFINE)
        seconds, growth = kernel.value("ray.get(loop.remote(1_000_000))")
        ours, plain = medians(5, *(partial(kernel.value, f"cost({on})") for on in (True, False)))
    yield Row("A call of `report` with three numbers", "µs", seconds * 1e6)
    yield Row("A worker's growth over a million such calls", "MB", growth / MB)
    yield Row("5,000 empty tasks that each report once", "s", ours, "without `report`", plain)
