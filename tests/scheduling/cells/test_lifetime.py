"""Ranks in the browser, in a Python without IPython, and at the ends of kernels and clusters."""

import psutil
import pytest
from playwright.sync_api import expect

from tests.support.lab import Lab
from tests.support.server import is_alive
from tests.support.waiting import until

from .conftest import JOIN

pytestmark = pytest.mark.soak
HIDE_IPYTHON = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "IPython" else find(name, *rest)
"""
START = "%%ray\nimport os\nos.getpid()"


def test_ranks_end_with_their_kernel_or_their_cluster(new_server):
    server = new_server()
    with server.kernel() as kernel:
        rank = psutil.Process(kernel.value(START))
        kernel.restart()
        until(lambda: not is_alive(rank))
        rank = psutil.Process(kernel.value(START))
        server.stop_cluster()
        until(lambda: not is_alive(rank))
        assert (
            "The 1 CPU rank from cell [1] ended, since this kernel left"
            in kernel.run(START).printed
        )


def test_plain_cells_need_no_ipython(new_server):
    with new_server().kernel() as kernel:
        (shadow := kernel.directory / "shadow").mkdir()
        (shadow / "sitecustomize.py").write_text(HIDE_IPYTHON)
        kernel.run(f"%ray_init cpu\n%ray_shutdown\n%env PYTHONPATH={shadow}\nbase = 2")
        cell = kernel.run("%%ray\nprint('a', end='')\npower = base**3\npower")
        assert (cell.printed, cell.result) == ("a", "8")
        assert "], line 3, in <module>\n    1 / 0" in kernel.fail("%%ray\n\n1 / 0")
        assert "need IPython" in kernel.fail("%%ray\n%time power")
        assert "power" in kernel.complete("%%ray\npowe")


def test_the_strip_cancels_and_releases(new_server, browser):
    lab = Lab(browser, new_server())
    loop = """%%ray
from tqdm.auto import tqdm
print("rank", dist.get_rank(), "begins")
for step in tqdm(range(10**6)):
    train_step()
    raylab.report(loss=1 / (step + 1))
    if step % 100 == 0:
        print("step", step)"""
    lab.open_new(
        "ranks.ipynb",
        init="%ray_init 2xA10 --simulate\nimport ray, raylab_ext as raylab",
        start=f"%%ray --gpus 2{JOIN}",
        loop=loop,
        mistake="%%ray\nassert dist.get_rank() == 0, 'a mistake'\ntrain_step()",
        other="ref = ray.remote(num_gpus=1)(lambda: 1).remote()",
    )
    lab.show_panel()
    lab.run("init", "start", "loop")
    strip = lab.strip_of("tqdm")
    expect(lab.output("tqdm")).to_contain_text("[ranks 0-1] step 100")
    expect(strip).to_contain_text("Rank 1 running · node 1 · GPU 1")
    lab.screenshot("ranks-running")
    strip.get_by_role("button", name="Cancel this cell's tasks").click()
    expect(lab.output("tqdm")).to_contain_text("on both ranks. Their variables are kept.")
    lab.run("mistake")
    expect(lab.output("a mistake")).to_contain_text("Rank 1 of 2 failed")
    lab.set_theme("Dark")
    lab.run("other")
    waiting = lab.strip_of("ref =")
    expect(waiting).to_contain_text("held by the 2 %%ray ranks from cell [2]")
    lab.screenshot("ranks-idle")
    lab.select("start")
    expect(lab.strip_of("--gpus 2")).to_contain_text("2 idle %%ray ranks (GPU 0 and GPU 1)")
    lab.strip_of("--gpus 2").get_by_role("button", name="Release 2 %%ray ranks").click()
    lab.screenshot("ranks-release")
    lab.dialog.get_by_role("button", name="Release").click()
    lab.select("other")
    expect(waiting).to_contain_text("1 finished")
    lab.close()
