"""From a failure to its cause, at once and after the server has been killed."""

import re

import pytest
from playwright.sync_api import expect

from raylab_ext.run_history.store import Query, Store
from tests.support.lab import Lab
from tests.support.server import Server
from tests.support.waiting import until

DEFINE = r"""def parse(path):
    import numpy as np
    print("\x1b[32mreading\x1b[0m", path)
    raylab.report(rows=100)
    batch = np.zeros((32, 128), "float32")
    row = {"name": "tea"} if "09" in path else {"price": 3}
    return row["price"]"""
INIT = """%ray_init 1xA10 --simulate
import time, ray, raylab_ext as raylab
parse = ray.remote(parse)"""
PARSE = 'refs = [parse.remote(f"data/{n:02}.csv") for n in range(20)]'
PAUSE = """@ray.remote(num_gpus=1)
def scale(lr):
    breakpoint()
    lr = lr * 10
    return lr
ray.get(scale.remote(0.5))"""
WAIT = """@ray.remote(num_gpus=1)
def wait(config):
    while True:
        time.sleep(0.05)
config = {"model": "resnet50", "epochs": 10, "batch_size": 32, "optimizer": "adam"}
waiting = [wait.remote({**config, "lr": lr}) for lr in (0.1, 0.01)]"""
SPIN = """def load():
    time.sleep(0.03)
def step():
    time.sleep(0.01)
@ray.remote(num_gpus=1)
def train():
    for n in range(10**6):
        load()
        step()
        print("step", n)
spinning = train.remote()"""


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), env={"CUDA_VISIBLE_DEVICES": ""}) as server:
        lab = Lab(browser, server)
        cells = {"parse": PARSE, "pause": PAUSE, "wait": WAIT, "spin": SPIN}
        lab.open_new("debug.ipynb", define=DEFINE, init=INIT, **cells)
        lab.run("define", "init")
        yield lab
        lab.screenshot("debugging-end")
        lab.close()
        assert lab.errors == []


def test_a_failed_row_leads_to_its_cells_line(lab):
    lab.run("parse")
    strip = lab.strip_of(PARSE)
    expect(strip).to_contain_text("19 finished, 1 failed")
    strip.get_by_role("button", name="Details").click()
    strip.get_by_role("tab", name="Tasks").click()
    row = strip.get_by_role("row").filter(has_text="parse(path='data/09.csv')")
    expect(row).to_contain_text("ms")
    lab.screenshot("debugging-tasks", strip)
    row.get_by_role("button", name="KeyError: 'price'").click()
    traceback = strip.get_by_role("group", name="Traceback")
    expect(traceback).to_contain_text('in parsereturn row["price"]')
    expect(traceback.get_by_text("_raylet.pyx").first).to_be_hidden()
    expect(strip.get_by_role("row", name="batch")).to_contain_text("shape=(32, 128) dtype=float32")
    lab.screenshot("debugging-error", strip)
    link = traceback.get_by_role("button", name="cell [1], line 7")
    lab.edit("define", DEFINE.replace('return row["price"]', "return row"))
    link.click()
    expect(lab.page.locator(".Toastify__toast")).to_contain_text("That line can't be found")
    assert lab.page.evaluate("getSelection().toString()") == ""
    lab.edit("define", f"# Two more\n# lines\n{DEFINE}")
    lab.select("parse")
    link.click()
    lab.page.wait_for_function("getSelection().toString().trim() === 'return row[\"price\"]'")

    lab.select("parse")
    strip.get_by_role("button", name="Log", exact=True).click()
    expect(strip.get_by_label("Standard output")).to_have_text("reading data/09.csv")
    expect(strip.locator(".ansi-green-fg")).to_have_text("reading")
    strip.get_by_role("button", name="Details").click()


def test_stepping_through_a_paused_task(lab):
    lab.run("pause")
    strip = lab.strip_of("def scale")
    expect(strip).to_contain_text(
        re.compile(r"scale is paused at cell \[\d\], line 4, and holds GPU 0")
    )
    strip.get_by_role("button", name="Debug").click()
    output = strip.get_by_label("Debugger output")
    expect(output).to_contain_text(re.compile(r"<cell \d>\(4\)scale\(\)\s-> lr = lr \* 10"))
    lab.page.keyboard.type("lr = 4\n")
    strip.get_by_role("button", name="Next").click()
    expect(strip.get_by_role("status")).to_contain_text("line 5")
    strip.get_by_label("Debugger command").press_sequentially("f'<b>{lr}</b>'\n")
    expect(output).to_contain_text("'<b>40</b>'")
    lab.screenshot("debugging-prompt", strip)
    strip.get_by_role("button", name="Continue").click()
    expect(lab.output("def scale")).to_contain_text("40")
    expect(strip).not_to_contain_text("paused")


