"""Progress bars, unfinished lines and nested tasks' lines, as a front end receives them."""

import re

import pytest

from tests.support.queue import PRELUDE, on_queue_cluster, queue_kernel
from tests.support.waiting import until

pytestmark = on_queue_cluster


@pytest.fixture(scope="module")
def kernel(server):
    with queue_kernel(server, "output") as kernel:
        yield kernel
        assert "RayLab can't" not in str(kernel.messages), "A feature switched itself off."


def test_each_bar_is_one_updating_line_under_its_own_cell(kernel):
    kernel.run("""
from ray.experimental import tqdm_ray
@ray.remote(num_cpus=8)
def work(style):
    import tqdm
    gate("begin")
    if style == "leading":
        for n in range(1500):
            print(f"\\rstep {n}", end="")
        print()
    elif style == "trailing":
        for n in range(1500):
            print(f"step {n}", end="\\r")
            if n == 700:
                gate("seen")
    elif style == "tqdm":
        for _ in tqdm.trange(2, desc="epochs", mininterval=0):
            for _ in tqdm.trange(600, desc="batches", mininterval=0, leave=False):
                pass
    else:
        bar = tqdm_ray.tqdm(total=1500, desc="rows", flush_interval_s=0)
        for _ in range(1500):
            bar.update(1)
        bar.close()
    print(f"result of {style}")
""")
    styles = ("leading", "trailing", "tqdm", "tqdm_ray")
    cells = {style: kernel.run(f"ref = work.remote({style!r})") for style in styles}
    last = kernel.run("Path('begin').touch()")
    until(lambda: cells["trailing"].bars == ["(work) step 700"])
    kernel.open_gate("seen")
    for style, cell in cells.items():
        until(lambda cell=cell, style=style: cell.lines[-1:] == [f"(work) result of {style}"])
    assert [len(cells[style].lines) for style in ("leading", "tqdm", "tqdm_ray")] == [1, 1, 1]
    assert len(cells["trailing"].lines) <= 2  # Its first update may arrive before its `\r`.
    until(lambda: cells["leading"].bars == cells["trailing"].bars == ["(work) step 1499"])
    until(lambda: cells["tqdm_ray"].bars == [f"(work) rows: 100%|{'█' * 20}| 1,500/1,500 it"])
    until(lambda: re.fullmatch(r"\(work\) epochs: 100%.* 2/2 .*", "".join(cells["tqdm"].bars)))
    assert (last.lines, last.bars) == ([], [])


def test_markers_never_show_and_silent_calls_write_few(kernel):
    kernel.run("""
@ray.remote
class Talker:
    def say(self, text, wait="."):
        os.write(1, text.encode())
        gate(wait)
    def rest(self):
        pass
    def log_size(self):
        return os.fstat(1).st_size + os.fstat(2).st_size
talker, threaded = Talker.remote(), Talker.options(max_concurrency=2).remote()
""")
    silent = "before = talker.log_size.remote(); [talker.rest.remote() for _ in range(2000)]"
    growth = kernel.value(f"{silent}; ray.get(talker.log_size.remote()) - ray.get(before)")
    assert growth < 40 * 2 * len(f":task_name:Talker.rest #{'0' * 48}\n")

    # These calls run back to back.
    held = kernel.run("ref = talker.say.remote('', 'speak')")
    one, two = (kernel.run(f"ref = talker.say.remote({text!r})") for text in ("one", "two"))
    last = kernel.run("Path('speak').touch(); ray.get(talker.rest.remote())")
    until(lambda: two.lines)
    assert [c.lines for c in (held, one, two, last)] == [[], ["(Talker) one"], ["(Talker) two"], []]

    outer = kernel.run("ref = threaded.say.remote('outer ', 'over')")
    until(lambda: outer.lines == ["(Talker) outer "])
    inner = kernel.run("ray.get(threaded.say.remote('inner')); Path('over').touch()")
    until(lambda: inner.lines == ["(Talker) inner"])
    # Ray keeps all that was printed during a call as its log, and so the other call's marker too.
    (task,) = outer.detail("tasks")["tasks"]
    until(lambda: outer.detail("log", task_id=task["id"])["out"] == "outer inner")

    kernel.run("""
@ray.remote
class Waiter:
    async def say(self, name):
        await asyncio.to_thread(gate, name)
        print(name)
waiter = Waiter.remote()
""")
    early, late = (kernel.run(f"ref = waiter.say.remote({name!r})") for name in ("early", "late"))
    late.until_counts(running=1)
    for cell, name in [(early, "early"), (late, "late")]:
        kernel.open_gate(name)
        until(lambda cell=cell, name=name: cell.lines == [f"(Waiter) {name}"])

    # Ray's own marker, at the start of the next task in that worker, must not show either.
    tasks = kernel.run("""
dot = ray.remote(num_cpus=8)(lambda n: print(n, end=""))
for n in range(4):
    ray.get(dot.remote(n))
""")
    until(lambda: sorted(tasks.lines) == [f"(<lambda>) {n}" for n in range(4)])
    kernel.run("del talker, threaded, waiter")


@pytest.mark.soak
def test_nested_work_prints_under_its_ancestors_cell(kernel):
    family = kernel.run("""
@ray.remote(num_cpus=8)
def child(n):
    print(f"child {n}")
@ray.remote
class Helper:
    def __init__(self):
        print("building")
    async def delegate(self):
        await child.remote("of an actor")
@ray.remote(num_cpus=0)
def parent(count):
    gate("fork")
    helper = Helper.remote()
    ray.get(helper.delegate.remote())
    with ThreadPoolExecutor() as pool:
        ray.get(pool.submit(child.remote, "of a thread").result())
    gate("flood")
    for n in range(count):  # A long queue would make Ray start dozens of workers.
        ray.get(child.remote(n))
ref = parent.remote(1100)
""")
    other = kernel.run("waiting = ray.remote(num_cpus=0)(gate).remote('end'); Path('fork').touch()")
    expected = ["(Helper) building", "(child) child of a thread", "(child) child of an actor"]
    until(lambda: sorted(family.lines) == expected)
    kernel.open_gate("flood")
    after = kernel.run("ray.get(ref); ray.get(child.remote('of the next cell'))")
    until(lambda: after.lines == ["(child) child of the next cell"])
    until(lambda: "printed more than 1,000 lines" in family.printed)
    assert (len(family.lines), other.lines) == (1000, [])
    kernel.open_gate("end")


def test_a_ranks_lines_carry_its_number(kernel):
    cell = kernel.run("""
import raylab_ext as raylab
@raylab.distributed(cpus=2)
def train():
    print("I am " + os.environ["RANK"])
ray.get(train.remote())
""")
    until(lambda: sorted(cell.lines) == [f"(train rank={n}) I am {n}" for n in range(2)])


def test_tasks_read_as_running_before_the_dashboard_lists_them(server):
    """A frozen dashboard stands for that of a new cluster, which starts after the first task."""
    dashboard = server.part("dashboard")
    dashboard.suspend()
    try:
        with server.kernel("early/demo.ipynb") as kernel:
            kernel.run(PRELUDE)
            cell = kernel.run("""
model = Model.remote()
refs = [gated.options(num_gpus=8).remote("go"), model.wait.remote("go"), model.wait.remote("go")]
""")
            cell.until_counts(running=2, waiting=1)
            dashboard.resume()
            until(lambda: len(cell.until_counts(running=2, waiting=1)["gpus"]) >= 8)
            kernel.run("Path('go').touch()")
            cell.until_counts(finished=3)
    finally:
        dashboard.resume()
    until(lambda: not server.cluster["error"])
