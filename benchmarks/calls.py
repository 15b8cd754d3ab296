"""What ordinary calls cost, beside stock Ray with a cluster of its own."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from tests.support.kernel import Kernel
from tests.support.server import Server

from .common import STOCK_RAY, Row, medians, panel

DEFINE = """
import os, time, numpy as np, ray
ray.is_initialized() or ray.init()
empty = ray.remote(lambda: None)
takes = ray.remote(lambda *args, **kwargs: None)
read = ray.remote(lambda: os.environ.get("SEED"))
sleep = ray.remote(lambda seconds: time.sleep(seconds))
busy = ray.remote(lambda count: sum(n * n % 7 for n in range(count)))
parent = ray.remote(num_cpus=0)(lambda count: ray.get([empty.remote() for _ in range(count)]))

@ray.remote
def fail(number):
    raise ValueError(f"row {number} is bad")

@ray.remote
def stream(count):
    for number in range(count):
        yield number

@ray.remote(num_cpus=0)
class Plain:
    def call(self, number): pass

@ray.remote(num_cpus=0)
class Async:
    async def call(self, number): pass

def with_variables(count):
    refs = []
    for _ in range(count):
        os.environ["SEED"] = str(time.time())
        refs.append(read.remote())
    ray.get(refs)

def failing(count):
    ray.wait([fail.remote(number) for number in range(count)], num_returns=count)

def seconds(code):
    began = time.perf_counter()
    exec(code, globals())
    return time.perf_counter() - began

plain, asynchronous = Plain.remote(), Async.remote()
config = {"lr": 0.1, "layers": [64, 64], "name": "baseline", "seed": 1}
array, rows = np.ones(2**20), list(range(20_000))
os.environ["RAY_IGNORE_UNHANDLED_ERRORS"] = "1"
"""
_WORK = {
    "20,000 empty tasks": "ray.get([empty.remote() for _ in range(20_000)])",
    "5,000 tasks with three arguments": (
        "ray.get([takes.remote(n, f'data/{n}.csv', cfg=config) for n in range(5000)])"
    ),
    "200 tasks with an 8 MB array and a long list": (
        "ray.get([takes.remote(array, rows) for _ in range(200)])"
    ),
    "1,000 tasks, one at a time": "for _ in range(1000): ray.get(empty.remote())",
    "3,000 nested tasks": "ray.get(parent.remote(3000))",
    "1,500 failing tasks": "failing(1500)",
    "10,000 calls of one actor": "ray.get([plain.call.remote(n) for n in range(10_000)])",
    "The same, async": "ray.get([asynchronous.call.remote(n) for n in range(10_000)])",
    "2,000 such calls, one at a time": "for n in range(2000): ray.get(plain.call.remote(n))",
    "A generator's 5,000 yields": "for ref in stream.remote(5000): ray.get(ref)",
    "A CPU-bound task, whose stack is sampled": "ray.get(busy.remote(20_000_000))",
    "A variable set before each of 30 submissions": "with_variables(30)",
}
_DEFINE_FOR_LIBRARIES = """
import functools
from concurrent.futures import ThreadPoolExecutor
from ray import data, serve, train
from ray.train.torch import TorchTrainer

def loop():
    for step in range(3):
        train.report({"step": step})

def fit():
    config = train.RunConfig(storage_path=os.path.abspath("results"))
    TorchTrainer(loop, scaling_config=train.ScalingConfig(num_workers=2), run_config=config).fit()

@functools.cache
def handle():
    serve.start(proxy_location="Disabled")
    echo = serve.deployment(name="echo", ray_actor_options={"num_cpus": 0})(lambda number: number)
    return serve.run(echo.bind())

def call_serve(count):
    "Serve refuses to wait in the thread of the kernel's event loop."
    echo = handle()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: [echo.remote(n).result() for n in range(count)]).result()
"""
_WORK_OF_LIBRARIES = {
    "A dataset of 100 blocks, mapped": (
        "data.range(10**6, override_num_blocks=100).map_batches(lambda b: b).materialize()"
    ),
    "A Train run of two ranks and three reports": "fit()",
    "500 calls of a Serve deployment": "call_serve(500)",
}
_ROUNDS = 5
_PAUSE = 0.5
"""What one side does afterwards should not slow the other."""


def measure(directory: Path) -> Iterator[Row]:
    return _compare(directory, DEFINE, _WORK)


def libraries(directory: Path) -> Iterator[Row]:
    return _compare(directory, DEFINE + _DEFINE_FOR_LIBRARIES, _WORK_OF_LIBRARIES)


def _compare(directory: Path, definitions: str, work: dict[str, str]) -> Iterator[Row]:
    """Both clusters run throughout, and take turns at each kind of work. The panel is open."""
    stock = Server(directory / "stock", config=STOCK_RAY)
    with stock, Server(directory / "raylab") as server, panel(server):
        kernels = [host.kernel() for host in (server, stock)]
        for kernel in kernels:
            kernel.run(definitions)
        server.dashboard_port()
        yield from take_turns(kernels, work)


def take_turns(kernels: list[Kernel], work: dict[str, str]) -> Iterator[Row]:
    """The first kernel has RayLab, and the second has stock Ray. Both have run `DEFINE`."""

    def seconds(kernel: Kernel, code: str) -> float:
        took = float(kernel.value(f"seconds({code!r})"))
        time.sleep(_PAUSE)
        return took

    for what, code in work.items():
        ours, theirs = medians(_ROUNDS, *(partial(seconds, kernel, code) for kernel in kernels))
        yield Row(what, "s", ours, "stock Ray", theirs)


def unwatched(directory: Path) -> Iterator[Row]:
    """The CPU time of the server, its kernel and all of Ray's processes, with no browser open."""
    results = []
    for name, config in (("raylab", {}), ("stock", STOCK_RAY)):
        with Server(directory / name, config=config) as server, server.kernel() as kernel:
            kernel.run(f"{DEFINE}\nray.get([sleep.remote(0.1) for _ in range(10)]);")
            times = [_cpu_seconds_of_slow_tasks(server, kernel)]
            kernel.run(f"{_WORK['20,000 empty tasks']};")
            results.append([*times, _cpu_seconds_of_slow_tasks(server, kernel)])
    (fresh, later), (stock_fresh, stock_later) = results
    what = "CPU time while 20 one-second tasks run, with no browser open"
    yield Row(what, "s", fresh, "stock Ray", stock_fresh)
    yield Row("The same, after 20,000 other tasks", "s", later, "stock Ray", stock_later)


def _cpu_seconds_of_slow_tasks(server: Server, kernel: Kernel) -> float:
    def read() -> dict[psutil.Process, float]:
        root, times = psutil.Process(server.process.pid), {}
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                times[process] = sum(process.cpu_times()[:2])
        return times

    def once() -> float:
        before = read()
        kernel.run("ray.get([sleep.remote(1) for _ in range(20)]);")
        time.sleep(5)  # The history is saved after the end.
        after = read()
        return sum(used - before.get(process, 0) for process, used in after.items())

    time.sleep(10)
    return median(once() for _ in range(3))
