"""Which units of a resource the current task holds, and what else the broker's code needs.

This runs in workers that may not have RayLab, so it is pickled by value and imports none of it.
"""

import re
import sys
from typing import Any

import ray

UNIT_LABEL = "raylab.io/unit."
"""Followed by a resource's name, on a node that tells that resource's units apart."""


def assigned(resource: str) -> list[int]:
    """The ids, from 0 on each node, of the units of a resource that this task or actor holds.

    Raises:
        RuntimeError: Outside a task or actor, or if its node can't tell those units apart.
    """
    worker = ray._private.worker.global_worker
    if worker.mode != ray.WORKER_MODE:
        raise RuntimeError(f"assigned({resource!r}) works inside a task or an actor.")
    labels = ray.get_runtime_context().get_node_labels()
    if resource != "GPU" and UNIT_LABEL + resource not in labels:
        # Ray would say that every task holds unit 0.
        kind, value = ("predefined", "GPU,CPU") if resource == "CPU" else ("custom", resource)
        raise RuntimeError(
            f"This node can't tell units of {resource!r} apart. In a RayLab profile, declare it "
            f"under unit_resources. On another cluster, start the node with "
            f"RAY_{kind}_unit_instance_resources={value} and the label {UNIT_LABEL}{resource}=true."
        )
    own = re.compile(rf"{re.escape(resource)}(_group_(\d+_)?[0-9a-f]+)?")
    held = worker.core_worker.resource_ids()
    return sorted({slot for name in held if own.fullmatch(name) for slot, _ in held[name]})


def held_units() -> dict[str, dict[int, float]]:
    """For each resource that this worker holds, its share of each unit."""
    held = ray._private.worker.global_worker.core_worker.resource_ids()
    return {name: dict(shares) for name, shares in held.items()}


def set_visible_gpus(ids: list[str]) -> None:
    """Set the variable in which this machine's vendor of GPUs lists the visible ones."""
    manager = ray._private.accelerators.get_accelerator_manager_for_resource("GPU")
    manager.set_current_process_visible_accelerator_ids(ids)


def actor_id_of(handle: Any) -> str:
    return str(handle._actor_id.hex())


ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
