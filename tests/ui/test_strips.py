"""The strip under a cell."""

import re

import pytest
from playwright.sync_api import expect

INIT = """%ray_init 1xA10 --simulate
import ray, time
@ray.remote(num_gpus=1, max_calls=0)
def hold(seconds=600):
    time.sleep(seconds)
@ray.remote(num_gpus=1)
class Model:
    def think(self):
        print("thinking", flush=True)
        time.sleep(600)"""
QUEUE = "refs = [hold.remote() for _ in range(3)]"


@pytest.fixture(autouse=True)
def _default_settings(server):
    server.set_lab_settings("raylab-ext/settings")


def test_cancel_while_blocked_then_force(lab):
    call = "model = Model.remote(); ray.get(model.think.remote())"
    lab.open_new("cancel.ipynb", init=INIT, work=f"{QUEUE}\nray.get(refs[0])", call=call)
    lab.run("init", "work")
    strip = lab.strip_of(QUEUE)
    expect(strip).to_contain_text("1 running on GPU 0 2 waiting")
    expect(lab.page.locator(".raylab-CellQueue")).to_have_count(1)

    # By keyboard: Enter belongs to the focused control, not to the notebook.
    strip.get_by_role("button", name="Details").press("Enter")
    strip.get_by_role("button", name="waiting 2").click()
    expect(strip.get_by_role("row")).to_have_count(3)
    strip.get_by_role("button", name="Cancel task 3").click()
    expect(strip).to_contain_text("1 cancelled")
    strip.get_by_role("button", name="all 3").click()
    expect(strip.get_by_role("row").nth(1)).to_contain_text(re.compile(r"running\d+ snode 10"))
    lab.screenshot("strip-tasks", strip)
    with lab.context.expect_page() as opened:
        strip.get_by_role("link", name="Dashboard").first.click()
    expect(opened.value.get_by_text("RUNNING", exact=True)).to_be_visible()
    opened.value.close()
    strip.get_by_role("tab", name="Tasks").press("ArrowRight")
    expect(strip.get_by_role("tab", name="Timeline")).to_be_focused()

    strip.get_by_role("button", name="Cancel this cell's tasks").click()
    expect(strip).to_contain_text("2 cancelled")
    strip.get_by_role("button", name="Force stop this cell's tasks").click()
    expect(strip).to_contain_text("3 cancelled")
    expect(lab.output(QUEUE)).to_contain_text("TaskCancelledError")

    # Force alone can't end an actor's call.
    lab.run("call")
    expect(lab.output(call)).to_contain_text("thinking")
    strip = lab.strip_of(call)
    expect(strip).to_contain_text("1 running")
    strip.get_by_role("button", name="Cancel this cell's tasks").click()
    strip.get_by_role("button", name="Force stop this cell's tasks").click()
    expect(lab.dialog).to_contain_text(re.compile(r"Release the actor Model\?.* Nothing else ends"))
    lab.screenshot("strip-force-actor")
    lab.dialog.get_by_role("button", name="Release").click()
    expect(strip).to_contain_text("1 cancelled")


