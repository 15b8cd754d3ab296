"""The events that real workers send."""

import pytest

from raylab_ext.records.spec import Spec
from tests.support.queue import on_queue_cluster
from tests.support.waiting import until

pytestmark = on_queue_cluster

LISTEN = """
from raylab_ext.kernel.api import current_session
channel, events = current_session()._state()[1]._channel, []
for kind in ("start", "end", "child"):
    channel.subscribe(kind, events.extend)
"""


@pytest.fixture
def events(kernel):
    kernel.run(LISTEN)

    def find(kind, **fields):
        every = kernel.value("channel.read() or events")
        return [e for e in every if {"kind": kind, **fields}.items() <= e.items()]

    return find


def test_starts_ends_and_children(kernel, events):
    kernel.run("""
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as InGroup
@ray.remote(num_cpus=0)
def leaf(n):
    return 1 / n
@ray.remote
class Relay:
    async def wait_then_submit(self, name, n):
        while not Path(name).exists():
            await asyncio.sleep(0.02)
        return await leaf.remote(n)
    async def leave(self):
        ray.actor.exit_actor()
@ray.remote(num_cpus=0, num_gpus=2)
def parent():
    group = ray.util.placement_group([{"CPU": 1}])
    ray.util.placement_group_table(ray.util.get_current_placement_group() or group)
    ray.get(leaf.options(scheduling_strategy=InGroup(group, 0), name="own").remote(1))
    ray.util.remove_placement_group(group)
    return group.id.hex(), [str(gpu) for gpu in ray.get_gpu_ids()]
ref, relay = parent.remote(), Relay.remote()
calls = [relay.wait_then_submit.remote(name, n) for name, n in (("first", 2), ("second", 0))]
""")
    group, gpus = kernel.value("ray.get(ref)")
    parent, *calls = kernel.value("[r.task_id().hex() for r in (ref, *calls)]")
    # Its worker exits after this one task.
    (start,), (end,) = events("start", task_id=parent), events("end", task_id=parent)
    assert (start["function"], start["attempt"], start["actor_id"]) == ("parent", 0, None)
    assert (len(start["slots"]["GPU"]), start["gpus"]) == (2, gpus)
    assert (end["error"], end["started_at"], end["slots"]) == (None, start["at"], start["slots"])
    created, child = events("child", parent_id=parent)
    assert (created["placement_group"], created["task_id"]) == (group, None)
    spec = Spec(*child["spec"])
    assert (spec.name, spec.function, child["arguments"]) == ("own", "leaf", "n=1")
    assert (spec.placement_group, spec.bundle_index) == (group, 0)
    assert events("end", task_id=child["task_id"], name="own", function="leaf")

    until(lambda: len(events("start", function="Relay.wait_then_submit")) == 2)
    assert len(events("end", function="Relay.__init__")) == 1
    for name, call, arguments, error in [
        ("first", calls[0], "n=2", None),
        ("second", calls[1], "n=0", "ZeroDivisionError"),
    ]:
        kernel.open_gate(name)
        (end,) = until(lambda call=call: events("end", task_id=call))
        (child,) = events("child", parent_id=call)
        assert child["arguments"] == arguments
        assert events("end", task_id=child["task_id"], error=error)
        assert bool(end["error"]) == bool(error)
    kernel.run("relay.leave.remote();")
    (end,) = until(lambda: events("end", function="Relay.leave"))
    assert end["error"] is None


def test_brief_calls_send_nothing_unless_they_fail_or_are_nested(kernel, events):
    kernel.run("""
@ray.remote
class Quick:
    def call(self, value=None):
        return threading.Lock() if value == "unpicklable" else value
quick = Quick.remote()
ray.get([quick.call.remote() for _ in range(1000)])
failed = [quick.call.remote("unpicklable"), quick.call.remote(ray.remote(lambda: 1 / 0).remote())]
outer = ray.remote(num_cpus=0)(lambda: ray.get([quick.call.remote(1) for _ in range(300)]))
ray.get(outer.remote());
""")
    until(lambda: sum(bool(e["error"]) for e in events("end", function="Quick.call")) == 2)
    nested = until(lambda: len(found := events("child")) == 300 and {e["task_id"] for e in found})
    until(lambda: nested <= {e["task_id"] for e in events("end")})
    ends = [e for e in events("end", function="Quick.call") if e["task_id"] not in nested]
    assert len(ends) < 200  # A busy machine makes some calls last.


def test_a_task_that_keeps_the_gil_has_started_all_the_same(kernel, events):
    kernel.run("ref = ray.remote(num_cpus=8)(lambda: sum(range(10**12))).remote()")
    until(lambda: events("start", function="<lambda>"))
    kernel.run("ray.cancel(ref, force=True)")
