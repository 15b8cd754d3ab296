import os

import ray
from ray._private.accelerators import AMDGPUAcceleratorManager

from raylab_ext.scheduling.shipped.ranks import RankLocation, rank_environments, show_devices


def environments(*devices):
    return rank_environments([RankLocation("n", "host", 1, [d]) for d in devices], "run", 1, 3)


def test_a_rank_has_the_variables_of_torchruns_agent():
    own = environments("1", "0")[0]
    assert (own["RANK"], own["LOCAL_RANK"], own["CUDA_VISIBLE_DEVICES"]) == ("1", "1", "0,1")
    assert (own["ROLE_NAME"], own["TORCHELASTIC_USE_AGENT_STORE"]) == ("default", "False")
    assert (own["TORCHELASTIC_RESTART_COUNT"], own["TORCHELASTIC_MAX_RESTARTS"]) == ("1", "3")


def test_each_rank_sees_only_its_own_mig_slice():
    seen = [(e["LOCAL_RANK"], e["CUDA_VISIBLE_DEVICES"]) for e in environments("MIG-a", "MIG-b")]
    assert seen == [("0", "MIG-a"), ("0", "MIG-b")]


def test_amds_variable_lists_all_the_devices_of_the_node(monkeypatch):
    accelerators = ray._private.accelerators
    manager = AMDGPUAcceleratorManager
    monkeypatch.setattr(accelerators, "get_accelerator_manager_for_resource", lambda _: manager)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    show_devices()
    assert os.environ["HIP_VISIBLE_DEVICES"] == "2,3"
