"""Which of RayLab's features needs which of Ray's private names.

A feature that lacks a name turns off with one message, and `raylab doctor` lists it. `make lint`
fails for a name that this package uses and no feature declares, and for the reverse. The features
of a library are declared in its own modules, under `libraries`.
"""

import importlib
import re
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from .patches import warn_once

FEATURES: "list[Feature]" = []


class Feature:
    """Something that RayLab does, and the private names without which it can't.

    Args:
        purpose: The words that complete "RayLab can't".
        needs: Each is a module, a colon, and names in that module, such as
            `ray.actor: ActorHandle._actor_id ._actor_method_call`. A name that begins with a dot
            is of the class before it. Either name will do in `old|new`.
    """

    def __init__(self, purpose: str, *needs: str) -> None:
        self._purpose = purpose
        self.names: list[tuple[str, str]] = []
        for module, _, names in (need.partition(":") for need in needs):
            for name in names.split():
                owner = self.names[-1][1].partition(".")[0] if name.startswith(".") else ""
                self.names.append((module, owner + name))
        FEATURES.append(self)

    def __str__(self) -> str:
        return self._purpose

    @cached_property
    def _lack(self) -> str | None:
        missing = [f"{module}.{name}" for module, name in self.names if _lacks(module, name)]
        version = sys.modules["ray"].__version__
        return f"Ray {version} lacks {', '.join(missing)}" if missing else None

    @property
    def problem(self) -> str | None:
        """A sentence that names what this Ray lacks for the feature, or None if it has all."""
        return self._lack and f"RayLab can't {self}, since {self._lack}."

    def is_available(self) -> bool:
        """Whether Ray has all the names. If not, the first call warns."""
        if self._lack:
            warn_once(self, self._lack)
        return not self._lack


def _lacks(module: str, names: str) -> bool:
    try:
        imported = importlib.import_module(module)
    except ImportError as error:
        # A library that lacks one of its own dependencies is not in use, so nothing is lost.
        return (error.name or "").startswith("ray.")
    return not any(_has(imported, name) for name in names.split("|"))


def _has(owner: Any, dotted_name: str) -> bool:
    name, _, rest = dotted_name.partition(".")
    if hasattr(owner, name):
        return not rest or _has(getattr(owner, name), rest)
    # A class doesn't show the attributes of its instances, but its source assigns them.
    assignment = re.compile(rf"(\.|^    ){name}(: | = )", re.MULTILINE)
    return isinstance(owner, type) and any(assignment.search(_source(c)) for c in owner.__mro__)


def _source(cls: type) -> str:
    file = getattr(sys.modules.get(cls.__module__), "__file__", "")
    return Path(file).read_text(encoding="utf-8") if file.endswith(".py") else ""


_CORE_WORKER = "ray._private.worker: global_worker Worker.core_worker"
_CONFIG = "ray._raylet: Config.initialize"
_TOKEN = "ray._raylet: AuthenticationTokenLoader.instance AuthenticationTokenLoader.reset_cache"
_STORE = (
    "ray._private.worker: global_worker Worker.gcs_client .current_job_id",
    "ray._raylet: InnerGcsClient.internal_kv_put .internal_kv_get .internal_kv_keys",
    "ray._raylet: InnerGcsClient.internal_kv_exists .internal_kv_del .internal_kv_multi_get",
)
_SUBMISSIONS = (
    "ray.remote_function: RemoteFunction._remote ._function_name",
    "ray.actor: ActorClass._remote ActorHandle._actor_method_call ._actor_id",
    "ray.actor: ActorHandle._ray_actor_creation_function_descriptor",
)

# Starting a cluster

LAUNCHER = Feature(
    "start workers warm, or in their notebook's directory and Python",
    "ray._private.parameter: RayParams RayParams.setup_worker_path",
    "ray._private.node: Node._ray_params ._node_id .all_processes .get_gcs_client .start_raylet",
    "ray._private.node: Node.start_api_server .start_monitor .start_log_monitor",
    "ray._private.node: Node.dashboard_agent_listen_port .gcs_address .node_ip_address",
    "ray._private.services: start_ray_process",
    "ray._private.ray_constants: KV_NAMESPACE_DASHBOARD",
)
RESOURCE_ISOLATION = Feature(
    "start a cluster with resource isolation",
    "ray._private.resource_isolation_config: ResourceIsolationConfig.system_reserved_memory",
    "ray._private.node: Node._get_system_processes_for_resource_isolation",
)
ADDRESS_FILE = Feature("tell jobs where their cluster is", "ray._private.utils: write_ray_address")
ACCELERATORS = Feature(
    "keep Ray from detecting accelerators that the profile leaves out",
    "ray._private.accelerators: get_all_accelerator_resource_names",
    "ray._private.accelerators: get_accelerator_manager_for_resource",
    "ray._private.accelerators: AcceleratorManager.get_current_node_accelerator_type",
)
CLUSTER_TABLES = Feature(
    "read what each node has free",
    "ray._private.state: state GlobalState._initialize_global_state .node_table",
    "ray._private.state: GlobalState.available_resources_per_node .get_cluster_config",
    "ray._private.state: GlobalState._connect_and_get_accessor",
    "ray._raylet: GcsClientOptions.create GlobalStateAccessor.get_placement_group_table",
    "ray.core.generated.gcs_pb2: PlacementGroupTableData",
)
WARM_WORKERS = Feature(
    "keep warm workers",
    "ray._private.workers.default_worker: __name__",
    "ray._private.utils: get_visible_accelerator_ids",
    "ray._private.worker: global_worker Worker.original_visible_accelerator_ids",
    _CONFIG,
    _TOKEN,
)

