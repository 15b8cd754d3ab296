"""The views of Ray's libraries and of `raylab.report`, in a window that is 1,000 pixels wide."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.lab import Lab

# A library is imported, and its actors start, on a busy machine.
START_TIMEOUT = 70_000

INIT = """%ray_init 2xA10 --simulate
import math, os, time
import ray
import raylab_ext as raylab
ROOT = os.getcwd()
def wait_for(gate):
    while not os.path.exists(f"{ROOT}/{gate}"):
        time.sleep(0.1)
def scores(step, speed=0.1):
    loss = 2 * math.exp(-speed * step) + 0.1 + 0.04 * math.sin(step)
    return {"loss": loss, "accuracy": math.exp(-loss)}"""

REPORT_SETUP = """@ray.remote(num_gpus=1)
def fit(steps):
    for step in range(1, 41):
        raylab.report(done=step, total=steps, **scores(step))
    wait_for("report")"""
REPORT = "ref = fit.remote(steps=100)"

TREE_SETUP = """@ray.remote(num_cpus=0, max_retries=1, retry_exceptions=True)
def child():
    print("retried" if os.path.exists("tried") else "first try")
    open("tried", "w").close()
    raise KeyError("price")
@ray.remote(num_cpus=0)
def parent():
    if not os.path.exists("tried"):
        ray.wait([child.remote()])
    wait_for("tree")"""
TREE = "tree = parent.remote()"
SCRIPT = """import ray, time
ray.init()
model = ray.remote(type("Model", (), {})).options(name="kept", lifetime="detached").remote()
nap = ray.remote(name="nap", num_cpus=0)(lambda: [time.sleep(0.1) for _ in range(6000)])
ray.get(nap.remote())"""

DATA_SETUP = """import ray.data
class Embed:
    calls = 0
    def __call__(self, batch):
        self.calls += 1
        print("embedding from", batch["id"][0])
        if batch["id"][0] == 304:
            raise ValueError("no text")
        if self.calls > 3:
            wait_for("data")
        else:
            time.sleep(1)
        return batch
ds = ray.data.range(320, override_num_blocks=20)
ds.context.max_errored_blocks = 1
three = ray.data.ActorPoolStrategy(size=3)
ds = ds.map_batches(Embed, batch_size=16, num_gpus=1, num_cpus=0, compute=three)"""
DATA = "embedded = ds.materialize()"

TRAIN_SETUP = """from ray import train
from raylab_ext.progress import stuck_ranks
stuck_ranks.THRESHOLD = 4
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
def loop():
    rank = train.get_context().get_world_rank()
    print("rank", rank, "begins")
    for step in range(1, 13):
        train.report(scores(step, speed=0.3))
    if rank == 1:
        wait_for("train")
        raise ValueError("loss is NaN")
    train.report({})
trainer = DataParallelTrainer(
    loop,
    scaling_config=train.ScalingConfig(num_workers=2, use_gpu=True),
    run_config=train.RunConfig(storage_path=ROOT),
)"""
TRAIN = "result = trainer.fit()"

TUNE_SETUP = """from ray import tune
def objective(config):
    if config["lr"] == 1:
        raise ValueError("loss is NaN")
    for step in range(1, 13):
        tune.report(scores(step, speed=4 * config["lr"]))
    if config["lr"] == 0.03:
        wait_for("tune")
tuner = tune.Tuner(
    tune.with_resources(objective, {"gpu": 0.5}),
    param_space={"lr": tune.grid_search([0.01, 0.1, 1, 0.03])},
    tune_config=tune.TuneConfig(metric="loss", mode="min"),
    run_config=tune.RunConfig(storage_path=ROOT, verbose=0),
)"""
TUNE = "results = tuner.fit()"

SERVE_SETUP = """from ray import serve
@serve.deployment(ray_actor_options={"num_gpus": 1, "num_cpus": 0})
class Model:
    pass"""
SERVE = 'handle = serve.run(Model.bind(), name="chat", route_prefix="/chat")'

LONG = f"""@ray.remote(num_gpus=2)
def {"a_very_long_name_" * 6}(): pass
blocked = {"a_very_long_name_" * 6}.remote()"""


@pytest.fixture(scope="module")
def notebook(browser, server):
    lab = Lab(browser, server)
    lab.page.set_viewport_size({"width": 1000, "height": 860})
    lab.open_new(
        "workloads.ipynb",
        init=INIT,
        report_setup=REPORT_SETUP,
        report=REPORT,
        tree_setup=TREE_SETUP,
        tree=TREE,
        job="%ray_submit nap.py",
        data_setup=DATA_SETUP,
        data=DATA,
        train_setup=TRAIN_SETUP,
        train=TRAIN,
        tune_setup=TUNE_SETUP,
        tune=TUNE,
        serve_setup=SERVE_SETUP,
        serve=SERVE,
        long=LONG,
    )
    lab.show_panel()
    lab.run("init")
    yield lab
    lab.close()
    assert lab.errors == []


@pytest.fixture
def lab(notebook, request):
    """The shared notebook. A test's first word names its gate, which is opened even if it fails."""
    yield notebook
    notebook.screenshot(request.node.name)
    open_gate(notebook, request.node.name.split("_")[1])


