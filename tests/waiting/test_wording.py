"""Lines are merged and holders are counted by their facts, whatever words their labels contain."""

from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raylab_ext.failures.causes import Failure
from raylab_ext.queue.cells import build_cells
from raylab_ext.records.units import GB, round_size
from raylab_ext.records.wire import Counts
from raylab_ext.records.work import (
    Actor,
    Demand,
    GroupReport,
    Holding,
    NestedReport,
    Node,
    RunReport,
)
from raylab_ext.tasks.service.driver_work import DriverWork
from raylab_ext.waiting import facts, wording
from raylab_ext.waiting.blockers import merge_holders
from raylab_ext.waiting.diagnosis import ClusterSnapshot
from raylab_ext.waiting.holders import make_holder

GPU = {"GPU": 1}


def tasks(name, actor_id=None, **demand):
    counts = Counts(waiting=1)
    return GroupReport(name=name, demand=Demand(**demand), actor_id=actor_id, counts=counts)


def lines(groups, snapshot, nested=()):
    times = {"started_at": 0, "ended_at": None, "expected_end": None}
    made = {"groups": groups, "actors": [], "placement_groups": []}
    made["nested"] = NestedReport(groups=nested)
    run = RunReport(id="r", run_id=1, cell_id="c", execution_count=1, **times, **made)
    work = DriverWork("k", "a.ipynb", "local", {1: run})
    (cell,) = build_cells([work], snapshot, None)
    return [(line.name, line.count, line.message) for line in cell.waiting]


def full_node(*subjects, resources=GPU, **fields):
    holdings = [
        Holding(holder=make_holder(form, str(n), label, resources=resources, **fields), node_id="n")
        for n, (form, label) in enumerate(subjects)
    ]
    total = {name: amount * len(subjects) for name, amount in resources.items()}
    return ClusterSnapshot([Node(id="n", total=total)], holdings)


def held_by(snapshot):
    ((_, _, message),) = lines([tasks("f", resources=GPU)], snapshot)
    return message.removeprefix("Waiting for a GPU, held by ").partition(". ")[0]


@pytest.mark.parametrize(
    ("form", "label", "idle", "words"),
    [
        ("actor", "My Model", False, "2 My Model actors"),
        ("actor", "group", False, "2 group actors"),
        ("actor", "group leader", True, "2 idle group leader actors"),
        ("actor_group", "actor pool", False, "2 actor groups actor pool"),
        ("placement_group", "the actor x", False, "2 placement groups the actor x"),
        ("task", "the actor x", False, "2 the actor x tasks"),
    ],
)
def test_any_label_is_pluralised(form, label, idle, words):
    snapshot = full_node((form, label), (form, label), idle=idle)
    assert held_by(snapshot) == f"{words} from another job"


def test_different_holders_that_read_alike_are_not_counted_together():
    one = "the actor group A from another job"
    assert held_by(full_node(("actor", "group A"), ("actor_group", "A"))) == f"{one} and {one}"


def test_holders_beyond_the_first_three_kinds_are_only_counted():
    snapshot = full_node(*[("actor", label) for label in "AABCDDE"])
    assert held_by(snapshot).replace(" from another job", "") == (
        "2 A actors, the actor B, the actor C and 3 more"
    )


def test_tasks_are_merged_by_their_label_and_not_by_their_name():
    first, second = make_holder("task", "1", "f"), make_holder("task", "2", "f")
    second.name = "another wording"
    assert [holder.count for holder in merge_holders([first, second])] == [2]


def test_the_calls_on_a_pool_share_one_line():
    actors = {id_: Actor(id=id_, name="A", demand=Demand(), state="alive") for id_ in "abc"}
    calls = [tasks("A.run", id_) for id_ in actors]
    assert lines(calls, ClusterSnapshot(actors=actors)) == [("A.run", 3, "Queued on the actor A.")]


def test_requests_that_lack_the_same_resource_share_one_line():
    alternatives = [Demand(resources=GPU), Demand(resources=GPU, selectors=[{}])]
    groups = [tasks("f", resources=GPU), tasks("g", kind="any_of", alternatives=alternatives)]
    found = lines(groups, full_node(("actor", "A")), nested=[tasks("h", resources=GPU)])
    assert [(name, count) for name, count, _ in found] == [("f", 2)]


@pytest.mark.parametrize("gigabytes", [8, 64], ids=["busy", "infeasible"])
def test_sizes_that_differ_by_less_than_is_shown_share_one_line(gigabytes):
    groups = [tasks("f", resources={"memory": gigabytes * GB + extra}) for extra in (0, 1000)]
    ((_, count, message),) = lines(groups, full_node(("task", "g"), resources={"memory": 16 * GB}))
    assert count == 2
    assert f"{gigabytes} GB of memory" in message


@given(st.integers(1, 2**50))
def test_a_rounded_size_is_close(size):
    assert round_size(size) == pytest.approx(size, rel=0.051)


def raised(line):
    return Failure("TASK_EXECUTION_EXCEPTION", f'ray::f()\n  File "f.py", line 1\n{line}\n')


def test_failures_are_grouped_by_what_happened():
    assert raised("KeyError: 1").key == raised("KeyError: 22").key != raised("OSError: 1").key
    assert Failure("ACTOR_DIED", "actor 1").key == Failure("ACTOR_DIED", "actor b").key
    assert Failure("ACTOR_DIED", "").key != Failure("ACTOR_DIED", "killed by `ray.kill`").key
    assert Failure("OBJECT_LOST", "").key != Failure("OBJECT_FREED", "").key


def test_only_the_tasks_own_interrupt_is_a_cancellation():
    assert raised("KeyboardInterrupt").is_cancellation
    assert Failure("TASK_CANCELLED", "").is_cancellation
    assert not raised("ValueError: KeyboardInterrupt").is_cancellation
    assert not Failure("WORKER_DIED", raised("KeyboardInterrupt").text).is_cancellation


def test_every_fact_has_its_words():
    assert wording._STEPS.keys() == facts._REASONS.keys()
    assert wording._REMEDIES.keys() == set(get_args(facts.Remedy))
    assert wording._OBSTACLES.keys() == set(get_args(facts.Obstacle))
