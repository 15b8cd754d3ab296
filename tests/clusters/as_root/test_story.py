"""From the panel to sixteen ranks on two Slurm machines, and back to an empty queue."""

import re

from playwright.sync_api import expect

from tests.support.lab import SCREENSHOTS, Lab
from tests.support.waiting import until

TOP_OF_PANEL = {"x": 33, "y": 28, "width": 250, "height": 440}
TRAIN = """import os, socket
import ray, raylab_ext as raylab
ray.init()

@raylab.distributed(gpus=16)
def train():
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.all_reduce(total := torch.ones(1))
    return socket.gethostname(), int(total)

sorted(set(ray.get(train.remote())))"""
WIDE = """import time
hold = ray.remote(num_gpus=8)(lambda: time.sleep(3000))
refs = [hold.remote() for _ in range(2)]"""


def test_pick_wait_train_shrink_and_stop(browser, slurm, serve):
    free = [slurm.occupy(nodes=1) for _ in range(2)]
    lab = Lab(browser, serve(slurm))
    (notebook := lab.server.root / "demo.ipynb").touch()
    slurm.user.own(notebook)
    lab.open_new("demo.ipynb", train=TRAIN, wide=WIDE, again="%ray_init")
    lab.show_panel()
    panel = lab.panel
    panel.get_by_label("Accelerator").select_option("far")
    panel.get_by_label("Size").select_option("2x8xH100")
    panel.get_by_label("Time").select_option("30m")
    lab.screenshot("slurm-pick", panel)
    panel.get_by_role("button", name="Start").click()
    nodes = panel.get_by_role("list", name="Nodes").get_by_role("listitem")
    expect(nodes).to_contain_text(["waits for other jobs to end", "ahead of it in the queue"])
    lab.page.screenshot(path=SCREENSHOTS / "slurm-waiting.png", clip=TOP_OF_PANEL)

    free[0]()
    go_on = panel.get_by_role("button", name="Go on with 1 node")
    expect(go_on).to_be_visible()
    lab.screenshot("slurm-partly-granted", panel)
    go_on.click()
    expect(panel).to_contain_text("Running far")
    expect(panel).to_contain_text("The nodes of far keep their own Python.")
    free[1]()
    panel.get_by_role("button", name="Add a node").click()
    expect(nodes).to_contain_text(["running", "running"])
    expect(panel).to_contain_text(re.compile("(29|30) min left"))
    lab.run("train")
    expect(lab.output("def train")).to_contain_text("[('n1', 16), ('n2', 16)]", timeout=300_000)

    panel.get_by_role("button", name="Remove a node").click()
    expect(nodes).to_have_count(1)
    until(lambda: len(slurm.jobs()) == 1)
    lab.run("wide")
    add = lab.strip_of("hold =").get_by_role("button", name="Add a node")
    expect(add).to_be_visible()
    expect(lab.strip_of("hold =")).to_contain_text("1 running")
    lab.screenshot("slurm-add-a-node")
    add.click()
    expect(lab.strip_of("hold =")).to_contain_text("2 running")
    panel.get_by_role("button", name="Remove a node").click()
    expect(lab.dialog).to_contain_text("These run work, which would end")
    lab.dialog.get_by_role("button", name="Remove").click()
    expect(nodes).to_have_count(1)

    until(lambda: len(slurm.jobs()) == 1)
    slurm.end_time(seconds=5)
    toasts = lab.page.locator(".jp-toast-message")
    lab.set_theme("Dark")
    expect(panel).to_contain_text("Time is up: far")
    expect(toasts).to_have_text([re.compile("The time of far is up")])
    expect(lab.status_item).to_contain_text("2 waiting")
    lab.screenshot("slurm-time-up")
    lab.run("again")
    expect(panel).to_contain_text("Running far")
    expect(nodes).to_contain_text(["running"])
    expect(toasts).to_have_count(0)

    panel.get_by_role("button", name="Stop").click()
    lab.dialog.get_by_role("button", name="Stop").click()
    until(lambda: slurm.run("squeue", "--noheader") == "")
    lab.close()
    assert lab.errors == []
