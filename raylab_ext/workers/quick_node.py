"""A node that takes work as soon as its raylet runs.

If Ray's two agents choose their own ports, the raylet waits for them to start. It aborts if that
takes 15 seconds, as it can on a network filesystem. So the ports are chosen here.
"""

import socket
import sys
import time
from collections.abc import Callable
from typing import Any

from ray._private import services
from ray._private.node import Node

from .ports import reserve

_LISTEN_PORT = "dashboard_agent_listen_port"
_AGENT_PORTS = (_LISTEN_PORT, "metrics_agent_port", "metrics_export_port", "runtime_env_agent_port")
_TIMEOUT = 10


class QuickNode(Node):  # type: ignore[misc]
    def __init__(self, parameters: Any, **options: Any) -> None:
        self._reservations: list[socket.socket] = []
        for name in _AGENT_PORTS if sys.platform == "linux" else ():
            if not getattr(parameters, name):
                self._reservations.append(reservation := reserve(""))
                setattr(parameters, name, reservation.getsockname()[1])
        super().__init__(parameters, **options)

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        original, port = services.start_ray_process, getattr(self._ray_params, _LISTEN_PORT)

        def start(command: list[str], *others: Any, **named: Any) -> Any:
            # Ray tells only the agent this port. `--undefok` suits a raylet that lacks the flag.
            flags = [f"--{_LISTEN_PORT}={port}", f"--undefok={_LISTEN_PORT}"]
            return original([*command, *flags], *others, **named)

        services.start_ray_process = start
        try:
            super().start_raylet(*arguments, **options)
        finally:
            services.start_ray_process = original
        # Ray's own wait, which follows and reports a failure, looks only once a second.
        self._wait_until(self._is_registered)

    def wait_for_agent(self) -> None:
        self._wait_until(self._has_agent)

    def _is_registered(self) -> bool:
        return any(id_.hex() == self._node_id for id_ in self.get_gcs_client().get_all_node_info())

    def _has_agent(self) -> bool:
        with socket.socket() as probe:
            return not probe.connect_ex((self.node_ip_address, self.dashboard_agent_listen_port))

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIMEOUT
        while not (condition() or self.dead_processes()) and time.monotonic() < deadline:
            time.sleep(0.02)
