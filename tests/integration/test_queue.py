"""Counts, reasons and controls, on plain `@ray.remote` code and a real cluster."""

import json

import pytest

from tests.support.waiting import until

PRELUDE = """
%ray_init 2x8xH100 --simulate
import asyncio, os, threading, time, ray
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

def gate(name):
    while not Path(name).exists():
        time.sleep(0.02)

@ray.remote(num_cpus=8, max_retries=0)  # A node each, so that few workers start.
def echo(value=None):
    return value

@ray.remote(num_cpus=8)
def gated(name):
    gate(name)

@ray.remote(num_gpus=8)
class Model:
    def wait(self, name):
        gate(name)
"""


@pytest.fixture
def kernel(server, request):
    with server.kernel(f"{request.node.name}/demo.ipynb") as kernel:
        kernel.run(PRELUDE)
        kernel.open_gate = lambda name: (server.root / request.node.name / name).touch()
        yield kernel


def nonzero(counts):
    return {state: count for state, count in counts.items() if count}


def release(server, holder):
    body = {"kernel_id": holder["cell"]["kernel_id"], "id": holder["id"]}
    assert server.request("POST", "release", json=body).status_code == 204


def test_counts_follow_the_cell_however_it_submits(kernel):
    assert kernel.run("pool = ThreadPoolExecutor(1); pool.submit(int).result()").cell is None
    late = kernel.run("""
def later():
    gate("go")
    [echo.remote() for _ in range(3)]
async def later_async():
    while not Path("go").exists():
        await asyncio.sleep(0.02)
    echo.remote()
threading.Thread(target=later).start()
task = asyncio.ensure_future(later_async())
""")
    pooled = kernel.run("ray.get(pool.submit(lambda: [echo.remote() for _ in range(5)]).result())")
    kernel.open_gate("go")
    late.until_counts(finished=4)
    pooled.until_counts(finished=5)

    kinds = kernel.run("""
%%capture
@ray.remote
def stream():
    for n in range(3):
        yield n
@ray.remote(max_retries=2, retry_exceptions=True)
def flaky():
    if not Path("tried").exists():
        Path("tried").touch()
        raise OSError
assert [ray.get(ref) for ref in stream.remote()] == [0, 1, 2]
assert ray.get(echo.options(num_returns=2).remote((1, 2))) == [1, 2]
assert echo.options(num_returns=0).remote() is None
ray.get([flaky.remote(), Model.remote().wait.remote("go")])
""")
    cell = kinds.until_counts(finished=5)
    assert {f["name"]: f["counts"]["finished"] for f in cell["functions"]} == {
        "stream": 1,
        "echo": 2,
        "flaky": 1,
        "Model.wait": 1,
    }
    assert cell["started_at"] <= cell["ended_at"]


def test_more_tasks_than_ray_lists_then_a_long_one(kernel):
    """`make bench` checks the count at 200,000."""
    cell = kernel.run("""
@ray.remote(num_cpus=8)
def tiny(n):
    if n % 10_000 == 1:
        raise ValueError(n)
@ray.remote(num_cpus=0)
class Counter:
    def add(self):
        pass
counter = Counter.remote()
for batch in range(2):
    refs = [counter.add.remote() for _ in range(9000)]
    refs += [tiny.remote(batch * 10_000 + n) for n in range(1000)]
    ray.wait(refs, num_returns=len(refs))
long = gated.remote("never")
""")
    cell.until_counts(finished=19_998, failed=2, running=1)
    page = cell.detail("tasks", state="failed")
    assert [task["index"] for task in page["tasks"]] == [9001, 19_001]
    (last,) = cell.detail("tasks", offset=20_000)["tasks"]
    assert (last["name"], last["state"]) == ("gated", "running")
    kernel.run("%ray_shutdown --cluster")  # The State API stays slow after so many.


