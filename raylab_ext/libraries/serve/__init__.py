"""Ray Serve: a workload for each application, with a part for each deployment."""

from typing import TYPE_CHECKING

from ...failures.causes import Failure
from ...masking import mask
from ...ray_internals.libraries import serve
from ...records.cancel_plan import ActorCall
from ...records.wire import TaskState
from ...records.work import Demand, PartReport, WorkloadReport
from ...waiting.facts import Requester
from ..base import ApplicationLibrary

if TYPE_CHECKING:  # Kernels import this module, and have no use for aiohttp.
    from ...clusters.dashboard import Dashboard, Row

_STATES: dict[str, TaskState] = {
    "RUNNING": "running",
    "DELETING": "cancelled",
    "DEPLOY_FAILED": "failed",
    "UNHEALTHY": "failed",
}


class Serve(ApplicationLibrary):
    kind = "serve"
    module = "ray.serve"
    noun = "Serve application"
    unit = "replicas"
    requester = Requester("each replica", "options")

    def is_controller(self, actor: "Row") -> bool:
        return bool(actor["class_name"] == serve.CONTROLLER_CLASS)

    def manages(self, row: "Row") -> bool:
        is_replicas_group = (row.get("name") or "").startswith(serve.REPLICA_GROUP_PREFIX)
        return is_replicas_group or row.get("ray_namespace") == serve.NAMESPACE

    def application_of(self, row: "Row") -> str | None:
        found = serve.REPLICA_CLASS.match(row.get("class_name", ""))
        return found["application"] if found else None

    async def read_applications(self, dashboard: "Dashboard") -> dict[str, WorkloadReport]:
        return self.applications_in(await dashboard.json("/api/serve/applications/"))

    def deletion(self, name: str) -> ActorCall:
        return serve.deletion(name)

    def applications_in(self, details: "Row") -> dict[str, WorkloadReport]:
        """`details` are those of the Serve instance, from its controller or from the dashboard."""
        return {name: self._application(row) for name, row in details["applications"].items()}

    def _application(self, row: "Row") -> WorkloadReport:
        parts = [_deployment(deployment) for deployment in row["deployments"].values()]
        report = self.report(
            row["name"],
            _STATES.get(row["status"], "waiting"),
            done=sum(part.done or 0 for part in parts),
            total=sum(part.total or 0 for part in parts),
            parts=parts,
            status=row["status"],
            route=row["route_prefix"],
        )
        if report.state == "failed":
            causes = ((part.error, part.traceback) for part in parts if part.error)
            report.error, report.traceback = next(causes, None) or _error(row["message"])
        return report


def _deployment(row: "Row") -> PartReport:
    replicas = [replica for replica in row["replicas"] if replica["state"] != "STOPPING"]
    resources = {name: n for name, n in (row.get("required_resources") or {}).items() if n}
    wanted = row["target_num_replicas"]
    running = sum(replica["state"] == "RUNNING" for replica in replicas)
    part = PartReport(
        name=row["name"],
        state="running" if running or not wanted else "waiting",
        done=running,
        total=wanted,
        demand=Demand(resources=resources),
        actor_ids=[replica["actor_id"] for replica in replicas if replica.get("actor_id")],
    )
    if _STATES.get(row["status"]) == "failed":
        part.state, (part.error, part.traceback) = "failed", _error(row["message"])
    return part


def _error(message: str) -> tuple[str, str]:
    """The line that names a failure, and its traceback, with which Serve's message may end."""
    message = mask(message)
    failure = Failure("TASK_EXECUTION_EXCEPTION", message)
    exception = '\n  File "' in message and failure.exception
    return exception or message.partition("\n")[0], failure.traceback


SERVE = Serve()
