"""Ray's processes for a local cluster. This runs in the head process."""

import site
import socket
import sys
from pathlib import Path
from typing import Any

import psutil

from ...hardware import ports
from ...profiles.plan import NodePlan, Plan
from ...ray_internals import cluster_state, features
from ...ray_internals.nodes import autoscaling, starting
from ...ray_internals.patches import Patches
from ...ray_internals.worker.slots import UNIT_LABEL
from ...records.work import ACCELERATOR_LABEL, GPU_MEMORY_LABEL, POSITION_LABEL
from ...workers import launcher

_LOOPBACK = "127.0.0.1"
_LOCAL_ONLY = ("127.", "fe80:")
# The system config reaches drivers too, which an environment variable would not.
_SYSTEM_CONFIG = {
    # Ray reports task events once a second, which the strips would show as lag.
    "task_events_report_interval_ms": 100,
    # The first `runtime_env` may be asked for before its agent has started.
    "agent_manager_retry_interval_ms": 100,
    # A raylet may be ready before its own object store, and would try again only after a second.
    "raylet_client_connect_timeout_milliseconds": 20,
    "raylet_client_num_connect_attempts": 500,
}
_ESSENTIAL = {"gcs_server": "GCS", "raylet": "raylet"}
_ISOLATION_OPTIONS = {
    "enable_resource_isolation",
    "cgroup_path",
    "system_reserved_cpu",
    "system_reserved_memory",
}


