import ast
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raylab_ext import RayLabError
from raylab_ext.clusters.registry import list_profiles
from raylab_ext.hardware.machine import Gpu, Limit, Machine, model_name
from raylab_ext.kernel.connection.options import sort_options
from raylab_ext.profiles.config import Overrides
from raylab_ext.profiles.plan import Settings, make_plan
from raylab_ext.profiles.policy import Policy
from raylab_ext.records.units import GB, parse_size
from raylab_ext.records.work import Node
from raylab_ext.scheduling.cards import shares

RENDER = {
    "description": "Two render nodes",
    "simulate": True,
    "nodes": [
        {
            "cpus": 4,
            "gpus": 1,
            "gpu_type": "T4",
            "gpu_memory": "16GB",
            "unit_resources": {"panel": 4},
        },
        {"count": 1, "cpus": 2, "resources": {"gpu12": 1}},
    ],
}


def machine(*models, cpus=4, hidden=0, shared_memory=64 * GB):
    gpus = tuple(Gpu(n, f"GPU-{n}", f"GPU-{n}", model, 16 * GB) for n, model in enumerate(models))
    setting = ",".join(str(gpu.index) for gpu in gpus[hidden:]) if hidden else None
    return Machine(Limit(cpus), Limit(32 * GB), shared_memory, gpus, gpus[hidden:], setting)


def plan(profile, on=None, simulate=False, **overrides):
    settings = Settings(profile=profile, simulate=simulate, overrides=Overrides(**overrides))
    return make_plan(settings, on or machine(), {"My Render": RENDER, "cpu": RENDER})


def shape(made):
    return [(node.cpus, node.gpu_type, node.visible_devices) for node in made.nodes]


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("1xA10", "1xA10"),
        (" 1 × a10 ", "1xA10"),
        ("2X8Xh100", "2x8xH100"),
        ("1x4xT4", "4xT4"),
        ("3xa100-1G.5GB", "3xA100-1g.5gb"),
        ("myrender", "My Render"),
        ("CPU", "cpu"),
        ("auto", "1xA10"),
    ],
)
def test_spellings(spelling, name):
    assert plan(spelling, simulate=True).profile == name


@given(st.text(max_size=30) | st.from_regex(r"\A[0-9x× A-Za-z.-]{0,14}\Z"), st.booleans())
def test_any_name_gives_a_plan_that_its_own_name_repeats_or_a_clear_refusal(name, simulate):
    try:
        made = plan(name, machine("A10"), simulate)
    except RayLabError as error:
        refusal = error
    else:
        assert made.differences(plan(made.profile, machine("A10"), simulate)) == []
        return
    assert refusal.message
    assert refusal.hint


def test_attached_gpus_keep_indices_unless_those_are_ambiguous():
    assert shape(plan("auto", machine("T4", "T4"))) == [(4, "T4", None)]
    assert shape(plan("1xt4", machine("T4", "T4"))) == [(4, "T4", "0")]
    assert shape(plan("auto", machine("T4", "T4", hidden=1))) == [(4, "T4", "1")]
    assert shape(plan("auto", machine("T4", "A10"))) == [(2, "T4", "GPU-0"), (2, "A10", "GPU-1")]
    assert plan("1xgeforce rtx 4090", machine("GeForce-RTX-4090")).profile == "1xGeForce-RTX-4090"


def test_no_gpu_means_that_tasks_see_none():
    assert shape(plan("cpu", machine("T4"))) == [(4, None, "")]
    assert shape(plan("auto", machine("T4", hidden=1))) == [(4, None, "")]
    assert plan("auto").nodes[0].detect_others
    assert not plan("cpu").nodes[0].detect_others


def test_a_simulated_gpu_never_names_a_real_one():
    assert shape(plan("2xH100", machine("T4", "T4"), True)) == [(4, "H100", "2,3")]
    assert shape(plan("auto", machine("T4"), True)) == [(4, "T4", "1")]


def test_after_a_card_is_lost_no_index_is_trusted():
    damaged = replace(machine("T4", "T4"), lost=(2,), driver_problem="card 2 can't be used")
    assert shape(plan("auto", damaged)) == [(4, "T4", "GPU-0,GPU-1")]
    assert plan("auto", damaged).notes == ["This machine has 2xT4 (card 2 can't be used)."]
    assert shape(plan("1xT4", damaged, True)) == [(4, "T4", "3")]
    assert not plan("auto", replace(machine(), lost=(0,))).nodes[0].detect_others


@pytest.mark.parametrize(("reported", "need"), [(None, 8 * GB), (0, 100 * GB)])
def test_the_advice_for_a_card_that_reports_no_memory(reported, need):
    gpus = (Gpu(0, "GPU-0", "GPU-0", "GB10", reported),)
    with pytest.raises(RayLabError) as refusal:
        shares(need, [Node(id="a", total={"GPU": 1})])
    advised = ast.literal_eval(re.search(r"ray_init\((.*), restart", refusal.value.hint)[1])
    made = plan(advised, replace(machine(), installed=gpus, gpus=gpus))
    assert made.nodes[0].devices[0].memory >= need


