"""Whole nodes, assigned ids and alternatives."""

from itertools import combinations

import pytest

from tests.support.waiting import until


def overlap(a, b):
    return a["node"] == b["node"] and a["start"] < b["end"] and b["start"] < a["end"]


def run_until_broker_output_arrives(kernel, code):
    """Runs a cell that ends with a line from the broker, which arrives after its earlier lines."""
    cell = kernel.run(f"""{code}
import sys
broker = raylab.scheduling.connection.connection().broker
ray.get(broker.__ray_call__.remote(lambda _: print("the last line", file=sys.stderr)))
""")
    until(lambda: "the last line" in cell.printed)
    return cell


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


@pytest.mark.soak
def test_whole_nodes_spread_and_exclude_a_stream_of_small_tasks(kernel):
    kernel.run("whole = raylab.remote(whole_node=True)(record)")
    kernel.run("refs = [whole.remote(0, 'spread') for _ in range(2)]").until_counts(running=2)
    idle = kernel.value("Path('spread').touch(); ray.get(refs)")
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
    cell = kernel.run("refs = [whole.remote(1, 'whole') for _ in range(4)]")
    cell.until_waiting("busy", "Waiting for a whole node, held by")
    wholes = kernel.value("Path('whole').touch(); ray.get(refs, timeout=300)")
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

    def unit_holders():
        units = server.get("queue")["nodes"][1]["units"]
        return [(unit["id"], holder["name"]) for unit in units for holder in unit["holders"]]

    until(lambda: unit_holders() == [(n, "draw") for n in range(4)])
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
    message = 'Waiting for 1 "gpu12" or 0.5 "gpu16", held by 3 record tasks from this cell.'
    assert cell.until_waiting("busy", message)["message"] == message
    until(lambda: all(task["node"] for task in cell.detail("tasks", state="running")["tasks"]))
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
@decorate
def block(started, wait):
    Path(started).touch()
    wait()
first, second = new(), new()
refs = [block.remote(first, lambda: gate("never")), block.remote(second, lambda: time.sleep(600))]
gate(first), gate(second)
refs.append(add.remote(1))
""")
    cell.until_counts(running=2, waiting=1)
    kernel.run("ray.cancel(refs[2]); ray.cancel(refs[0]); ray.cancel(refs[1], force=True)")
    assert (
        kernel.value("[raises(ray.exceptions.TaskCancelledError, ref) for ref in refs]")
        == [True] * 3
    )
    cell.until_counts(cancelled=3)


@pytest.mark.soak
def test_the_broker_outlives_cancels_of_tasks_that_are_ending(kernel):
    """With a failed argument, the alternatives end together, and the first cancels the others."""
    kernel.run("""
either = raylab.remote(any_of=[{"gpu12": 0.1}, {"gpu16": 0.1}, {"CPU": 1}], num_cpus=0)
@either
def fail_soon():
    time.sleep(0.04)
    raise KeyError
take = either(lambda value: value)
def cause(ref):
    try:
        ray.get(ref)
    except ray.exceptions.RayError as error:
        return type(getattr(error, "cause", error)).__name__
""")
    cell = kernel.run("causes = {cause(take.remote(fail_soon.remote())) for _ in range(100)}")
    assert kernel.value("causes") == {"KeyError"}
    cell.until_counts(failed=200)
    assert "Unhandled error" not in cell.printed


@pytest.mark.soak
def test_a_call_is_cancelled_however_soon_after_it_was_made(kernel):
    kernel.run("""
holder = ray.remote(resources={"panel": 4})(gate).remote("cancelled")
either = raylab.remote(any_of=[{"panel": 1}, {"panel": 2}])(gate)
""").until_counts(running=1)
    code = """
for turn in range(200):
    refs = [either.remote("."), either.remote(".")]
    time.sleep(turn % 4 * 0.0003)
    [ray.cancel(ref) for ref in refs]
    assert len(ray.wait(refs, num_returns=2, timeout=30)[0]) == 2
Path("cancelled").touch()
"""
    cell = run_until_broker_output_arrives(kernel, code)
    cell.until_counts(cancelled=400)
    assert "never retrieved" not in cell.printed


def test_a_cancelled_call_says_nothing_of_its_arguments_failure(kernel):
    code = """
fail_after = ray.remote(lambda name: (gate(name), 1 / 0))
take = raylab.remote(any_of=[{"gpu12": 1}, {"gpu16": 1}])(lambda value: value)
for turn in range(10):
    argument = fail_after.remote(f"fail-{turn}")
    ref = take.remote(argument)
    ray.get(take.remote(0))  # By now the broker has started the first call.
    ray.cancel(ref)
    ray.wait([ref])
    Path(f"fail-{turn}").touch()
    ray.wait([argument])
    ray.get(take.remote(0))  # By now the broker has heard of the failure.
"""
    cell = run_until_broker_output_arrives(kernel, code)
    assert "Unhandled" not in cell.printed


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
