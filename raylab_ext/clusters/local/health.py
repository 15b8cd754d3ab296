"""What is wrong with a local cluster that is still running."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from ...records.errors import RayLabError
from ...records.units import format_size

_LEAST_SPACE = 2**23
_RESTART = "Restart the cluster from the Ray panel, or with %ray_init --restart."


def find_problem(processes: Mapping[str, psutil.Process], directory: Path) -> RayLabError | None:
    for name, process in processes.items():
        try:
            status = process.status() if process.is_running() else psutil.STATUS_ZOMBIE
        except psutil.Error:
            status = psutil.STATUS_ZOMBIE
        if status == psutil.STATUS_ZOMBIE:
            return RayLabError("cluster_degraded", f"Ray's {name} has ended.", _RESTART)
        if status == psutil.STATUS_STOPPED:
            message = f"Ray's {name} is frozen (process {process.pid})."
            return RayLabError("cluster_degraded", message, _RESTART)
    try:
        free = shutil.disk_usage(directory).free
    except OSError:
        return RayLabError("cluster_degraded", f"Ray's directory {directory} is gone.", _RESTART)
    if free < _LEAST_SPACE:
        return RayLabError(
            "cluster_degraded",
            f"The disk of {directory} is full ({format_size(free)} free), so Ray can't write logs "
            "or spill objects.",
            "Free some space there. If Ray's own files fill it, restart the cluster.",
        )
    return None


def resume(processes: Mapping[str, psutil.Process]) -> None:
    for process in processes.values():
        with suppress(psutil.Error):
            process.resume()
