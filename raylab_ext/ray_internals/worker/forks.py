"""What a fork server needs of Ray to turn its forks into workers."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

WORKER_SCRIPT = "ray._private.workers.default_worker"
"""The module that a worker runs."""
FOR_SERIALIZATION = ("ray._common.pydantic_compat", "starlette.datastructures", "pyarrow.json")
"""Ray imports these in each worker as it first serializes a value, if they are installed."""


def script_directory() -> str:
    """The first entry of a cold worker's `sys.path`. Finding it does not import Ray."""
    ray: Any = importlib.util.find_spec("ray")
    return str(Path(ray.origin).parent.joinpath(*WORKER_SCRIPT.split(".")[1:-1]))


def reset_ray() -> None:
    """Have Ray read again what it read on import, and that differs between workers."""
    ray = sys.modules["ray"]
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
    visible = ray._private.utils.get_visible_accelerator_ids()
    ray._private.worker.global_worker.original_visible_accelerator_ids = visible
