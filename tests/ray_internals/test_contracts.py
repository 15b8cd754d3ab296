"""What `raylab_ext.ray_internals` relies on in Ray's private parts. Run this first on a new Ray.

Those of Ray Client are in `test_existing.py`, which has a cluster to be a client of. Those of
`forced_shutdown` are in `test_losing_work.py`.
"""

import pytest

from tests.support.waiting import until

PRELUDE = """
import json, os, time, ray, raylab_ext
from pathlib import Path
from raylab_ext.ray_internals import brokered, cluster_state, core_calls, tasks
from raylab_ext.ray_internals.kernel import forced_shutdown
node = {"cpus": 2, "gpus": 2, "gpu_type": "T4", "unit_resources": {"panel": 2}}
context = raylab_ext.ray_init({"simulate": True, "nodes": [node]})

def ending(ref):
    ray.wait([ref], fetch_local=False)
    return core_calls.read_outcomes([ref])[0]

def soon(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value

@ray.remote
class Actor:
    def ping(self):
        pass
"""

CONTRACTS = {
    "nodes: a head starts from RayParams with its labels and resources": (
        "(n,) = cluster_state.read_nodes()\n"
        "n.total['GPU'], n.free['panel'], n.labels['ray.io/accelerator-type']",
        (2, 2, "T4"),
    ),
    "cluster_state: a cluster without an autoscaler adds nothing": (
        "cluster_state.addable_nodes()",
        [],
    ),
    "core_calls: a value's metadata is no number": (
        "ending(ray.remote(lambda: 1).remote())",
        ("finished", ""),
    ),
    "core_calls: a large result is known to be in the store": (
        "ending(ray.remote(lambda: bytes(10**7)).remote())",
        ("unverified", ""),
    ),
    "core_calls: an error's metadata is its type, and its data has the traceback": (
        "kind, text = ending(ray.remote(lambda: 1 / 0).remote())\nkind, 'ZeroDivision' in text",
        ("TASK_EXECUTION_EXCEPTION", True),
    ),
    "core_calls: a waiting task has no ending until it is cancelled": (
        "ref = ray.remote(num_gpus=9)(lambda: 1).remote()\n"
        "core_calls.read_outcomes([ref]), tasks.cancel([ref], force=False), ending(ref)[0]",
        ({}, None, "TASK_CANCELLED"),
    ),
    "core_calls: a ready ref's callback runs on the thread that handles tasks' replies": (
        "name = lambda: Path('/proc/thread-self/comm').read_text().strip()\n"
        "with core_calls.io_thread() as run:\n"
        "    found = run(name)\n"
        "found",
        "worker.io",
    ),
    "core_calls: that callback doesn't wait for Ray's deserialization lock": (
        "lock = ray._private.worker.global_worker.function_actor_manager.lock\n"
        "with lock, core_calls.io_thread() as run:\n"
        "    found = run(lambda: 1)\n"
        "found",
        1,
    ),
    "core_calls: an actor is killed by its id": (
        "actor = Actor.remote(); id_ = actor._actor_id.hex(); ray.get(actor.ping.remote())\n"
        "before = brokered.actor_state(id_); tasks.kill_actor(id_)\n"
        "before, soon(lambda: brokered.actor_state(id_) == 'DEAD')",
        ("ALIVE", True),
    ),
    "core_calls: a placement group is read and removed by its id": (
        "made = ray.util.placement_group([{'GPU': 1}], 'SPREAD'); id_ = made.id.hex()\n"
        "made.wait(120)  # Ray may never free one that is removed while it is being placed.\n"
        "group = tasks.placement_group(id_); tasks.remove_placement_group(id_)\n"
        "group.bundles, group.strategy, soon(lambda: not tasks.placement_group(id_))",
        ([{"GPU": 1}], "SPREAD", True),
    ),
    "core_calls: the GCS lists live placement groups as the State API does": (
        "made = ray.util.placement_group([{'GPU': 1}], name='g'); made.wait(120)\n"
        "from ray.util.state import get_placement_group\n"
        "(ours,) = cluster_state.read_placement_groups()\n"
        "theirs = get_placement_group(made.id.hex())\n"
        "ray.util.remove_placement_group(made)\n"
        "[key for key in ours if key != 'bundles' and ours[key] != theirs[key]], "
        "ours['bundles'][0].items() <= theirs['bundles'][0].items()",
        ([], True),
    ),
    "slots: a worker knows its units": (
        "task = lambda: [raylab_ext.assigned(name) for name in ('panel', 'CPU')]\n"
        "ray.get(ray.remote(num_cpus=2, resources={'panel': 2})(task).remote())",
        [[0, 1], [0, 1]],
    ),
    "launcher: a worker starts in its driver's directory": (
        "ray.get(ray.remote(lambda: os.getcwd()).remote()) == os.getcwd()",
        True,
    ),
    "observer: an assignment is noted under its task's id": (
        "ref = ray.remote(num_gpus=2)(lambda: 1).remote(); ray.get(ref)\n"
        "file = Path(os.environ['RAY_AUTH_TOKEN_PATH']).with_name('assignments.jsonl')\n"
        "dict(map(json.loads, file.read_text().splitlines()))[ref.task_id().hex()]",
        {"GPU": [0, 1]},
    ),
    "prints: Ray's deduplicator takes a batch, and gives a list of those to print": (
        "from ray._private.ray_logging import LogDeduplicator\n"
        "own = LogDeduplicator.deduplicate.__wrapped__\n"
        "batch = {'lines': ['one'], 'pid': 1, 'ip': '', 'task_name': 'f'}\n"
        "own(LogDeduplicator(5, None, None), batch) == [batch]",
        True,
    ),
    "brokered: a call on an actor can be cancelled by force": (
        "ref = raylab_ext.remote(whole_node=True)(lambda: time.sleep(600)).remote()\n"
        "soon(lambda: 'CPU' not in ray.available_resources()); ray.cancel(ref, force=True)\n"
        "ray.wait([ref]); tasks.outcomes([ref])",
        {0: "cancelled"},
    ),
}