def test_ray_data_and_tune(kernel):
    count = """
from ray.util.state import list_tasks
from raylab_ext.model.work import is_helper
job = ray.get_runtime_context().get_job_id()
filters = [("job_id", "=", job), ("parent_task_id", "=", "f" * 40 + job)]
rows = [r for r in list_tasks(filters=filters, limit=9999) if r.type != "ACTOR_CREATION_TASK"]
len({r.task_id for r in rows if not is_helper(r.func_or_class_name)})
"""
    data = kernel.run("""
import ray.data
assert ray.data.range(100, override_num_blocks=4).map_batches(lambda b: b).sum("id") == 4950
""")
    tune = kernel.run("""
from ray import tune
tuner = tune.Tuner(
    lambda config: {"score": config["x"]},
    param_space={"x": tune.grid_search([1, 2])},
    run_config=tune.RunConfig(storage_path=os.getcwd(), verbose=0),
)
assert len(tuner.fit()) == 2
""")
    cells = [data.cell, tune.cell]
    names = [function["name"] for cell in cells for function in cell["functions"]]
    assert not any("Stats" in name or "Autoscal" in name for name in names), names
    totals = [sum(cell["counts"].values()) for cell in cells]
    assert min(totals) >= 4
    until(lambda: kernel.value(count) == sum(totals), 20)
    # Ray Data's own progress report still ends as it does without RayLab.
    assert "execution finished" in data.printed


def test_nested_tasks_show_under_their_ancestors_cell(kernel):
    kernel.run("""
@ray.remote(num_cpus=0)
def leaf(name):
    gate(name)
    print("leaf", name)
@ray.remote(num_cpus=0)
def branch(depth, name):
    ray.get(branch.remote(depth - 1, name) if depth else [leaf.remote(name), leaf.remote(name)])
@ray.remote
class Async:
    async def run(self):
        await leaf.remote("b")
actor = Async.remote()
""")
    first, second = kernel.run("a = branch.remote(1, 'a')"), kernel.run("b = actor.run.remote()")
    first.until_counts(running=1)
    second.until_counts(running=1)
    until(lambda: nonzero(first.cell["nested"]) == {"running": 3})
    until(lambda: nonzero(second.cell["nested"]) == {"running": 1})
    kernel.open_gate("a")
    until(lambda: nonzero(first.cell["nested"]) == {"finished": 3})
    until(lambda: "leaf a" in first.printed)
    assert first.cell["partial"] is None


def test_what_a_task_created_is_put_down_to_its_ancestors_cell(kernel):
    trainer = kernel.run("""
@ray.remote(num_cpus=0)
def train():
    group = ray.util.placement_group([{"GPU": 8, "CPU": 1}], name="workers")
    inside = Model.options(placement_group=group).remote()
    unlisted = Model.options(enable_task_events=False).remote()
    gate("never")
ref = train.remote()
""")
    cell = kernel.run("""
while "GPU" in ray.available_resources():
    time.sleep(0.05)
waits = echo.options(num_gpus=1, num_cpus=0).remote(5)
""")
    cell.until_waiting("busy", "the placement group workers from cell [2]")
    waiting = cell.until_waiting("busy", "the actor Model from test_what_a_task")
    assert waiting["message"].endswith("Let that end, or cancel it.")
    until(lambda: len(trainer.cell["gpus"]) == 8)
    trainer.cancel(force=True)
    assert kernel.value("ray.get(waits)") == 5


def test_a_rerun_starts_a_new_count_and_shows_what_is_left(kernel):
    kernel.run("refs = [gated.remote('go') for _ in range(3)]", "c").until_counts(
        running=2, waiting=1
    )
    again = kernel.run("ray.get(echo.options(num_cpus=0).remote())", "c")
    assert nonzero(again.until_counts(finished=1)["earlier"]) == {"running": 2, "waiting": 1}
    kernel.run("pass", "c")
    again.until_counts()
    kernel.open_gate("go")
    until(lambda: again.cell is None)


