"""Why work waits, and the controls that end the wait."""

import json

from tests.support.queue import on_queue_cluster
from tests.support.waiting import until

pytestmark = on_queue_cluster


def release(server, holder):
    body = {"kernel_id": holder["cell"]["kernel_id"], "id": holder["id"]}
    assert server.request("POST", "release", json=body).status_code == 204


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
    waiting = cell.until_waiting("busy", "the actor Model from cell [2]")
    assert waiting["message"].endswith("Release one to go on.")
    until(lambda: len(trainer.shown["gpus"]) == 16)
    trainer.cancel(force=True)
    assert kernel.value("ray.get(waits)") == 5


def test_a_placement_group_that_a_task_created_says_why_it_waits(kernel, server):
    kernel.run("""
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as In
@ray.remote(num_cpus=0)
def train(workers, tasks=0):
    group = ray.util.placement_group([{"GPU": 8, "CPU": 8}] * workers, name=f"of {workers}")
    refs = [gated.options(scheduling_strategy=In(group, 0)).remote("never") for _ in range(tasks)]
    gate("never")
""")
    never = kernel.run("a = train.remote(3)")
    waiting = never.until_waiting("infeasible", "need 24 GPUs at once, and the cluster has 16")
    assert (waiting["name"], waiting["count"]) == ("nested placement group of 3", 0)
    never.cancel(force=True)
    # A group outlives the task that made it.
    (left,) = until(lambda: never.until_counts(cancelled=1)["held"])
    release(server, left)
    until(lambda: never.shown["waiting"] == [])

    inside = kernel.run("b = train.remote(1, tasks=2)")
    waiting = inside.until_waiting("busy", "8 CPUs, held by gated from this cell")
    assert waiting["name"] == "nested gated"
    behind = kernel.run("c = train.remote(2)")
    behind.until_waiting("busy", "held by the placement group of 1")
    assert [waiting["name"] for waiting in inside.shown["waiting"]] == ["nested gated"]


def test_requests_that_can_never_start(kernel, server):
    def refusal(code, containing):
        return kernel.run(f"kept = {code}").until_waiting("infeasible", containing)["message"]

    cell = kernel.run("ref = echo.options(num_gpus=16).remote()")
    sentence = (
        "Can never start: needs 16 GPUs on one node, and the largest has 8. "
        "A task runs on one node. To span nodes, run `import raylab_ext as raylab` and use "
        "`@raylab.distributed(gpus=16)` in place of @ray.remote."
    )
    until(lambda: sentence in cell.printed)
    assert cell.until_waiting("infeasible")["message"] == sentence

    panel = server.socket("raylab/api/events")
    assert json.loads(panel.recv())["type"] == "snapshot"
    for name, options in (
        ("num_gpus", "num_gpus=1"),
        ("h100", 'num_gpus=1, accelerator_type="H100"'),
    ):
        refusal(f"echo.options(resources={{{name!r}: 1}}).remote()", f"set `{options}`.")
    assert kernel.value(f"ray.get(echo.options({options}).remote(5))") == 5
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
    until(
        lambda: all(gpu["holders"] for node in server.get("queue")["nodes"] for gpu in node["gpus"])
    )

    calls = kernel.run("calls = [models[1].wait.remote('go') for _ in range(2)]")
    calls.until_counts(running=1, waiting=1)
    assert calls.until_waiting("actor", "Queued on the actor Model. To run more")["count"] == 1
    kernel.run("after = echo.options(num_cpus=0).remote(ref)").until_waiting("dependency")

    until(lambda: [h["idle"] for h in cell.until_waiting("busy")["holders"]] == [True, False])
    idle = cell.until_waiting("busy")["holders"][0]
    release(server, idle)
    assert kernel.value("ray.get(after)") == 5
    calls.until_counts(running=1, waiting=1)


def test_a_detached_actor_whose_kernel_has_gone_comes_with_the_command_that_ends_it(kernel, server):
    with server.kernel("earlier.ipynb") as earlier:
        earlier.run("""
%ray_init
import ray
@ray.remote(num_gpus=8, lifetime="detached")
class Kept:
    def ping(self): ...
ray.get([Kept.options(name=name).remote().ping.remote() for name in ("it's", "b")])
""")
    try:
        for which in "One", "It":
            cell = kernel.run("group = ray.util.placement_group([{'GPU': 8}] * 2)")
            waiting = cell.until_waiting("busy", f"{which} is detached, so it stays until you run")
            kernel.run("ray.util.remove_placement_group(group)")
            kernel.run(waiting["message"].partition("you run ")[2].removesuffix("."))
        kernel.run("ray.get(ray.util.placement_group([{'GPU': 8}] * 2).ready(), timeout=60)")
    finally:
        kernel.run("""
for left in ray.util.list_named_actors(all_namespaces=True):
    if left["name"] in ("it's", "b"):
        ray.kill(ray.get_actor(**left))
""")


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
    assert blocked.cancel(task_id=one["id"]) == {"requested": 1, "actors": []}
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