def open_gate(lab, name):
    (lab.server.root / name).touch()


@pytest.mark.soak
def test_report_draws_curves_that_show_their_values(lab):
    lab.run("report_setup", "report")
    strip = lab.strip_of(REPORT)
    expect(strip).to_contain_text("40 of 100")
    curve = strip.get_by_role("slider", name="Curve of loss")
    curve.hover(position={"x": 1, "y": 10})
    expect(curve).to_have_text("loss 1.943 at step 1")
    curve.hover()
    lab.screenshot("workloads-report", strip)
    lab.page.mouse.move(0, 0)
    expect(curve).to_have_text("")
    curve.press("End")
    expect(curve).to_have_text("loss 0.1664 at step 40")
    curve.press("ArrowLeft")
    expect(curve).to_have_attribute("aria-valuetext", "loss 0.179 at step 39")

    open_gate(lab, "report")
    expect(strip).to_contain_text("1 finished · loss 0.1664")
    expect(curve).to_have_count(0)
    strip.get_by_role("button", name="Details").click()
    expect(curve).to_be_visible()


def test_tree_has_nested_tasks_and_earlier_runs(lab):
    lab.run("tree_setup", "tree")
    strip = lab.strip_of(TREE)
    expect(strip).to_contain_text("Nested tasks: 1 failed")
    strip.get_by_role("button", name="Errors").click()
    expect(strip.get_by_role("tabpanel")).to_contain_text("KeyError: 'price'")
    strip.get_by_role("tab", name="Tasks").click()
    nested = strip.get_by_role("row").filter(has_text="nested · attempt 2")
    nested.get_by_role("button", name="Log").click()
    expect(strip.get_by_label("Standard output")).to_have_text("retried")
    strip.get_by_label("Attempt").select_option("attempt 1")
    expect(strip.get_by_label("Standard output")).to_have_text("first try")

    lab.run("tree")
    earlier = strip.get_by_role("group", name="Earlier run")
    expect(earlier).to_contain_text("1 running · nested: 1 failed")
    lab.screenshot("workloads-tree", strip)
    strip.get_by_role("button", name="Cancel only the latest run").click()
    expect(strip.locator(".raylab-Strip-head").first).to_contain_text("1 cancelled")
    expect(earlier).to_contain_text("1 running")
    earlier.get_by_role("button", name="Cancel earlier run").click()
    expect(earlier).to_contain_text("1 cancelled")


def test_job_is_cancelled_and_released_in_the_panel(lab):
    (lab.server.root / "nap.py").write_text(SCRIPT)
    lab.run("job")
    programs = lab.panel.get_by_role("region", name="Jobs and scripts")
    expect(programs).to_contain_text("1 running")
    programs.get_by_role("button", name="Details of nap.py").click()
    expect(programs.get_by_role("tabpanel")).to_contain_text("naprunning")
    lab.screenshot("workloads-job")
    programs.get_by_role("button", name="Cancel the tasks of nap.py").click()
    expect(lab.panel.locator(".raylab-Job")).to_contain_text(re.compile("failed|stopped"))
    lab.panel.get_by_role("button", name="Release").click()
    lab.dialog.get_by_role("button", name="Release").click()
    expect(lab.panel.get_by_role("button", name="Release")).to_have_count(0)


def test_data_counts_rows_for_each_operator(lab):
    lab.run("data_setup", "data")
    strip = lab.strip_of(DATA)
    embed = strip.get_by_role("listitem").filter(has_text="Embed")
    expect(embed).to_contain_text(
        re.compile(r"[1-9]\d* of 320 rows.*slowest"), timeout=START_TIMEOUT
    )
    expect(embed).to_contain_text("2 of 3 actors run, since the cluster has 2 GPUs")
    lab.screenshot("workloads-data", strip)
    open_gate(lab, "data")
    expect(strip).to_contain_text("finished · 304 rows")
    expect(strip).to_contain_text("Dropped 16 rows of input to Embed")
    expect(embed).to_have_count(0)
    strip.get_by_role("button", name="Details").click()
    failed = strip.get_by_role("option", name="(failed)").get_attribute("value")
    strip.get_by_label("Task", exact=True).select_option(failed)
    expect(strip.get_by_label("Standard output")).to_contain_text("embedding from 304")
    lab.screenshot("workloads-data-logs", strip)


