"""Whole nodes, assigned ids, alternatives and gangs, on a real cluster of unequal nodes.

Every worker here is unable to import RayLab, as on a cluster that doesn't have it installed.
"""

from itertools import combinations

import psutil
import pytest

from tests.support.waiting import until

NODES = [
    {"cpus": 2, "gpus": 1, "gpu_memory": "12GB", "resources": {"gpu12": 1}},
    {
        "cpus": 3,
        "gpus": 2,
        "gpu_memory": "16GB",
        "resources": {"gpu16": 1},
        "unit_resources": {"panel": 4},
    },
]
PRELUDE = f"""
import os, time, uuid, ray, raylab_ext as raylab
from pathlib import Path

Path("shadow").mkdir()
Path("shadow/sitecustomize.py").write_text("import sys; sys.modules['raylab_ext'] = None")
raylab.ray_init({{"simulate": True, "nodes": {NODES}}})
raylab.ray_shutdown()
os.environ["PYTHONPATH"] = os.path.abspath("shadow")
raylab.ray_init()
small, large = [node["id"] for node in raylab.nodes()]

def gate(name):
    while not Path(name).exists():
        time.sleep(0.02)

def record(seconds=0.3, name=None):
    start = time.time()
    gate(name or ".")
    time.sleep(seconds)
    context = ray.get_runtime_context()
    facts = {{
        "node": context.get_node_id(), "start": start, "end": time.time(),
        "resources": context.get_assigned_resources(), "gpus": raylab.assigned("GPU"),
        "threads": {{os.getenv(f"{{name}}_NUM_THREADS") for name in ("OMP", "MKL", "OPENBLAS")}},
    }}
    Path(f"ran-{{uuid.uuid4()}}").touch()
    return facts

def runs():
    return len([path.unlink() for path in Path().glob("ran-*")])

def is_idle():
    keys = ("CPU", "GPU")
    return all(n["free"][k] == n["total"][k] for n in raylab.nodes() for k in keys)
"""


@pytest.fixture(scope="module")
def shared(server):
    with server.kernel() as kernel:
        kernel.run(PRELUDE)
        yield kernel


@pytest.fixture
def kernel(shared):
    yield shared
    until(lambda: shared.value("is_idle()"))
    shared.run("runs()")


def overlap(a, b):
    return a["node"] == b["node"] and a["start"] < b["end"] and b["start"] < a["end"]


def test_nodes_and_on_every_node(kernel):
    nodes = kernel.value("raylab.nodes()")
    assert [(n["total"]["CPU"], n["gpu_model"], n["gpu_memory"]) for n in nodes] == [
        (2, "A10", 12 * 2**30),
        (3, "A10", 16 * 2**30),
    ]
    facts = kernel.value("ray.get(raylab.on_every_node(record, 0))")
    assert [fact["node"] for fact in facts] == [node["id"] for node in nodes]
    assert "ModuleNotFoundError" in kernel.fail(
        "ray.get(raylab.on_every_node(lambda: exec('import raylab_ext')))"
    )


def test_whole_nodes_spread_and_exclude_a_stream_of_small_tasks(kernel):
    kernel.run("whole = raylab.remote(whole_node=True)(record)")
    idle = kernel.value("ray.get([whole.remote(2) for _ in range(2)])")
    assert sorted((f["resources"]["CPU"], f["threads"]) for f in idle) == [(2, {"2"}), (3, {"3"})]

    kernel.run("""
import itertools, threading
stream, is_streaming = [], True
def feed():
    task, lengths, queued = ray.remote(record), itertools.cycle([0.2, 0.33, 0.47]), []
    while is_streaming:
        queued += [task.remote(next(lengths)) for _ in range(12 - len(queued))]
        done, queued = ray.wait(queued)
        stream.extend(ray.get(done))
    stream.extend(ray.get(queued))
feeder = threading.Thread(target=feed)
feeder.start()
while len({fact["node"] for fact in stream}) < 2 or len(stream) < 20:
    time.sleep(0.1)
""")
    cell = kernel.run("refs = [whole.remote(1) for _ in range(4)]")
    cell.until_waiting("busy", "Waiting for a whole node, held by")
    wholes = kernel.value("ray.get(refs, timeout=300)")
    stream = kernel.value("is_streaming = False; feeder.join(); stream")
    assert not any(overlap(a, b) for a, b in combinations(wholes, 2))
    assert not any(overlap(a, b) for a in wholes for b in stream)
    assert max(fact["start"] for fact in stream) > max(fact["start"] for fact in wholes)
    assert kernel.value("runs()") == 2 + 4 + len(stream)
    shown = cell.until_counts(finished=4)
    assert [function["name"] for function in shown["functions"]] == ["record"]
    assert not any(shown["nested"].values())


