"""What the clusters have in common whose head runs on this machine."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from ...hardware.liveness import status_of
from ...records.errors import RayLabError
from ...records.units import format_size
from ...records.work import Node
from ..dashboard import Dashboard, Row
from ..provider import Health, Provider
from .head_process import HeadProcess, Ready

_LEAST_SPACE = 2**23
_RESTART = "Restart the cluster from the Ray panel, or with %ray_init --restart."


class HeadProvider(Provider):
    head: HeadProcess
    """Set by `start`, though not by one that fails early."""

    async def read_nodes(self) -> list[Node]:
        return [Node.model_validate(row) for row in await self.head.read("nodes") or ()]

    async def read_placement_groups(self) -> list[Row] | None:
        return await self.head.read("placement_groups")

    async def prepare_to_stop(self, failure: RayLabError | None) -> None:
        for process in self.head.processes.values() if hasattr(self, "head") else ():
            with suppress(psutil.Error):
                process.resume()

    async def end_work(self) -> None:
        await self.head.end_workers()

    def _take_up(self, ready: Ready, notes: list[str]) -> None:
        head, facts = self.head, self.facts
        self.dashboard = Dashboard(head.dashboard_url, lambda: head.token, is_owned=True)
        self.acquired.push_async_callback(self.dashboard.close)
        facts.address, facts.nodes, facts.notes = ready.address, ready.nodes, notes + ready.notes
        facts.python_version, facts.ray_version = ready.python_version, ready.ray_version

    def _head_health(self) -> Health:
        if self.head.failure:
            raise self.head.failure
        return Health(_find_problem(self.head.processes, self.head.directory))


def _find_problem(processes: Mapping[str, psutil.Process], directory: Path) -> RayLabError | None:
    for name, process in processes.items():
        if (status := status_of(process)) == psutil.STATUS_ZOMBIE:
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
