"""Readings of the stand-in driver reach cells and the history, with no browser open."""

import os
import re

import pytest

from tests.support.server import Server
from tests.support.waiting import until

IDLE_SECONDS = 8
CARD = "NVIDIA A100-SXM4-80GB;81920;0;{pid};{load};{megabytes}"
UNUSED = CARD.format(pid=0, load=0, megabytes=0)
SETUP = f"""
import raylab_ext
raylab_ext.ray_init("1xA100", num_cpus=16)
import os, time, ray
from pathlib import Path

def use_card(load, megabytes):
    with open(os.environ["FAKE_NVML"]) as file:
        first = file.readline()
    with open(draft := f"{{os.environ['FAKE_NVML']}}.{{os.getpid()}}", "w") as file:
        file.write(first + {CARD!r}.format(pid=os.getpid(), load=load, megabytes=megabytes))
    os.replace(draft, os.environ["FAKE_NVML"])

def count_readings():
    return Path(os.environ["FAKE_NVML_READINGS"]).read_text().count("1")

@ray.remote(num_gpus=1)
def embed(readings):
    # The task lasts until RayLab has read its card that often, however slow the machine is.
    use_card(8, 3200)
    began, last = time.time(), count_readings() + readings
    while count_readings() < last:
        time.sleep(0.05)
    return time.time() - began

@ray.remote(num_gpus=1)
class Model:
    def load(self):
        use_card(0, 2048)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, driver):
    constants = {"usage.service.gpu_use.IDLE_SECONDS": IDLE_SECONDS}
    directory = tmp_path_factory.mktemp("server")
    (readings := directory / "readings").touch()
    env = {**driver.env, "FAKE_NVML_READINGS": str(readings)}
    with Server(directory, env=env, constants=constants) as server:
        yield server


@pytest.fixture(scope="module")
def kernel(server, driver):
    driver.install(filled(), UNUSED)
    with server.kernel() as kernel:
        kernel.run(SETUP)
        until(lambda: server.cluster["work_is_known"])
        yield kernel


def filled():
    return CARD.format(pid=os.getpid(), load=100, megabytes=70_000)


def advice_of(cell):
    return [(advice["code"], advice["message"]) for advice in cell["advice"]]


def test_a_free_card_is_preferred_and_kept(kernel, server, driver):
    assert kernel.value("ray.get(ray.remote(num_gpus=1)(ray.get_gpu_ids).remote())") == ["1"]
    driver.install(UNUSED, filled())
    lifetime = server.cluster["lifetime_id"]
    kernel.run("raylab_ext.ray_init('1xA100', num_cpus=16)")
    assert server.cluster["lifetime_id"] == lifetime


@pytest.mark.soak
def test_small_tasks_that_queue_and_the_advice_followed(kernel, server, driver):
    driver.install(filled(), UNUSED)
    cell = kernel.run("sum(ray.get([embed.remote(4) for _ in range(4)]))")

    def saved():
        run = server.get("history", path="demo.ipynb")["runs"][0]
        assert (run["cell_id"], run["is_live"]) == (cell.cell_id, False)
        return run

    run = until(saved)
    use = run["gpu_use"]
    assert float(cell.result) / 2 < use["seconds"] < run["ended_at"] - run["started_at"] + 3
    assert (5 < use["utilization"] <= 8, use["peak_memory"]) == (True, 3200 * 2**20)
    ((code, message),) = advice_of(run)
    assert code == "gpu_oversized"
    assert message.endswith(
        "3.1 GB of 80 GB. With `num_gpus=0.1`, 10 would run on each GPU at once."
    )
    assert advice_of(cell.cell) == advice_of(run)
    (curve,) = cell.detail("timeline")["utilization"]
    assert (curve["name"], max(curve["values"])) == ("1", 8)

    shared = kernel.run("refs = [embed.options(num_gpus=0.1).remote(600) for _ in range(10)]")
    shared.until_counts(running=10)
    shared.cancel(force=True)
    shared.until_counts(cancelled=10)


@pytest.mark.soak
def test_an_idle_actor_and_a_card_that_others_use(kernel, driver):
    cell = kernel.run("model = Model.remote(); ray.get(model.load.remote())")
    ((code, message),) = until(lambda: advice_of(cell.shown))
    assert (code, re.sub(r"for [^,]+,", "for …,", message)) == (
        "gpu_idle",
        "GPU 1 has been reserved and idle for …, held by Model, which has no call. "
        "Release it if you are done with it.",
    )
    assert cell.cell["gpu_use"]["seconds"] >= IDLE_SECONDS - 1

    def message_with(pid):
        driver.install(filled(), CARD.format(pid=pid, load=0, megabytes=4096))
        return until(lambda: [m for _, m in advice_of(cell.cell) if f"pid {pid}, 4 GB" in m])[0]

    assert "GPU 1 is also in use by another process (py" in message_with(os.getpid())
    assert "by this notebook's own kernel" in message_with(kernel.value("os.getpid()"))
    assert cell.cell["advice"][0]["code"] == "gpu_shared"
    kernel.run("ray.kill(model)")
    until(lambda: not cell.cell["advice"])


def test_simulated_gpus_have_no_figures(kernel):
    kernel.run("%ray_init 1xA100 --simulate --restart")
    cell = kernel.run("""
@ray.remote(num_gpus=1)
def gated():
    use_card(8, 3200)
    while not os.path.exists("gate"):
        time.sleep(0.05)
refs = [gated.remote() for _ in range(2)]
""")
    until(lambda: cell.until_counts(running=1, waiting=1)["gpus"])
    kernel.open_gate("gate")
    shown = cell.until_counts(finished=2)
    assert (shown["gpu_use"], shown["advice"]) == (None, [])