def test_watching_keeps_nothing_alive_and_fetches_nothing(kernel):
    cell = kernel.run("""
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
here = ray.get_runtime_context().get_node_id()
(there,) = {node["NodeID"] for node in ray.nodes()} - {here}
big = ray.remote(lambda: bytes(10**7)).options(scheduling_strategy=On(there, False)).remote()
model = Model.remote()
ray.get(model.wait.remote("."))
""")
    cell.until_counts(finished=2)
    places = "ray.experimental.get_object_locations([big])[big]['node_ids']"
    assert kernel.value(f"{places} == [there]")
    assert [holder["name"] for holder in cell.cell["held"]] == ["Model"]
    kernel.run("del big, model")
    references = "ray._private.worker.global_worker.core_worker.get_all_reference_counts()"
    until(lambda: kernel.value(f"len({references})") == 0)
    until(lambda: cell.cell["held"] == [])


def test_a_fault_in_raylab_does_not_reach_the_users_code(kernel):
    cell = kernel.run("""
from raylab_ext.compat import submissions, tasks
tasks.outcomes = submissions.spec_of = None
assert ray.get([echo.remote(n) for n in range(3)]) == [0, 1, 2]
""")
    assert cell.printed.count("RayLab can't follow tasks") == 1


def test_requests_that_can_never_start(kernel, server):
    def refusal(code, containing):
        return kernel.run(f"kept = {code}").until_waiting("infeasible", containing)["message"]

    cell = kernel.run("ref = echo.options(num_gpus=16).remote()")
    sentence = (
        "Can never start: needs 16 GPUs on one node, and the largest has 8. "
        "A task runs on one node; to span nodes, use @raylab.distributed(gpus=16)."
    )
    until(lambda: sentence in cell.printed)
    assert cell.until_waiting("infeasible")["message"] == sentence

    panel = server.socket("raylab/api/events")
    assert json.loads(panel.recv())["type"] == "snapshot"
    refusal("echo.options(resources={'gpu': 1}).remote()", "Did you mean num_gpus?")
    refusal("echo.options(accelerator_type='H10').remote()", 'Did you mean "H100"?')
    refusal("echo.options(label_selector={'zone': 'x'}).remote()", "labelled zone=x")
    refusal("Model.options(num_gpus=9).remote()", "needs 9 GPUs on one node")
    refusal("Model.options(num_gpus=9).remote().wait.remote('.')", "needs 9 GPUs on one node")
    refusal("ray.util.placement_group([{'GPU': 1}] * 3, 'STRICT_SPREAD')", "its 3 bundles")
    task = "ray.remote(num_cpus=0)(lambda: ({}, gate('never'))).remote()"
    refusal(task.format("echo.options(num_gpus=12).remote()"), "needs 12 GPUs")
    refusal(task.format("Model.options(label_selector={'zone': 'y'}).remote()"), "zone=y")
    watched = kernel.run("ref = echo.options(num_gpus=17).remote()")
    watched.until_waiting("infeasible")
    assert "[RayLab]" not in watched.printed
    panel.close()
    until(lambda: "[RayLab] echo: Can never start" in watched.printed)


def test_an_idle_actor_is_named_and_released_only_on_request(kernel, server):
    owner = kernel.run("models = [Model.remote(), Model.remote()]")
    until(lambda: sum(holder["idle"] for holder in (owner.cell or {}).get("held", [])) == 2)
    cell = kernel.run("ref = echo.options(num_gpus=1, num_cpus=1).remote(5)")
    waiting = cell.until_waiting("busy", "held by 2 idle Model actors from cell [2].")
    assert waiting["holders"][0]["cell"]["cell_id"] == owner.cell_id
    assert all(gpu["holders"] for node in server.get("queue")["nodes"] for gpu in node["gpus"])

    calls = kernel.run("calls = [models[1].wait.remote('go') for _ in range(2)]")
    calls.until_counts(running=1, waiting=1)
    assert calls.until_waiting("actor", "Queued on the actor Model. To run more")["count"] == 1
    kernel.run("after = echo.options(num_cpus=0).remote(ref)").until_waiting("dependency")

    idle = cell.until_waiting("busy")["holders"][0]
    release(server, idle)
    assert kernel.value("ray.get(after)") == 5
    calls.until_counts(running=1, waiting=1)


