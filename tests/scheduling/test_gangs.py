"""`distributed`, on functions and classes."""

import psutil

from tests.support.waiting import until


def test_a_gang_has_torchruns_variables_and_waits_for_all_its_gpus(kernel):
    kernel.run("""
@raylab.distributed(gpus=3)
def variables(tag):
    names = "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE CUDA_VISIBLE_DEVICES MASTER_PORT".split()
    return [tag, *map(os.getenv, names)]
first = ray.remote(num_gpus=1)(gate).remote("gang")
""").until_counts(running=1)
    cell = kernel.run("ref = variables.remote(ray.put('tag'))")
    cell.until_waiting("busy", "Waiting for 3 GPUs at once, held by gate from cell")
    assert kernel.value("ray.available_resources()['GPU']") == 2
    ranks = kernel.value("Path('gang').touch(); ray.get(ref)")
    assert [rank[:2] for rank in ranks] == [["tag", "0"], ["tag", "1"], ["tag", "2"]]
    assert sorted(rank[2:6] for rank in ranks) == [
        ["0", "3", "1", "0"],
        ["0", "3", "2", "0,1"],
        ["1", "3", "2", "0,1"],
    ]
    assert len({rank[6] for rank in ranks}) == 1
    cell.until_counts(finished=1)


def test_a_failure_or_a_cancel_ends_every_rank(kernel):
    kernel.run("""
@raylab.distributed(gpus=3)
def train(how):
    Path(f"rank-{os.getpid()}").touch()
    if os.environ["RANK"] == "1":
        while len(list(Path().glob("rank-*"))) < 3:
            time.sleep(0.02)
        how()
    if os.environ["RANK"] == "0" and how.__name__ == "divide":
        gate("dividing")
        raise RuntimeError("Connection closed by peer")
    time.sleep(600)
def pids():
    return [int(path.name[5:]) for path in Path().glob("rank-*") if not path.unlink()]
def divide():
    Path("dividing").touch()
    time.sleep(0.2)
    1 / 0
def die():
    os._exit(1)
""")

    def assert_all_ended():
        pids = kernel.value("pids()")
        assert len(pids) == 3
        until(lambda: not any(map(psutil.pid_exists, pids)) and kernel.value("is_idle()"))

    error = kernel.fail("ray.get(train.remote(divide))")
    assert "ZeroDivisionError" in error
    assert "rank 1 of 3" in error
    assert_all_ended()
    assert "rank 1 of 3" in kernel.fail("ray.get(train.remote(die))")
    assert_all_ended()
    cell = kernel.run("ref = train.remote(int)")
    until(lambda: len(cell.until_counts(running=1)["gpus"]) == 3)
    until(lambda: kernel.value("len(list(Path().glob('rank-*')))") == 3)
    cell.cancel()
    cell.until_counts(cancelled=1)
    assert_all_ended()


def test_a_gang_that_is_cancelled_while_ray_places_it_is_removed_afterwards(kernel):
    kernel.run("""
import psutil
ranks = raylab.distributed(gpus=3)(lambda: os.environ["RANK"])
ray.get(raylab.distributed(cpus=1)(lambda: 0).remote())
cold = {"env_vars": {"RAYLAB_WARM_WORKERS": "0"}}  # A cold worker's parent is its raylet.
pid = ray.remote(label_selector={"ray.io/node-id": large}, runtime_env=cold)(lambda: os.getppid())
raylet = psutil.Process(ray.get(pid.remote()))
assert raylet.name() == "raylet"
def states():
    return {group["state"] for group in ray.util.placement_group_table().values()}
""")
    until(lambda: kernel.value("is_idle() and states() == {'REMOVED'}"))
    kernel.run("""
raylet.suspend()  # So that its part of the placement stays unanswered.
try:
    ref = ranks.remote()
    while "PENDING" not in states():
        time.sleep(0.02)
    ray.cancel(ref)
    ref.future().exception()
    meanwhile = states()
finally:
    raylet.resume()
""")
    assert "PENDING" in kernel.value("meanwhile")
    assert kernel.value("ray.get(ranks.remote(), timeout=120)") == ["0", "1", "2"]
    until(lambda: kernel.value("states()") == {"REMOVED"})

    kernel.run("holder = ray.remote(num_gpus=1)(gate).remote('placed')").until_counts(running=1)
    cell = kernel.run("ref = ranks.remote()")
    until(lambda: "PENDING" in kernel.value("states()"))
    cell.cancel()
    assert cell.until_counts(cancelled=1)["waiting"] == []
    until(lambda: kernel.value("states()") == {"REMOVED"})
    kernel.run("Path('placed').touch()")


