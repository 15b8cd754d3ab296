"""Figures and advice from the real driver, with no browser open."""

import re

import pytest

from raylab_ext.usage.service.gpu_use import IDLE_SECONDS
from tests.support.waiting import until

GB = 2**30
SETUP = """
@ray.remote(num_gpus=1)
def work(seconds, busy):
    kept = torch.ones(2**30, dtype=torch.uint8, device="cuda")
    matrix = torch.ones(2048, 2048, device="cuda")
    end = time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        for _ in range(10):
            matrix @ matrix
        torch.cuda.synchronize()
        time.sleep((time.monotonic() - began) * (1 / busy - 1))

@ray.remote(num_gpus=1)
class Model:
    def load(self):
        self.weights = torch.ones(2**30, dtype=torch.uint8, device="cuda")
"""


@pytest.fixture(scope="module")
def kernel(kernel):
    kernel.run(SETUP)
    return kernel


def until_advised(cell, code, **options):
    return until(lambda: [a for a in cell.shown["advice"] if a["code"] == code], **options)[0]


def test_tasks_that_keep_the_card_busy_get_figures_and_no_advice(kernel, card):
    cell = kernel.run("ray.get([work.remote(8, 1) for _ in range(3)]);").until_counts(finished=3)
    use = cell["gpu_use"]
    assert 20 < use["seconds"] < cell["ended_at"] - cell["started_at"] + 3
    assert use["utilization"] > 50
    assert (GB < use["peak_memory"] < 3 * GB, use["memory"]) == (True, card.memory)
    assert cell["advice"] == []


def test_small_tasks_that_queue_and_the_advice_followed(kernel):
    cell = kernel.run("ray.get([work.remote(8, 0.1) for _ in range(3)]);")
    message = until_advised(cell, "gpu_oversized")["message"]
    share, count = re.search(r"`num_gpus=(.+)`, (\d+) would run", message).groups()
    shared = kernel.run(
        f"refs = [work.options(num_gpus={share}).remote(600, 0.1) for _ in range({count})]"
    )
    shared.until_counts(running=int(count))
    until(lambda: ((shared.cell["gpu_use"] or {}).get("peak_memory") or 0) > int(count) * GB)
    shared.cancel(force=True)
    shared.until_counts(cancelled=int(count))


def test_an_idle_actor_and_a_kernel_that_uses_the_card(kernel):
    cell = kernel.run("model = Model.remote(); ray.get(model.load.remote())")
    idle = until_advised(cell, "gpu_idle", timeout=2 * IDLE_SECONDS)
    assert "reserved and idle for 1 min, held by Model" in idle["message"]
    pid = kernel.value("kept = torch.ones(2**28, device='cuda'); os.getpid()")
    message = until_advised(cell, "gpu_shared")["message"]
    assert "by this notebook's own kernel" in message
    assert f"pid {pid}," in message
    kernel.run("ray.kill(model)")
    until(lambda: not cell.cell["advice"])
    assert kernel.value("ray.get(work.remote(0.1, 1)) is None")