def test_assigned_ids(kernel, server):
    kernel.run("""
@ray.remote(num_cpus=0, resources={"panel": 1})
def draw(name="."):
    return {**record(0.5, name), "panels": raylab.assigned("panel")}
""")
    cell = kernel.run("refs = [draw.remote('drawn') for _ in range(8)]")
    cell.until_counts(running=4, waiting=4)
    units = until(lambda: len(u := server.get("queue")["nodes"][1]["units"]) == 4 and u)
    assert [(u["id"], u["holders"][0]["name"]) for u in units] == [(n, "draw") for n in range(4)]
    facts = kernel.value("Path('drawn').touch(); ray.get(refs)")
    assert {tuple(fact["panels"]) for fact in facts} == {(0,), (1,), (2,), (3,)}
    assert not any(overlap(a, b) and a["panels"] == b["panels"] for a, b in combinations(facts, 2))

    kernel.run("""
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as In
from raylab_ext import assigned
@ray.remote(num_cpus=0)
class Holder:
    def ids(self, name):
        return assigned(name)
def hold(amount, **options):
    holders.append(Holder.options(resources={"panel": amount}, **options).remote())
    return ray.get(holders[-1].ids.remote("panel"))
holders = []
""")
    assert kernel.value("hold(2), hold(0.5), hold(0.5)") == ([0, 1], [2], [2])
    kernel.run("group = ray.util.placement_group([{'panel': 1, 'CPU': 2, 'GPU': 1}])")
    assert kernel.value("hold(1, num_cpus=2, num_gpus=1, scheduling_strategy=In(group))") == [3]
    assert kernel.value("ray.get([holders[-1].ids.remote(name) for name in ('CPU', 'GPU')])") == [
        [0, 1],
        [0],
    ]
    error = kernel.fail("ray.get(holders[0].ids.remote('gpu16'))")
    assert "unit_resources" in error
    assert "RAY_custom_unit_instance_resources=gpu16" in error
    kernel.run("del holders; ray.util.remove_placement_group(group)")
    assert "inside a task" in kernel.fail("raylab.assigned('GPU')")
    # Telling CPUs apart doesn't cost requests that plain Ray takes.
    nested = "lambda: ray.get(ray.remote(num_cpus=1.5)(lambda: 7).remote())"
    assert kernel.value(f"ray.get(ray.remote(num_cpus=1.5)({nested}).remote())") == 7


def test_any_of_runs_once_and_leaves_no_alternative_idle(kernel):
    kernel.run("either = raylab.remote(any_of=[{'gpu12': 1}, {'gpu16': 0.5}])(record)")
    cell = kernel.run("refs = [either.remote(0.2, 'either') for _ in range(12)]")
    cell.until_counts(running=3, waiting=9)
    waiting = cell.until_waiting("busy")
    assert waiting["message"] == (
        'Waiting for 1 "gpu12" or 0.5 "gpu16", held by 3 record tasks from this cell.'
    )
    assert all(task["node"] for task in cell.detail("tasks", state="running")["tasks"])
    facts = kernel.value("Path('either').touch(); ray.get(refs)")
    assert kernel.value("runs()") == 12
    for fact in facts:
        together = [
            f for f in facts if f["node"] == fact["node"] and f["start"] <= fact["start"] < f["end"]
        ]
        assert (
            sum(f["resources"].get("gpu12", 0) + f["resources"].get("gpu16", 0) for f in together)
            <= 1
        )


