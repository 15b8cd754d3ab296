"""Ray's processes for a local cluster, started without `ray start`."""

import os
import site
import socket
import sys
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import ray
from ray._private import accelerators, ray_constants
from ray._private.parameter import RayParams
from ray._private.resource_isolation_config import ResourceIsolationConfig
from ray._private.state import GlobalState

from ..profiles.plan import NodePlan, Plan
from ..records.work import ACCELERATOR_LABEL, GPU_MEMORY_LABEL, POSITION_LABEL, Node
from ..workers import launcher, ports
from ..workers.quick_node import QuickNode
from . import autoscaling, prints
from .cluster_state import read_nodes, read_placement_groups
from .patches import Patches
from .slots import UNIT_LABEL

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


class _LateDashboardNode(QuickNode):
    """Ray starts its monitor and its dashboard before the raylet. Work needn't wait for them."""

    def start_monitor(self) -> None:
        pass

    def start_log_monitor(self) -> None:
        with Patches() as patches:
            prints.keep_line_endings(patches)
            super().start_log_monitor()

    def start_api_server(self, **options: object) -> None:
        """Only publish where the dashboard will be. A driver reads that once, as it connects."""
        self._dashboard_options = options
        address = f"{_LOOPBACK}:{self._ray_params.dashboard_port}"
        self.get_gcs_client().internal_kv_put(
            b"webui:url", address.encode(), True, ray_constants.KV_NAMESPACE_DASHBOARD
        )

    def _get_system_processes_for_resource_isolation(self) -> str:
        """Add this process, so that the dashboard and the monitor start in the system's cgroup."""
        return f"{super()._get_system_processes_for_resource_isolation()},{os.getpid()}"

    def dead_processes(self) -> list[tuple[str, Any]]:
        """Go through a copy, since another thread adds the dashboard and the monitor."""
        started = self.all_processes.copy()
        processes = [(kind, info.process) for kind, infos in started.items() for info in infos]
        return [(kind, process) for kind, process in processes if process.poll() is not None]

    def start_dashboard(self) -> str:
        super().start_api_server(**self._dashboard_options)
        return f"http://{self.webui_url}"

    def start_late_monitor(self) -> None:
        """The monitor writes what `ray status` shows."""
        super().start_monitor()


class EndedProcess(NamedTuple):
    name: str
    log_name: str