class LocalNodes:
    def __init__(self, plan: Plan, directory: Path) -> None:
        self._plan = plan
        self._directory = directory
        self._nodes: list[Any] = []
        self._state: Any = None
        self._reservation = _reserve_dashboard_port(plan.overrides.dashboard_port or 0)
        self._dashboard_port = self._reservation.getsockname()[1]
        self.has_launcher = not features.LAUNCHER.problem
        """If not, `ray start` starts the nodes, and the dashboard and the monitor with the head."""
        self.count = len(plan.nodes) if self.has_launcher else 1
        """`ray start` adds no node to a cluster that listens on loopback only."""
        self.address = ""

    def notes(self, *, is_warm: bool) -> list[str]:
        """What RayLab can't do for this cluster, because Ray lacks a private name."""
        used = [features.LAUNCHER, features.ADDRESS_FILE, features.ACCELERATORS]
        used += [features.WARM_WORKERS] if is_warm and self.has_launcher else []
        notes = [feature.problem for feature in used if feature.problem]
        if self.count < len(self._plan.nodes):
            notes.append(f"Only the first of its {len(self._plan.nodes)} nodes could be started.")
        return notes

    def start_next(self) -> None:
        """Start the plan's next node. The first is the head."""
        position = len(self._nodes)
        node = self._plan.nodes[position]
        if not (self.has_launcher and sys.platform == "linux"):
            self._reservation.close()  # Only Linux lets the dashboard bind a port that is reserved.
        with Patches() as patches:
            patches.set_environ(_raylet_variables(node))
            if not node.detect_others:
                starting.name_gpus(patches, node.gpu_type)
            self._nodes.append(starting.start_node(launcher.START, **self._options(node, position)))
        if not position:
            self.address = self._nodes[0].identity()[1]
            self._state = cluster_state.connect(self.address)

    def start_dashboard(self) -> str:
        url = f"http://{_LOOPBACK}:{self._dashboard_port}"
        if not self.has_launcher:
            return url
        # Even with usage reporting off, the dashboard calls the clouds' metadata addresses to
        # learn where it runs, unless its home directory holds a cluster configuration.
        home = self._directory / "dashboard-home"
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        variables = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
        with self._reservation, Patches() as patches:
            # The dashboard also makes sockets in TMPDIR, whose path may be too long for them.
            patches.set_environ({**variables, "TMPDIR": str(self._directory)})
            self._nodes[0].start_dashboard()
        return url

    def start_monitor(self) -> None:
        if self.has_launcher:
            self._nodes[0].start_late_monitor()

    def ended_process(self) -> tuple[str, str] | None:
        """The name and the log of a process that has ended, and that the cluster needs."""
        # Every node is asked, since workers take a raylet for alive until it has been reaped.
        ended = [node.ended() for node in self._nodes]
        return next(((_ESSENTIAL[kind], kind) for kind in ended[0] if kind in _ESSENTIAL), None)

    def processes(self) -> dict[str, int]:
        pids: dict[str, int] = {}
        for number, node in enumerate(self._nodes, 1):
            of_node = f" of node {number}" if len(self._nodes) > 1 else ""
            names = {"gcs_server": "GCS", "raylet": f"raylet{of_node}", "dashboard": "dashboard"}
            pids |= {names[kind]: pid for kind, pid in node.pids().items() if kind in names}
        return pids

    def read(self) -> list[dict[str, Any]]:
        return [node.model_dump() for node in cluster_state.read_nodes(self._state)]

    def read_placement_groups(self) -> list[dict[str, Any]] | None:
        return cluster_state.read_placement_groups(self._state) if self._state else None

    def _options(self, node: NodePlan, position: int) -> dict[str, Any]:
        plan, overrides = self._plan, self._plan.overrides
        labels = {**node.labels, POSITION_LABEL: str(position)}
        labels.update({UNIT_LABEL + name: "true" for name in ("CPU", *node.unit_resources)})
        if node.devices and all(sizes := [device.memory or 0 for device in node.devices]):
            labels.setdefault(GPU_MEMORY_LABEL, f"{min(sizes) // 2**20}MB")
        if node.gpu_type:
            labels[ACCELERATOR_LABEL] = node.gpu_type
        others = [] if node.detect_others else starting.other_accelerators()
        name = overrides.node_name
        isolation = overrides.model_dump(include=_ISOLATION_OPTIONS, exclude_none=True)
        # As in Ray, the memory that is reserved for its own processes is not offered to tasks.
        reserved = starting.reserved_memory(isolation) // len(plan.nodes)
        return dict(
            gcs_address=self.address if position else None,
            node_ip_address=plan.address or _LOOPBACK,
            node_name=f"{name}-{position + 1}" if name and position else name,
            num_cpus=node.cpus,
            num_gpus=None if node.detect_others else len(node.devices),
            resources={
                **dict.fromkeys(others, 0),
                # Libraries such as vLLM find this machine's address by themselves, and then ask
                # for the resource that a node listening on that address would have.
                **{f"node:{address}": 1 for address in _machine_addresses() if not plan.address},
                **node.resources,
                **node.unit_resources,
            },
            labels=labels,
            memory=overrides.memory or max(0, plan.memory - reserved),
            object_store_memory=plan.object_store_memory,
            plasma_directory=str(self._directory)
            if plan.objects_on_disk
            else overrides.plasma_directory,
            object_spilling_directory=overrides.object_spilling_directory,
            temp_dir=str(self._directory),
            include_log_monitor=not position,  # The nodes share one log directory.
            dashboard_host=_LOOPBACK,
            dashboard_agent_listen_port=0,
            isolation=isolation,
            **({} if position else self._head_options()),
        )

    def _head_options(self) -> dict[str, object]:
        overrides, config = self._plan.overrides, self._plan.autoscaling
        # An option is passed only if it is set, since older versions of Ray lack some of them.
        options = {
            "enable_object_reconstruction",
            "metrics_export_port",
            "proxy_server_url",
            "tracing_startup_hook",
        }
        return {
            "include_dashboard": True,
            "dashboard_port": self._dashboard_port,
            "autoscaling_config": config and autoscaling.write_config(config, self._directory),
            "_system_config": {**_SYSTEM_CONFIG, **(overrides.system_config or {})},
            **overrides.model_dump(include=options, exclude_none=True),
        }


def _reserve_dashboard_port(port: int) -> socket.socket:
    try:
        return ports.reserve(_LOOPBACK, port)
    except OSError as error:
        raise ValueError(f"dashboard_port={port} can't be used: {error.strerror}") from None


def _machine_addresses() -> list[str]:
    """The IPv4 addresses besides loopback, or the IPv6 ones on a machine that has none."""
    entries = [entry for entries in psutil.net_if_addrs().values() for entry in entries]
    outward = [e for e in entries if e.address != "::1" and not e.address.startswith(_LOCAL_ONLY)]
    return [e.address for e in outward if e.family == socket.AF_INET] or [
        e.address for e in outward if e.family == socket.AF_INET6
    ]


def _raylet_variables(node: NodePlan) -> dict[str, str | None]:
    others = starting.other_accelerators()  # These are the setting's default, and must stay in it.
    return {
        "CUDA_VISIBLE_DEVICES": node.visible_devices,
        "RAY_predefined_unit_instance_resources": "GPU,CPU",
        "RAY_custom_unit_instance_resources": ",".join([*others, *node.unit_resources]),
    }