def test_gpu_memory_on_unequal_cards(kernel):
    kernel.run("eight = raylab.remote(gpu_memory='8 GB', num_cpus=0, max_calls=0)(record)")
    kernel.run("""
plain = ray.remote(num_gpus=1, num_cpus=0, label_selector={"ray.io/node-id": large})(record)
first = plain.remote(0, "cards")
""").until_counts(running=1)
    cell = kernel.run("refs = [eight.remote(0, 'cards') for _ in range(5)]")
    cell.until_counts(running=3, waiting=2)
    first, *facts = kernel.value("Path('cards').touch(); ray.get([first, *refs])")
    assert not any(overlap(first, fact) and fact["gpus"] == first["gpus"] for fact in facts)
    assert {round(fact["resources"]["GPU"], 4) for fact in facts} == {0.6667, 0.5}

    default = "raylab.remote(gpu_memory='16GB')(record).remote(0)"
    assert kernel.value(f"ray.get({default})['resources']") == {"CPU": 1, "GPU": 1}
    only_large = kernel.value("ray.get(eight.options(gpu_memory='16GB').remote(0))")
    assert (only_large["node"], only_large["resources"]["GPU"]) == (kernel.value("large"), 1)

    kernel.run("""
@raylab.remote(gpu_memory="8GB", num_cpus=0)
class Model:
    def facts(self):
        return record(0)
models = [Model.remote() for _ in range(5)]
""")
    shares = kernel.value(
        "[ray.get(m.facts.remote(), timeout=60)['resources']['GPU'] for m in models]"
    )
    assert sorted(round(share, 4) for share in shares) == [0.5, 0.5, 0.5, 0.5, 0.6667]
    kernel.run("del models")


@pytest.mark.parametrize(
    "decorator",
    ["raylab.remote(whole_node=True)", "raylab.remote(any_of=[{'gpu12': 1}, {'gpu16': 1}])"],
)
def test_a_brokered_task_behaves_as_in_ray(kernel, decorator):
    kernel.run(f"""
import numpy
class Mine(KeyError): pass
decorate = {decorator}
@decorate
def add(a, b=0):
    print("adding", a)
    return a + b
@decorate
def fail(marker, how):
    if not Path(marker).exists():
        Path(marker).touch()
        how()
    return "retried"
def throw():
    raise Mine("mine")
def raises(kind, ref):
    try:
        ray.get(ref)
    except kind:
        return True
new = lambda: str(uuid.uuid4())
""")
    printing = kernel.run("ref = add.remote(add.remote(1), b=ray.put(2))")
    assert kernel.value("type(ref) is ray.ObjectRef, ray.get(ref), len(ray.wait([ref])[0])") == (
        True,
        3,
        1,
    )
    until(lambda: "adding 1" in printing.printed)
    assert kernel.value("ray.get(ray.remote(lambda x: x).remote(ref))") == 3
    assert kernel.value("ray.get(add.options(num_returns=2).remote((1,), (2,)))") == [1, 2]
    assert kernel.value("int(ray.get(add.remote(numpy.ones(10**6), 1)).sum())") == 2 * 10**6
    assert kernel.value("ray.get(ray.get(decorate(lambda: [ray.put(5)]).remote()))") == [5]
    assert kernel.value("raises(Mine, add.remote(fail.remote(new(), throw)))")
    retrying = "fail.options(retry_exceptions=[Mine])"
    assert kernel.value(f"ray.get({retrying}.remote(new(), throw))") == "retried"
    assert kernel.value("ray.get(fail.remote(new(), lambda: os._exit(1)))") == "retried"
    crash = "fail.options(max_retries=0).remote(new(), lambda: os._exit(1))"
    assert kernel.value(f"raises(ray.exceptions.WorkerCrashedError, {crash})")
    assert "Broker" not in kernel.fail("ray.get(fail.remote(new(), throw))")
    assert "missing a required argument" in kernel.fail("add.remote()")

    cell = kernel.run("""
refs = [decorate(gate).remote("never"), decorate(lambda: time.sleep(600)).remote()]
while not all(node["free"]["CPU"] < node["total"]["CPU"] for node in raylab.nodes()):
    time.sleep(0.1)
refs.append(add.remote(1))
""")
    cell.until_counts(running=2, waiting=1)
    kernel.run("ray.cancel(refs[2]); ray.cancel(refs[0]); ray.cancel(refs[1], force=True)")
    assert (
        kernel.value("[raises(ray.exceptions.TaskCancelledError, ref) for ref in refs]")
        == [True] * 3
    )
    cell.until_counts(cancelled=3)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (
            "remote(gpu_memory='20GB')(gate).remote(1)",
            "20 GB on one GPU, and the largest has 16 GB",
        ),
        ("remote(gpu_memory=8)(gate)", "write it like '16GB'"),
        ("remote(any_of=[{'gpu21': 1}, {'GPU': 3}])(gate).remote(1)", "the largest has 2"),
        ("remote(any_of={'GPU': 1})(gate)", "any_of is a list"),
        ("remote(whole_node=True, num_gpus=3)(gate).remote(1)", "needs 3 GPUs on one node"),
        ("remote(num_gpus=3)(gate).remote(1)", "distributed(gpus=3)"),
        ("remote(whole_node=True)(gate).options(num_cpus=1)", "can't be combined with num_cpus"),
        ("remote(whole_node=True)(Path)", "work on functions"),
        ("remote(whole_node=True)(lambda: (yield)).remote()", "A generator can't"),
        ("remote(whole_node=True, nonsense=1)(gate)", "nonsense"),
        (
            "distributed(gpus=4)(gate).remote(1)",
            "4 ranks of 1 GPU and 1 CPU each, and the cluster has room for 3",
        ),
        ("distributed(gate)", "either gpus or cpus"),
        ("distributed(gpus=2, num_gpus=2)(gate)", "doesn't take num_gpus"),
    ],
)
def test_refusals(kernel, code, words):
    assert words in kernel.fail(f"raylab.{code}")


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
        "group.push.remote(ray.remote(num_cpus=0)(lambda: time.sleep(1) or 'a').remote())"
    )
    assert kernel.value("ray.get(group.push.remote('b'))") == [[n, "a", "b"] for n in (10, 11, 12)]
    until(lambda: push.printed.count("pushed a") == push.printed.count("(Shard.push pid=") == 3)
    assert "KeyError" in kernel.fail("ray.get(group.fail.remote({0, 1, 2}))")
    assert kernel.value("ray.get(group.push.remote('c'))")[2] == [12, "a", "b", "c"]
    blocked = kernel.run("ref = ray.remote(num_gpus=1)(lambda: 1).remote()")
    blocked.until_waiting("busy", "held by the actor group Shard from cell")
    assert [holder["name"] for holder in creation.cell["held"]] == ["actor group Shard"]

    assert "rank 2 of 3" in kernel.fail("ray.get(group.fail.remote({2}))")
    assert kernel.value("ray.get(ref)") == 1
    assert "has ended" in kernel.fail("ray.get(group.push.remote('d'))")
    assert len(kernel.value("ray.get(Shard.options(cpus=2).remote(0).push.remote(1))")) == 2


