"""What is counted, and under which cell."""

import json

import pytest

from tests.support.queue import on_queue_cluster
from tests.support.waiting import until

pytestmark = on_queue_cluster


def nonzero(counts):
    return {state: count for state, count in counts.items() if count}


def test_counts_follow_the_cell_however_it_submits(kernel):
    assert kernel.run("pool = ThreadPoolExecutor(1); pool.submit(int).result()").cell is None
    late = kernel.run("""
def later():
    gate("go")
    [echo.remote() for _ in range(3)]
async def later_async():
    while not Path("go").exists():
        await asyncio.sleep(0.02)
    echo.remote()
threading.Thread(target=later).start()
task = asyncio.ensure_future(later_async())
""")
    pooled = kernel.run("ray.get(pool.submit(lambda: [echo.remote() for _ in range(5)]).result())")
    kernel.open_gate("go")
    late.until_counts(finished=4)
    pooled.until_counts(finished=5)

    kinds = kernel.run("""
%%capture
@ray.remote
def stream():
    for n in range(3):
        yield n
@ray.remote(max_retries=2, retry_exceptions=True)
def flaky():
    if not Path("tried").exists():
        Path("tried").touch()
        raise OSError
assert [ray.get(ref) for ref in stream.remote()] == [0, 1, 2]
assert ray.get(echo.options(num_returns=2).remote((1, 2))) == [1, 2]
assert echo.options(num_returns=0).remote() is None
ray.get([flaky.remote(), Model.remote().wait.remote("go")])
""")
    cell = kinds.until_counts(finished=5)
    assert {f["name"]: f["counts"]["finished"] for f in cell["functions"]} == {
        "stream": 1,
        "echo": 2,
        "flaky": 1,
        "Model.wait": 1,
    }
    assert cell["started_at"] <= cell["ended_at"]


@pytest.mark.soak
def test_more_tasks_than_ray_lists_then_a_long_one(kernel):
    """`make bench` checks the count at 200,000."""
    cell = kernel.run("""
@ray.remote(num_cpus=8)
def tiny(n):
    if n % 10_000 == 1:
        raise ValueError(n)
@ray.remote(num_cpus=0)
class Counter:
    def add(self):
        pass
counter = Counter.remote()
for batch in range(2):
    refs = [counter.add.remote() for _ in range(9900)]
    refs += [tiny.remote(batch * 10_000 + n) for n in range(100)]
    ray.wait(refs, num_returns=len(refs))
long = gated.remote("never")
""")
    until(lambda: "raylab-trimmer" in kernel.value("[t.name for t in threading.enumerate()]"))
    cell.until_counts(finished=19_998, failed=2, running=1)
    page = cell.detail("tasks", state="failed")
    assert [task["index"] for task in page["tasks"]] == [9901, 19_901]
    (last,) = cell.detail("tasks", offset=20_000)["tasks"]
    assert (last["name"], last["state"]) == ("gated", "running")

    # The table now stands in for Ray's list, which a death and a holder's name must not need.
    behind = kernel.run("""
others = [gated.remote("never") for _ in range(2)]
dying = ray.remote(num_cpus=0, max_retries=0)(lambda: gate("die") or os._exit(1)).remote()
""")
    behind.until_counts(running=2, waiting=1)
    behind.until_waiting("busy", "held by gated from cell")
    kernel.open_gate("die")
    behind.until_counts(running=1, waiting=1, failed=1)
    kernel.run("%ray_shutdown --cluster")  # The State API stays slow after so many.


def test_a_call_that_does_not_fit_is_refused_after_one_that_does(kernel):
    kernel.run("ray.get([echo.remote(1), echo.remote(value=1)])")
    for call in ("echo.remote(1, 2)", "echo.remote(other=1)", "gated.remote()"):
        assert "TypeError" in kernel.fail(f"echo.remote(); echo.remote(value=1); {call}")


def test_nested_tasks_show_under_their_ancestors_cell(kernel):
    kernel.run("""
@ray.remote(num_cpus=0)
def leaf(name):
    gate(name)
    print("leaf", name)
@ray.remote(num_cpus=0)
def branch(depth, name):
    ray.get(branch.remote(depth - 1, name) if depth else [leaf.remote(name), leaf.remote(name)])
@ray.remote
class Async:
    async def run(self):
        await leaf.remote("b")
actor = Async.remote()
""")
    first, second = kernel.run("a = branch.remote(1, 'a')"), kernel.run("b = actor.run.remote()")
    first.until_counts(running=1)
    second.until_counts(running=1)
    until(lambda: nonzero(first.shown["nested"]) == {"running": 3})
    until(lambda: nonzero(second.shown["nested"]) == {"running": 1})
    kernel.open_gate("a")
    until(lambda: nonzero(first.shown["nested"]) == {"finished": 3})
    until(lambda: "leaf a" in first.printed)
    until(lambda: first.shown["partial"] is None)


