"""Run Ray's worker, and note the two facts about each task that Ray keeps to itself.

Ray forwards what a worker prints with the function's name alone, so the task's id is added to that
name. And Ray reports which GPU a task holds only every 15 seconds, so each grant goes into a file.

This runs in the driver's Python as a program, and imports nothing of RayLab's.
"""

import json
import os
import runpy
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

GRANTS_FILE = "gpu-grants.jsonl"
TASK_SEPARATOR = " #"


def observe(directory: str) -> None:
    from ray._private.ray_constants import LOG_PREFIX_TASK_NAME
    from ray._private.worker import Worker

    record_task_log_start = Worker.record_task_log_start

    def note(worker: Any, task_id: str) -> None:
        name = worker.core_worker.get_current_task_name() or ""
        marker = f"{LOG_PREFIX_TASK_NAME}{' '.join(name.split())}{TASK_SEPARATOR}{task_id}\n"
        for stream, descriptor in ((sys.stdout, 1), (sys.stderr, 2)):
            stream.flush()
            os.write(descriptor, marker.encode())
        slots = {
            slot
            for resource, held in worker.core_worker.resource_ids().items()
            if resource == "GPU" or resource.startswith("GPU_group_")
            for slot, _ in held
        }
        if slots:
            with Path(directory, GRANTS_FILE).open("a") as grants:
                grants.write(json.dumps([task_id, sorted(slots)]) + "\n")

    def on_task_start(worker: Any, task_id: Any, *args: object, **kwargs: object) -> None:
        with suppress(Exception):
            note(worker, task_id.hex())
        record_task_log_start(worker, task_id, *args, **kwargs)

    Worker.record_task_log_start = on_task_start


if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).parent)
    with suppress(ImportError, AttributeError):
        observe(os.environ["RAY_RAYLAB_DIRECTORY"])
    runpy.run_path(sys.argv[0], run_name="__main__")
