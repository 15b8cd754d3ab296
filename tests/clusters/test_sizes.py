import pytest

from raylab_ext.clusters.existing_profile import ExistingConfig
from raylab_ext.clusters.slurm import reasons
from raylab_ext.clusters.slurm.provider import SlurmConfig
from raylab_ext.kernel import api
from raylab_ext.kernel.magics import RayMagics
from raylab_ext.profiles.sizes import name_of, parse_time
from raylab_ext.records.errors import RayLabError
from raylab_ext.records.work import Demand, Node, PlacementGroup
from raylab_ext.waiting import wording
from raylab_ext.waiting.diagnosis import ClusterSnapshot, Diagnosis
from raylab_ext.waiting.feasibility import could_run

MIXED = SlurmConfig(
    kind="slurm",
    max_nodes=5,
    nodes=[{"cpus": 16, "gpus": 8, "gpu_type": "H100"}, {"count": 2, "gpus": 1, "gpu_type": "T4"}],
)


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (None, [(16, 8), (None, 1), (None, 1)]),
        ("2", [(16, 8)] * 2),
        ("2 × 2xh100", [(4, 2)] * 2),
        ("4x1xT4", [(None, 1)] * 4),
    ],
)
def test_the_nodes_of_a_size(size, expected):
    assert [(node.cpus, node.gpus) for node in MIXED.nodes_for("hpc", size)] == expected


def test_each_offered_size_can_be_asked_for():
    sizes = MIXED.offered_sizes()
    assert {"3", "1xH100", "5x8xH100", "2x1xT4"} <= set(sizes)
    assert [name_of(MIXED.nodes_for("hpc", size)) for size in sizes] == sizes


@pytest.mark.parametrize("size", ["0", "6", "9xH100", "2xT4", "0x1xT4", "-1", "x", "9" * 5000])
def test_a_size_beyond_the_profile_is_refused(size):
    with pytest.raises(RayLabError):
        MIXED.nodes_for("hpc", size)


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (45, ["45s", "45 seconds", "0:00:45", "0.75m"]),
        (5400, ["1h 30min", "1:30:00", "01:30:00", "1.5h", "90 Minutes", "0-1:30", "1 hr 30 mins"]),
        (7200, ["2h", "2 hours", "2hrs"]),
        (86400, ["1D", "1 day", "1-00:00:00", "1-0", "24:00:00"]),
        (129600, ["1d12h", "1-12", "1.5 days"]),
    ],
)
def test_the_spellings_of_a_time(seconds, spellings):
    assert [parse_time(text) for text in spellings] == [seconds] * len(spellings)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("120", "ambiguous; write '120h' or '120m'"),
        ("2:00", "ambiguous; write '2h00m' or '2m00s'"),
        *((text, "is not a time") for text in ("", "0", "0h", "30m1h", "1:60:00", "-1h", "1 2h")),
        ("9" * 5000 + "h", "is not a time"),
    ],
)
def test_what_is_not_a_time(text, words):
    with pytest.raises(ValueError, match=words):
        parse_time(text)


@pytest.mark.parametrize(
    ("line", "time"),
    [
        ("hpc --time 2 hours", "2 hours"),
        ("--time=1 h 30 min hpc", "1 h 30 min"),
        ("--time 2h hpc", "2h"),
        ("hpc --time '2 hours' # --time 1 h", "2 hours"),
    ],
)
def test_a_time_with_spaces_needs_no_quotes(line, time, monkeypatch):
    calls = []
    monkeypatch.setattr(api, "ray_init", lambda name, **given: calls.append((name, given["time"])))
    RayMagics().ray_init(line)
    assert calls == [("hpc", time)]


@pytest.mark.parametrize(("bundles", "can_fit"), [("GC", True), ("GGC", False), ("GCC", False)])
def test_a_group_waits_for_new_nodes_only_within_the_limit_on_all_kinds(bundles, can_fit):
    totals = {"G": {"GPU": 8}, "C": {"CPU": 64}}
    kinds = [Node(id=name, total=total, most=2) for name, total in totals.items()]
    snapshot = ClusterSnapshot([Node(id="head", total={})], addable=kinds)
    group = PlacementGroup(id="g", label="", bundles=[totals[b] for b in bundles], strategy="PACK")
    reason = wording.waiting(Diagnosis(snapshot).placement_group(group)).reason
    assert reason == ("scaling" if can_fit else "infeasible")


@pytest.mark.parametrize(
    ("given", "name"), [("AMD-Instinct-MI300X-OAM", "AMD-Instinct-MI300X-OAM"), ("h100", "H100")]
)
def test_an_autoscalers_model_has_rays_spelling(given, name):
    (node,) = ExistingConfig(address="head", scales_to=[{"gpus": 1, "gpu_type": given}]).addable()
    assert could_run(Demand(resources={"GPU": 1, f"accelerator_type:{name}": 0.001}), node)


def test_slurms_reasons():
    assert reasons.why_never("QOSMaxWallDurationPerJobLimit")
    assert not reasons.why_never("QOSMaxGRESPerUser")
    assert "limit of your account" in reasons.why_waiting("QOSMaxGRESPerUser")
    assert "down or reserved" in reasons.why_waiting("ReqNodeNotAvail, UnavailableNodes:n1")
    assert reasons.why_waiting("SomethingNew") == "It waits (Slurm: SomethingNew)."
