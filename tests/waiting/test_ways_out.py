"""The way out that a reason gives is enough, and fits the work."""

import pytest

from raylab_ext.libraries.workloads import build_parts
from raylab_ext.ray_internals.submissions import spec_of
from raylab_ext.records.wire import Counts
from raylab_ext.records.work import Demand, GroupReport, Holding, Node, PartReport
from raylab_ext.waiting import wording
from raylab_ext.waiting.diagnosis import ClusterSnapshot, Diagnosis
from raylab_ext.waiting.feasibility import why_group_impossible
from raylab_ext.waiting.holders import make_holder


def message(demand, snapshot, ancestors=()):
    group = GroupReport(name="f", demand=demand, counts=Counts(waiting=1), ancestors=ancestors)
    (wait,) = Diagnosis(snapshot).tasks(group)
    return wording.waiting(wait).message


def node_with(gpus, *holders):
    """Each holder is a label, its share of a GPU and that GPU. A label in lower case is a task."""
    holdings = [
        Holding(
            holder=make_holder(
                "task" if label.islower() else "actor",
                str(n),
                label,
                releasable=not label.islower(),
                resources={"GPU": share},
            ),
            node_id="n",
            slots={"GPU": [slot]},
        )
        for n, (label, share, slot) in enumerate(holders)
    ]
    return ClusterSnapshot([Node(id="n", total={"GPU": gpus, "CPU": 1})], holdings)


@pytest.mark.parametrize(
    ("gpus", "holders", "need", "way_out"),
    [
        (1, [("A", 1, 0)], 1, "Release it to go on."),
        (2, [("A", 1, 0), ("B", 1, 1)], 1, "Release one to go on."),
        (1, [("A", 0.5, 0), ("A", 0.5, 0)], 0.5, "Release one to go on."),
        (1, [("A", 0.5, 0), ("A", 0.5, 0)], 1, "Release both to go on."),
        (3, [("A", 1, n) for n in range(3)], 3, "Release all 3 to go on."),
        (2, [("A", 0.5, 0), ("A", 0.5, 0), ("B", 1, 1)], 1, "Release B to go on."),
        (
            2,
            [("A", 0.5, n // 2) for n in range(4)],
            1,
            "Release 2 of them that share a GPU to go on.",
        ),
        (1, [("A", 0.5, 0), ("f", 0.5, 0)], 1, "no longer need, and let the rest end."),
    ],
)
def test_following_the_advice_frees_enough(gpus, holders, need, way_out):
    assert message(Demand(resources={"GPU": need}), node_with(gpus, *holders)).endswith(way_out)


def test_work_behind_another_cells_tasks_is_told_that_its_turn_comes():
    text = message(Demand(resources={"GPU": 1}), node_with(2, ("f", 1, 0), ("g", 1, 1)))
    assert text.endswith("It starts by itself in its turn, as running tasks end.")


@pytest.mark.parametrize(
    ("need", "as_options", "as_bundle"),
    [
        ({"num_gpus": 0.5}, "`num_gpus=0.5`.", '`"GPU": 0.5`.'),
        ({"cpus": 2}, "`num_cpus=2`.", '`"CPU": 2`.'),
        (
            {"a10g": 2},
            '`num_gpus=2, accelerator_type="A10G"`.',
            '`"GPU": 2, "accelerator_type:A10G": 0.001`.',
        ),
        ({"GPU": 1, "A10G": 1}, '`accelerator_type="A10G"`.', '`"accelerator_type:A10G": 0.001`.'),
        (
            {"H100": 1},
            'of type A10G. Take "H100" out of its resources, and set `num_gpus=1`.',
            '`"GPU": 1`.',
        ),
    ],
)
def test_a_custom_resource_that_stands_for_an_option(need, as_options, as_bundle):
    nodes = [Node(id="n", total={"CPU": 2, "GPU": 2, "accelerator_type:A10G": 1})]
    assert message(Demand(resources=need), ClusterSnapshot(nodes)).endswith(as_options)
    assert wording.impossible(why_group_impossible([need], "PACK", nodes)).endswith(as_bundle)


@pytest.mark.parametrize(("ancestors", "is_deadlock"), [(["0", "1"], True), (["0"], False)])
def test_it_is_a_deadlock_only_if_no_holder_can_end(ancestors, is_deadlock):
    snapshot = node_with(2, ("f", 1, 0), ("Model", 1, 1))
    assert ("deadlock" in message(Demand(resources={"GPU": 1}), snapshot, ancestors)) == is_deadlock


@pytest.mark.parametrize(
    ("runtime_env", "words"),
    [
        ({"pip": ["torch>=2", "a[b]", "c", "d"]}, "pip environment with torch, a, c and 1 more."),
        ({"uv": {"packages": ["x", "git+https://me:secret@host/y"]}}, "uv environment with x."),
        ({"conda": "analysis"}, "conda environment."),
        ({"env_vars": {"A": "1"}}, "Starting a worker."),
    ],
)
def test_an_environment_that_must_be_installed_is_named(runtime_env, words):
    demand = Demand.of(spec_of("f", "f", {"runtime_env": runtime_env}))
    assert words in message(demand, node_with(1))


@pytest.mark.parametrize(
    ("size", "words"), [(2, "rank 0 waits"), (4, "ranks 0, 2 and 3 wait"), (9, "8 ranks wait")]
)
def test_a_silent_rank_is_pointed_out(size, words):
    ranks = [
        PartReport(name="", state="running", rank=n, is_waiting_for_peer=n != 1)
        for n in range(size)
    ]
    ranks[1].silent_since = 60
    parts = build_parts(ranks, ClusterSnapshot(taken_at=300))
    assert [part.note for part in parts if part.mark == "silent"] == [
        f"Rank 1 has made no progress for 4 min; {words} for it."
    ]