def test_reasons_release_and_errors(lab):
    name = "<img src=x onerror=alert(1)>"
    lab.open_new(
        "reasons.ipynb",
        init=INIT,
        actor="model = Model.remote()",
        wait="first = hold.remote(0)",
        never="big = hold.options(num_gpus=16).remote()",
        fail=f"""@ray.remote(name={name!r})
def divide(n):
    print("dividing by", n)
    return 1 / n
quotients = [divide.remote(n % 2) for n in range(12)]""",
        pool="pool = [Model.remote() for _ in range(3)]",
    )
    lab.show_panel()
    lab.run("init", "actor")
    expect(lab.strip_of("model =")).to_contain_text("idle actor Model (1 GPU)")
    lab.run("wait", "never")
    waiting, failing = lab.strip_of("first ="), lab.strip_of("quotients")
    expect(waiting).to_contain_text(
        "Waiting for a GPU, held by the idle actor Model from cell [2]."
    )
    expect(lab.strip_of("big =").get_by_role("alert")).to_contain_text("Can never start")
    expect(lab.panel).to_contain_text("Can never start")
    lab.screenshot("strip-reasons-light")
    lab.run("fail")
    expect(failing).to_contain_text(name)
    expect(failing).to_contain_text("6 finished, 6 failed")
    expect(lab.page.locator("img[src=x]")).to_have_count(0)
    expect(lab.notebook).not_to_contain_text("autoscaler")

    failing.get_by_role("button", name="Details").click()
    expect(failing).to_contain_text("ZeroDivisionError: division by zero6 tasks of divide")
    lab.set_theme("Dark")
    lab.select("fail")
    lab.screenshot("strip-errors-dark")
    lab.set_theme("Light")
    failing.get_by_role("button", name="Log of the first").click()
    expect(failing.get_by_label("Standard output")).to_have_text("dividing by 0")
    with lab.page.expect_download() as download:
        failing.get_by_role("link", name="Download all").click()
    assert download.value.path().read_text() == "dividing by 0\n"
    lab.screenshot("strip-logs", failing)
    failing.get_by_role("tab", name="Tasks").click()
    failing.get_by_role("button", name="Next page").click()
    expect(failing.get_by_role("row")).to_have_count(3)

    waiting.get_by_role("button", name="reasons.ipynb [2]").click()
    expect(lab.cell("model =")).to_have_class(re.compile("jp-mod-active"))
    waiting.get_by_role("button", name="Release Model").click()
    lab.dialog.get_by_role("button", name="Cancel").click()
    expect(waiting).to_contain_text("1 waiting")
    waiting.get_by_role("button", name="Release Model").click()
    expect(lab.dialog).to_contain_text("Release the idle actor Model?")
    lab.dialog.get_by_role("button", name="Release").click()
    expect(waiting).to_contain_text("1 finished")
    expect(lab.strip_of("model =")).to_have_count(0)

    lab.run("pool")
    pool = lab.strip_of("pool =")
    expect(pool).to_contain_text("3 Model actors, 2 pending (1 GPU)")
    expect(lab.panel).to_contain_text("3 Model actors, 2 pending")
    lab.screenshot("strip-pool")
    pool.get_by_role("button", name="List each").click()
    pool.locator(".raylab-Held").get_by_role("button", name="Release Model").last.click()
    lab.dialog.get_by_role("button", name="Release").click()
    expect(pool.locator(".raylab-Held").get_by_role("button")).to_have_count(2)
    lab.reload()
    pool.get_by_role("button", name="Release all Model").click()
    lab.dialog.get_by_role("button", name="Release").click()
    expect(pool).to_have_count(0)


@pytest.mark.soak
def test_the_strip_stays_with_its_cell(lab):
    lab.open_new("moves.ipynb", init=INIT, work=QUEUE, other="'no Ray here'")
    lab.select("init")
    for _ in range(3):
        lab.page.keyboard.press("Shift+Enter")
    strip = lab.strip_of(QUEUE)
    expect(strip).to_contain_text("1 running")

    lab.select("work")
    lab.command("notebook:move-cell-down")
    expect(lab.notebook.locator(".jp-CodeCell").nth(2)).to_contain_text("1 running")
    expect(lab.page.locator(".raylab-CellQueue")).to_have_count(1)
    lab.page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    assert "running" not in (lab.server.root / "moves.ipynb").read_text().replace("is running", "")

    lab.reload()
    expect(strip).to_contain_text("1 running")
    second = lab.context.new_page()
    second.goto(f"{lab.server.url}lab/workspaces/second/tree/moves.ipynb")
    expect(second.locator(".raylab-CellQueue")).to_contain_text("1 running")
    second.close()

    lab.show_panel()
    lab.page.evaluate("jupyterapp.shell.currentWidget.context.rename('renamed.ipynb')")
    expect(lab.panel.get_by_role("heading", name="renamed.ipynb")).to_be_visible()
    lab.select("work")
    lab.command("notebook:delete-cell")
    expect(lab.page.locator(".raylab-CellQueue")).to_have_count(0)
    expect(lab.panel).to_contain_text("1 running, 2 waiting")
    lab.command("notebook:undo-cell-action")
    expect(strip).to_contain_text("1 running")

    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(strip).to_contain_text("3 cancelled")
    expect(strip).to_contain_text("This work ended with it.")


