"""Nested work, earlier runs, scripts and detached holders are read and ended like a cell's own."""

import re

import pytest

from tests.support.queue import on_queue_cluster
from tests.support.table import nonzero
from tests.support.waiting import until

pytestmark = on_queue_cluster


def reserved_gpus(server):
    return sum(node["reserved"]["GPU"] for node in server.get("queue")["nodes"])


def post(server, route, **body):
    response = server.request("POST", route, json=body)
    assert response.ok, response.text


def test_cancel_and_force_end_all_that_is_below_a_cell(kernel, server):
    cell = kernel.run("""
@ray.remote(num_cpus=0, num_gpus=4)
def child(is_deaf=False):
    print("child of", is_deaf, flush=True)
    time.sleep(600) if is_deaf else gate("never")
blocked = child.options(num_gpus=9, name="blocked")
@ray.remote(num_cpus=0)
class Parents:
    async def wait(self):
        await child.options(name="awaited").remote()
@ray.remote(num_cpus=0)
def parent():
    blocked.remote()  # Nobody keeps this ref.
    return [child.options(name="single").remote(), child.remote(), child.remote(True)]
parents = Parents.remote()
refs = [ray.get(parent.remote()), parents.wait.remote()]
""")
    until(lambda: nonzero(cell.shown["nested"]) == {"running": 4, "waiting": 1})
    # A task reads as running just before its code does, and a cancel could still end it then.
    until(lambda: "child of True" in cell.printed)
    until(lambda: sum(len(task["gpus"]) for task in cell.detail("tasks")["tasks"]) == 16)
    page = cell.detail("tasks")
    assert [task["is_nested"] for task in page["tasks"]] == [False] * 2 + [True] * 5
    assert cell.detail("tasks", offset=3, limit=2)["tasks"] == page["tasks"][3:5]
    (single,) = [task for task in page["tasks"] if task["name"] == "single"]
    assert (len(single["gpus"]), page["total"]) == (4, 7)
    until(lambda: cell.detail("log", task_id=single["id"])["out"] == "child of False")

    cell.cancel(task_id=single["id"])
    until(lambda: nonzero(cell.shown["nested"]) == {"running": 3, "waiting": 1, "cancelled": 1})
    cell.cancel()
    until(lambda: nonzero(cell.shown["nested"]) == {"running": 1, "cancelled": 4})
    assert cell.shown["cancellable"]
    cell.cancel(force=True)
    until(lambda: nonzero(cell.shown["nested"]) == {"cancelled": 5})
    until(lambda: reserved_gpus(server) == 0)
    until(lambda: (cell.shown["state"], cell.shown["cancellable"]) == ("cancelled", False))


def test_a_cancel_spares_an_actor_that_is_starting(kernel):
    cell = kernel.run("""
@ray.remote(num_cpus=0)
class Slow:
    def __init__(self):
        gate("loaded")
    def ping(self):
        return "pong"
@ray.remote(num_cpus=0)
def parent():
    return gated.remote("never"), Slow.remote()
ref, slow = ray.get(parent.remote())
""")
    until(lambda: nonzero(cell.shown["nested"]) == {"running": 1})
    cell.cancel()
    until(lambda: nonzero(cell.shown["nested"]) == {"cancelled": 1})
    kernel.open_gate("loaded")
    assert kernel.value("ray.get(slow.ping.remote(), timeout=100)") == "pong"
    kernel.run("del slow")
    assert "TaskCancelledError" in kernel.fail("ray.get(ref)")  # The ref's owner is still alive.


def test_tasks_end_with_the_process_that_submitted_them(kernel):
    retried = kernel.run("""
@ray.remote(num_cpus=0, max_retries=1)
def parent():
    is_first = not Path("crash").exists()
    refs = [echo.options(num_gpus=9).remote() for _ in range(2 if is_first else 1)]
    if is_first:
        gate("crash")
        os._exit(1)
    return refs
ref = parent.remote()
""")
    until(lambda: nonzero(retried.shown["nested"]) == {"waiting": 2})
    kernel.open_gate("crash")
    until(lambda: nonzero(retried.shown["nested"]) == {"waiting": 1, "cancelled": 2})
    retried.cancel()
    until(lambda: nonzero(retried.shown["nested"]) == {"cancelled": 3})