# Attaching and leaving

SERVED_INIT = Feature(
    "serve a plain ray.init()",
    "ray._private.services: find_bootstrap_address",
    "ray._private.client_mode_hook: is_client_mode_enabled_by_default",
)
RELOAD_SETTINGS = Feature("apply a cluster's settings once Ray has been imported", _CONFIG)
RELOAD_TOKEN = Feature("give a kernel the token of a second cluster", _TOKEN)
LOOPBACK = Feature(
    "be sure that a kernel listens on loopback only",
    "ray._private.ray_constants: ENABLE_RAY_CLUSTER RAY_ENABLE_UV_RUN_RUNTIME_ENV",
)
JOB_NAME = Feature("name a job after its notebook", "ray._private.utils: get_entrypoint_name")
DASHBOARD_LINK = Feature(
    "correct the dashboard link in Ray's own output",
    "ray._private.worker: BaseContext._context_table_template",
)
IMPORTED_SHUTDOWN = Feature(
    "notice a shutdown that is not written as ray.shutdown()",
    "ray._private.worker: disconnect _global_node",
    "ray._private.node: Node.kill_all_processes",
)
FORCED_SHUTDOWN = Feature(
    "end a kernel's calls to Ray safely when its cluster stops",
    _CORE_WORKER,
    "ray._private.worker: _connect_or_shutdown_lock Worker.gcs_client",
    "ray._private.auto_init_hook: auto_init_ray",
    "ray._private.profiling: profile",
    "ray: ObjectRefGenerator._next_async",
    "ray.experimental.internal_kv: global_gcs_client",
)
CLIENT_CONNECTION = Feature(
    "follow a ray:// connection",
    "ray.util.client: _ClientContext.client_worker",
    "ray.util.client.worker: Worker._server_init ._in_shutdown ._client_id .get .wait .put",
    "ray.util.client.worker: Worker.call_remote .register_callback .close",
    "ray.util.client.dataclient: DataClient._check_shutdown ._in_shutdown ._last_exception",
    "ray.util.client.dataclient: DataClient.data_thread",
)
CLIENT_PROBE = Feature(
    "tell a client server's address from a GCS's",
    "ray.core.generated.ray_client_pb2: ClusterInfoRequest ClusterInfoType",
    "ray.core.generated.ray_client_pb2_grpc: RayletDriverStub",
)
SETUP_HOOK = Feature("give secret variables and its probe to another cluster's workers", *_STORE)

# Following work

FOLLOW_TASKS = Feature(
    "follow tasks",
    _CORE_WORKER,
    *_SUBMISSIONS,
    "ray._raylet: CoreWorker.wait .get_local_object_locations .get_objects",
    "ray._private.state: state GlobalState.placement_group_table",
    "ray.core.generated.common_pb2: ErrorType RayException RayErrorInfo",
)
CLIENT_TASKS = Feature(
    "follow tasks over ray://",
    "ray.util.client.common: ClientRemoteFunc.remote ._func ._name",
    "ray.util.client.common: ClientRemoteMethod._actor_handle ._method_name",
    "ray.util.client.common: OptionWrapper._remote_stub ._options ClientActorClass",
    "ray.util.client.common: ActorOptionWrapper ClientObjectRef._on_completed",
)
CANCEL = Feature(
    "cancel tasks, or end actors and placement groups",
    _CORE_WORKER,
    "ray._private.worker: Worker.deserialize_objects",
    "ray._raylet: CoreWorker.cancel_task .kill_actor .remove_placement_group .get_actor_handle",
    "ray._raylet: ObjectRef._on_completed",
)
CANCEL_OTHERS = Feature(
    "cancel nested tasks, or those of jobs",
    "ray._private.grpc_utils: init_grpc_channel",
    "ray.core.generated.core_worker_pb2: RequestOwnerToCancelTaskRequest|CancelRemoteTaskRequest",
    "ray.core.generated.core_worker_pb2_grpc: CoreWorkerServiceStub",
    "ray.core.generated.gcs_service_pb2: KillActorViaGcsRequest",
    "ray.core.generated.gcs_service_pb2_grpc: ActorInfoGcsServiceStub",
)
PRINTS = Feature(
    "put what tasks print under their own cell", "ray._private.worker: print_worker_logs"
)
SIMILAR_LINES = Feature(
    "show each of tasks' similar lines", "ray._private.ray_logging: LogDeduplicator.deduplicate"
)
FRESH_CODE = Feature(
    "keep tasks on fresh code",
    _CORE_WORKER,
    "ray._private.worker: Worker.runtime_env .actor_id .main_loop",
    "ray._private.utils: set_visible_accelerator_ids",
    *_SUBMISSIONS,
    "ray.remote_function: RemoteFunction._function",
    "ray.actor: ActorClass.__ray_metadata__",
    "ray._raylet: CoreWorker.get_job_config .get_current_task_name .get_all_reference_counts",
    "ray._raylet: CoreWorker.drain_and_exit_worker",
)
CARRIED_VARIABLES = Feature(
    "give a changed variable to the existing workers",
    "ray.remote_function: RemoteFunction._function_descriptor",
    "ray._raylet: PythonFunctionDescriptor.function_hash",
    "ray._private.function_manager: FunctionExecutionInfo.max_calls",
    "ray._private.function_manager: FunctionActorManager.export .get_execution_info",
    "ray._private.function_manager: FunctionActorManager.get_task_counter .increase_task_counter",
)
OBJECTS = Feature(
    "list the object store by variable",
    _CORE_WORKER,
    "ray._raylet: CoreWorker.get_local_object_locations SubBuffer",
    "ray.actor: ActorHandle._actor_id",
    "ray.util.client.common: ClientActorHandle._actor_id",
)

