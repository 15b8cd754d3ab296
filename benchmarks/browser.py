"""From a task's start or end to the page that shows it."""

import random
import shutil
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from tests.support.lab import Lab
from tests.support.server import Server

from .common import Row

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


@contextmanager
def open_lab(server: Server) -> Iterator[Lab]:
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        yield Lab(playwright.chromium.launch(executable_path=path), server)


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
