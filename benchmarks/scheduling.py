"""From `.remote()` to the result, for one empty task at a time."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.support.server import Server

from .common import Row, medians

_DEFINE = """
import statistics, time, ray, raylab_ext as raylab
node = {"cpus": 2, "gpus": 1, "gpu_memory": "16GB", "resources": {"a": 1, "b": 1}}
raylab.ray_init({"simulate": True, "nodes": [node]})
def empty(number):
    pass
tasks = {
    "plain": ray.remote(empty),
    "num_gpus": ray.remote(num_gpus=0.5, max_calls=0)(empty),
    "gpu_memory": raylab.remote(gpu_memory="8GB", max_calls=0)(empty),
    "any_of": raylab.remote(any_of=[{"a": 1}, {"b": 1}])(empty),
    "whole_node": raylab.remote(whole_node=True)(empty),
}
def cost(name):
    times = []
    for number in range(50):
        began = time.perf_counter()
        ray.get(tasks[name].remote(number))
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)
"""


def measure(directory: Path) -> Iterator[Row]:
    with Server(directory) as server:
        kernel = server.kernel()
        kernel.run(_DEFINE)
        names = kernel.value("list(tasks)")
        results = medians(9, *(partial(kernel.value, f"cost({name!r})") for name in names))
    ms = dict(zip(names, results, strict=True))
    yield Row(
        "A `gpu_memory` task, equal cards", "ms", ms["gpu_memory"], "`num_gpus`", ms["num_gpus"]
    )
    yield Row("An `any_of` task", "ms", ms["any_of"], "a plain task", ms["plain"])
    yield Row("A `whole_node` task, idle node", "ms", ms["whole_node"], "a plain task", ms["plain"])