def test_prints_find_their_cell_when_the_brokers_word_comes_late(kernel):
    kernel.run("""
from raylab_ext.ray_internals import tasks
def late(ref, news=tasks.news, seen={}):
    if (value := news(ref)) is not None:
        return value if time.time() > seen.setdefault(ref.hex(), time.time()) + 0.7 else None
@raylab.distributed(cpus=1)
class Talker:
    def talk(self, _):
        print("talking")
talker = Talker.remote()
ray.get(talker.talk.remote(0))
prompt, tasks.news = tasks.news, late
""")
    cell = kernel.run("ref = talker.talk.remote(ray.remote(gate).remote('talk'))")
    last = kernel.run("Path('talk').touch(); ray.get(ref)")
    until(lambda: "talking" in cell.printed + last.printed)
    kernel.run("tasks.news = prompt; del talker")
    assert "talking" in cell.printed


def test_a_group_of_actors_keeps_its_state(kernel, server):
    kernel.run("""
@raylab.distributed(gpus=3)
class Shard:
    def __init__(self, start):
        self.values = [start + int(os.environ["RANK"])]
    def push(self, value):
        self.values.append(value)
        print("pushed", value)
        return self.values
    def fail(self, ranks):
        if int(os.environ["RANK"]) in ranks:
            raise KeyError("no")
        time.sleep(600)
""")
    creation = kernel.run("group = Shard.remote(10)")
    push = kernel.run(
        "group.push.remote(ray.remote(num_cpus=0)(lambda: gate('pushed') or 'a').remote())"
    )
    second = "ref = group.push.remote('b'); Path('pushed').touch(); ray.get(ref)"
    assert kernel.value(second) == [[n, "a", "b"] for n in (10, 11, 12)]
    until(lambda: str(kernel.drain() or kernel.messages).count("pushed a") == 3)
    assert push.printed.count("pushed a") == push.printed.count("(Shard.push rank=") == 3
    assert "KeyError" in kernel.fail("ray.get(group.fail.remote({0, 1, 2}))")
    assert kernel.value("ray.get(group.push.remote('c'))")[2] == [12, "a", "b", "c"]
    blocked = kernel.run("ref = ray.remote(num_gpus=1)(lambda: 1).remote()")
    blocked.until_waiting("busy", "held by the actor group Shard from cell")
    until(lambda: [holder["name"] for holder in creation.shown["held"]] == ["actor group Shard"])

    assert "rank 2 of 3" in kernel.fail("ray.get(group.fail.remote({2}))")
    assert kernel.value("ray.get(ref)") == 1
    assert "has ended" in kernel.fail("ray.get(group.push.remote('d'))")
    assert len(kernel.value("ray.get(Shard.options(cpus=2).remote(0).push.remote(1))")) == 2


def test_a_killed_broker_frees_its_gpus_and_a_new_one_starts(kernel):
    cell = kernel.run("ref = raylab.distributed(gpus=1)(gate).remote('never')")
    until(lambda: [rank["state"] for rank in cell.shown["ranks"]] == ["running"])
    killing = kernel.run("""
[name] = [name for name in ray.util.list_named_actors() if name.startswith("raylab-broker")]
ray.kill(ray.get_actor(name))
ref.future().exception()
""")
    cell.until_counts(failed=1)
    until(lambda: kernel.value("is_idle()"))

    # No real torch has a device here, so a stand-in notes which one it is given.
    again = kernel.run("""
Path("devices").mkdir()
Path("devices/torch.py").write_text(
    "import types; given = []; "
    "cuda = types.SimpleNamespace(is_available=lambda: True, set_device=given.append)"
)
cold = {"env_vars": {"RAYLAB_WARM_WORKERS": "0"}}  # A warm worker may have the real torch.
@raylab.distributed(gpus=2, label_selector={"ray.io/node-id": large}, runtime_env=cold)
def device():
    import sys
    sys.path.insert(0, "devices")
    import torch
    return torch.given
ref = device.remote()
""")
    assert kernel.value("ray.get(ref)") == [[0], [1]]
    until(lambda: [rank["state"] for rank in again.shown["ranks"]] == ["finished"] * 2)
    assert [rank["state"] for rank in cell.shown["ranks"]] == ["cancelled"]
    assert "RayLab can't" not in cell.printed + killing.printed + again.printed


def test_ranks_end_although_the_brokers_news_arrives_after_the_result(kernel):
    kernel.run("""
from raylab_ext.ray_internals import tasks
read_news, due = tasks.news, float("inf")
tasks.news = lambda ref: read_news(ref) if time.monotonic() > due else None
""")
    try:
        cell = kernel.run("ray.get(raylab.distributed(gpus=1)(lambda: 1).remote())")
        cell.until_counts(finished=1)
        kernel.run("due = time.monotonic() + 1.5")
        until(lambda: [rank["state"] for rank in cell.shown["ranks"]] == ["finished"], 20)
    finally:
        kernel.run("tasks.news = read_news")