# In workers

WORKER_TASKS = Feature(
    "follow tasks in workers",
    _CORE_WORKER,
    *_STORE,
    "ray._private.worker: _changeproctitle Worker.actor_id",
    "ray._private.utils: set_visible_accelerator_ids",
    "ray._raylet: async_task_id CoreWorker.get_current_node_id .get_worker_id .get_current_task_id",
    "ray._raylet: CoreWorker.get_current_task_name .get_current_task_function_name .get_task_depth",
    "ray._raylet: CoreWorker.get_current_task_attempt_number .resource_ids",
    "ray._raylet: CoreWorker.current_actor_is_asyncio .get_current_actor_should_exit",
)
WORKER_OUTPUT = Feature("tell which task printed a line", "ray._private.utils: Unbuffered.write")
CHILDREN = Feature("follow the tasks that other tasks submit", *_SUBMISSIONS)
BREAKPOINTS = Feature("pause tasks at breakpoint()", "ray.util.rpdb: set_trace")
REPORTS = Feature(
    "show what tasks report",
    _CORE_WORKER,
    *_STORE,
    "ray._private.worker: Worker.mode .record_task_log_start .record_task_log_end",
    "ray._raylet: CoreWorker.get_current_task_id .get_current_task_name",
)

# Scheduling

BROKER = Feature(
    "schedule with raylab.remote and raylab.distributed",
    _CORE_WORKER,
    "ray._private.worker: Worker.check_connected .current_cluster_and_job .mode",
    "ray._private.auto_init_hook: auto_init_ray",
    "ray._private.state: state GlobalState.actor_table",
    "ray._raylet: CoreWorker.cancel_task .get_local_actor_state ObjectRef._on_completed",
    "ray._raylet: CoreWorker.get_current_task_id",
    "ray.actor: ActorHandle._actor_id",
    "ray.core.generated.gcs_pb2: ActorTableData.DEAD",
)
FINGERPRINTS = Feature(
    "tell when a remote function has changed",
    "ray.remote_function: RemoteFunction._function RemoteFunction._default_options",
    "ray.remote_function: RemoteFunction._last_export_cluster_and_job RemoteFunction._uuid",
    "ray._private.client_mode_hook: RAY_CLIENT_MODE_ATTR",
    "ray._private.worker: global_worker Worker.mode",
    "ray.actor: ActorClass.__ray_metadata__",
)
LOADED_WORKERS = Feature(
    "keep workers loaded for setup",
    "ray._private.worker: Worker.node",
    "ray._private.node: Node.raylet_socket_name",
    "ray._private.state: GlobalState._connect_and_get_accessor GlobalState.node_table",
    "ray._private.state: GlobalState.available_resources_per_node",
    "ray._private.state: GlobalState.total_resources_per_node",
    "ray._raylet: GlobalStateAccessor.get_all_resource_usage CoreWorker.resource_ids",
    "ray.core.generated.gcs_pb2: ResourceUsageBatchData",
    "ray.core.generated.common_pb2: LABEL_OPERATOR_IN PlacementStrategy",
)
ASSIGNED = Feature(
    "tell a task its units with raylab.assigned",
    _CORE_WORKER,
    "ray._raylet: CoreWorker.resource_ids",
)
RANK_DEVICES = Feature(
    "show a rank its node's GPUs, unless they are NVIDIA's",
    "ray._private.accelerators: get_accelerator_manager_for_resource",
    "ray._private.accelerators: AcceleratorManager.set_current_process_visible_accelerator_ids",
)
