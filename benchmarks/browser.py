"""What the page costs: the delay until it shows a task, and a notebook with many strips."""

import random
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, expect

from tests.support.lab import Lab, chromium
from tests.support.server import Server

from .common import STOCK_RAY, Row, timed

_DEFINE = """%ray_init
import time, ray
@ray.remote
def stamp(seconds):
    began = time.time()
    time.sleep(seconds)
    return began, time.time()
ray.get(stamp.remote(0))"""
# Notes when each line that matches first appears.
_WATCH = """([selector, pattern]) => {
  window.seen = {};
  window.observer?.disconnect();
  window.observer = new MutationObserver(() => {
    const text = [...document.querySelectorAll(selector)].at(-1)?.textContent ?? '';
    for (const hit of text.match(RegExp(pattern, 'g')) ?? []) seen[hit] ??= Date.now() / 1000;
  });
  observer.observe(document.body, { subtree: true, childList: true, characterData: true });
}"""

STALLS = """() => {
  window.longest = 0;
  new PerformanceObserver(list => {
    for (const { duration } of list.getEntries()) window.longest = Math.max(longest, duration);
  }).observe({ type: 'longtask' });
}"""
_RUN_ALL = "jupyterapp.commands.execute('notebook:run-all-cells').then(() => {})"


@contextmanager
def open_lab(server: Server) -> Iterator[Lab]:
    with chromium() as browser:
        yield Lab(browser, server)


def _seen(page: Page, text: str) -> float:
    return float(page.wait_for_function("text => seen[text]", arg=text, polling=200).json_value())


def latency(directory: Path) -> Iterator[Row]:
    ours, theirs, phases = [], [], random.Random(0)
    with Server(directory) as server, open_lab(server) as lab:
        lab.open_new("demo.ipynb", work="ref = stamp.remote(seconds)")
        lab.show_panel()
        kernel = server.kernel()
        kernel.run(_DEFINE)
        server.dashboard_port()
        lab.page.wait_for_timeout(3000)
        for _ in range(20):
            lab.page.evaluate(_WATCH, [".raylab-CellQueue", "1 running"])
            kernel.run(f"ref = stamp.remote({1.5 + phases.random()})", "work")
            shown = _seen(lab.page, "1 running")
            lab.page.evaluate(_WATCH, [".raylab-CellQueue", "1 finished"])
            began, ended = kernel.value("ray.get(ref)")
            ours += [shown - began, _seen(lab.page, "1 finished") - ended]
            lab.page.wait_for_timeout(2000 * phases.random())

        job = kernel.value("ray.get_runtime_context().get_job_id()")
        lab.page.goto(f"{server.url}raylab/dashboard/local/#/jobs/{job}")
        lab.page.evaluate(_WATCH, ["body", r"Finished: \d+"])
        for number in range(22, 42):
            _, ended = kernel.value(f"ray.get(stamp.remote({2 * phases.random()}))")
            theirs.append(_seen(lab.page, f"Finished: {number}") - ended)
    slow = [statistics.quantiles(delays, n=20)[-1] for delays in (ours, theirs)]
    what = "A task starts or ends, until the browser shows it (95th percentile)"
    yield Row(what, "s", slow[0], "the dashboard's job page", slow[1])


def strips(directory: Path) -> Iterator[Row]:
    """Run All, with one task in each cell. Stock Ray's cells get no strip."""

    def run_all(name: str, config: dict[str, object], count: int) -> tuple[float, float]:
        cells = {f"c{n}": f"value = ray.get(empty.remote({n}))" for n in range(count)}
        with Server(directory / name, config=config) as server, open_lab(server) as lab:
            lab.open_new("demo.ipynb", **cells)
            server.kernel().run("import ray; ray.init(); empty = ray.remote(lambda n: None)")
            lab.page.wait_for_timeout(10_000)
            lab.page.evaluate(STALLS)
            seconds = timed(lambda: lab.page.evaluate(_RUN_ALL))
            if not config:
                expect(lab.strip_of(f"remote({count - 1})")).to_contain_text("1 finished")
            return seconds, lab.page.evaluate("longest")

    few, ours = run_all("few", {}, 30), run_all("raylab", {}, 300)
    theirs = run_all("stock", {**STOCK_RAY}, 300)
    yield Row("Run All in a notebook of 300 strips", "s", ours[0], "stock Ray", theirs[0])
    yield Row("The browser's longest stall meanwhile", "ms", ours[1], "stock Ray", theirs[1])
    yield Row("Each of those cells", "ms", ours[0] / 0.3, "of 30", few[0] / 0.03)
