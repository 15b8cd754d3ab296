"""From a failure to its input, its line and its log."""

from tests.support.queue import on_queue_cluster
from tests.support.waiting import until

pytestmark = on_queue_cluster

PARSE = """

import numpy as np
@ray.remote(num_cpus=8, max_retries=0)
def parse(path, table=None):
    row, batch = {"name": path}, np.zeros((2, 3), "float32")
    if "9" in path:
        return row["price"]
    return row["cost" if "7" in path else "name"]
"""


def errors(cell, **query):
    return cell.detail("errors", **query)["errors"]


def own_frames(group):
    return [(f["line"], f["source"]) for f in group["frames"] if not f["is_internal"]]


def log_of(cell, task, containing, **query):
    def read():
        log = cell.detail("log", task_id=task["id"], **query)
        assert containing in log["out"] + log["err"], log
        return log

    until(lambda: any(t["ended_at"] or t["started_at"] for t in cell.detail("tasks")["tasks"]))
    return until(read)


def test_a_failed_task_has_its_arguments_line_and_variables(kernel):
    definition = kernel.run(PARSE)
    cell = kernel.run("""
import gc, weakref
class Table:
    def __repr__(self):
        raise AssertionError
alive = weakref.ref(table := Table())
refs = [parse.remote(f"data/{n:02}.csv", table=table) for n in range(10)]
del table
""")
    cell.until_counts(finished=8, failed=2)
    assert kernel.value("gc.collect(); alive() is None")
    tasks = cell.detail("tasks")["tasks"]
    assert [t["arguments"] for t in tasks] == [
        f"path='data/0{n}.csv', table=<Table>" for n in range(10)
    ]
    assert [t["error"] for t in tasks[7:]] == ["KeyError: 'cost'", None, "KeyError: 'price'"]
    (group,) = errors(cell, task_id=tasks[9]["id"])
    assert (group["tasks"], own_frames(group)) == ([tasks[9]["id"]], [(8, 'return row["price"]')])
    assert group["frames"][-1]["cell"] == {
        "kernel_id": kernel.id,
        "path": cell.shown["path"],
        "cell_id": definition.cell_id,
        "execution_count": 2,
    }
    assert group["variables"] == {
        "path": "'data/09.csv'",
        "table": "<Table>",
        "row": "{'name': 'data/09.csv'}",
        "batch": "<ndarray shape=(2, 3) dtype=float32>",
    }
    assert errors(cell, task_id=tasks[0]["id"]) == []

    others = kernel.run("""
import raylab_ext as raylab
@ray.remote(num_cpus=0)
def parent():
    ray.wait([parse.remote("nested/9")])
@ray.remote
class Reader:
    async def read(self, path):
        raise OSError(path)
@ray.remote
def stream(count):
    yield count
    raise LookupError(count)
@raylab.remote(whole_node=True)
def alone(seed):
    raise EOFError(seed)
reader = Reader.remote()
refs = [parent.remote(), reader.read.remote("a"), stream.remote(2), alone.remote(3)]
""")

    def found():
        groups = errors(others)
        assert len(groups) == 4
        return {
            g["cause"]: (
                g["messages"][0]["tasks"][0]["arguments"],
                g["variables_of"],
                own_frames(g),
            )
            for g in groups
        }

    assert until(found) == {
        "KeyError: 'price'": ("path='nested/9'", "parse", [(8, 'return row["price"]')]),
        "OSError: a": ("path='a'", "read", [(9, "raise OSError(path)")]),
        "LookupError: 2": ("count=2", "stream", [(13, "raise LookupError(count)")]),
        "EOFError: 3": ("seed=3", "alone", [(16, "raise EOFError(seed)")]),
    }