def test_a_placement_group_is_named_and_can_be_released(kernel, server):
    kernel.run("""
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as In
group = ray.util.placement_group([{"GPU": 8, "CPU": 1}] * 2, name="gang")
ray.get(group.ready())
""")
    inside = kernel.run(
        "options = dict(num_cpus=1, scheduling_strategy=In(group, 0))\n"
        "refs = [gated.options(**options).remote('never') for _ in range(2)]"
    )
    inside.until_waiting("busy", "a CPU, held by gated from this cell")
    cell = kernel.run("ref = echo.options(num_gpus=1, num_cpus=0).remote(5)")
    (holder,) = cell.until_waiting("busy", "the placement group gang from cell [2]")["holders"]
    release(server, holder)
    assert kernel.value("ray.get(ref)") == 5

    # Ray doesn't say which GPU a group has, so none of that node's is called free.
    kernel.run("group = ray.util.placement_group([{'GPU': 1}])")

    def shares():
        return {frozenset(g["reserved"] for g in n["gpus"]) for n in server.get("queue")["nodes"]}

    until(lambda: shares() == {frozenset([None]), frozenset([0])})


def test_cancelling(kernel):
    blocked = kernel.begin("refs = [gated.remote('never') for _ in range(5)]; ray.get(refs[-1])")
    blocked.until_counts(running=2, waiting=3)
    one = blocked.detail("tasks", state="waiting")["tasks"][0]
    assert blocked.cancel(task_id=one["id"]) == {"requested": 1}
    blocked.until_counts(running=2, waiting=2, cancelled=1)
    blocked.cancel()
    assert "TaskCancelledError" in blocked.error
    blocked.until_counts(cancelled=5)

    stubborn = kernel.run("ref = ray.remote(lambda: time.sleep(600)).remote()")
    stubborn.until_counts(running=1)
    stubborn.cancel(force=True)
    stubborn.until_counts(cancelled=1)

    own = kernel.run("""
@ray.remote
def stream():
    yield gate("never")
@ray.remote
class Async:
    async def sleep(self):
        await asyncio.sleep(600)
actor = Async.remote()
refs = [gated.remote("never"), stream.remote(), actor.sleep.remote()]
""")
    own.until_counts(running=3)
    kernel.run("[ray.cancel(ref) for ref in refs]")
    own.until_counts(cancelled=3)


def test_errors_are_grouped_by_cause_with_hints(kernel):
    cell = kernel.run("""
@ray.remote(num_cpus=8, max_retries=0)
def fail(how, number=0):
    if how == "exit":
        os._exit(1)
    if how == "cuda":
        import torch
        torch.zeros(1).cuda()
    if how == "huge":
        error = KeyError("huge")
        error.payload = bytes(500_000)
        raise error
    raise ValueError(f"bad row {number}")
@ray.remote
def stream():
    yield 1
    raise LookupError("in a generator")
refs = [fail.remote("row", n) for n in range(3)]
refs += [fail.remote("exit"), fail.remote("cuda"), fail.remote("huge"), stream.remote()]
""")
    cell.until_counts(failed=7)
    errors = {error["cause"].partition(":")[0]: error for error in cell.detail("errors")["errors"]}
    assert (errors["ValueError"]["count"], errors["ValueError"]["function"]) == (3, "fail")
    assert "in fail" in errors["ValueError"]["traceback"]
    assert {"KeyError", "LookupError", "The worker process died"} < errors.keys()
    assert any("Add num_gpus=1" in error["hint"] for error in errors.values())
    assert "bad row 0" in kernel.fail("ray.get(refs[0])")


