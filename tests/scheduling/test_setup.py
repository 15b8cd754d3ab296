"""`setup=`: workers that load once. The cluster has three GPUs, and its workers lack RayLab."""

import pytest

from tests.support.prompt import Prompt
from tests.support.waiting import until

DEFINE = """
import psutil
Path("loads").write_text("")
NAME = uuid.uuid4().hex

def load():
    with open("loads", "a") as file:
        print(NAME, file=file)
    return NAME

def loads():
    return len(Path("loads").read_text().split())

@raylab.remote(num_gpus=1, setup=load)
def call(model, action=os.getpid, *args):
    return action(*args)

one = call.options(resources={"gpu12": 1})
"""


def held(cell):
    return cell.shown["held"]


def states(cell):
    return [("loading" if h["loading"] else "idle" if h["idle"] else "busy") for h in held(cell)]


@pytest.fixture
def kernel(kernel, server):
    kernel.run(DEFINE)
    yield kernel

    def release_all():
        holders = [holder for cell in server.get("queue")["cells"] for holder in cell["held"]]
        for holder in holders:
            server.request("POST", "release", json={"kernel_id": kernel.id, "id": holder["id"]})
        return not holders and kernel.value("is_idle()")

    until(release_all)


def test_calls_spread_and_workers_stay_loaded_until_load_changes(kernel):
    first = kernel.run("refs = [call.remote(record, 0, 'spread-calls') for _ in range(7)]")
    shown = first.until_counts(running=3, waiting=4)
    assert [function["name"] for function in shown["functions"]] == ["call"]
    wait = first.until_waiting("busy", "held by 3 setup workers load from this cell.")
    assert "Release" not in wait["message"]
    until(lambda: len(first.cell["gpus"]) == 3)
    facts = kernel.value("Path('spread-calls').touch(); ray.get(refs)")
    assert len({(fact["node"], *fact["gpus"]) for fact in facts}) == 3
    assert not any(first.until_counts(finished=7)["nested"].values())
    until(lambda: states(first) == ["idle"] * 3)
    assert kernel.value("ray.available_resources().get('GPU', 0)") == 0

    edited = kernel.run("""
@raylab.remote(num_gpus=1, setup=load, num_returns=2)
def call(model, value, *, extra):
    print("a line of", value)
    return model == NAME, value + extra
ray.get(call.remote(ray.put(1), extra=2)), loads()""")
    assert edited.result == "([True, 3], 3)"
    until(lambda: edited.lines == ["(call) a line of 1"])
    until(lambda: (len(held(first)), len(held(edited))) == (2, 1))
    until(lambda: edited.summary.endswith("Keeps alive: setup worker load (idle, 1 GPU)"))

    changed = kernel.run("NAME = 'another'\nray.get(call.remote(1, extra=1)), loads()")
    assert changed.result == "([False, 2], 4)"
    until(lambda: (held(first), held(edited), len(held(changed))) == ([], [], 1))


def test_cancelling_a_call_leaves_the_worker_that_it_asked_for_to_the_others(kernel):
    cell = kernel.run("""
slow = one.options(setup=lambda: (load(), gate("slow-load")), max_retries=0)
first, second = slow.remote(gate, "never"), slow.remote(int)""")
    until(lambda: states(cell) == ["loading"])
    kernel.run("ray.cancel(first); ray.wait([first]); Path('slow-load').touch()")
    assert kernel.value("ray.get(second), loads()") == (0, 1)


def test_an_idle_worker_is_gone_before_other_work_gets_its_gpu(kernel):
    kernel.run("""
import subprocess
def load():
    return subprocess.Popen(["sleep", "600"]), bytearray(200 * 2**20)

@raylab.remote(num_gpus=1, resources={"gpu12": 1}, setup=load)
def processes(loaded):
    return os.getpid(), loaded[0].pid

def runs_on(pid):
    try:
        return psutil.Process(pid).status() != "zombie"
    except psutil.NoSuchProcess:
        return False

pids = ray.get(processes.remote())
elsewhere = ray.remote(num_gpus=1, resources={"gpu16": 1})(record)
ray.get([elsewhere.remote(0.7) for _ in range(2)])
assert all(map(runs_on, pids))""")
    cell = kernel.run("""
look = ray.remote(num_gpus=1, resources={"gpu12": 1})(lambda: list(map(runs_on, pids)))
ray.get(look.remote(), timeout=60)""")
    assert (cell.result, cell.printed) == ("[False, False]", "")


