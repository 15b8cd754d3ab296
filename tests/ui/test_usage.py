"""Numbers, time, memory, charts and overnight work in the browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.everywhere.usage import outputs_of_copy
from tests.support.waiting import until

INIT = (
    "%ray_init 2xA10 --simulate\nimport os, time, numpy as np, ray, raylab_ext as raylab\nscale = 1"
)
SWEEP = """def load_model():
    time.sleep(1)
    return np.ones(2**23)

@ray.remote(num_gpus=1)
def fit(lr, epochs=5):
    model = load_model()
    for step in range(epochs):
        raylab.report(loss=scale * lr / (step + 1), step=step)
        time.sleep(0.05)
    return model[: 2**20]

refs = [fit.remote(lr, epochs=5) for lr in (0.1, 0.01, 1)]"""
NIGHT = """print("before")
ray.get(ray.remote(lambda: None).remote())
while not os.path.exists("closed"):
    time.sleep(0.05)
print("while nobody looked")"""


def test_a_sweep_its_time_its_charts_and_a_comparison(lab):
    lab.open_new("sweep.ipynb", init=INIT, sweep=SWEEP, better="scale = 0.5")
    lab.run("init", "sweep")
    strip = lab.strip_of("def fit")
    expect(strip).to_contain_text("3 finished · loss 0.002 to 0.2")
    expect(strip.get_by_role("table")).to_have_count(0)
    strip.get_by_role("button", name="Details of fit").click()
    table = strip.get_by_role("table", name="Tasks")
    table.get_by_role("button", name="loss").click()
    expect(table.locator("tbody").first).to_contain_text(
        re.compile(r"fit #2.*0\.01.*0\.002.* s.* MB")
    )
    expect(table.get_by_role("slider")).to_have_count(3)
    expect(strip).to_contain_text("In every task: epochs=5")
    lab.screenshot("usage-numbers", strip)
    strip.get_by_role("button", name="Show the code").click()
    expect(strip).to_contain_text("setup=load_for_fit")
    strip.get_by_role("tab", name="Time", exact=True).click()
    expect(strip.get_by_role("table", name="Slowest lines")).to_contain_text("line 2time.sleep(1)")
    expect(strip.get_by_role("group", name="Flame graph")).to_contain_text("load_model")
    lab.screenshot("usage-time", strip)
    strip.get_by_role("tab", name="Timeline").click()
    expect(strip.get_by_role("img", name="RAM over time")).to_be_visible()
    lab.screenshot("usage-lanes", strip)

    lab.run("better", "sweep")
    expect(strip).to_contain_text("3 finished · loss 0.001 to 0.1")
    lab.show_panel()
    expect(lab.panel).to_contain_text("of RAM in use")
    lab.panel.get_by_role("button", name="Objects by variable").click()
    expect(lab.page.get_by_role("table", name="Holders")).to_contain_text(
        "refs24 MB3 results of fit"
    )
    lab.screenshot("usage-objects")
    lab.panel.get_by_role("button", name="Charts").click()
    expect(lab.page.get_by_role("list", name="Cells")).to_contain_text("sweep.ipynb [4]")
    lab.screenshot("usage-charts")
    lab.panel.get_by_role("heading", name="History").click()
    expect(lab.panel).to_contain_text("0.001 to 0.1")
    for box in lab.panel.get_by_role("checkbox").all():
        box.check()
    lab.panel.get_by_role("button", name="Compare").click()
    expect(lab.page.get_by_role("table", name="Comparison")).to_contain_text(
        "0.002 to 0.20.001 to 0.1"
    )
    expect(lab.page.get_by_role("table", name="Calls")).to_contain_text("0.10.020.01")
    lab.screenshot("usage-comparison")


@pytest.mark.soak
def test_the_metrics_page_leads_to_the_charts(lab):
    lab.server.init(profile="2xA10", simulate=True)
    lab.open()
    lab.set_theme("Dark")
    lab.command("raylab:open-dashboard")
    frame = lab.page.frame_locator(".raylab-Dashboard iframe")
    frame.get_by_role("link", name="Metrics", exact=True).first.click()
    link = frame.get_by_role("link", name="Open RayLab's charts")
    address = link.get_attribute("href")
    lab.screenshot("usage-metrics-page")
    link.click()
    expect(lab.page.get_by_role("img", name="CPU over time")).to_be_visible()
    lab.screenshot("usage-charts-dark")
    lab.set_theme("Light")
    lab.page.goto(lab.server.origin + address)
    expect(lab.page.get_by_role("img", name="CPU over time")).to_be_visible()


@pytest.mark.soak
def test_output_that_a_closed_page_missed_and_the_toolbars_button(lab):
    lab.open_new("late.ipynb", init=INIT, night=NIGHT)
    lab.run("init", "night")
    expect(lab.strip_of("closed")).to_contain_text("1 finished")
    lab.page.evaluate("jupyterapp.commands.execute('docmanager:save').then(() => {})")
    lab.page.goto("about:blank")
    (lab.server.root / "closed").touch()
    lab.open("late.ipynb")
    strip = lab.strip_of("closed")
    expect(strip).to_contain_text("output is incomplete")
    expect(lab.output("closed")).not_to_contain_text("nobody")
    strip.get_by_role("button", name="Show what it printed").click()
    expect(strip).to_contain_text("before\nwhile nobody looked")
    lab.screenshot("usage-missed-output")
    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    past = lab.cell("closed").locator(".raylab-CellHistory")
    past.get_by_role("button", name="Show what it printed").click()
    expect(past).to_contain_text("while nobody looked")

    (lab.server.root / "closed").unlink()
    lab.show_panel()
    lab.notebook.get_by_title("Run this notebook as a Ray job").first.click()
    expect(lab.panel).to_contain_text('Cell 2 of 2: print("before")')
    lab.screenshot("usage-notebook-job")
    (lab.server.root / "closed").touch()
    until(
        lambda: (
            outputs_of_copy(lab.server.root / "late.ipynb")[1] == "before\nwhile nobody looked\n"
        )
    )
    lab.panel.get_by_role("button", name=re.compile(r"^late\.\d")).click()
    expect(lab.output("closed").last).to_contain_text("while nobody looked")
    lab.open("late.ipynb")
    lab.run("init", "night")
    expect(lab.strip_of("closed")).to_contain_text("1 finished")
    expect(lab.cell("closed")).not_to_contain_text("incomplete")
