"""Start this node's raylet, with RayLab's launcher for its workers."""

import json
import os
import socket
import sys
from pathlib import Path
from typing import Any

from ..launcher import DIRECTORY_VARIABLE, INHERITED_FILE, START
from ..warm import supervisor
from . import allocation
from .hardware import visible_gpus

_MEMORY_LABEL = "raylab.io/gpu-memory"
_MB = 2**20


def prepare(welcome: dict[str, Any], directory: Path) -> dict[str, str]:
    """Set this process's variables for Ray. Returns those that a task should start from."""
    for name in welcome["unset"]:
        os.environ.pop(name, None)
    # A job's command is `python`, which must be this one.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    allocation.drop_rank_variables(os.environ)
    allocation.name_gpus_for_ray(os.environ, is_amd=allocation.has_amd_gpus())
    own = {
        name: value for name, value in os.environ.items() if name not in allocation.RAY_GPU_LISTS
    }
    (directory / INHERITED_FILE).write_text(json.dumps(own))
    (directory / "token").write_text(welcome["token"])
    os.environ.update(welcome["variables"], RAY_AUTH_TOKEN_PATH=str(directory / "token"))
    os.environ[DIRECTORY_VARIABLE] = str(directory)
    if welcome["is_warm"]:
        supervisor.spawn(directory)
    return own


def start(welcome: dict[str, Any], directory: Path, own_address: str) -> Any:
    """Returns a `RayNode`."""
    host, _, port = welcome["address"].rpartition(":")
    try:
        socket.create_connection((host, int(port)), 5).close()
    except OSError:
        raise ConnectionError(f"It can't reach the head at {host}, port {port}.") from None
    from ...ray_internals.nodes.starting import start_node

    labels = dict(welcome["labels"])
    if welcome["gpus"] and (sizes := [gpu["memory"] for gpu in visible_gpus()]) and all(sizes):
        labels.setdefault(_MEMORY_LABEL, f"{min(sizes) // _MB}MB")
    allowed = allocation.memory(os.environ, welcome["gpus"])
    return start_node(
        START,
        isolation={},
        spawn_reaper=True,
        gcs_address=welcome["address"],
        node_ip_address=own_address,
        num_cpus=welcome["cpus"],
        num_gpus=welcome["gpus"],
        resources=welcome["resources"],
        labels=labels,
        memory=allowed and allowed * 7 // 10,
        object_store_memory=allowed and max(80 * _MB, min(allowed * 3 // 10, _shared_memory())),
        temp_dir=str(directory),
        dashboard_agent_listen_port=0,
    )


def _shared_memory() -> int:
    usage = os.statvfs("/dev/shm")
    return usage.f_bavail * usage.f_frsize * 9 // 10