def test_each_way_to_die_has_its_cause_and_keeps_its_prints(kernel):
    cell = kernel.run("""
import ctypes
@ray.remote(num_cpus=8, max_retries=0)
def die(how):
    print("before the", how)
    if how == "crash":
        ctypes.string_at(0)
    exec(how, {"os": os})
    gate("never")
ray.get(ray.remote(num_cpus=8)(lambda: print("an earlier task")).remote())
ways = ["os._exit(7)", "crash", "os.abort()", "import sys; sys.exit(3)", "os._exit(7)"]
refs = [die.remote(how) for how in [*ways, "os.kill(os.getpid(), 9)", "os.kill(os.getpid(), 15)"]]
""")
    cell.until_counts(finished=1, failed=7)
    _, left, crashed, *_ = cell.detail("tasks")["tasks"]
    for task, line in ((left, "before the os._exit(7)"), (crashed, "before the crash")):
        log = log_of(cell, task, line)
        assert (log["out"], log["note"]) == (line, "")
    assert "Segmentation fault" in log["err"]

    def by_cause():
        groups = {g["cause"].removeprefix("The worker process "): g for g in errors(cell)}
        assert {
            cause: [task["arguments"] for task in group["messages"][0]["tasks"]]
            for cause, group in groups.items()
        } == {
            "exited with status 7": ["how='os._exit(7)'"] * 2,
            "crashed: Segmentation fault": ["how='crash'"],
            "crashed: Aborted": ["how='os.abort()'"],
            "ended with sys.exit(3)": ["how='import sys; sys.exit(3)'"],
            "was killed by SIGKILL": ["how='os.kill(os.getpid(), 9)'"],
            "was killed by SIGTERM": ["how='os.kill(os.getpid(), 15)'"],
        }
        return groups

    groups = until(by_cause)
    assert (7, "ctypes.string_at(0)") in own_frames(groups["crashed: Segmentation fault"])
    assert "memory" in groups["was killed by SIGKILL"]["hint"]
    assert [g["cause"] for g in errors(cell, task_id=left["id"])] == [
        "The worker process exited with status 7"
    ]


def test_logs_say_what_they_show(kernel, server):
    cell = kernel.run(r"""
@ray.remote(num_cpus=8, max_retries=1, retry_exceptions=True)
def flaky():
    print("again" if Path("tried").exists() else "first")
    Path("tried").touch(exist_ok=False)
    raise OSError
@ray.remote(num_cpus=8)
def wide():
    for n in range(9000):
        print(f"{n:05}" * 80)
    print("1%\r99%\r\x1b[32mdone\x1b[0m")
@ray.remote
class Talker:
    async def say(self):
        print("hello")
talker = Talker.remote()
refs = [flaky.remote(), wide.remote(), talker.say.remote()]
""")
    cell.until_counts(finished=2, failed=1)
    flaky, wide, call = cell.detail("tasks")["tasks"]
    for line, query in (("again", {}), ("first", {"attempt": 0})):
        download = log_of(cell, flaky, line, **query)["downloads"]["out"]
        assert server.http.get(f"{server.url}raylab/dashboard/local/{download}").text == f"{line}\n"
    log = log_of(cell, wide, "done")
    *lines, last = log["out"].split("\n")
    assert (log["truncated"], set(map(len, lines)), last) == (True, {400}, "\x1b[32mdone\x1b[0m")
    assert "If its calls overlap" in log_of(cell, call, "hello")["note"]


def test_the_timeline_of_a_cancelled_queue_has_the_tasks_that_ran(kernel):
    cell = kernel.run("refs = [gated.options(num_gpus=8).remote('never') for _ in range(300)]")
    cell.until_counts(running=2, waiting=298)
    until(lambda: all(task["pid"] for task in cell.detail("tasks", state="running")["tasks"]))
    running = cell.detail("tasks", state="running")["tasks"]

    def own_frames():
        threads = cell.detail("stack", task_id=running[0]["id"])["threads"]
        assert len(threads) == 1
        frames = [frame for frame in threads[0]["frames"] if frame["cell"]]
        assert [frame["function"] for frame in frames] == ["gated", "gate"]
        return frames

    assert until(own_frames)[0]["source"] == "gate(name)"

    cell.cancel()
    cell.until_counts(cancelled=300)
    timeline = until(lambda: len((shown := cell.detail("timeline"))["tasks"]) >= 2 and shown)
    assert ({t["id"] for t in timeline["tasks"]}, timeline["total"]) == (
        {t["id"] for t in running},
        2,
    )


def test_a_rare_failure_among_many_common_ones_keeps_its_variables(kernel):
    cell = kernel.run("""
@ray.remote(num_cpus=8)
def check(row):
    raise ValueError("a rare one" if row == 199 else f"row {row} is bad")
refs = [check.remote(row) for row in range(200)]
""")
    cell.until_counts(failed=200)

    def found():
        return [(g["count"], g["variables"]["row"], own_frames(g)[0][0]) for g in errors(cell)]

    common, rare = until(found)
    assert (common[0], rare) == (199, (1, "199", 4))
    (late,) = cell.detail("tasks", offset=198, limit=1)["tasks"]
    (own,) = errors(cell, task_id=late["id"])
    assert (late["arguments"], own["cause"]) == ("row=198", "ValueError: row 198 is bad")