@pytest.mark.soak
def test_train_points_out_the_silent_rank_and_its_error(lab):
    lab.run("train_setup", "train")
    strip = lab.strip_of(TRAIN)
    expect(strip).to_contain_text("running · 2 ranks · step 12", timeout=START_TIMEOUT)
    ranks = strip.get_by_role("list", name="Ranks").get_by_role("listitem")
    expect(ranks).to_contain_text([re.compile(rf"Rank {n}.*node 1 · GPU \d") for n in (0, 1)])
    expect(strip.get_by_role("slider")).to_have_count(2)
    silent = strip.locator(".raylab-Silent")
    expect(silent).to_contain_text(re.compile("Rank 1 has .*; rank 0 waits for it"))
    lab.screenshot("workloads-train", strip)
    silent.get_by_role("button", name="Stack").click()
    expect(strip.get_by_role("tabpanel")).to_contain_text('wait_for("train")')

    silent.get_by_role("button", name="Log").press("Enter")
    expect(strip.get_by_role("tab", name="Logs")).to_be_focused()
    expect(strip.get_by_label("Standard output")).to_contain_text("rank 1 begins")
    with lab.page.expect_download() as download:
        strip.get_by_role("link", name="Download all").first.click()
    assert "rank 1 begins" in download.value.path().read_text()
    strip.get_by_role("tab", name="Tasks").click()
    expect(strip.get_by_role("row")).to_contain_text(["Task", "rank 0", "rank 1"])
    expect(strip.get_by_role("button", name="Cancel task")).to_have_count(0)
    strip.get_by_role("button", name="Details").click()

    open_gate(lab, "train")
    expect(strip).to_contain_text("failed · 2 ranks")
    expect(strip).to_contain_text("Rank 1: ValueError: loss is NaN")
    strip.get_by_role("button", name="Errors").click()
    expect(strip.get_by_role("tabpanel")).to_contain_text("ValueError: loss is NaN")
    expect(lab.output(TRAIN)).to_contain_text("WorkerGroupError")


@pytest.mark.soak
def test_tune_has_a_sortable_table_of_trials(lab):
    lab.run("tune_setup", "tune")
    strip = lab.strip_of(TUNE)
    expect(strip).to_contain_text("2 finished, 1 failed, 1 running", timeout=START_TIMEOUT)
    trials = strip.get_by_role("table", name="Trials").locator("tbody")
    expect(trials).to_contain_text(["0.01", re.compile("best.*0.1"), "loss is NaN", "running"])
    expect(strip.get_by_role("slider")).to_have_count(3)
    lab.screenshot("workloads-tune", strip)
    strip.get_by_role("button", name="lr", exact=True).press("Enter")
    expect(trials).to_contain_text(["0.01", "0.03", "best", "failed"])
    strip.get_by_role("button", name="lr", exact=True).press("Enter")
    expect(trials).to_contain_text(["failed", "best", "0.03", "0.01"])

    open_gate(lab, "tune")
    expect(strip).to_contain_text("4 trials: 3 finished, 1 failed · best lr=0.1 with loss")
    expect(trials).to_have_count(0)


@pytest.mark.soak
def test_serve_outlives_the_kernel_until_it_is_deleted(lab):
    lab.run("serve_setup", "serve", "long")
    strip = lab.strip_of(SERVE)
    expect(strip).to_contain_text("running · /chat · 1 of 1 replica", timeout=START_TIMEOUT)
    expect(strip.get_by_role("listitem")).to_contain_text(re.compile(r"Model.*GPU \d"))
    lab.screenshot("workloads-serve", strip)
    strip.get_by_role("button", name="Stack").click()
    expect(strip.get_by_role("tabpanel")).to_contain_text("MainThread")
    lab.screenshot("workloads-serve-stack", strip)

    blocked = lab.strip_of("blocked =")
    blocked.get_by_role("button", name="Delete chat").click()
    expect(lab.dialog).to_contain_text("Delete the application chat?")
    lab.dialog.get_by_role("button", name="Cancel").click()
    frame = blocked.bounding_box()
    title, cancel = (
        blocked.get_by_role("button", name=name).bounding_box() for name in ("Details", "Cancel")
    )
    assert abs(cancel["y"] - title["y"]) < 5
    assert cancel["x"] + cancel["width"] <= frame["x"] + frame["width"] <= 1000

    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(blocked).to_contain_text("This work ended with it.")
    applications = lab.panel.get_by_role("list", name="Applications")
    expect(applications).to_contain_text(re.compile(r"running · /chat.*1 of 1 replica · GPU \d"))
    lab.screenshot("workloads-applications")
    applications.get_by_role("button", name="Delete chat").click()
    lab.dialog.get_by_role("button", name="Delete").click()
    expect(applications).to_have_count(0)
    expect(lab.panel.get_by_text("free", exact=True)).to_have_count(2)
