import pytest

from raylab_ext.clusters.existing_profile import ExistingConfig
from raylab_ext.clusters.slurm import reasons
from raylab_ext.clusters.slurm.provider import SlurmConfig
from raylab_ext.model.errors import RayLabError
from raylab_ext.model.feasibility import could_run
from raylab_ext.model.sizes import name_of, parse_time
from raylab_ext.model.work import Demand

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


def test_times():
    assert [parse_time(text) for text in ("2h", "1h 30min", "1D", "45s")] == [7200, 5400, 86400, 45]
    for text in ("", "2", "0h", "1.5h", "30m1h"):
        with pytest.raises(ValueError, match="is not a time"):
            parse_time(text)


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
