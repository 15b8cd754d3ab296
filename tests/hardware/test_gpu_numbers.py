"""GPUs are shown with the numbers of nvidia-smi, and with their models."""

from types import SimpleNamespace

import pytest

from raylab_ext.clusters.dashboard_usage import DashboardUsage
from raylab_ext.clusters.local.provider import LocalProvider
from raylab_ext.clusters.local.usage import LocalUsage
from raylab_ext.hardware import detect, nvml
from raylab_ext.hardware.machine import Gpu
from raylab_ext.hardware.nvml import read_gpu_numbers
from raylab_ext.profiles.plan import Settings, make_plan
from raylab_ext.profiles.policy import Policy
from raylab_ext.records.work import POSITION_LABEL, Node
from raylab_ext.waiting.diagnosis import ClusterSnapshot


def cards(*models):
    return [Gpu(n, f"GPU-{n}", f"GPU-{n}", model, 2**34) for n, model in enumerate(models)]


def slices(card, count):
    return [Gpu(card, f"MIG-{card}{n}", f"GPU-{card}", "A100-1g.5gb", 2**32) for n in range(count)]


@pytest.fixture
def machine_with(monkeypatch):
    def install(gpus, visible=None):
        monkeypatch.setattr(nvml, "installed_gpus", lambda: nvml.Installed(gpus, ""))
        # CUDA's order is the reverse of nvidia-smi's.
        monkeypatch.setattr(detect, "_cuda_order", lambda: [gpu.uuid for gpu in reversed(gpus)])
        return detect.detect({"CUDA_VISIBLE_DEVICES": visible} if visible else {})

    return install


def local_gpus(machine, directory, **settings):
    plan = make_plan(Settings(**settings), machine, {})
    nodes = [
        Node(id=f"n{n}", total={"GPU": len(node.devices)}, labels={POSITION_LABEL: str(n)})
        for n, node in enumerate(plan.nodes)
    ]
    usage = LocalUsage(plan, nodes, SimpleNamespace(pid=1, directory=directory), read_gpu_numbers())
    return [gpu for node in usage.nodes(ClusterSnapshot(nodes=nodes), "local") for gpu in node.gpus]


@pytest.mark.parametrize(
    ("installed", "visible", "expected"),
    [
        (cards("A10", "A10", "T4", "T4"), None, {"0": "A10", "1": "A10", "2": "T4", "3": "T4"}),
        (cards("T4", "A10", "T4"), None, {"0": "T4", "1": "A10", "2": "T4"}),
        (cards("T4", "T4", "A10"), "0,2", {"0": "T4", "2": "A10"}),
        (cards("T4", "T4", "A10"), "0", {"2": "A10"}),
        (cards(*["H100"] * 4), "3,1", {"1": "H100", "3": "H100"}),
        (
            cards("T4") + slices(1, 2),
            None,
            {"0": "T4", "1 MIG 0": "A100-1g.5gb", "1 MIG 1": "A100-1g.5gb"},
        ),
    ],
)
def test_local_gpus(machine_with, tmp_path, installed, visible, expected):
    gpus = local_gpus(machine_with(installed, visible), tmp_path)
    assert {gpu.label: gpu.model for gpu in gpus} == expected
    by_uuid = {gpu.uuid: gpu.index for gpu in installed}
    assert all(gpu.index == by_uuid.get(gpu.id, gpu.id.isdigit() and int(gpu.id)) for gpu in gpus)


def test_simulated_nodes_repeat_numbers_so_their_labels_name_the_node(machine_with, tmp_path):
    gpus = local_gpus(machine_with([]), tmp_path, profile="2x1xT4", simulate=True)
    assert [(gpu.index, gpu.label) for gpu in gpus] == [(0, "0 of node 1"), (0, "0 of node 2")]


@pytest.mark.parametrize(
    ("profile", "expected"), [("auto", {"A10": 2, "T4": 2}), ("1xT4", {"T4": 1}), ("cpu", {})]
)
def test_a_profile_lists_its_models(machine_with, profile, expected):
    machine = machine_with(cards("A10", "A10", "T4", "T4"))
    assert LocalProvider.describe(profile, Policy(), machine).gpu_models == expected


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("total", "expected"),
    [
        ({"GPU": 2, "accelerator_type:T4": 1}, [(2, "T4"), (3, "T4")]),
        ({"GPU": 4, "accelerator_type:A10": 1}, [(0, "A10"), (1, "A10"), (2, "T4"), (3, "T4")]),
    ],
)
async def test_an_existing_clusters_gpus(total, expected):
    names = ["NVIDIA A10", "NVIDIA A10", "Tesla T4", "Tesla T4"]
    gpus = [{"index": n, "uuid": f"GPU-{n}", "name": name} for n, name in enumerate(names)]

    async def json(path):
        return {"data": {"summary": [{"raylet": {"nodeId": "n", "state": "ALIVE"}, "gpus": gpus}]}}

    usage = DashboardUsage(SimpleNamespace(json=json))
    await usage.sample()
    (node,) = usage.nodes(ClusterSnapshot(nodes=[Node(id="n", total=total)]), "team")
    assert [(gpu.index, gpu.model) for gpu in node.gpus] == expected
