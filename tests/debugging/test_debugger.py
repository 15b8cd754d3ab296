"""Paused tasks, through the routes."""

import psutil

from tests.support.prompt import Prompt
from tests.support.queue import on_queue_cluster
from tests.support.waiting import until

pytestmark = on_queue_cluster


def listening_ports(pid):
    return {c.laddr.port for c in psutil.Process(pid).net_connections() if c.status == "LISTEN"}


def test_stepping_through_a_task_while_the_cell_is_blocked(kernel):
    cell = kernel.begin("""@ray.remote(num_gpus=1, num_cpus=8, max_calls=0)
def double(value):
    print(os.getpid(), flush=True)
    gate("go")
    breakpoint()
    value *= 2
    return value
ray.get(double.remote(4))""")
    pid = int(until(lambda: cell.lines)[0].split()[-1])
    ports = listening_ports(pid)
    kernel.open_gate("go")
    prompt = Prompt(cell, resources={"GPU": 1, "CPU": 8})
    frame = prompt.pause["frame"]
    assert (frame["cell"]["cell_id"], frame["line"], frame["source"]) == (
        cell.cell_id,
        6,
        "value *= 2",
    )
    assert (len(prompt.pause["gpus"]), listening_ports(pid)) == (1, ports)
    until(lambda: cell.detail("tasks")["tasks"][0]["paused"])
    assert "->\t    value *= 2" in prompt.ask("longlist").replace("  6  ->", "->")
    assert "/ray/" not in prompt.ask("where")
    assert prompt.ask("value = 10") == ""
    assert prompt.ask("next").endswith("-> return value")
    assert prompt.ask("print('é', value)") == "é 20"
    assert prompt.send("a\nb").status_code == 400
    until(lambda: [pause["frame"]["line"] for pause in prompt.pauses] == [7])
    assert "--Return--" in prompt.ask("next")
    prompt.send("next")
    assert cell.result == "20"
    until(lambda: prompt.pauses == [])
    assert "no longer paused" in prompt.send("next").json()["message"]
    assert kernel.value("ray.get([echo.remote(1) for _ in range(4)])") == [1] * 4


def test_cancel_ends_every_kind_of_pause_and_keeps_the_actors(kernel):
    cell = kernel.run("""
@ray.remote(num_cpus=0)
def stop():
    breakpoint()
    return 1
@ray.remote
class Plain:
    def stop(self):
        breakpoint()
        return 1
    def ping(self):
        return 1
@ray.remote
class Async:
    async def stop(self):
        breakpoint()
        return 1
    async def ping(self):
        return 1
actors = [Plain.remote(), Async.remote()]
nested = ray.remote(num_cpus=0)(lambda: ray.get(stop.remote())).remote()
refs = [actor.stop.remote() for actor in actors]
""")
    until(
        lambda: (
            sorted(p["name"] for p in cell.shown["pauses"]) == ["Async.stop", "Plain.stop", "stop"]
        )
    )
    cell.cancel()
    until(lambda: cell.until_counts(cancelled=3)["pauses"] == [])
    assert kernel.value("ray.get([actor.ping.remote() for actor in actors])") == [1, 1]

    killed = kernel.run("ref = actors[0].stop.remote()")
    prompt = Prompt(killed)
    kernel.run("ray.kill(actors[0])")
    until(lambda: prompt.pauses == [])


def test_a_failing_rank_pauses_only_while_that_is_switched_on(kernel):
    kernel.run("""
import raylab_ext as raylab
@raylab.distributed(gpus=2)
def train():
    loss = float(os.environ["RANK"])
    assert loss == 0, "diverged"
@ray.remote
class Async:
    async def fail(self, why):
        raise OSError(why)
""")
    assert "now pauses" in kernel.run("%ray_debug on").printed
    cell = kernel.begin("ray.get(train.remote())")
    prompt = Prompt(cell, rank=1, error="AssertionError: diverged", name="train")
    assert prompt.ask("loss") == "1.0"
    prompt.send("continue")
    assert "diverged" in cell.error

    call = kernel.run("actor = Async.remote(); ref = actor.fail.remote('full')")
    prompt = Prompt(call, error="OSError: full")
    assert prompt.ask("why") == "'full'"
    prompt.send("quit")
    call.until_counts(failed=1)
    kernel.run("%ray_debug off")
    assert "OSError" in kernel.fail("ray.get(actor.fail.remote('again'))")


def test_a_users_own_debugger_settings_are_left_alone(kernel):
    kernel.run("""
%ray_debug on
@ray.remote(runtime_env={"env_vars": {"RAY_DEBUG": "0"}})
def unattended():
    breakpoint()
    raise KeyError("passed the breakpoint")
""")
    assert "passed the breakpoint" in kernel.fail("ray.get(unattended.remote())")
