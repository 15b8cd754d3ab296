"""Start a node: through Ray's private classes if it has them, and otherwise with `ray start`."""

from typing import Any, Protocol

import ray

from ..features import ACCELERATORS, ADDRESS_FILE, LAUNCHER, RESOURCE_ISOLATION
from ..patches import Patches
from .command_node import CommandNode


class RayNode(Protocol):
    def identity(self) -> tuple[str, str]:
        """The node's id, and the address of its cluster's GCS."""

    def pids(self) -> dict[str, int]:
        """Its processes, by Ray's name for their kind, such as `raylet`."""

    def ended(self) -> list[str]:
        """The kinds of its processes that have ended. Asking also reaps them."""


def start_node(
    launcher: str, isolation: dict[str, Any], *, spawn_reaper: bool = False, **options: Any
) -> RayNode:
    """The options are those of `RayParams`. A node without a `gcs_address` is a head.

    Args:
        launcher: The program through which the raylet starts its workers.
        isolation: The options of resource isolation, if any.
        spawn_reaper: Whether a process of Ray's ends the node if this process dies.
    """
    if LAUNCHER.problem:
        return CommandNode({**options, **isolation})
    from .quick_node import QuickHead, QuickNode, ray_parameters

    parameters = ray_parameters(isolation, setup_worker_path=launcher, **options)
    if options["gcs_address"]:
        return QuickNode(parameters, spawn_reaper=spawn_reaper)
    head = QuickHead(parameters)
    if not ADDRESS_FILE.problem:
        # A job looks here for its cluster. Without the file it takes any Ray on the machine.
        ray._private.utils.write_ray_address(head.gcs_address, options["temp_dir"])
    return head


def reserved_memory(isolation: dict[str, Any]) -> int:
    """The bytes that resource isolation keeps for Ray's own processes."""
    if not isolation:
        return 0
    if RESOURCE_ISOLATION.problem:
        raise ValueError(RESOURCE_ISOLATION.problem)
    config = ray._private.resource_isolation_config.ResourceIsolationConfig(**isolation)
    return int(config.system_reserved_memory or 0)


def other_accelerators() -> list[str]:
    """The names of the resources, besides GPUs, that Ray detects by itself."""
    if ACCELERATORS.problem:
        return []
    names = ray._private.accelerators.get_all_accelerator_resource_names()
    return [name for name in names if name != "GPU"]


def name_gpus(patches: Patches, gpu_type: str | None) -> None:
    """Ray names every GPU after the machine's first card, even a hidden one."""
    if not ACCELERATORS.problem:
        manager = ray._private.accelerators.get_accelerator_manager_for_resource("GPU")
        patches.set(manager, "get_current_node_accelerator_type", lambda: gpu_type)
