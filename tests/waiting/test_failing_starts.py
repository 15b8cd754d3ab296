"""Work whose workers die as they start says why. Each case spoils its cluster."""

import pytest

from raylab_ext.records.wire import Counts
from raylab_ext.records.work import Actor, Demand, GroupReport, Node
from raylab_ext.waiting import wording
from raylab_ext.waiting.diagnosis import ClusterSnapshot, Diagnosis
from raylab_ext.waiting.facts import Step
from raylab_ext.waiting.slow_starts import SlowStarts
from tests.support.waiting import until

FAILURE = Step("workers_die", "OSError: x")


def test_a_variable_that_python_cannot_start_with(new_server):
    with new_server().kernel() as kernel:
        cell = kernel.run("""import ray
ray.init()
bad = {"env_vars": {"PYTHONINTMAXSTRDIGITS": "many"}}
ref = ray.remote(runtime_env=bad)(lambda: 1).remote()""")
        message = cell.until_waiting("no_worker", "PYTHONINTMAXSTRDIGITS")["message"]
        assert message.startswith("Workers die as they start: ")


@pytest.mark.soak
def test_a_node_that_is_short_of_memory(new_server):
    with new_server({"RAY_memory_usage_threshold": "0.001"}).kernel() as kernel:
        cell = kernel.run("""import ray, time
ray.init()
ref = ray.remote(lambda: time.sleep(600)).remote()""")
        cell.until_waiting("no_worker", " GB) is over its threshold")


@pytest.mark.soak
def test_a_raylet_that_may_open_no_more_files(new_server):
    with new_server(wrapper=["prlimit", "--nofile=256:256"]).kernel() as kernel:
        kernel.run("import ray; ray.init()")
        until(lambda: kernel.server.get("queue") and kernel.server.cluster["work_is_known"])
        cell = kernel.run("""
@ray.remote(num_cpus=0)
class Idle:
    pass
actors = [Idle.remote() for _ in range(100)]""")
        assert "ulimit -n" in cell.until_waiting("no_worker", "Too many open files")["message"]


def diagnosis(starts, now):
    nodes = [Node(id="n", total={"CPU": 1})]
    return Diagnosis(ClusterSnapshot(nodes, taken_at=now, slow_starts=starts))


def said(cause, finished_by_second):
    """What a waiting task says after some seconds, in each of which it is looked at once."""
    starts = SlowStarts()
    for now, finished in enumerate(finished_by_second):
        if starts.needs_cause(now):
            starts.cause = cause
        counts = Counts(waiting=1, finished=finished)
        (wait,) = diagnosis(starts, now).tasks(
            GroupReport(name="f", demand=Demand(), counts=counts)
        )
    return wording.waiting(wait).message


@pytest.mark.parametrize(
    ("cause", "finished_by_second", "words"),
    [
        (FAILURE, [0] * 3, "Starting a worker."),
        (FAILURE, [0] * 5, "Workers die as they start: OSError: x. "),
        (FAILURE, range(30), "Starting a worker."),
        (FAILURE, [0] * 9 + [1], "Starting a worker."),
        (Step("slow_worker", "Odd"), [0] * 9, "Starting a worker."),
        (Step("slow_worker", "Odd"), [0] * 11, "unusually long. A node last logged: Odd"),
    ],
)
def test_only_work_that_makes_no_progress_is_given_the_cause(cause, finished_by_second, words):
    assert words in said(cause, finished_by_second)


@pytest.mark.parametrize(("is_busy", "reason"), [(False, "no_worker"), (True, "starting")])
def test_an_actor_in_its_constructor_has_its_worker(is_busy, reason):
    starts, actor = SlowStarts(), Actor(id="a", name="A", demand=Demand(), is_busy=is_busy)
    starts.cause = FAILURE
    assert [diagnosis(starts, now).actor(actor).reason for now in (0, 5)] == ["starting", reason]


def test_later_work_is_not_given_an_earlier_error_as_its_cause():
    starts = SlowStarts()
    starts.explain("earlier", 0, now=0)
    starts.cause, starts.logged_at = FAILURE, 4
    assert starts.explain("later", 0, now=5) is starts.explain("later", 0, now=10) is None
    assert starts.explain("earlier", 0, now=15) == FAILURE
    assert starts.explain("later", 0, now=15) == Step("slow_worker", FAILURE.detail)


def test_slow_polls_forget_only_the_work_that_is_no_longer_asked_about():
    starts = SlowStarts()
    starts.explain("work", 0, now=0)
    for now in (20, 40):
        assert starts.needs_cause(now)
        assert starts.explain("work", 0, now)
    assert [starts.needs_cause(now) for now in (60, 61)] == [True, False]