@pytest.mark.soak
def test_an_idle_worker_ends_within_two_seconds(kernel):
    kernel.run("""
def seconds_until_gone():
    pid, began = ray.get(one.remote()), time.time()
    ref = ray.remote(num_gpus=1, resources={"gpu12": 1})(record).remote(0)
    while psutil.pid_exists(pid):
        time.sleep(0.01)
    seconds = time.time() - began
    ray.get(ref)
    return seconds""")
    assert kernel.value("max(seconds_until_gone() for _ in range(3))") < 2


def test_loading_is_shown_and_a_failing_load_fails_the_calls_once(kernel):
    cell = kernel.run("""
def broken():
    load()
    print("reading weights")
    gate("weights")
    layer = 7
    raise KeyError("no such weights")
failing = one.options(setup=broken, max_retries=3, retry_exceptions=True)
refs = [failing.remote() for _ in range(20)]""")
    cell.until_waiting("loading", "broken")
    assert (cell.cell["counts"]["waiting"], states(cell)) == (20, ["loading"])
    until(lambda: cell.lines == ["(broken) reading weights"])
    kernel.open_gate("weights")
    cell.until_counts(failed=20)
    error = kernel.fail("ray.get(refs[-1])")
    assert "RayTaskError(KeyError)" in error
    assert "in broken" in error
    assert kernel.value("loads()") == 1
    (group,) = cell.detail("errors")["errors"]
    assert (group["count"], group["frames"][-1]["line"]) == (20, 7)
    until(lambda: cell.detail("errors")["errors"][0]["variables"] == {"layer": "7"})
    until(lambda: held(cell) == [])
    kernel.fail("ray.get(failing.remote())")
    assert kernel.value("loads()") == 2


def test_exceptions_and_retries(kernel):
    kernel.run("""
def fail_once(how):
    if not (mark := Path(f"failed-{how}-{NAME}")).exists():
        mark.touch()
        raise ValueError(how) if how != "exit" else os._exit(1)
    return os.getpid()
pid = ray.get(one.remote())""")
    assert "RayTaskError(ValueError)" in kernel.fail("ray.get(one.remote(fail_once, 'a'))")
    retried = "one.options(retry_exceptions=[ValueError]).remote(fail_once, 'b')"
    assert kernel.value(f"ray.get({retried}) == pid, loads()") == (True, 1)
    failed_argument = "ray.remote(lambda: 1 / 0).remote()"
    assert "ZeroDivisionError" in kernel.fail(f"ray.get(one.remote(str, {failed_argument}))")
    assert kernel.value("ray.get(one.remote(fail_once, 'exit')) == pid, loads()") == (False, 2)
    kernel.fail("ray.get(one.remote(fail_once, 'CUDA error: device-side assert triggered'))")
    error = kernel.fail("ray.get(one.options(max_retries=0).remote(os._exit, 1))")
    assert ("WorkerCrashedError" in error, kernel.value("loads()")) == (True, 3)


def test_cancelling_keeps_the_model_unless_it_is_forced(kernel):
    cell = kernel.run(
        "pid = ray.get(one.remote())\nrefs = [one.remote(time.sleep, 600) for _ in 'abc']"
    )
    cell.until_counts(finished=1, running=1, waiting=2)
    assert "TaskCancelledError" in kernel.fail("ray.cancel(refs[0]); ray.get(refs[0])")
    cell.until_counts(finished=1, cancelled=1, running=1, waiting=1)
    cell.cancel()
    cell.until_counts(finished=1, cancelled=3)
    assert kernel.value("ray.get(one.remote()) == pid, loads()") == (True, 1)

    cell = kernel.run("""
def stubborn():
    while True:
        try:
            time.sleep(600)
        except KeyboardInterrupt:
            print("interrupted")
ref = one.remote(stubborn)""")
    cell.until_counts(running=1)
    cell.cancel()
    until(lambda: cell.lines == ["(call) interrupted"])
    cell.until_counts(running=1)
    kernel.run("ray.cancel(ref, force=True)")
    cell.until_counts(cancelled=1)
    until(lambda: not kernel.value("psutil.pid_exists(pid)"))

    cell = kernel.run("ref = one.options(setup=lambda: time.sleep(600)).remote()")
    cell.until_waiting("loading")
    cell.cancel()
    cell.until_counts(cancelled=1)
    until(lambda: kernel.value("is_idle()"))