@pytest.mark.soak
def test_a_notebook_of_many_screens(lab):
    cells = {f"c{n}": f"ref_{n}_ = hold.remote(0)" for n in range(79)}
    lab.open_new("long.ipynb", init=INIT, **cells)
    lab.show_panel()
    lab.command("notebook:run-all-cells")
    expect(lab.panel).to_contain_text("and 76 that ended earlier")
    lab.page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    lab.reload()
    for number in (40, 0):
        lab.select(f"c{number}")
        expect(lab.strip_of(f"ref_{number}_")).to_contain_text("1 finished")
    lab.panel.get_by_role("button", name="[80] hold").click()
    # JupyterLab renders distant cells only while the browser is idle, and scrolls afterwards.
    expect(lab.strip_of("ref_78_")).to_be_in_viewport()


@pytest.mark.soak
def test_settings_hide_the_strips_and_notify(lab):
    settings = {"showStrips": False, "notify": True, "notifyAfterSeconds": 1}
    lab.server.set_lab_settings("raylab-ext/settings", **settings)
    work = """import os
@ray.remote
def gated():
    time.sleep(1)
    while not os.path.exists("seen"):
        time.sleep(0.05)
ref = gated.remote()"""
    lab.open_new("settings.ipynb", init=INIT, work=work)
    lab.run("init", "work")
    expect(lab.status_item).to_contain_text("1 running")  # Only a run that was seen is announced.
    (lab.server.root / "seen").touch()
    toast = lab.page.locator(".jp-toast-message")
    expect(toast).to_contain_text("settings.ipynb [2]: 1 finished after")
    expect(lab.page.locator(".raylab-CellQueue")).to_have_count(0)


@pytest.mark.soak
def test_a_notebook_that_was_written_for_ray_alone(lab):
    lab.server.stop_cluster()
    lab.open_new(
        "plain.ipynb",
        init="import os, time\nimport ray\nray.shutdown()\nray.init(num_cpus=1);",
        work="@ray.remote\ndef step():\n    while not os.path.exists('go'):\n"
        "        time.sleep(0.1)\nray.get([step.remote() for _ in range(3)])",
    )
    lab.show_panel()
    lab.command("notebook:run-all-cells")
    expect(lab.output("ray.init")).to_contain_text("Ray cluster: auto")
    strip = lab.strip_of("step.remote")
    expect(strip).to_contain_text("1 running 2 waiting")
    expect(strip).to_contain_text("Waiting for a CPU, held by step from this cell.")
    lab.screenshot("strip-plain-init")
    with lab.context.expect_page() as opened:
        lab.output("ray.init").get_by_role("link", name="Open dashboard").click()
    expect(opened.value.get_by_text("Recent jobs")).to_be_visible()
    opened.value.close()
    (lab.server.root / "go").touch()
    expect(strip).to_contain_text("3 finished")


@pytest.mark.soak
def test_a_worker_that_loads_once(lab):
    work = """import os, raylab_ext as raylab
def gate(name):
    while not os.path.exists(name):
        time.sleep(0.05)
def load():
    gate("loaded")
@raylab.remote(num_gpus=1, setup=load)
def embed(model, shard):
    gate("embedded")
shards = [embed.remote(shard) for shard in range(3)]"""
    lab.open_new("setup.ipynb", init=INIT, work=work, other="ref = hold.remote(0)")
    lab.run("init", "work")
    strip = lab.strip_of("shards =")
    expect(strip).to_contain_text("Waiting for loading: load runs once in each worker.")
    expect(strip).to_contain_text("loading setup worker load (1 GPU)")
    lab.screenshot("strip-loading", strip)
    (lab.server.root / "loaded").touch()
    expect(strip).to_contain_text("1 running on GPU 0 2 waiting")
    lab.run("other")
    expect(lab.strip_of("ref =")).to_contain_text("held by the setup worker load from cell [2].")
    lab.screenshot("strip-loaded")
    (lab.server.root / "embedded").touch()
    expect(lab.strip_of("ref =")).to_contain_text("1 finished")
    expect(strip).not_to_contain_text("setup worker")
    lab.run("work")
    expect(strip).to_contain_text("idle setup worker load (1 GPU)")
    expect(strip.get_by_role("button", name="Release setup worker load")).to_be_visible()
    lab.screenshot("strip-idle", strip)
