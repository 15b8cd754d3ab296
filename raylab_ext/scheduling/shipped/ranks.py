"""One rank of a gang, in its worker."""

import os
import socket
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ray

from .race import ask
from .serialization import Call, fill, seal


class Place(NamedTuple):
    """Where a rank landed."""

    node_id: str
    address: str
    port: int
    devices: list[str]


def arrange(places: Sequence[Place], run_id: str) -> list[dict[str, str]]:
    """Each place's variables, as torchrun sets them. A node's ranks are consecutive."""
    by_node: dict[str, list[int]] = {}
    for position in sorted(
        range(len(places)), key=lambda n: [d.zfill(9) for d in places[n].devices]
    ):
        by_node.setdefault(places[position].node_id, []).append(position)
    nodes = [positions for _, positions in sorted(by_node.items())]
    master, rank = places[nodes[0][0]], 0
    variables: list[dict[str, Any]] = [{} for _ in places]
    for node_rank, positions in enumerate(nodes):
        # Under torchrun a rank sees all its node's GPUs, and scripts pick `cuda:{LOCAL_RANK}`.
        devices = ",".join(device for position in positions for device in places[position].devices)
        for local_rank, position in enumerate(positions):
            variables[position] = {
                "RANK": rank,
                "ROLE_RANK": rank,
                "LOCAL_RANK": local_rank,
                "GROUP_RANK": node_rank,
                "WORLD_SIZE": len(places),
                "ROLE_WORLD_SIZE": len(places),
                "LOCAL_WORLD_SIZE": len(positions),
                "GROUP_WORLD_SIZE": len(nodes),
                "MASTER_ADDR": master.address,
                "MASTER_PORT": master.port,
                "TORCHELASTIC_RUN_ID": run_id,
                "CUDA_VISIBLE_DEVICES": devices,
            }
            rank += 1
    return [{name: str(value) for name, value in own.items()} for own in variables]


def _join(broker: str, gang_id: str, position: int) -> None:
    context, address = ray.get_runtime_context(), ray.util.get_node_ip_address()
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.bind((address, 0))
        devices = [str(device) for device in ray.get_gpu_ids()]
        place = Place(context.get_node_id(), address, probe.getsockname()[1], devices)
        variables: Mapping[str, str] = ask(broker, "meet", gang_id, position, place)
    os.environ.update(variables)
    if variables["MASTER_ADDR"] == "127.0.0.1":
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")


def _invoke(find: Callable[[], Any], call: Call) -> Any:
    """Nothing of the user's is unpickled before this, since that may initialise CUDA."""
    rank = int(os.environ["RANK"])
    try:
        function, given = find(), call.arguments
        arguments = ray.get(given) if isinstance(given, ray.ObjectRef) else given
        args, kwargs = fill(arguments, call.keys, ray.get(list(call.dependencies)))
        torch = sys.modules.get("torch")
        if torch and os.environ["CUDA_VISIBLE_DEVICES"] and torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        return function(*args, **kwargs)
    except Exception as error:
        if not isinstance(error, ray.exceptions.RayError):
            error.add_note(f"Raised by rank {rank} of {os.environ['WORLD_SIZE']}.")
            error.raylab_time = time.time()  # type: ignore[attr-defined]
        raise


def _raylab_rank(broker: str, gang_id: str, position: int, call: Call) -> Any:
    _join(broker, gang_id, position)
    return seal(_invoke(lambda: ray.get(call.target), call))


class _raylab_Rank:
    def create(self, broker: str, gang_id: str, position: int, call: Call) -> Any:
        _join(broker, gang_id, position)
        self._instance = _invoke(lambda: ray.get(call.target), call)
        return seal(None)

    def call(self, call: Call) -> Any:
        return seal(_invoke(lambda: getattr(self._instance, call.target), call))


rank_task = ray.remote(max_calls=1, max_retries=0)(_raylab_rank)
rank_actor = ray.remote(_raylab_Rank)