def test_reports_and_the_debugger(kernel):
    cell = kernel.run("""
@raylab.remote(num_gpus=1, setup=load)
def score(model, value):
    raylab.report(loss=0.25)
    breakpoint()
    return value
ref = score.remote(4)""")
    prompt = Prompt(cell, name="score", resources={"GPU": 1})
    until(lambda: cell.cell["metrics"] == {"loss": 0.25})
    assert prompt.ask("value = len(model)") == ""
    prompt.send("continue")
    assert kernel.value("ray.get(ref)") == 32
    cell = kernel.run("ref = score.remote(5)")
    Prompt(cell)
    cell.cancel()
    cell.until_counts(cancelled=1)
    until(lambda: (cell.cell["pauses"], states(cell)) == ([], ["idle"]))


def test_saved_calls_load_nothing_and_a_changed_load_computes_again(kernel):
    kernel.run("""
@raylab.remote(num_gpus=1, resources={"gpu12": 1}, setup=load, cache=True)
def tag(model, shard):
    return model == NAME and shard
def tag_all():
    return ray.get([tag.remote(1), tag.remote(ray.remote(lambda: 2).remote())])""")
    assert kernel.value("tag_all(), loads()") == ([1, 2], 1)
    kernel.run("ray.get(ray.remote(num_gpus=1, resources={'gpu12': 1})(record).remote(0))")
    again = kernel.run("tag_all(), loads()")
    assert again.result == "([1, 2], 1)"
    until(lambda: (again.shown["reused"], held(again)) == (2, []))
    assert kernel.value("NAME = uuid.uuid4().hex; tag_all(), loads()") == ([1, 2], 2)


@pytest.mark.soak
def test_with_unequal_cards_no_gpu_and_other_limits(kernel):
    cell = kernel.run("""
shared = call.options(num_gpus=None, gpu_memory="8GB")
refs = [shared.remote(record, 0, "unequal") for _ in range(6)]""")
    cell.until_counts(running=4, waiting=2)
    kernel.run("Path('unequal').touch(); ray.get(refs)")
    assert kernel.value("ray.get(raylab.distributed(gpus=3)(lambda: 1).remote())") == [1] * 3
    until(lambda: held(cell) == [])

    kernel.run("twice = raylab.remote(setup=os.getpid, max_calls=2)(lambda pid: pid)")
    assert kernel.value("len({ray.get(twice.remote()) for _ in range(4)})") == 2

    kernel.run("""
group = ray.util.placement_group([{"GPU": 1}])
strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group)
inside = {"scheduling_strategy": strategy}
assert len({ray.get(call.options(**inside).remote()) for _ in range(2)}) == 1
ray.get(ray.remote(num_gpus=1, num_cpus=0, **inside)(lambda: 1).remote(), timeout=60)
ray.util.remove_placement_group(group)""")
    cell = kernel.run("""
raylab.scheduling.loaded.IDLE_SECONDS, usual = 0.5, raylab.scheduling.loaded.IDLE_SECONDS
pid = ray.get(call.options(num_gpus=0).remote())
raylab.scheduling.loaded.IDLE_SECONDS = usual""")
    until(lambda: not kernel.value("psutil.pid_exists(pid)"))
    assert kernel.value("usual") == 600


@pytest.mark.soak
def test_another_notebook_takes_the_gpu_and_gives_it_back(kernel, server):
    cell = kernel.run("ref = one.remote(gate, 'turn')")
    cell.until_counts(running=1)
    with server.kernel("other/demo.ipynb") as other:
        waiting = other.run("""
import ray, raylab_ext as raylab
raylab.ray_init()
ref = raylab.remote(num_gpus=1, resources={"gpu12": 1}, setup=int)(lambda n: n).remote()""")
        waiting.until_waiting("busy", "held by the setup worker load from cell [")
        kernel.open_gate("turn")
        assert other.value("ray.get(ref)") == 0
        actor = "ray.remote(num_gpus=1, resources={'gpu12': 1})(type('Model', (), {})).remote()"
        kernel.run(f"ray.get((actor := {actor}).__ray_ready__.remote()); del actor")
        until(lambda: held(waiting) == [])


@pytest.mark.soak
def test_a_load_that_crashes_or_fails_in_only_some_workers(kernel):
    kernel.run("def crash():\n    load()\n    os._exit(1)")
    calls = "[one.options(setup=crash, max_retries=1).remote() for _ in range(5)]"
    assert "WorkerCrashedError" in kernel.fail(f"ray.get({calls})")
    assert kernel.value("loads()") == 2
    cell = kernel.run("""
def picky():
    if ray.get_runtime_context().get_node_id() == small:
        raise MemoryError("too small")
refs = [call.options(setup=picky).remote(gate, "picky") for _ in range(6)]""")
    until(lambda: "picky failed in one worker" in cell.printed)
    kernel.open_gate("picky")
    cell.until_counts(finished=6)