def test_a_live_runs_page_follows_it_to_its_end(lab):
    lab.run("wait")
    strip = lab.strip_of("def wait")
    expect(strip).to_contain_text("1 running")
    (live,) = until(
        lambda: [r for r in lab.server.get("history")["runs"] if r["cell_id"] == "wait"]
    )
    lab.show_panel()
    lab.panel.get_by_text("History").click()
    lab.panel.get_by_role("region", name="Runs of wait").get_by_title("Open this run").click()
    page = lab.page.locator(".raylab-RunPage")
    expect(page).to_contain_text(re.compile(r"Started .* 1 running, 1 waiting"))
    expect(page.get_by_role("row")).to_contain_text(
        ["Task", "…, 'lr': 0.1)running", "0.01)waiting"]
    )
    lab.screenshot("history-live")
    assert lab.server.request("POST", "cancel", json={"run": live["id"]}).ok
    expect(page).to_contain_text(re.compile(r"Ran .* 2 cancelled"))
    expect(page.get_by_role("row")).to_contain_text(["Task", "cancelled", "cancelled"])
    lab.page.get_by_role("button", name="Delete this run").click()
    expect(page).to_have_count(0)
    lab.panel.get_by_text("History").click()


@pytest.mark.soak
def test_a_running_task_and_then_the_history_of_a_killed_server(lab):
    lab.server.request("DELETE", "history")  # The other tests here may or may not have run.
    lab.run("parse")
    until(lambda: [run["counts"]["finished"] for run in lab.server.get("history")["runs"]] == [19])
    lab.run("parse", "spin")
    strip = lab.strip_of("def load")
    expect(strip).to_contain_text("1 running")
    strip.get_by_role("button", name="Details").click()
    strip.get_by_role("button", name="Stack").click()
    expect(strip.get_by_role("group", name="Stack of thread")).to_contain_text("in train")
    strip.get_by_role("button", name="Flame graph").click()
    expect(strip.get_by_role("group", name="Flame graph")).to_contain_text(
        re.compile(r"load · cell \[\d\], line 2")
    )
    lab.screenshot("debugging-flame", strip)
    strip.get_by_role("tab", name="Logs").click()
    log = strip.get_by_label("Standard output")
    expect(log).to_contain_text("step 100")  # By now the log is longer than its box.
    expect(log).not_to_have_text(log.inner_text())
    assert log.evaluate("log => log.scrollTop === 0 && log.scrollHeight > log.clientHeight")

    server = lab.server
    store = Store(server.directory / "jupyter_data_dir" / "raylab" / "history.sqlite")
    (row,) = until(lambda: store.list(Query(cell_id="spin"), 0))
    until(lambda: "step 1" in (store.get(row.id)[1] or ""))
    lab.page.evaluate("jupyterapp.commands.execute('docmanager:save').then(() => {})")
    assert "Ran " not in (server.root / "debug.ipynb").read_text()
    lab.page.goto("about:blank")
    server.process.kill()
    server.process.wait()
    server.start()

    lab.open("debug.ipynb")
    lab.select("spin")
    cut_off = lab.cell("def load").get_by_role("group", name="Past Ray run")
    expect(cut_off).to_contain_text(re.compile(r"or more · cut off · 1 cancelled"))
    lab.select("parse")
    past = lab.cell(PARSE).get_by_role("group", name="Past Ray run")
    expect(past).to_contain_text(re.compile(r"Ran \w+ \d\d:\d\d on 1xA10 .* 19 finished, 1 failed"))
    expect(lab.cell("%ray_init").get_by_role("group", name="Past Ray run")).to_have_count(0)
    lab.show_panel()
    lab.panel.get_by_text("History").click()
    runs = lab.panel.get_by_role("region", name="Runs of parse").get_by_role("row")
    expect(runs).to_contain_text(["rows", re.compile("failed.*100"), re.compile("failed.*100")])
    lab.screenshot("debugging-history")
    past.get_by_role("button", name="Errors").click()
    expect(past.get_by_role("tabpanel")).to_contain_text("parse(path='data/09.csv')")
    past.get_by_role("button", name="Log", exact=True).click()
    expect(past.get_by_label("Standard output")).to_have_text("reading data/09.csv")
    past.get_by_role("tab", name="Timeline").click()
    expect(past.locator(".raylab-Span")).to_have_count(20)

    lab.set_theme("Dark")
    runs.last.get_by_role("button").click()
    expect(lab.page.locator(".raylab-RunPage")).to_contain_text("KeyError: 'price'")
    lab.screenshot("debugging-run-dark")
    lab.page.get_by_role("button", name="Delete this run").click()
    expect(runs).to_have_count(2)
    lab.panel.get_by_role("button", name="Delete all").click()
    lab.dialog.get_by_role("button", name="Delete").click()
    expect(lab.panel).to_contain_text("None yet")
    expect(lab.page.get_by_role("group", name="Past Ray run", include_hidden=True)).to_have_count(0)
