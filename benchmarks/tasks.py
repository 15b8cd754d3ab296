"""What counting costs, at 20,000 and 200,000 empty tasks."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from playwright.sync_api import expect

from tests.support.kernel import Kernel
from tests.support.server import Server
from tests.support.waiting import until

from .browser import STALLS, open_lab
from .common import STOCK_RAY, Row, medians, megabytes, panel

_DEFINE = """
import os, time, ray
empty = ray.remote(lambda: None)
def run(count):
    began = time.perf_counter()
    ray.get([empty.remote() for _ in range(count)])
    return time.perf_counter() - began
run(2000)
"""
_FAMILY = """
child = ray.remote(lambda n: print("child", n))
parent = ray.remote(num_cpus=0)(lambda: ray.get([child.remote(n) for n in range(3000)]) and None)
run(10)
"""


def _untracked(server: Server, tracked: Kernel) -> Kernel:
    """A plain driver of the same cluster."""
    variables = tracked.value("{k: v for k, v in os.environ.items() if k.startswith('RAY_')}")
    kernel = server.kernel("plain.ipynb")
    kernel.run(f"import os; os.environ.update({variables})\nimport ray; ray.init()\n{_DEFINE}")
    return kernel


def million(directory: Path) -> Iterator[Row]:
    def growth(server: Server, is_tracked: bool) -> float:
        with server.kernel() as kernel:
            pid = kernel.value(f"import ray; ray.init()\n{_DEFINE}\nos.getpid()")
            before = megabytes(pid)
            cell = kernel.begin("for _ in range(100): run(10_000)\ntime.sleep(10); print('done')")
            until(lambda: "done" in cell.printed, 3600)
            if is_tracked:
                cell.until_counts(finished=1_000_000)
            else:
                kernel.run("import ctypes; ctypes.CDLL(None).malloc_trim(0)")
            return megabytes(pid) - before

    with Server(directory / "raylab") as server, panel(server):
        ours = growth(server, is_tracked=True)
    with Server(directory / "stock", config=STOCK_RAY) as stock:
        theirs = growth(stock, is_tracked=False)
    what = "The kernel's growth over a million tasks, in batches of 10,000"
    yield Row(what, "MB", ours, "stock Ray, then `malloc_trim`", theirs)


def prints(directory: Path) -> Iterator[Row]:
    def until_next_output(kernel: Kernel) -> float:
        kernel.run(_FAMILY)
        began = time.perf_counter()
        kernel.run("ray.get(parent.remote())")
        cell = kernel.run("ray.get(ray.remote(lambda: print('next')).remote())")
        until(lambda: "next" in cell.printed)
        return time.perf_counter() - began

    with Server(directory, config=STOCK_RAY) as server:
        tracked = server.kernel()
        tracked.run(f"%ray_init\n{_DEFINE}")
        sides = (tracked, _untracked(server, tracked))
        ours, theirs = medians(3, *(partial(until_next_output, kernel) for kernel in sides))
    what = "3,000 nested tasks that print, until the next cell's output"
    yield Row(what, "s", ours, "untracked", theirs)


def scale(directory: Path) -> Iterator[Row]:
    with Server(directory, config=STOCK_RAY) as server, open_lab(server) as lab:
        cells = {"small": "small = run(20_000)", "large": "large = run(200_000)"}
        lab.open_new("demo.ipynb", init=f"%ray_init\n{_DEFINE}", **cells)
        lab.show_panel()
        lab.run("init", "small")
        expect(lab.strip_of("small =")).to_contain_text("20,000 finished ·", timeout=300_000)
        tracked = server.kernel()
        pids = tracked.value("os.getpid()"), server.process.pid
        before = [megabytes(pid) for pid in pids]
        lab.page.evaluate(STALLS)
        lab.run("large")
        expect(lab.strip_of("large =")).to_contain_text("200,000 finished ·", timeout=900_000)
        small, large = tracked.value("small, large")
        lab.page.wait_for_timeout(10_000)
        kernel, served = (megabytes(pid) - was for pid, was in zip(pids, before, strict=True))
        stall = lab.page.evaluate("longest")
        lab.page.close()
        plain = _untracked(server, tracked)
        pid = plain.value("run(20_000); os.getpid()")
        was = megabytes(pid)
        cell = plain.begin("run(200_000); time.sleep(10); print('done')")
        until(lambda: "done" in cell.printed, 900)
        rays_own = megabytes(pid) - was
        plain.run("import ctypes; ctypes.CDLL(None).malloc_trim(0)")
        floor = megabytes(pid) - was
    yield Row("Each of 200,000 tasks in one cell", "µs", large * 5, "of 20,000", small * 50)
    yield Row("The kernel's growth once they are done", "MB", kernel, "untracked", rays_own)
    yield Row("The same", "MB", kernel, "untracked, then `malloc_trim`", floor)
    yield Row("The server's growth", "MB", served)
    yield Row("The browser's longest stall, if over 50 ms", "ms", stall)
