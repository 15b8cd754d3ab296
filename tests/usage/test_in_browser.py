"""A cell's GPU figures, its advice and its timeline, from the stand-in driver."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.lab import Lab
from tests.support.server import Server
from tests.support.waiting import until

INIT = "import os, time, ray\nray.init(num_cpus=4);"
CELL = """@ray.remote(num_gpus=1)
def embed(load):
    with open(os.environ["FAKE_NVML"], "r+") as card:
        card.write(f"NVIDIA A100;81920;0;{os.getpid():07};{load:02};3200")
    while load == 30 and not os.path.exists("gate"):
        time.sleep(0.05)

refs = [embed.remote(load) for load in (12, 30, 18, 20)]"""


@pytest.mark.soak
def test_figures_advice_and_timeline(browser, driver, tmp_path):
    driver.install("NVIDIA A100;81920;0;0;0;0")
    with Server(tmp_path, env=driver.env) as server:
        lab = Lab(browser, server)
        lab.open_new("demo.ipynb", init=INIT, embed=CELL)
        lab.run("init")
        until(lambda: server.cluster and server.cluster["work_is_known"])
        lab.run("embed")
        strip = lab.strip_of("def embed")
        advice = strip.locator("[data-code=gpu_oversized]")
        expect(advice).to_be_visible()
        (server.root / "gate").touch()
        figures = r"4 finished · .* GPU time [\d.]+ s · busy \d\d % · peak 3.1 GB of 80 GB"
        expect(strip).to_contain_text(re.compile(figures))
        expect(advice).to_contain_text("With num_gpus=0.")
        strip.get_by_role("button", name="Details of embed").click()
        strip.get_by_role("tab", name="Timeline").click()
        expect(strip.get_by_role("img", name="Utilization")).to_be_visible()
        lab.screenshot("gpu-use", strip)
        lab.close()
        assert lab.errors == []
