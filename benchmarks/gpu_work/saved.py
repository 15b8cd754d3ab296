"""The cost of reusing a saved result, and of saving one."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.support.server import Server

from ..common import Row, medians

_DEFINE = """
import itertools, time, uuid, numpy as np, ray, raylab_ext as raylab
from raylab_ext.scheduling.saved import place, saver
from raylab_ext.scheduling.saved.store import Key
raylab.ray_init({"nodes": [{"cpus": 2}]})
def square(n):
    return n * n
def second(n):
    time.sleep(1)
    return np.full(2**17, float(n))
def huge():
    return np.ones(2**27)
numbers = itertools.count()
plain, cached = ({f: wrap(f) for f in (square, second, huge)}
                 for wrap in (ray.remote, raylab.remote(cache=True)))
def timed(task, arguments):
    began = time.perf_counter()
    ray.get([task.remote(*one) for one in arguments])
    saver.flush()
    return time.perf_counter() - began
def thousand(tasks):
    return timed(tasks[square], [[n] for n in range(1000)])
def seconds(tasks):
    return timed(tasks[second], [[next(numbers)] for _ in range(6)])
def fill():
    for _ in range(99_000):
        place.own_store().write(Key("square", uuid.uuid4().hex, "0" * 32, "0" * 32), [0], {})
"""


def measure(directory: Path) -> Iterator[Row]:
    with Server(directory) as server:
        kernel = server.kernel()
        kernel.run(_DEFINE)

        def both(rounds: int, call: str) -> list[float]:
            sides = (partial(kernel.value, f"{call}({tasks})") for tasks in ("cached", "plain"))
            return medians(rounds, *sides)

        few, plain = both(5, "thousand")
        yield Row("1,000 saved calls, and their values", "s", few, "empty tasks", plain)
        saving, plain = both(3, "seconds")
        yield Row("Six 1 s tasks that save 1 MB each", "s", saving, "without `cache`", plain)
        kernel.run("fill()")
        (many,) = medians(5, partial(kernel.value, "thousand(cached)"))
        yield Row("1,000 saved calls, among 100,000", "s", many, "among 1,000", few)


def gigabyte(directory: Path) -> Iterator[Row]:
    with Server(directory) as server:
        kernel = server.kernel()
        kernel.run(_DEFINE)
        sides = ("plain", "plain", "cached", "cached")
        _, plain, saving, reusing = (kernel.value(f"timed({s}[huge], [[]])") for s in sides)
    yield Row("A 1 GB array, computed and saved", "s", saving, "only computed", plain)
    yield Row("A 1 GB array, reused", "s", reusing, "computed", plain)
