"""Read what a driver has left for its workers, in order to send it to a node."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...workers.generations import Generation, JobFiles
from ...workers.launcher import driver_file
from ...workers.modules import modules_to_send


def describe_driver(
    directory: Path, job_id: str, generation: str, *, is_new: bool
) -> dict[str, Any]:
    """Each part is None for a driver without RayLab. A node that has the first is not sent it."""
    answer: dict[str, Any] = {"driver": None, "preload": None}
    if not job_id.isalnum():
        return answer
    with suppress(OSError):
        answer["preload"] = json.loads(Path(JobFiles(str(directory), job_id).preload).read_text())
    with suppress(OSError):
        if is_new:
            file = driver_file(str(directory), job_id, Generation.parse(generation).state)
            answer["driver"] = _for_node(json.loads(file.read_text()))
    return answer


def _for_node(driver: dict[str, Any]) -> dict[str, Any]:
    cwd = driver["cwd"]
    paths = {
        key: [str(Path(cwd, entry)) for entry in driver[key]] for key in ("path_first", "path_last")
    }
    roots = {cwd, *paths["path_first"], *paths["path_last"]}
    modules = {root: _modules_of(root) for root in roots}
    kept = {key: driver[key] for key in ("cwd", "first_cwd", "marks_output")}
    return {"variables": driver["changed"], "modules": modules, **kept, **paths}


def _modules_of(root: str) -> dict[str, str]:
    modules = {}
    for path in modules_to_send(root):
        with suppress(OSError):
            modules[str(path.relative_to(root))] = path.read_bytes().decode("latin-1")
    return modules