def test_a_dead_kernel_leaves_no_reservation(kernel, server):
    with server.kernel("other.ipynb") as other:
        cell = other.run("""
import os, time, raylab_ext as raylab
raylab.ray_init()
gang = raylab.distributed(gpus=2)(lambda: time.sleep(600)).remote()
either = raylab.remote(any_of=[{"gpu12": 1}, {"gpu16": 1}])(lambda: time.sleep(600)).remote()
""")
        cell.until_counts(running=2)
        assert not kernel.value("is_idle()")
        psutil.Process(other.value("os.getpid()")).kill()
        until(lambda: kernel.value("is_idle()"))


def test_an_autoscaler_that_could_add_a_node_prevents_a_refusal(kernel):
    assert (
        kernel.value("""
from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig
def offer(*groups):
    config = ClusterConfig(node_group_configs=groups).SerializeToString()
    ray._private.worker.global_worker.gcs_client.report_cluster_config(config)
offer(NodeGroupConfig(name="big", resources={"CPU": 8, "GPU": 8}, max_count=2))
refs = [raylab.distributed(gpus=16)(gate).remote(1), raylab.remote(num_gpus=8)(gate).remote(1)]
[ray.cancel(ref) for ref in refs]
offer()
len(ray.wait(refs, num_returns=2, timeout=30)[0])
""")
        == 2
    )


def test_a_lost_node_leaves_no_reservation(kernel, server):
    cell = kernel.run("""
gang = raylab.distributed(gpus=3)(gate).remote("never")
""")
    cell.until_counts(running=1)
    moved = kernel.run("""
options = {"any_of": [{"gpu16": 1}, {"gpu12": 1, "CPU": 2}], "num_cpus": 0}
moved = raylab.remote(**options)(record).remote(0, "moved")
""")
    moved.until_counts(running=1)
    large = kernel.value("large")
    raylets = [p for p in server.cluster_processes() if p.name() == "raylet"]
    next(p for p in raylets if f"--node_id={large}" in p.cmdline()).kill()
    assert "rank" in kernel.fail("ray.get(gang, timeout=90)")
    assert kernel.value("Path('moved').touch(); ray.get(moved)['node'] == small")
