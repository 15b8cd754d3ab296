"""What a node makes of its Slurm job's variables."""

import pytest
from ray._private.accelerators import AMDGPUAcceleratorManager

from raylab_ext.workers.node import allocation

MB = 2**20
FOR_EVERY_VENDOR = dict.fromkeys(
    ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"), "2,5"
)


def test_only_the_rank_variables_are_dropped():
    kept = dict.fromkeys(("SLURM_JOB_ID", "SLURM_TMPDIR", "SLURM_CPUS_ON_NODE", "SLURM_CONF"), "1")
    slurms = ("NTASKS", "NTASKS_PER_NODE", "NPROCS", "PROCID", "LOCALID", "NODEID", "STEP_ID")
    ranks = [*(f"SLURM_{name}" for name in slurms), "PMI_RANK", "OMPI_COMM_WORLD_SIZE"]
    environ = kept | dict.fromkeys(ranks, "1")
    allocation.drop_rank_variables(environ)
    assert environ == kept


@pytest.mark.parametrize(
    ("given", "is_amd"), [(FOR_EVERY_VENDOR, True), ({"ROCR_VISIBLE_DEVICES": "2,5"}, False)]
)
def test_ray_finds_the_amd_gpus_of_the_job(given, is_amd, monkeypatch):
    monkeypatch.setattr("os.environ", environ := dict(given))
    with pytest.raises(RuntimeError, match="ROCR_VISIBLE_DEVICES"):
        AMDGPUAcceleratorManager.get_current_process_visible_accelerator_ids()
    allocation.name_gpus_for_ray(environ, is_amd=is_amd)
    assert AMDGPUAcceleratorManager.get_current_process_visible_accelerator_ids() == ["2", "5"]
    assert list(environ) == ["HIP_VISIBLE_DEVICES"]


def test_an_nvidia_node_keeps_only_cudas_list():
    allocation.name_gpus_for_ray(environ := dict(FOR_EVERY_VENDOR), is_amd=False)
    assert environ == {"CUDA_VISIBLE_DEVICES": "2,5"}


@pytest.mark.parametrize(
    ("environ", "gpus", "expected"),
    [
        ({}, 2, None),
        ({"SLURM_MEM_PER_NODE": "0"}, 2, None),
        ({"SLURM_MEM_PER_NODE": "900"}, 2, 900 * MB),
        ({"SLURM_MEM_PER_CPU": "100", "SLURM_CPUS_ON_NODE": "4"}, 2, 400 * MB),
        ({"SLURM_MEM_PER_GPU": "500", "SLURM_MEM_PER_CPU": "100"}, 2, 1000 * MB),
        ({"SLURM_MEM_PER_GPU": "500", "SLURM_MEM_PER_NODE": "900"}, 0, 900 * MB),
    ],
)
def test_the_memory_of_a_job(environ, gpus, expected):
    assert allocation.memory(environ, gpus) == expected