def test_a_node_has_a_cpu_for_each_gpu_unless_told_otherwise():
    assert [node.cpus for node in plan("2x8xH100", simulate=True).nodes] == [8, 8]
    assert plan("8xH100", simulate=True, num_cpus=2).nodes[0].cpus == 2


def test_a_configured_profile():
    made = plan("My Render")
    assert made.simulated
    assert made.nodes[0].devices[0].memory == 16 * GB
    assert (made.nodes[0].unit_resources, made.nodes[1].resources) == ({"panel": 4}, {"gpu12": 1})
    nodes = [{"gpus": 1}, {"gpus": 1, "gpu_type": "T4"}]
    assert [n.gpu_type for n in plan({"nodes": nodes}, machine("T4", "A10")).nodes] == ["A10", "T4"]


@pytest.mark.parametrize(
    ("profile", "options", "words"),
    [
        (
            "2xT4",
            {},
            "This machine has 1xT4.\nTo schedule on logical GPUs, run %ray_init 2xT4 --sim",
        ),
        ("2x1xT4", {}, "several nodes"),
        ("auto", {"num_gpus": 2}, "pass simulate=True"),
        ("0xT4", {}, "use the profile cpu"),
        ("local", {}, "no profile named 'local'"),
        ("my rendr", {}, "Did you mean My Render?"),
        ("cpu", {"object_store_memory": "40GB"}, "doesn't fit"),
        ({"nodes": [{"gpu": 1}]}, {}, "nodes.0.gpu: no such key"),
        ({"nodes": [{"gpus": 1, "gpu_memory": "80GB"}]}, {}, "needs 1 GPU with 80 GB"),
        ({"nodes": [{"gpu_memory": "16"}]}, {}, "write it like '16GB'"),
        ({"nodes": [{"gpu_memory": 16}]}, {}, "write it like '16GB'"),
        ({"nodes": [{"resources": {"GPU": 1}}]}, {}, "not a custom resource"),
        ({"nodes": [{"count": 16}, {}]}, {}, "too many nodes"),
    ],
)
def test_refusals(profile, options, words):
    with pytest.raises(RayLabError) as refusal:
        plan(profile, machine("T4"), **options)
    assert words in str(refusal.value)


def test_two_names_for_the_same_nodes_do_not_differ():
    auto = plan("auto", machine("T4"))
    assert auto.differences(plan("1xT4", machine("T4", shared_memory=GB))) == []
    assert auto.differences(plan("auto", machine("T4"), num_cpus=1)) == [
        "nodes: running [4 CPUs, 1xT4]; asked for [1 CPU, 1xT4]"
    ]


@pytest.mark.parametrize("override", [{"temp_dir": "/scratch"}, {"dashboard_port": 8266}])
def test_any_override_is_a_difference(override):
    ((name, value),) = override.items()
    expected = f"{name}: running the default; asked for {value}"
    assert plan("cpu").differences(plan("cpu", **override)) == [expected]


def test_a_mistake_in_one_configured_profile_leaves_the_others():
    offered = {
        p.name: p for p in list_profiles(machine(), Policy({"bad": {"node": []}, "good": RENDER}))
    }
    assert (offered["good"].available, offered["good"].simulated) == (True, True)
    assert "node: no such key" in offered["bad"].reason
    assert not offered["bad"].can_simulate
    assert (offered["8xH100"].available, offered["8xH100"].can_simulate) == (False, True)


@pytest.mark.parametrize(
    ("product", "name"),
    [
        ("NVIDIA A10G", "A10G"),
        ("NVIDIA A100-SXM4-40GB", "A100"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("Tesla T4", "T4"),
        ("NVIDIA GeForce RTX 4090", "GeForce-RTX-4090"),
        ("NVIDIA RTX A6000", "RTX-A6000"),
    ],
)
def test_models_have_rays_names(product, name):
    assert model_name(product) == name


@pytest.mark.parametrize("text", ["8GB", "8 GB", "8gb", "8GiB", "8G", " 8192 MB", "8\u00a0GB"])
def test_sizes(text):
    assert parse_size(text) == 8 * GB


@pytest.mark.parametrize("text", ["", "8", "GB", "-8GB", "8,5GB", "8 parsecs", "1e9"])
def test_what_is_not_a_size(text):
    with pytest.raises(ValueError, match="is not a size"):
        parse_size(text)


def test_options_are_sorted_between_the_cluster_and_the_job():
    given = {"num_cpus": 2, "_memory": GB, "namespace": "n", "address": "auto", "num_gpus": None}
    options = sort_options(None, False, given)
    assert options.settings.overrides == Overrides(num_cpus=2, memory=GB)
    assert options.job == {"namespace": "n"}
    for bad, words in (
        ({"address": "h:1"}, "as part of a profile"),
        ({"num_cpus": -1}, "num_cpus"),
    ):
        with pytest.raises(RayLabError, match=words):
            sort_options(None, False, bad)
