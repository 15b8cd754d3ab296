"""Work that Ray's own lists describe wrongly, late or not at all."""

import pytest

from tests.support.queue import on_queue_cluster
from tests.support.table import nonzero
from tests.support.waiting import until

pytestmark = on_queue_cluster


def until_nested(cell, **expected):
    def check():
        assert nonzero(cell.shown["nested"]) == expected
        return cell.shown

    return until(check)


@pytest.mark.soak
def test_nested_counts_stay_exact_in_a_large_job_even_if_a_worker_is_killed(kernel):
    large = kernel.run("""
@ray.remote(num_cpus=8, max_retries=0)
def leaf(n):
    if n == 2000:
        os._exit(1)  # This loses the events of the tasks just before it.
@ray.remote(num_cpus=0)
def fan(count):
    ray.wait([leaf.remote(n) for n in range(count)], num_returns=count)
ray.get(fan.remote(2100))
""")
    until_nested(large, finished=2099, failed=1)
    shown = until_nested(kernel.run("ray.get(fan.remote(10))"), finished=10)
    assert shown["partial"] is None


def test_a_run_lasts_until_its_last_nested_task_ends(kernel):
    cell = kernel.run("""
@ray.remote(num_cpus=0)
def parent():
    return gated.remote("child")
ref = ray.get(parent.remote())
""")
    assert until_nested(cell, running=1)["ended_at"] is None
    opened_at = kernel.value("(time.time(), Path('child').touch())[0]")
    assert until_nested(cell, finished=1)["ended_at"] >= opened_at


def test_a_compiled_graph_is_not_said_to_have_finished(kernel):
    cell = kernel.run("""
from ray.dag import InputNode
@ray.remote(num_cpus=0)
class Stage:
    def step(self, value):
        return 1 / value
stage = Stage.remote()
with InputNode() as value:
    graph = stage.step.bind(value).experimental_compile()
try:
    ray.get(graph.execute(0))
except ZeroDivisionError:
    ref = echo.options(num_gpus=9).remote()
""")
    cell.until_counts(waiting=1)
    assert [function["name"] for function in cell.shown["functions"]] == ["echo"]
    kernel.run("graph.teardown()")


def test_short_actors_are_not_said_to_be_starting_once_they_have_answered(kernel):
    cell = kernel.run("""
Short = ray.remote(num_cpus=0)(type("Short", (), {"ping": lambda self: 1}))
for _ in range(4):
    ray.get(Short.remote().ping.remote())
""")
    shown = until(lambda: (shown := cell.shown)["counts"]["finished"] == 4 and shown)
    assert (shown["state"], shown["waiting"]) == ("finished", [])
    until(lambda: cell.shown["held"] == [])


def test_a_tasks_placement_group_has_its_cell_and_its_strategy(kernel):
    kernel.run("busy = gated.remote('never')")
    cell = kernel.run("""
@ray.remote(num_cpus=0)
def reserve():
    return ray.util.placement_group([{"GPU": 1}] * 3, strategy="STRICT_SPREAD")
group = ray.get(reserve.remote())
""")
    cell.until_waiting("infeasible", "STRICT_SPREAD")
    assert [holder["kind"] for holder in cell.shown["held"]] == ["placement_group"]


@pytest.mark.parametrize(("kind", "threads"), [("async def", 10), ("def", 2)])
def test_a_concurrent_actors_tasks_belong_to_their_calls_and_can_be_cancelled(
    kernel, kind, threads
):
    first = kernel.run(f"""
@ray.remote(num_cpus=0, max_concurrency={threads}, max_restarts=1)
class Submitter:
    {kind} submit(self, name):
        gate(name)
        echo.options(num_gpus=9).remote()  # Nobody keeps this ref.
submitter = Submitter.remote()
ref = submitter.submit.remote("first")
""")
    second = kernel.run("Path('second').touch()\nref = submitter.submit.remote('second')")
    kernel.open_gate("first")
    until_nested(first, waiting=1)
    until_nested(second, waiting=1)
    first.cancel()
    until_nested(first, cancelled=1)
    until_nested(second, waiting=1)
    kernel.run("ray.kill(submitter, no_restart=False)")
    until_nested(second, cancelled=1)


