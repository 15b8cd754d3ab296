"""Numbers, time by line and memory, as a cell's records and the magics give them."""

import re

import pytest

from tests.support.queue import on_queue_cluster, queue_kernel
from tests.support.waiting import until

pytestmark = on_queue_cluster
MB = 2**20


@pytest.fixture(scope="module")
def kernel(server):
    with queue_kernel(server, "usage") as kernel:
        kernel.run("import ctypes, numpy as np, raylab_ext as raylab")
        yield kernel


def test_each_task_has_its_numbers_and_its_peak_also_in_the_history(kernel):
    cell = kernel.run("""
@ray.remote
def fit(lr, cfg, shared):
    shared.sum()
    own = np.ones(cfg["mb"] * 2**17)
    del own
    for step in (120, 121):
        raylab.report(loss=lr * step, step=step)
    time.sleep(0.05)
shared = ray.put(np.ones(200 * 2**17))
for lr, mb in ((0.1, 0), (0.01, 200)):
    ray.get(fit.remote(lr, {"mb": mb, "tag": "a, b"}, shared))
del shared
""")
    until(
        lambda: (
            cell.shown["ranges"] == [{"name": "loss", "low": 1.21, "high": 0.1 * 121, "count": 2}]
        )
    )
    assert cell.shown["curves"] == []
    until(lambda: all(task["peak_memory"] for task in cell.detail("numbers")["tasks"]))
    small, large = cell.detail("numbers")["tasks"]
    assert large["config"] == {
        "lr": 0.01,
        "cfg/mb": 200,
        "cfg/tag": "a, b",
        "shared": "<ObjectRef>",
    }
    assert large["curves"] == [{"name": "loss", "steps": [120, 121], "values": [1.2, 1.21]}]
    assert small["peak_memory"] < 190 * MB < 200 * MB < large["peak_memory"] < 390 * MB
    assert [task["metrics"]["loss"] for task in cell.detail("tasks")["tasks"]] == [0.1 * 121, 1.21]

    table = "raylab.history().to_pandas()"
    assert kernel.value(f"list({table})") == [
        *("run", "started_at", "function", "state", "seconds"),
        *("lr", "cfg/mb", "cfg/tag", "loss", "step"),
    ]
    rows = kernel.value(f"{table}[['function', 'lr', 'loss', 'seconds']].values.tolist()")
    assert [row[:3] for row in rows] == [["fit", 0.1, 0.1 * 121], ["fit", 0.01, 1.21]]
    assert all(row[3] >= 0.05 for row in rows)
    assert kernel.value("runs = %ray_history\nlen(runs.to_pandas())") == 2
    assert "There is no file gone.ipynb" in kernel.fail("raylab.history('gone.ipynb')")


def test_time_goes_to_the_right_line_whether_it_waits_or_holds_the_gil(kernel):
    cell = kernel.run("""
def pause():
    time.sleep(0.6)
@ray.remote
def work(n):
    times = [time.time()]
    pause()
    times += [time.time()]
    ctypes.PyDLL(None).usleep(600_000)
    times += [time.time()]
    power = 7 ** n
    return times + [time.time()]
times = ray.get(work.remote(3_000_000))
""")
    times = kernel.value("times")
    codes = ["time.sleep(0.6)", "ctypes.PyDLL(None).usleep(600_000)", "power = 7 ** n"]

    def check():
        lines = {line["code"]: line for line in cell.shown["time_by_line"]}
        whole = sum(line["share"] for line in lines.values())
        for code, start, end in zip(codes, times, times[1:], strict=False):
            share = (end - start) / (times[-1] - times[0])
            assert lines[code]["share"] / whole == pytest.approx(share, abs=0.15)
        return lines

    count = cell.reply["execution_count"]
    assert until(check, 20)[codes[0]]["where"] == f"cell [{count}], line 3"
    stacks = [
        [frame["source"] for frame in one["frames"]] for one in cell.detail("flame")["samples"]
    ]
    assert ["pause()", codes[0]] in stacks


def test_the_advice_to_load_once_works_when_it_is_pasted(kernel):
    cell = kernel.run("""
def load_model(name):
    Path(f"loaded-{os.getpid()}").touch()
    time.sleep(0.6)
    return name.upper()

@ray.remote(num_gpus=1)
def embed(shard):
    name = "bert"
    model = load_model(name)
    return f"{model} {name} {shard}"
results = ray.get([embed.remote(n) for n in range(2)])
""")
    (advice,) = until(lambda: cell.shown["advice"])
    assert advice["code"] == "slow_setup"
    assert "Each task of embed loads `model` again" in advice["message"]
    kernel.run(advice["snippet"])
    assert kernel.value("[ray.get(embed.remote(n)) for n in range(2)] == results")
    assert len(list(kernel.directory.glob("loaded-*"))) == 3


def test_the_object_store_by_variable_and_the_lines_that_free_it(kernel):
    kernel.run("""
from types import SimpleNamespace
make = ray.remote(lambda mb: np.ones(mb * 2**17)).options(name="make")
def made(mb):
    return ray.wait([make.remote(mb)], fetch_local=False)[0][0]
@ray.remote
class Keeper:
    def keep(self):
        self.ref = ray.put(np.ones(6 * 2**17))
def fail():
    local = made(5)
    raise ValueError
""")
    origin = kernel.run("""
nested = {"a": [SimpleNamespace(ref=made(1))], "small": ray.put(1)}
first = second = [made(1), made(1)]
array = ray.get(made(3))[10:]
keeper = Keeper.remote()
ray.get(keeper.keep.remote())
made(4)
""").reply["execution_count"]
    kernel.fail("fail()")

    def listed():
        holders = kernel.server.get("clusters/local/objects")["holders"]
        return {holder["name"]: holder for holder in holders}

    holders = until(lambda: len(found := listed()) >= 6 and found, 20)
    out = next(name for name in holders if f"Out[{origin}]" in name)
    assert {name: round(holder["size"] / MB) for name, holder in holders.items()} == {
        "nested": 1,
        "first, second": 2,
        "array": 3,
        out: 4,
        "the last traceback": 5,
        "keeper": 6,
    }
    (text,) = kernel.run("%ray_memory").displays()
    assert re.match(r"Object store: \d+ MB of ", text)
    assert re.search(
        rf"first, second +2 MB +2 results of make, cell \[{origin}\] +del first, second", text
    )
    for holder in holders.values():
        kernel.run(holder["release"])
    assert listed() == {}
    until(lambda: kernel.server.get("clusters/local/objects")["used"] < MB, 10)


def test_the_nodes_are_charted_under_a_run_and_for_the_cluster(kernel):
    cell = kernel.run("ref = ray.remote(gate).remote('charted')")
    until(lambda: len(cell.detail("timeline")["nodes"][0]["times"]) > 1)
    kernel.open_gate("charted")
    cell.until_counts(finished=1)
    charts = kernel.server.get("clusters/local/charts")
    assert [node["name"] for node in charts["nodes"]] == ["node 1", "node 2"]
    series = {one["name"]: one for one in charts["nodes"][0]["series"]}
    assert list(series) == ["cpu", "memory", "object_store"]
    assert 0 < series["memory"]["values"][-1] < series["memory"]["limit"]
    assert charts["cells"][-1]["cell_id"] == cell.cell_id
    assert kernel.server.get("queue")["nodes"][0]["memory_used"] > 0
