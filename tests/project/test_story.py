"""The example notebook, unedited, as the README describes it."""

import ast
import re
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.server import BASE_URL
from tests.support.waiting import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "hello_ray.ipynb"
# Each task takes ten seconds, in a new worker that first imports torch.
TASKS_TIMEOUT = 400_000


def run_all(lab):
    """Wait for the dashboard first. On a busy machine, the tasks could end before it starts."""
    until(lambda: lab.server.cluster["work_is_known"])
    lab.command("notebook:run-all-cells")


def results(lab):
    output = lab.output("ray.get(refs)")
    expect(output).to_contain_text("'task': 7", timeout=TASKS_TIMEOUT)
    return [ast.literal_eval(line) for line in re.findall(r"\{.*\}", output.inner_text())]


@pytest.mark.soak
def test_eight_tasks_queue_for_one_gpu_and_run_together_on_eight(lab):
    shutil.copy(EXAMPLE, lab.server.root)
    lab.open(EXAMPLE.name)
    lab.show_panel()
    lab.panel.get_by_label("Accelerator").select_option("1xA10")
    expect(lab.panel).to_contain_text("1xA10 is not available. This machine has no NVIDIA GPU")
    lab.screenshot("story-stopped")
    lab.panel.get_by_role("button", name="Start simulated").click()
    expect(lab.panel.get_by_role("status")).to_have_text("Running 1xA10 simulated")

    run_all(lab)
    expect(lab.output("%ray_init")).to_contain_text("Ray is running: 1xA10 simulated")
    expect(lab.output("cluster_resources")).to_contain_text("'GPU': 1.0")
    strip = lab.strip_of("multiply.remote")
    expect(strip).to_contain_text("1 running on GPU 0 7 waiting")
    expect(strip).to_contain_text("Waiting for a GPU, held by multiply from this cell.")
    expect(lab.panel).to_contain_text("1 running, 7 waiting")
    expect(lab.panel.get_by_label("GPU 0")).to_contain_text("multiply · hello_ray.ipynb [3]")
    expect(lab.page.locator(".raylab-StatusItem")).to_contain_text("1xA10 (simulated) · 1 running")
    expect(lab.page.locator(".raylab-CellQueue")).to_have_count(1)
    estimated = re.compile(r"[2-7] of 8 · .* · about .* left.*running on")
    expect(strip).to_contain_text(estimated, timeout=TASKS_TIMEOUT)
    lab.select("submit")
    lab.screenshot("story-queue")
    lab.panel.get_by_role("button", name="Stop", exact=True).click()
    expect(lab.dialog).to_contain_text("unfinished tasks of multiply")
    lab.screenshot("story-stop", lab.dialog.locator(".jp-Dialog-content"))
    lab.dialog.get_by_role("button", name="Cancel").click()

    lab.select("init")
    lab.screenshot("story-attached", lab.cell("%ray_init"))
    with lab.context.expect_page() as opened:
        lab.output("%ray_init").get_by_role("link", name="Open dashboard").click()
    expect(opened.value.get_by_text("Recent jobs")).to_be_visible()
    assert opened.value.url.startswith(f"{lab.server.origin}{BASE_URL}raylab/dashboard/local/")
    opened.value.close()

    lab.select("results")
    assert results(lab) == [
        {
            "task": number,
            "result": 256.0 * number**2,
            "gpu_id": "0",
            "CUDA_VISIBLE_DEVICES": "0",
            "device": "CPU (simulated GPU)",
        }
        for number in range(8)
    ]
    expect(strip).to_contain_text("8 finished")
    strip.get_by_role("button", name="Details").click()
    strip.get_by_role("tab", name="Timeline").click()
    spans = strip.get_by_role("group", name="GPU 0").get_by_role("button")
    expect(spans).to_have_count(8)
    steps = [span.bounding_box() for span in spans.all()]
    assert all(a["x"] + a["width"] <= b["x"] + 2 and a["y"] < b["y"] for a, b in pairwise(steps))
    lab.screenshot("story-staircase", strip)

    lab.panel.get_by_label("Accelerator").select_option("8xH100")
    lab.panel.get_by_role("button", name="Restart as 8xH100 simulated").click()
    expect(lab.dialog).to_contain_text("hello_ray.ipynb will need ray.init() or %ray_init again")
    lab.dialog.get_by_role("button", name="Restart").click()
    expect(lab.panel.get_by_role("status")).to_have_text("Running 8xH100 simulated")
    lab.command("notebook:clear-all-cell-outputs")
    run_all(lab)
    expect(strip).to_contain_text("8 running on 8 GPUs", timeout=TASKS_TIMEOUT)
    expect(lab.panel.get_by_role("heading", name=EXAMPLE.name)).to_be_in_viewport()
    lab.screenshot("story-eight")
    lab.select("results")
    assert sorted(result["CUDA_VISIBLE_DEVICES"] for result in results(lab)) == list("01234567")
    strip.get_by_role("button", name="Details").click()
    strip.get_by_role("tab", name="Timeline").click()
    expect(strip.get_by_role("group", name=re.compile(r"GPU \d"))).to_have_count(8)
