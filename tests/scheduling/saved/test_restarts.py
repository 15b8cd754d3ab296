"""Saved results outlive their kernel, their cluster and their server."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import psutil
import pytest
from playwright.sync_api import expect

from tests.support.lab import Lab
from tests.support.namespaces import needs_namespace
from tests.support.server import is_alive, own_environment
from tests.support.waiting import until

EXAMPLE = Path(__file__).parents[3] / "examples" / "saved_results.ipynb"
DEFINE = """%ray_init cpu
import dataclasses, os, time, ray, raylab_ext as raylab
@dataclasses.dataclass
class Score:
    n: int
@raylab.remote(cache=True, num_cpus=0.1)
def score(n):
    while n > 1 and not os.path.exists("gate"):
        time.sleep(0.02)
    return Score(n)
"""
CALL = "refs = [score.remote(n) for n in range(3)]"
SCRIPT = """
import uuid, ray, raylab_ext as raylab
ray.init(num_cpus=1, include_dashboard=False)
@raylab.remote(cache=True)
def draw(): return uuid.uuid4().hex
print(ray.get(draw.remote()))
"""


def test_the_example_fails_three_shards_restarts_and_runs_the_rest(server):
    cells = [cell.source for cell in nbformat.read(EXAMPLE, 4).cells if cell.cell_type == "code"]
    start, clear, broken, call, restart, fixed, rerun, show = cells
    # The example's cluster would replace the one that the other tests here share.
    start, restart = (re.sub("%ray_init.*", "%ray_init", source) for source in (start, restart))
    with server.kernel("example/saved_results.ipynb") as kernel:
        for source in (start, clear, broken):
            kernel.run(source)
        kernel.run(call).until_counts(finished=9, failed=3)
        kernel.restart()
        kernel.run(restart)
        kernel.run(fixed)
        assert kernel.run(rerun).until_counts(finished=12)["reused"] == 9
        assert "12 saved results" in kernel.run(show).displays()[0]


@pytest.mark.soak
@needs_namespace
def test_a_killed_server_and_a_full_disk(new_server, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], check=True)
    try:
        server = new_server(config={"RayLab": {"cache_dir": str(disk)}})
        kernel = server.kernel()
        kernel.run(DEFINE)
        kernel.begin(f"{CALL}; ray.get(refs)")
        until(lambda: len([*disk.glob(f"*/score/calls/*/*/{'?' * 32}-*")]) == 2)
        processes = [psutil.Process(server.process.pid)]
        processes += processes[0].children(recursive=True)
        server.process.kill()
        until(lambda: not any(map(is_alive, processes)))

        server.start()
        kernel = server.kernel()
        kernel.open_gate("gate")
        kernel.run(DEFINE)
        rerun = kernel.run(f"{CALL}; assert ray.get(refs) == [Score(0), Score(1), Score(2)]")
        assert rerun.until_counts(finished=3)["reused"] == 2
        large = kernel.run("len(ray.get(raylab.remote(cache=True)(lambda: bytes(2**21)).remote()))")
        assert large.result == str(2**21)
        until(lambda: "was not saved. No space left on device" in str(large.shown["advice"]))

        (kernel.directory / "gate").unlink()
        kernel.run("unfinished = [score.remote(9), score.remote(9)]")
        kernel.run("%ray_init cpu --restart")
        kernel.open_gate("gate")
        restarted = kernel.run("assert ray.get([score.remote(2), score.remote(9)])[1] == Score(9)")
        assert restarted.until_counts(finished=2)["reused"] == 1
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.soak
@pytest.mark.slow
def test_a_script_on_a_plain_ray_saves_its_last_result_as_it_exits(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command, environ = [sys.executable, tmp_path / "script.py"], own_environment(tmp_path)
    environ.pop("RAYLAB_CACHE_DIR", None)
    first, second = (subprocess.check_output(command, env=environ).split()[-1] for _ in range(2))
    assert first == second
    assert (tmp_path / "__raylab__").is_dir()


@pytest.mark.soak
def test_the_strip_and_the_history(new_server, browser):
    lab = Lab(browser, new_server())
    call = f"{CALL}  # Again."
    edit = DEFINE.replace("Score(n)", "Score(-n)")
    keep = "refs = [score.options(cache='arguments').remote(n) for n in range(2)]"
    miss = "refs = [score.remote(n) for n in (0, 1)]"
    first = "ray.get([score.remote(n) for n in range(2)])"
    cells = {
        "define": DEFINE,
        "first": first,
        "call": call,
        "edit": edit,
        "keep": keep,
        "miss": miss,
    }
    lab.open_new("saved.ipynb", **cells, show="%ray_cache")
    lab.run(*cells, "show")
    expect(lab.strip_of(call)).to_contain_text("2 reused 1 running")
    expect(lab.strip_of(keep)).to_contain_text("2 results were made by an earlier version of score")
    expect(lab.strip_of(miss)).to_contain_text("2 saved results are not used, since score has")
    lab.select("show")
    lab.screenshot("strip-saved")
    until(
        lambda: (
            2 in [run["reused"] for run in lab.server.get("history", path="saved.ipynb")["runs"]]
        )
    )
    lab.close()