class LocalNodes:
    def __init__(self, plan: Plan, directory: Path) -> None:
        self._plan = plan
        self._directory = directory
        self._nodes: list[Any] = []
        self._state = GlobalState()
        self._reservation = _reserve_dashboard_port(plan.overrides.dashboard_port or 0)
        self._dashboard_port = self._reservation.getsockname()[1]

    @property
    def address(self) -> str:
        return str(self._nodes[0].gcs_address)

    def start_next(self) -> None:
        """Start the plan's next node. The first is the head."""
        position = len(self._nodes)
        node = self._plan.nodes[position]
        parameters = self._parameters(node, position)
        with Patches() as patches:
            patches.set_environ(_raylet_variables(node))
            if not node.detect_others:
                # Ray names every GPU after the machine's first card, even a hidden one.
                manager = accelerators.get_accelerator_manager_for_resource("GPU")
                patches.set(manager, "get_current_node_accelerator_type", lambda: node.gpu_type)
            options = {"shutdown_at_exit": False, "spawn_reaper": False}
            if position:
                started = QuickNode(parameters, **options)
            else:
                # Without `ray_init_cluster`, Ray would send a report that usage stats are off.
                started = _LateDashboardNode(
                    parameters, head=True, ray_init_cluster=True, **options
                )
            self._nodes.append(started)
        if not position:
            # A job looks here for its cluster. Without the file it takes any Ray on the machine.
            ray._private.utils.write_ray_address(self.address, str(self._directory))
            self._state._initialize_global_state(
                ray._raylet.GcsClientOptions.create(
                    self.address,
                    self._nodes[0].cluster_id.hex(),
                    allow_cluster_id_nil=False,
                    fetch_cluster_id_if_nil=False,
                )
            )

    def start_dashboard(self) -> str:
        # The dashboard runs jobs through this agent. Waiting also leaves CPU for the first task.
        self._nodes[0].wait_for_agent()
        # Even with usage reporting off, the dashboard calls the clouds' metadata addresses to
        # learn where it runs, unless its home directory holds a cluster configuration.
        home = self._directory / "dashboard-home"
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        variables = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
        if sys.platform != "linux":
            self._reservation.close()  # Only Linux lets the dashboard bind a port that is reserved.
        with self._reservation, Patches() as patches:
            # The dashboard also makes sockets in TMPDIR, whose path may be too long for them.
            patches.set_environ({**variables, "TMPDIR": str(self._directory)})
            return str(self._nodes[0].start_dashboard())

    def start_monitor(self) -> None:
        self._nodes[0].start_late_monitor()

    def ended_process(self) -> EndedProcess | None:
        """A process that has ended, and that the cluster can't do without."""
        # Asking also reaps them. While a raylet is a zombie, its workers take it for alive.
        dead = [node.dead_processes() for node in self._nodes]
        for kind, _ in dead[0]:
            if kind in _ESSENTIAL:
                return EndedProcess(_ESSENTIAL[kind], kind)
        return None

    def processes(self) -> dict[str, int]:
        pids = {}
        for number, node in enumerate(self._nodes, 1):
            of_node = f" of node {number}" if len(self._nodes) > 1 else ""
            names = {"gcs_server": "GCS", "raylet": f"raylet{of_node}", "dashboard": "dashboard"}
            for kind in names.keys() & node.all_processes.keys():
                pids[names[kind]] = node.all_processes[kind][0].process.pid
        return pids

    def read(self) -> list[Node]:
        return read_nodes(self._state)

    def read_placement_groups(self) -> list[dict[str, Any]]:
        return read_placement_groups(self._state)

    def _parameters(self, node: NodePlan, position: int) -> Any:
        plan, overrides = self._plan, self._plan.overrides
        labels = {**node.labels, POSITION_LABEL: str(position)}
        labels.update({UNIT_LABEL + name: "true" for name in ("CPU", *node.unit_resources)})
        if node.devices and all(sizes := [device.memory or 0 for device in node.devices]):
            labels.setdefault(GPU_MEMORY_LABEL, f"{min(sizes) // 2**20}MB")
        if node.gpu_type:
            labels[ACCELERATOR_LABEL] = node.gpu_type
        others = [] if node.detect_others else _other_accelerators()
        name = overrides.node_name
        isolation = ResourceIsolationConfig(
            enable_resource_isolation=bool(overrides.enable_resource_isolation),
            cgroup_path=overrides.cgroup_path,
            system_reserved_cpu=overrides.system_reserved_cpu,
            system_reserved_memory=overrides.system_reserved_memory,
        )
        # As in Ray, the memory that is reserved for its own processes is not offered to tasks.
        reserved = (isolation.system_reserved_memory or 0) // len(plan.nodes)
        return RayParams(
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
            setup_worker_path=launcher.START,
            include_dashboard=True,
            include_log_monitor=not position,  # The nodes share one log directory.
            dashboard_host=_LOOPBACK,
            dashboard_agent_listen_port=0,
            resource_isolation_config=isolation,
            **({} if position else self._head_parameters()),
        )

    def _head_parameters(self) -> dict[str, object]:
        overrides, config = self._plan.overrides, self._plan.autoscaling
        # An option is passed only if it is set, since older versions of Ray lack some of them.
        options = {
            "enable_object_reconstruction",
            "metrics_export_port",
            "proxy_server_url",
            "tracing_startup_hook",
        }
        return {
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


def _other_accelerators() -> list[str]:
    return [name for name in accelerators.get_all_accelerator_resource_names() if name != "GPU"]


def _raylet_variables(node: NodePlan) -> dict[str, str | None]:
    others = _other_accelerators()  # These are the setting's default, and must stay in it.
    return {
        "CUDA_VISIBLE_DEVICES": node.visible_devices,
        "RAY_predefined_unit_instance_resources": "GPU,CPU",
        "RAY_custom_unit_instance_resources": ",".join([*others, *node.unit_resources]),
    }
