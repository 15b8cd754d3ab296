"""A node that `ray start` starts, for a Ray that lacks what `QuickNode` needs."""

import json
import os
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...hardware.ports import reserve

_RAY_COMMAND = (
    "from importlib.metadata import entry_points;"
    "entry_points(group='console_scripts')['ray'].load()()"
)
_MARK_VARIABLE = "RAY_RAYLAB_NODE"


class CommandNode:
    """Its workers start without RayLab's launcher, and so in the user's home directory."""

    def __init__(self, options: dict[str, Any]) -> None:
        import psutil  # Ray brings a copy, for the nodes that lack it.

        flags = {**options, "min_worker_port": 0, "max_worker_port": 0}
        flags["address"] = flags.pop("gcs_address", None)
        flags["labels"] = ",".join(map("=".join, flags["labels"].items()))
        if not flags["address"]:
            with reserve("") as free:  # `ray start` has no way to leave out the client server.
                flags.update(head=True, port=0, ray_client_server_port=free.getsockname()[1])
        mark = uuid.uuid4().hex
        started = subprocess.run(
            [sys.executable, "-c", _RAY_COMMAND, "start", *_arguments(flags)],
            # With a URL, Ray would send a report that usage stats are off.
            env={**os.environ, _MARK_VARIABLE: mark, "RAY_USAGE_STATS_REPORT_URL": ""},
            cwd=Path.home(),
            check=False,
        )
        self._processes = {}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_essential = process.name() in ("gcs_server", "raylet")
                if is_essential and process.environ().get(_MARK_VARIABLE) == mark:
                    self._processes[process.name()] = process
        if started.returncode or "raylet" not in self._processes:
            raise RuntimeError("`ray start` failed")

    def identity(self) -> tuple[str, str]:
        flags = dict(word.partition("=")[::2] for word in self._processes["raylet"].cmdline())
        return flags["--node_id"], flags["--gcs-address"]

    def pids(self) -> dict[str, int]:
        return {kind: process.pid for kind, process in self._processes.items()}

    def ended(self) -> list[str]:
        import psutil

        ended = set(self._processes)
        for kind, process in self._processes.items():
            with suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    ended.remove(kind)
        return sorted(ended)


def _arguments(options: dict[str, Any]) -> list[str]:
    """Each flag of `ray start` is named like the parameter of `RayParams` that it sets."""
    arguments = []
    for name, value in options.items():
        flag = "--" + name.strip("_").replace("_", "-")
        if isinstance(value, bool) and not name.startswith("include_"):
            arguments += [flag] if value else []
        elif value is not None:
            arguments.append(f"{flag}={json.dumps(value) if isinstance(value, dict) else value}")
    return arguments