def test_a_rerun_starts_a_new_count_and_shows_what_is_left(kernel):
    kernel.run("refs = [gated.remote('go') for _ in range(3)]", "c").until_counts(
        running=2, waiting=1
    )
    again = kernel.run("ray.get(echo.options(num_cpus=0).remote())", "c")
    assert nonzero(again.until_counts(finished=1)["earlier"]) == {"running": 2, "waiting": 1}
    kernel.run("pass", "c")
    again.until_counts()
    kernel.open_gate("go")
    until(lambda: again.cell is None)


def test_watching_keeps_nothing_alive_and_fetches_nothing(kernel):
    cell = kernel.run("""
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
here = ray.get_runtime_context().get_node_id()
(there,) = {node["NodeID"] for node in ray.nodes()} - {here}
big = ray.remote(lambda: bytes(10**7)).options(scheduling_strategy=On(there, False)).remote()
model = Model.remote()
ray.get(model.wait.remote("."))
""")
    cell.until_counts(finished=2)
    places = "ray.experimental.get_object_locations([big])[big]['node_ids']"
    assert kernel.value(f"{places} == [there]")
    until(lambda: [holder["name"] for holder in cell.shown["held"]] == ["Model"])
    kernel.run("del big, model")
    references = "ray._private.worker.global_worker.core_worker.get_all_reference_counts()"
    until(lambda: kernel.value(f"len({references})") == 0)
    until(lambda: cell.shown["held"] == [])


def test_a_fault_in_raylab_does_not_reach_the_users_code(kernel):
    cell = kernel.run("""
from raylab_ext.ray_internals import submissions, tasks
tasks.outcomes = submissions.spec_of = None
assert ray.get([echo.remote(n) for n in range(3)]) == [0, 1, 2]
""")
    until(lambda: "RayLab can't follow tasks" in cell.printed)
    assert cell.printed.count("RayLab can't follow tasks") == 1


def test_the_events_socket_sends_a_snapshot_then_changes(kernel, server):
    socket = server.socket("raylab/api/events")
    snapshot = json.loads(socket.recv())
    assert (snapshot["type"], snapshot["clusters"][0]["profile"]) == ("snapshot", "2x8xH100")
    cell = kernel.run("ref = gated.remote('go')")

    def change_with(state):
        while True:
            update = json.loads(socket.recv())
            if any(c["cell_id"] == cell.cell_id and c["counts"][state] for c in update["cells"]):
                return update

    assert change_with("running")["type"] == "change"
    kernel.open_gate("go")
    assert change_with("finished")["clusters"] is None
    socket.close()


def test_the_events_socket_can_send_only_the_nodes_that_change(kernel, server):
    until(
        lambda: [node["reserved"].get("GPU", 0) for node in server.get("queue")["nodes"]] == [0, 0]
    )
    socket = server.socket("raylab/api/events?nodes=changed")
    known = {node["id"]: node for node in json.loads(socket.recv())["nodes"]}
    assert len(known) == 2

    def changed_fields(node):
        before, known[node["id"]] = known[node["id"]], node
        return {name for name in node if node[name] != before[name]}

    def until_sent_alone(node_id, gpus):
        while True:
            update = json.loads(socket.recv())
            assert (update["nodes"], update["node_ids"]) == (None, None)
            sent = {node["id"]: changed_fields(node) for node in update["changed_nodes"]}
            assert all(sent.values())
            if node_id in sent and known[node_id]["reserved"].get("GPU", 0) == gpus:
                # Both nodes are on this machine, so each shows its use of RAM.
                assert [id_ for id_ in sent if sent[id_] != {"memory_used"}] == [node_id]
                return

    node_id = kernel.value("""
model = Model.remote()
ray.get(model.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id()))
""")
    until_sent_alone(node_id, 8)
    kernel.run("ray.kill(model)")
    until_sent_alone(node_id, 0)
    socket.close()