def test_what_tasks_print_lands_under_their_own_cell(kernel):
    kernel.run("""
@ray.remote(num_cpus=0)
def say(text, name, lines=1):
    gate(name)
    for n in range(lines):
        print(text, "".join(chr(97 + int(digit)) for digit in str(n)))
    print("oops from", text, file=__import__("sys").stderr)
""")
    one, two = kernel.run("a = say.remote('one', 'go')"), kernel.run("b = say.remote('two', 'go')")
    three = kernel.begin("Path('go').touch(); ray.get([a, b]); gate('end')")
    until(lambda: "one a" in one.printed and "oops from one" in one.printed)
    until(lambda: "two a" in two.printed)
    assert "two" not in one.printed
    assert "(say pid=" in one.printed
    kernel.open_gate("end")
    assert three.wait().printed == ""
    (task,) = one.detail("tasks")["tasks"]
    log = until(lambda: (log := one.detail("log", task_id=task["id"]))["err"] and log)
    assert (log["out"], log["err"]) == ("one a", "oops from one")

    maker = kernel.run("""
@ray.remote
class Talker:
    def __init__(self):
        gate("built")
        print("building")
    def talk(self):
        print("talking")
talker = Talker.remote()
""")
    caller = kernel.run("ref = talker.talk.remote()")
    kernel.run("Path('built').touch(); ray.get(ref)")
    until(lambda: "building" in maker.printed and "talking" in caller.printed)
    assert "building" not in caller.printed

    # Left to Ray, lines that differ only in a number would be shown once.
    alike = kernel.run("""
report = ray.remote(num_cpus=0, max_calls=1)(lambda seed: print("seed", seed, "done"))
refs = [report.remote(seed) for seed in range(3)]
""")
    until(lambda: all(f"seed {seed} done\n" in alike.printed for seed in range(3)))

    flood = kernel.run("ray.get(say.remote('line', 'go', 100_000))")
    until(lambda: "printed more than 1,000 lines" in flood.printed)
    assert flood.printed.count("(say pid=") == 1000
    (task,) = flood.detail("tasks")["tasks"]
    log = until(lambda: (log := flood.detail("log", task_id=task["id"]))["truncated"] and log)
    assert log["out"].endswith("line jjjjj")


def test_what_rays_own_actors_print_lands_under_the_last_cell(kernel):
    earlier = kernel.run("ray.get(echo.remote())")
    last = kernel.run("""
@ray.remote
class ServeController:
    def __init__(self):
        print("serving")
controller = ServeController.remote()
""")
    until(lambda: "serving" in last.printed + earlier.printed)
    assert (earlier.printed, last.cell) == ("", None)


def test_progress_bars_of_tasks_still_work(kernel):
    cell = kernel.run("""
from ray.experimental import tqdm_ray
@ray.remote
def work():
    for _ in tqdm_ray.tqdm(range(5), desc="rows"):
        time.sleep(0.3)
ray.get(work.remote())
""")
    until(lambda: "rows" in cell.printed and "100%" in cell.printed)
    assert "__ray_tqdm_magic_token__" not in cell.printed


def test_tasks_have_their_times_node_gpus_and_stack(kernel, server):
    cell = kernel.run(
        "refs = [gated.options(num_gpus=8, name='<b>x</b>').remote('go') for _ in range(3)]"
    )
    assert len(
        until(lambda: len(gpus := cell.until_counts(running=2, waiting=1)["gpus"]) == 16 and gpus)
    )
    first, second = cell.detail("tasks", state="running")["tasks"]
    assert {first["node"], second["node"]} == {"node 1", "node 2"}
    assert first["gpus"] == [f"{n} of {first['node']}" for n in range(8)]
    stack = f"{server.url}raylab/dashboard/local/{first['stack_url']}"
    until(lambda: "gate (" in server.http.get(stack).text)
    html = kernel.run("%ray_status").displays("text/html")[-1]
    assert "&lt;b&gt;x&lt;/b&gt; 0 of 3" in html
    assert "<b>x</b>" not in html
    kernel.open_gate("go")
    cell.until_counts(finished=3)
    until(lambda: all(t["ended_at"] for t in cell.detail("timeline")["tasks"]))


def test_the_events_socket_sends_a_snapshot_then_changes(kernel, server):
    socket = server.socket("raylab/api/events")
    snapshot = json.loads(socket.recv())
    assert (snapshot["type"], snapshot["clusters"][0]["profile"]) == ("snapshot", "2x8xH100")
    cell = kernel.run("ref = gated.remote('go')")

    def change_with(state):
        while True:
            update = json.loads(socket.recv())
            if any(c["cell_id"] == cell.cell_id and c["counts"][state] for c in update["cells"]):
                return update

    assert change_with("running")["type"] == "change"
    kernel.open_gate("go")
    assert change_with("finished")["clusters"] is None
    socket.close()
