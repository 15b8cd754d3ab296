"""What a Slurm job's variables say about this node, and which of them would mislead a task."""

import os
import re
from collections.abc import Mapping, MutableMapping

RAY_GPU_LISTS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
"""The variables in which Ray looks for a node's GPUs, and gives each task its own."""
_RANK_VARIABLE = re.compile(
    r"SLURM_(NTASKS\w*|NPROCS|PROCID|LOCALID|NODEID|GTIDS|TASKS_PER_NODE|TASK_PID|NNODES|NODELIST"
    r"|JOB_NUM_NODES|JOB_NODELIST|STEP_?\w+)|PMIX?_(RANK|SIZE)|OMPI_COMM_WORLD_\w+"
)
_MB = 2**20


def drop_rank_variables(environ: MutableMapping[str, str]) -> None:
    """Lightning and others take these to mean that srun has started their ranks.

    They would then start none of their own, and one process would do one rank's share of the work.
    """
    for name in list(filter(_RANK_VARIABLE.fullmatch, environ)):
        del environ[name]


def has_amd_gpus() -> bool:
    return os.path.exists("/dev/kfd") and not os.path.exists("/dev/nvidiactl")


def name_gpus_for_ray(environ: MutableMapping[str, str], *, is_amd: bool) -> None:
    """Leave one list of the job's GPUs, since Slurm sets one for each vendor by default.

    Ray refuses `ROCR_VISIBLE_DEVICES`, and each further list would filter what another has left.
    """
    if (devices := environ.pop("ROCR_VISIBLE_DEVICES", None)) is None:
        return
    environ.pop("GPU_DEVICE_ORDINAL", None)
    if is_amd or "CUDA_VISIBLE_DEVICES" not in environ:
        environ.pop("CUDA_VISIBLE_DEVICES", None)
        environ["HIP_VISIBLE_DEVICES"] = devices


def memory(environ: Mapping[str, str], gpus: int) -> int | None:
    """The job's bytes, if it has a limit. Ray would size the node by the whole machine."""
    counts = {"GPU": gpus, "NODE": 1, "CPU": int(environ.get("SLURM_CPUS_ON_NODE", 1))}
    sizes = (int(environ.get(f"SLURM_MEM_PER_{unit}", 0)) * n for unit, n in counts.items())
    return next(filter(None, sizes), 0) * _MB or None
