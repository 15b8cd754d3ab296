"""End tasks, actors, placement groups and applications that this driver doesn't own.

Over `ray://` this runs in the cluster, and with no kernel attached its source runs as a job. So it
imports none of RayLab, and takes the fields of `records.cancel_plan.CancelPlan` as plain data.
"""

import json
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import ray
from ray._private.grpc_utils import init_grpc_channel
from ray.core.generated import (
    core_worker_pb2,
    core_worker_pb2_grpc,
    gcs_pb2,
    gcs_service_pb2,
    gcs_service_pb2_grpc,
)

_OPTIONS = [("grpc.enable_http_proxy", 0)]
_TIMEOUT = 3
_WORKERS_AT_ONCE = 16
_FIRST_RETURN = (1).to_bytes(4, "little")  # A ref's id is its task's id, followed by this index.


def carry_out(plan: Mapping[str, Any]) -> None:
    core = ray._private.worker.global_worker.core_worker
    _cancel(plan["parents"], plan["tasks"])
    for actor_id in plan["actors"]:
        _kill(actor_id)
    for group_id in plan["placement_groups"]:
        core.remove_placement_group(ray.PlacementGroupID.from_hex(group_id))
    for call in plan["calls"]:
        method = getattr(ray.get_actor(call["name"], call["namespace"]), call["method"])
        ray.get(method.remote(*call["arguments"]), timeout=30)


def _kill(actor_id: str) -> None:
    """The core worker kills only actors that it has a handle to, so the GCS is asked directly."""
    request = gcs_service_pb2.KillActorViaGcsRequest(
        actor_id=bytes.fromhex(actor_id), force_kill=True, no_restart=True
    )
    with init_grpc_channel(ray.get_runtime_context().gcs_address, _OPTIONS) as channel:
        stub = gcs_service_pb2_grpc.ActorInfoGcsServiceStub(channel)
        stub.KillActorViaGcs(request, timeout=10 * _TIMEOUT)


def _cancel(parents: list[dict[str, Any]], tasks: list[dict[str, Any]]) -> None:
    """Ask each task's owner to cancel it, as `ray.cancel` does for a borrowed ref.

    An owner forgets a ref that its code has dropped, but still finds the task by its parent. That
    also fails the creation of the parent's actors, and the owner crashes if one then starts.
    """
    if parents:
        creators = _workers_creating_actors()
        parents = [parent for parent in parents if _worker_of(parent) not in creators]
    by_owner: dict[tuple[str | None, str | None, str], list[tuple[bool, dict[str, Any]]]] = {}
    for is_parent, cancels in ((True, parents), (False, tasks)):
        for cancel in cancels:
            owner = cancel["worker_id"], cancel["actor_id"], cancel["task_id"][-8:]
            by_owner.setdefault(owner, []).append((is_parent, cancel))
    addresses = [_address(*owner) for owner in by_owner]
    with ThreadPoolExecutor(_WORKERS_AT_ONCE) as pool:
        list(pool.map(_ask_owner, addresses, by_owner.values()))


def _worker_of(cancel: dict[str, Any]) -> str:
    """A driver's id as a worker is made from its job's id, with which its tasks' ids end."""
    return str(cancel["worker_id"] or cancel["task_id"][-8:] + "f" * 48)


def _workers_creating_actors() -> set[str]:
    tables = ray._private.state.state._connect_and_get_accessor()
    return {
        gcs_pb2.ActorTableData.FromString(stored).owner_address.worker_id.hex()
        for state in ("DEPENDENCIES_UNREADY", "PENDING_CREATION")
        for stored in tables.get_actor_table(None, state)
    }


def _ask_owner(address: str | None, cancels: list[tuple[bool, dict[str, Any]]]) -> None:
    if not address:
        return
    # Ray 2.52 has the same call under another name.
    has_new_name = hasattr(core_worker_pb2, "RequestOwnerToCancelTaskRequest")
    by_ref = "RequestOwnerToCancelTask" if has_new_name else "CancelRemoteTask"
    with init_grpc_channel(address, _OPTIONS) as channel:
        stub = core_worker_pb2_grpc.CoreWorkerServiceStub(channel)
        for is_parent, cancel in cancels:
            task_id = bytes.fromhex(cancel["task_id"])
            method = "CancelTask" if is_parent else by_ref
            request = getattr(core_worker_pb2, f"{method}Request")(
                force_kill=cancel["force"], recursive=True
            )
            if is_parent:
                request.intended_task_id = task_id
            else:
                request.remote_object_id = task_id + _FIRST_RETURN
            try:
                getattr(stub, method)(request, timeout=_TIMEOUT)
            except grpc.RpcError as error:
                if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                    return  # The owner has ended, and its tasks with it, or it is frozen.


def _address(worker_id: str | None, actor_id: str | None, job_id: str) -> str | None:
    tables = ray._private.state.state._connect_and_get_accessor()
    if worker_id:
        stored = tables.get_worker_info(ray.WorkerID.from_hex(worker_id))
        worker = gcs_pb2.WorkerTableData.FromString(stored or b"")
        found = worker.worker_address if worker.is_alive else None
    elif actor_id:
        stored = tables.get_actor_info(ray.ActorID.from_hex(actor_id))
        actor = gcs_pb2.ActorTableData.FromString(stored or b"")
        found = actor.address if actor.state != actor.DEAD and actor.address.port else None
    else:
        jobs = map(
            gcs_pb2.JobTableData.FromString,
            tables.get_job_table(
                skip_submission_job_info_field=True, skip_is_running_tasks_field=True
            ),
        )
        found = next((j.driver_address for j in jobs if j.job_id.hex() == job_id), None)
    if not found:
        return None
    host = f"[{found.ip_address}]" if ":" in found.ip_address else found.ip_address
    return f"{host}:{found.port}"


if __name__ == "__main__":
    ray.init(log_to_driver=False)
    carry_out(json.loads(sys.argv[1]))
else:
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
