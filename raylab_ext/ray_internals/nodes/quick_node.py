"""A node that takes work as soon as its raylet runs. Import this only if `LAUNCHER` is available.

If Ray's two agents choose their own ports, the raylet waits for them to start. It aborts if that
takes 15 seconds, as it can on a network filesystem. So the ports are chosen here.
"""

import os
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

import ray
from ray._private import ray_constants, services
from ray._private.node import Node
from ray._private.parameter import RayParams

from ...hardware.ports import reserve
from .. import log_monitor
from ..patches import Patches

_LISTEN_PORT = "dashboard_agent_listen_port"
_AGENT_PORTS = (_LISTEN_PORT, "metrics_agent_port", "metrics_export_port", "runtime_env_agent_port")
_TIMEOUT = 10


def ray_parameters(isolation: dict[str, Any], **options: Any) -> Any:
    """`isolation` has the options of resource isolation, if any."""
    if isolation:
        config = ray._private.resource_isolation_config.ResourceIsolationConfig(**isolation)
        options["resource_isolation_config"] = config
    return RayParams(**options)


def _changing_commands(change: Callable[[list[str]], list[str]]) -> Patches:
    def make(start: Any) -> Any:
        return lambda command, *others, **named: start(change(command), *others, **named)

    (patches := Patches()).wrap(services, "start_ray_process", make)
    return patches


class QuickNode(Node):  # type: ignore[misc]
    def __init__(self, parameters: Any, **options: Any) -> None:
        self._reservations: list[socket.socket] = []
        for name in _AGENT_PORTS if sys.platform == "linux" else ():
            if not getattr(parameters, name):
                self._reservations.append(reservation := reserve(""))
                setattr(parameters, name, reservation.getsockname()[1])
        super().__init__(parameters, shutdown_at_exit=False, **options)

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        # Ray tells only the agent this port. `--undefok` suits a raylet that lacks the flag.
        port = getattr(self._ray_params, _LISTEN_PORT)
        flags = [f"--{_LISTEN_PORT}={port}", f"--undefok={_LISTEN_PORT}"]
        with _changing_commands(lambda command: [*command, *flags]):
            super().start_raylet(*arguments, **options)
        # Ray's own wait, which follows and reports a failure, looks only once a second.
        self._wait_until(self._is_registered)

    def start_log_monitor(self) -> None:
        """Run it through `log_monitor.py`, which keeps the endings of lines."""

        def through_ours(command: list[str]) -> list[str]:
            script = next((n for n, part in enumerate(command) if part.endswith(".py")), None)
            if script is None:
                return command
            return [*command[:script], log_monitor.__file__, *command[script:]]

        with _changing_commands(through_ours):
            super().start_log_monitor()

    def identity(self) -> tuple[str, str]:
        return self._node_id, self.gcs_address

    def pids(self) -> dict[str, int]:
        return {kind: infos[0].process.pid for kind, infos in self.all_processes.copy().items()}

    def ended(self) -> list[str]:
        """Go through a copy, since another thread adds the dashboard and the monitor."""
        started = self.all_processes.copy()
        processes = [(kind, info.process) for kind, infos in started.items() for info in infos]
        return [kind for kind, process in processes if process.poll() is not None]

    def _is_registered(self) -> bool:
        return any(id_.hex() == self._node_id for id_ in self.get_gcs_client().get_all_node_info())

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIMEOUT
        while not (condition() or self.ended()) and time.monotonic() < deadline:
            time.sleep(0.02)


class QuickHead(QuickNode):
    """Ray starts its monitor and its dashboard before the raylet. Work needn't wait for them."""

    def __init__(self, parameters: Any) -> None:
        # Without `ray_init_cluster`, Ray would send a report that usage stats are off.
        super().__init__(parameters, head=True, ray_init_cluster=True, spawn_reaper=False)

    def start_monitor(self) -> None:
        pass

    def start_api_server(self, **options: object) -> None:
        """Only publish where the dashboard will be. A driver reads that once, as it connects."""
        self._dashboard_options = options
        address = f"{self._ray_params.dashboard_host}:{self._ray_params.dashboard_port}"
        self.get_gcs_client().internal_kv_put(
            b"webui:url", address.encode(), True, ray_constants.KV_NAMESPACE_DASHBOARD
        )

    def _get_system_processes_for_resource_isolation(self) -> str:
        """Add this process, so that the dashboard and the monitor start in the system's cgroup."""
        return f"{super()._get_system_processes_for_resource_isolation()},{os.getpid()}"

    def start_dashboard(self) -> None:
        # The dashboard runs jobs through the agent. Waiting also leaves CPU for the first task.
        self._wait_until(self._has_agent)
        super().start_api_server(**self._dashboard_options)

    def start_late_monitor(self) -> None:
        """The monitor writes what `ray status` shows."""
        super().start_monitor()

    def _has_agent(self) -> bool:
        with socket.socket() as probe:
            return not probe.connect_ex((self.node_ip_address, self.dashboard_agent_listen_port))