@pytest.mark.soak
def test_tasks_end_with_the_node_that_submitted_them(kernel):
    cell = kernel.run("""
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode
(other,) = [n["NodeID"] for n in ray.nodes() if "node:__internal_head__" not in n["Resources"]]
@ray.remote(num_cpus=0, scheduling_strategy=OnNode(other, soft=False))
def parent():
    return int(os.environ["RAY_RAYLET_PID"]), echo.options(num_gpus=9).remote()
raylet, ref = ray.get(parent.remote())
""")
    until(lambda: nonzero(cell.shown["nested"]) == {"waiting": 1})
    try:
        kernel.run("os.kill(raylet, 9)")
        until(lambda: nonzero(cell.shown["nested"]) == {"cancelled": 1})
    finally:
        kernel.run("%ray_shutdown --cluster")


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_an_actors_tasks_are_cancelled_and_end_with_it(kernel, kind):
    cell = kernel.run(f"""
@ray.remote(num_cpus=0)
class Submitter:
    def __init__(self):
        self.first = echo.options(num_gpus=9).remote()
    {kind} submit(self):
        self.second = echo.options(num_gpus=9).remote()
    def create(self):
        self.model = Model.options(num_gpus=10).remote()
submitter = Submitter.remote()
ray.get(submitter.submit.remote())
""")
    until(lambda: nonzero(cell.shown["nested"]) == {"waiting": 2})
    cell.cancel()
    until(lambda: nonzero(cell.shown["nested"]) == {"cancelled": 2})

    cell = kernel.run("""
submitter = Submitter.remote()
ray.get([submitter.submit.remote(), submitter.create.remote()])
""")
    until(lambda: len(cell.shown["waiting"]) == 2 == cell.shown["nested"]["waiting"])
    kernel.run("ray.kill(submitter)")
    until(lambda: nonzero(cell.shown["nested"]) == {"cancelled": 2})
    until(lambda: (cell.shown["waiting"], cell.shown["cancellable"]) == ([], False))


def test_failures_anywhere_fail_the_cell(kernel):
    nested = kernel.run("""
@ray.remote(num_cpus=8, max_retries=1, retry_exceptions=True)
def bad(n):
    print("attempt", n, Path(f"tried{n}").exists())
    Path(f"tried{n}").touch()
    raise KeyError(n)
@ray.remote(num_cpus=0)
def parent():
    ray.wait([bad.remote(n) for n in range(3)], num_returns=3)
ray.get(parent.remote())
""")
    until(lambda: nonzero(nested.shown["nested"]) == {"failed": 3})
    (group,) = until(lambda: [g for g in nested.detail("errors")["errors"] if g["count"] == 3])
    assert (nested.shown["state"], group["function"]) == ("failed", "bad")
    assert group["cause"] == "KeyError: …"
    until(
        lambda: [t["attempt"] for t in nested.detail("tasks", state="failed")["tasks"]] == [1] * 3
    )
    until(
        lambda: nested.detail("log", task_id=group["task_id"], attempt=0)["out"].endswith("False")
    )
    until(lambda: nested.detail("log", task_id=group["task_id"])["out"].endswith("True"))

    constructor = kernel.run("""
@ray.remote
class Broken:
    def __init__(self):
        print("loading", flush=True)
        raise OSError("no weights")
broken = Broken.remote()
""")
    until(lambda: constructor.shown["state"] == "failed")
    (group,) = constructor.detail("errors")["errors"]
    assert group["cause"] == "The actor's constructor failed: OSError: no weights"
    until(lambda: "loading" in constructor.detail("log", task_id=group["task_id"])["out"])

    streams = kernel.run("""
@ray.remote(num_cpus=8)
def stream():
    yield 1
    raise ValueError("torn")
refs = [stream.remote() for _ in range(300)]
""")
    streams.until_counts(failed=300)
    (group,) = streams.detail("errors")["errors"]
    assert (group["cause"], group["count"]) == ("ValueError: torn", 300)


def test_what_tasks_create_is_released_and_a_deadlock_is_named(kernel, server):
    made = kernel.run("""
@ray.remote(num_cpus=0)
def make():
    group = ray.util.placement_group([{"GPU": 8}])
    ray.get(group.ready())
    return Model.options(num_cpus=0).remote()
model = ray.get(make.remote())
""")
    until(lambda: [h["releasable"] and not h["pending"] for h in made.shown["held"]] == [True] * 2)
    stuck = kernel.run("""
@ray.remote(num_gpus=8)
def outer():
    return ray.get([echo.options(num_cpus=0, num_gpus=8).remote()])
ref = outer.remote()
""")
    waiting = stuck.until_waiting("busy", "the idle actor Model from cell [2]")
    assert waiting["message"].endswith("Release one to go on.")
    actor, group = sorted(made.shown["held"], key=lambda holder: holder["kind"])
    post(server, "release", kernel_id=kernel.id, id=actor["id"])
    # The task that it waits for could still get the GPUs of the placement group.
    until(lambda: [w["name"] for w in stuck.shown["waiting"]] == ["nested echo"])
    assert "deadlock" not in stuck.shown["waiting"][0]["message"]
    post(server, "release", cluster_id="local", id=group["id"])
    stuck.until_counts(finished=1)

    stuck = kernel.run("""
@ray.remote(num_gpus=8)
def outer():
    gate("both")
    return ray.get(echo.options(num_cpus=0, num_gpus=1).remote())
refs = [outer.remote(), outer.remote()]
""")
    stuck.until_counts(running=2)
    kernel.open_gate("both")
    assert "take num_gpus off outer" in stuck.until_waiting("busy", "deadlock")["message"]