@pytest.fixture(scope="module")
def kernel(server):
    with server.kernel() as kernel:
        kernel.run(PRELUDE)
        yield kernel
        assert "RayLab can't" not in str(kernel.messages), "A feature switched itself off."


@pytest.mark.parametrize("name", CONTRACTS)
def test_contract(kernel, name):
    code, expected = CONTRACTS[name]
    assert kernel.value(code) == expected


def test_submissions_and_prints_pass_through_our_wrappers(kernel):
    cell = kernel.run("""
actor, group = Actor.remote(), ray.util.placement_group([{"panel": 1}])
@ray.remote
def say():
    while not os.path.exists("say"):
        time.sleep(0.02)
    print("said")
refs = [actor.ping.remote(), say.remote()]
""")
    kernel.run("open('say', 'w').close(); ray.get(refs)")
    cell.until_counts(finished=2)
    until(lambda: [holder["kind"] for holder in cell.shown["held"]] == ["actor", "placement_group"])
    until(lambda: "said" in cell.printed)


def test_a_shutdown_undoes_every_patch(kernel):
    assert kernel.value("""
import concurrent.futures, sys, threading

def attributes():
    names = [name for name in list(sys.modules) if name.partition(".")[0] == "ray"]
    owners = [sys, threading, concurrent.futures.thread, *map(sys.modules.get, names)]
    owners += [v for owner in owners for v in vars(owner).values() if isinstance(v, type)]
    return [(owner, *item) for owner in owners for item in list(vars(owner).items())]

def is_ours(value):
    code = value.__code__ if type(value) is type(is_ours) else None
    return "raylab_ext" in (code.co_filename if code else str(type(value)))

def patched():
    return sorted({name for _, name, value in attributes() if is_ours(value)})

ray.get(raylab_ext.remote(whole_node=True)(lambda: 1).remote())
before = patched()
ray.shutdown()
after = patched()
hook = sys.modules["raylab_ext.ray_internals.kernel.init_hook"]
hook.patches.undo()
{"cancel", "_remote", "disconnect", "profile", "start"} <= set(before), after, patched()
""") == (True, ["init"], [])
    kernel.run("%ray_init")


def test_driver_shutdown_calls_back_and_auto_init_can_be_refused(kernel, server):
    assert kernel.value("ray.shutdown(); 'RAY_ADDRESS' in os.environ") is False
    until(lambda: server.cluster["attached"] == [])
    assert "refused" in kernel.fail("forced_shutdown.refuse_calls('refused', ''); ray.put(1)")