def test_force_ends_the_dropped_tasks_of_a_worker_that_is_creating_an_actor(kernel):
    cell = kernel.run("""
@ray.remote(num_cpus=0)
def deaf():
    Path("deaf").touch()
    time.sleep(600)
@ray.remote(num_cpus=0)
def parent():
    deaf.remote(), echo.options(num_gpus=9).remote()
    return Model.options(num_gpus=9).remote()
model = ray.get(parent.remote())
gate("deaf")
""")
    until_nested(cell, running=1, waiting=1)
    cell.cancel(force=True)
    until_nested(cell, cancelled=2)
    until(lambda: (cell.shown["held"], cell.shown["waiting"]) == ([], []))


def test_a_scripts_dropped_tasks_are_cancelled_and_the_script_goes_on(kernel, server):
    script = """
import ray, sys, time
ray.init()
ray.remote(num_cpus=0)(lambda: time.sleep(600)).remote()
ray.remote(num_gpus=9)(lambda: None).remote()
sys.stdin.read()
print(ray.get(ray.remote(num_cpus=0)(lambda: "alive").remote()))
"""
    kernel.run(f"""
from subprocess import PIPE, Popen, sys
process = Popen([sys.executable, "-c", {script!r}], stdin=PIPE, stdout=PIPE, text=True)
""")

    def program(**expected):
        server.get("queue")
        assert [nonzero(one["counts"]) for one in server.cluster["programs"]] == [expected]
        return server.cluster["programs"][0]

    run = until(lambda: program(running=1, waiting=1))["id"]
    assert server.request("POST", "cancel", json={"run": run, "force": True}).ok
    until(lambda: program(cancelled=2))
    assert "alive" in kernel.value("process.communicate()[0]")


def test_a_tasks_calls_through_the_broker_are_nested_tasks(kernel):
    cell = kernel.run("""
import raylab_ext as raylab
@raylab.remote(any_of=[{"GPU": 8}, {"GPU": 7}], max_retries=0)
def either(n):
    raylab.report(done=1)
    if n > 1:
        Path(f"deaf{n}").touch()
        time.sleep(600)
    return 1 / n
@ray.remote(num_cpus=0)
def parent():
    first = [either.remote(0), either.remote(1)]
    ray.wait(first, num_returns=2)
    return [either.remote(n) for n in (2, 3, 4)]
refs = ray.get(parent.remote())
""")
    until_nested(cell, failed=1, finished=1, running=2, waiting=1)
    cell.until_waiting("busy", "either")
    until(lambda: kernel.value("len(list(Path().glob('deaf*')))") == 2)
    until(lambda: cell.shown["done"] == 4)
    (group,) = cell.detail("errors")["errors"]
    assert (group["function"], group["messages"][0]["tasks"][0]["arguments"]) == ("either", "n=0")
    assert group["cause"].startswith("ZeroDivisionError")
    cell.cancel()
    until_nested(cell, failed=1, finished=1, running=2, cancelled=1)
    cell.cancel(force=True)
    until_nested(cell, failed=1, finished=1, cancelled=3)
    until(lambda: kernel.value("ray.available_resources().get('GPU')") == 16)

    own = kernel.run("ref = either.remote(9)\ngate('deaf9')")
    own.until_counts(running=1)
    own.cancel()
    until(lambda: kernel.value("bool(ray.wait([ref], timeout=0)[0])"))
    assert (own.shown["counts"]["running"], own.shown["cancellable"]) == (1, True)
    own.cancel(force=True)
    own.until_counts(cancelled=1)
    until(lambda: kernel.value("ray.available_resources().get('GPU')") == 16)