def test_an_earlier_run_is_read_and_cancelled_apart(kernel, server):
    source = """
@ray.remote(num_cpus=0)
def late(name):
    gate(name)
    raise ValueError(name)
"""
    kernel.run(source + "old = [late.remote('one'), echo.options(num_gpus=9).remote()]", "c")
    cell = kernel.run("new = gated.remote('two')", "c")
    cell.until_counts(running=1)
    kernel.open_gate("one")
    (earlier,) = until(
        lambda: [r for r in cell.shown["earlier_runs"] if r["state"] == "failed" and r["waiting"]]
    )
    (waiting,) = earlier["waiting"]
    assert (waiting["reason"], cell.shown["state"]) == ("infeasible", "running")
    assert server.get("errors", run=earlier["id"])["errors"][0]["cause"] == "ValueError: one"
    assert [t["name"] for t in server.get("tasks", run=earlier["id"])["tasks"]] == ["late", "echo"]

    post(server, "cancel", run=earlier["id"])
    until(lambda: nonzero(cell.shown["earlier_runs"][0]["counts"]) == {"failed": 1, "cancelled": 1})
    kernel.open_gate("two")
    cell.until_counts(finished=1)
    assert server.request("GET", "tasks", params={"run": "none"}).status_code == 404
    assert server.request("POST", "cancel", json={}).status_code == 400

    advice = re.findall("`(.*?)`", waiting["message"])
    kernel.run("\n".join([*advice, "def wide(): pass"]))


def test_many_different_requests_keep_their_true_reasons(kernel):
    kernel.run("models = [Model.remote() for _ in range(2)]")
    cell = kernel.run("""
most = max(node["Resources"]["memory"] for node in ray.nodes())
needs = [*range(10**6, 10**6 + 2100), int(most), int(most) + 1024]
refs = [echo.options(num_cpus=0, num_gpus=1, memory=need).remote() for need in needs]
""")

    def reasons():
        waiting = cell.shown["waiting"]
        return {
            w["reason"]: sum(o["count"] for o in waiting if o["reason"] == w["reason"])
            for w in waiting
        }

    until(lambda: reasons() == {"busy": 2101, "infeasible": 1})


def test_a_scripts_work_and_what_it_leaves_behind(kernel, server):
    script = """
import ray, sys, time
ray.init()
@ray.remote(num_gpus=8, max_retries=0)
def hold():
    while True:
        time.sleep(0.02)
bad = ray.remote(num_cpus=0)(lambda: 1 / 0).remote()
Keeper = ray.remote(num_gpus=8)(type("Keeper", (), {}))
ray.get(Keeper.options(lifetime="detached").remote().__ray_ready__.remote())
refs = [hold.remote(), hold.remote()]
sys.stdin.read()
"""
    kernel.run(f"""
import subprocess, sys
Path("script.py").write_text({script!r})
process = subprocess.Popen([sys.executable, "script.py"], stdin=subprocess.PIPE)
""")

    def program(**expected):
        server.get("queue")
        programs = server.cluster["programs"]
        assert [nonzero(program["counts"]) for program in programs] == [expected]
        return programs[0]

    def explained():
        shown = program(running=1, waiting=1, finished=1, failed=1)
        assert shown["waiting"]
        assert "Keeper from this program" in shown["waiting"][0]["message"]
        assert [holder["label"] for holder in shown["held"]] == ["Keeper"]
        return shown

    shown = until(explained)
    assert shown["path"].endswith("script.py")
    assert server.get("errors", run=shown["id"])["errors"][0]["cause"].startswith("ZeroDivision")
    assert server.get("tasks", run=shown["id"])["total"] == 4
    post(server, "cancel", run=shown["id"])
    until(lambda: program(cancelled=2, finished=1, failed=1))

    kernel.run("process.communicate()\n%ray_shutdown")
    (left,) = until(lambda: server.get("queue") and server.cluster["detached"])
    jobs = {job["id"] for job in server.get("clusters/local/jobs")["jobs"]}
    post(server, "release", cluster_id="local", id=left["id"])
    until(lambda: reserved_gpus(server) == 0)
    assert {job["id"] for job in server.get("clusters/local/jobs")["jobs"]} == jobs
