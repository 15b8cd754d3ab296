"""Errors, prints and each task's own facts."""

from tests.support.queue import on_queue_cluster
from tests.support.waiting import until

pytestmark = on_queue_cluster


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
    died = "The worker process exited with status 1"
    until(lambda: died in [error["cause"] for error in cell.detail("errors")["errors"]])
    errors = {error["cause"].partition(":")[0]: error for error in cell.detail("errors")["errors"]}
    assert (errors["ValueError"]["count"], errors["ValueError"]["function"]) == (3, "fail")
    assert "in fail" in errors["ValueError"]["traceback"]
    assert {"KeyError", "LookupError", died} < errors.keys()
    assert any("Add num_gpus=1" in error["hint"] for error in errors.values())
    assert "bad row 0" in kernel.fail("ray.get(refs[0])")


def test_an_actors_end_is_told_by_its_cause(kernel):
    ending = kernel.run("""
@ray.remote
class Broken:
    def __init__(self):
        raise KeyError("weights")
    def wait(self, name):
        pass
broken = Broken.remote()
gentle, killed = Model.remote(), Model.remote()
ray.get([gentle.wait.remote("."), killed.wait.remote(".")])
ref = gentle.__ray_terminate__.remote()
ray.kill(killed)
""")
    until(lambda: ending.until_counts(finished=3)["held"] == [])
    cell = kernel.run("refs = [actor.wait.remote('.') for actor in (gentle, killed, broken)]")
    cell.until_counts(failed=3)
    errors = cell.detail("errors")["errors"]
    assert {error["cause"] for error in errors} == {
        "The actor exited",
        "The actor was killed or released",
        "The actor's constructor failed: KeyError: 'weights'",
    }
    assert "max_restarts" not in str(errors)
    assert "_raylet.pyx" not in str(errors)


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
