"""The code that runs in the worker of each rank of a gang."""

import os
import socket
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ray

from ...progress.worker.pace import PaceSampler, name_output
from ...progress.worker.reporter import process_reporter
from ...ray_internals.features import RANK_DEVICES
from ...ray_internals.patches import Patches, optional
from ...ray_internals.worker.slots import set_visible_gpus
from .race import call_broker
from .serialization import Call, fill_arguments, serialize

_FEATURE = str(RANK_DEVICES)  # A `Feature` can't be pickled for a worker without RayLab.


class RankLocation(NamedTuple):
    """Where Ray placed a rank, and a port that is free there."""

    node_id: str
    address: str
    port: int
    devices: list[str]


def rank_environments(
    locations: Sequence[RankLocation], run_id: str, restarts: int = 0, max_restarts: int = 0
) -> list[dict[str, str]]:
    """Returns the environment variables of each location, as torchrun would set them.

    The ranks on one node get consecutive numbers, in the order of their GPUs.
    """
    by_node: dict[str, list[int]] = {}
    for position in sorted(
        range(len(locations)), key=lambda n: [d.zfill(9) for d in locations[n].devices]
    ):
        by_node.setdefault(locations[position].node_id, []).append(position)
    nodes = [positions for _, positions in sorted(by_node.items())]
    master, rank = locations[nodes[0][0]], 0
    variables: list[dict[str, Any]] = [{} for _ in locations]
    for node_rank, positions in enumerate(nodes):
        # Under torchrun a rank sees all its node's GPUs, and scripts pick `cuda:{LOCAL_RANK}`.
        devices = ",".join(
            device for position in positions for device in locations[position].devices
        )
        # A process can use only one MIG slice, so each rank sees its own, as its device 0. That is
        # what torchrun's `--virtual-local-rank` does.
        is_sliced = "MIG-" in devices
        for local_rank, position in enumerate(positions):
            own_devices = ",".join(locations[position].devices)
            variables[position] = {
                "RANK": rank,
                "ROLE_RANK": rank,
                "ROLE_NAME": "default",
                "LOCAL_RANK": 0 if is_sliced else local_rank,
                "GROUP_RANK": node_rank,
                "WORLD_SIZE": len(locations),
                "ROLE_WORLD_SIZE": len(locations),
                "LOCAL_WORLD_SIZE": len(positions),
                "GROUP_WORLD_SIZE": len(nodes),
                "MASTER_ADDR": master.address,
                "MASTER_PORT": master.port,
                "TORCHELASTIC_RUN_ID": run_id,
                "TORCHELASTIC_RESTART_COUNT": restarts,
                "TORCHELASTIC_MAX_RESTARTS": max_restarts,
                "TORCHELASTIC_USE_AGENT_STORE": False,  # Rank 0 hosts the store.
                "CUDA_VISIBLE_DEVICES": own_devices if is_sliced else devices,
            }
            rank += 1
    return [{name: str(value) for name, value in own.items()} for own in variables]


def join_gang(broker: str, gang_id: str, position: int) -> None:
    context, address = ray.get_runtime_context(), ray.util.get_node_ip_address()
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.bind((address, 0))
        devices = [str(device) for device in ray.get_gpu_ids()]
        location = RankLocation(context.get_node_id(), address, probe.getsockname()[1], devices)
        variables: Mapping[str, str] = call_broker(
            broker, "rendezvous", gang_id, position, location
        )
    os.environ.update(variables)
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
    show_devices()
    if variables["MASTER_ADDR"] == "127.0.0.1":
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")


def show_devices() -> None:
    """Copy `CUDA_VISIBLE_DEVICES` to this vendor's own variable, in which Ray named one device."""
    if devices := os.environ["CUDA_VISIBLE_DEVICES"]:
        with optional(_FEATURE):
            set_visible_gpus(devices.split(","))


def select_device(patches: Patches) -> None:
    """Make the rank's own GPU torch's current device, now or as soon as torch is imported."""
    if os.environ["CUDA_VISIBLE_DEVICES"]:
        patches.after_import("torch", _set_device)


def _set_device() -> None:
    cuda = sys.modules["torch"].cuda
    if cuda.is_available():
        cuda.set_device(int(os.environ["LOCAL_RANK"]))


def invoke(load_function: Callable[[], Any], call: Call, name: str) -> Any:
    """Loads the user's function and arguments, and calls it.

    Unpickling them may initialise CUDA, so it must not happen before the rank's variables are set.
    """
    rank = int(os.environ["RANK"])
    if "RAY_RAYLAB_HEAD" not in os.environ:  # On the local cluster, the kernel does this.
        name_output(f"{name} rank={rank}")
    reporter = process_reporter()
    reporter.begin_rank()
    sampler = PaceSampler(reporter.set_pace)
    try:
        function, given = load_function(), call.arguments
        arguments = ray.get(given) if isinstance(given, ray.ObjectRef) else given
        args, kwargs = fill_arguments(arguments, call.keys, ray.get(list(call.dependencies)))
        with Patches() as patches:
            select_device(patches)
            return function(*args, **kwargs)
    except Exception as error:
        if not isinstance(error, ray.exceptions.RayError):
            error.add_note(f"Raised by rank {rank} of {os.environ['WORLD_SIZE']}.")
            error.raylab_time = time.time()  # type: ignore[attr-defined]
        raise
    finally:
        sampler.stop()


def _raylab_rank(address: tuple[str, str, int], call: Call, name: str) -> Any:
    join_gang(*address)
    return serialize(invoke(lambda: ray.get(call.target), call, name))


rank_task = ray.remote(max_calls=1, max_retries=0)(_raylab_rank)
