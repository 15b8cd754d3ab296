"""Make a RayCluster expire unless its server keeps it alive.

KubeRay has no expiry, so a Job without pods owns the RayCluster. When the Job's deadline passes,
Kubernetes fails and deletes the Job, and collects the RayCluster as garbage. The server keeps
moving that deadline.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

from ...records.errors import RayLabError, ignoring
from ...records.units import format_duration
from . import kueue, ownership, pods
from .api import Kubernetes, Resource

_ENDS_AT = "raylab.io/ends-at"
_GRACE = 10
"""Seconds by which the Job outlasts the time limit, so that a live server stops the cluster."""
_LONGEST_INTERVAL = 60
_RENEWALS_PER_TERM = 10


class Lease:
    def __init__(
        self, kubernetes: Kubernetes, cluster: Resource, seconds: int, time_limit: int | None
    ) -> None:
        """`cluster` is a RayCluster that exists, or the manifest of one that is about to."""
        self._kubernetes, self._cluster, self._seconds = kubernetes, cluster, seconds
        self._time_limit, self._name = time_limit, cluster["metadata"]["name"]
        self._path = f"jobs/{self._name}"
        self._renewing: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()
        self._failure: RayLabError | None = None
        self._expires_at: float | None = None
        self.ends_at = self._recorded_end()
        """When the time limit passes, once its clock has started."""

    @property
    def has_run_out(self) -> bool:
        return self._expires_at is not None and time.time() >= self._expires_at

    @property
    def outlook(self) -> str:
        """What becomes of the RayCluster if nothing renews the lease."""
        if self._expires_at is None:
            return "It has no expiry at present."
        left = format_duration(max(0, self._expires_at - time.time()))
        return f"Kubernetes deletes it in {left}."

    @property
    def problem(self) -> RayLabError | None:
        if not (failure := self._failure):
            return None
        message = f"The RayCluster's lease can't be renewed. {self.outlook} {failure.message}"
        return RayLabError("cluster_degraded", message, failure.hint)

    async def check(self) -> None:
        """Raise if Kubernetes would refuse the Job, or would never start its clock."""
        job = await self._kubernetes.create("jobs", self._manifest(), is_dry_run=True)
        queues = (kueue.queue_of(one["metadata"]) for one in (job, self._cluster))
        if job["spec"].get("suspend") and not any(queues):
            raise RayLabError(
                "profile_unavailable",
                "Jobs that name no queue are suspended here, so the RayCluster could not expire.",
                f'Name a queue in the profile, with "labels": {{"{kueue.QUEUE}": "QUEUE"}}.',
            )

    async def acquire(self, on_progress: Callable[[str], None]) -> Resource:
        """Create the Job, and return the reference to it that the RayCluster needs."""
        job = await self._kubernetes.create("jobs", self._manifest())
        while (job := await self._extend(job))["spec"].get("suspend"):
            on_progress(f"Waiting for Kueue to admit the Job {self._name}")
            await asyncio.sleep(min(1, self._interval))
        return _reference(job)

    def keep_renewing(self) -> None:
        async def run() -> None:
            while True:
                await self.renew()
                await asyncio.sleep(self._interval)

        self._renewing = asyncio.create_task(run())

    async def renew(self) -> None:
        """A failure shows in `problem` until a later renewal succeeds."""
        async with self._lock:
            try:
                await self._renew()
                self._failure = None
            except RayLabError as error:
                self._failure = error

    async def stop_renewing(self) -> None:
        if self._renewing:
            self._renewing.cancel()
            await asyncio.wait([self._renewing])

    async def delete(self) -> None:
        with suppress(RayLabError):  # The Job has no pod, and deletes itself at its deadline.
            await self._kubernetes.delete(self._path)

    async def _renew(self) -> None:
        path = f"rayclusters/{self._name}"
        metadata = (await self._kubernetes.call("GET", path))["metadata"]
        if self.ends_at and _ENDS_AT not in metadata["annotations"]:
            annotations = {_ENDS_AT: str(self.ends_at)}
            await self._kubernetes.patch(path, {"metadata": {"annotations": annotations}})
        job = None
        with ignoring("not_found"):
            job = await self._kubernetes.patch(self._path, {})  # This reads it without `get`.
        job = job or await self._kubernetes.create("jobs", self._manifest())
        owners = metadata.get("ownerReferences", [])
        if _reference(job) not in owners:
            owners = [*(one for one in owners if one["name"] != self._name), _reference(job)]
            await self._kubernetes.patch(path, {"metadata": {"ownerReferences": owners}})
        if (await self._extend(job))["spec"].get("suspend"):
            message = f"The Job {self._name} is suspended."
            raise RayLabError("conflict", message, "Have its queue admit it.")

    async def _extend(self, job: Resource) -> Resource:
        """A Job's deadline counts from its start, which comes again after each suspension."""
        started = job.get("status", {}).get("startTime")
        term, now = self._term, time.time()
        age = max(0, self._kubernetes.age(started)) + 1 if started else 0
        patch: Resource = {"spec": {"activeDeadlineSeconds": math.ceil(age + term)}}
        if job["spec"].get("suspend") and (queue := kueue.queue_of(self._cluster["metadata"])):
            patch["metadata"] = {"labels": {kueue.QUEUE: queue}}
        job = await self._kubernetes.patch(self._path, patch)
        self._expires_at = None if job["spec"].get("suspend") else now + term
        return job

    @property
    def _term(self) -> float:
        """The seconds for which the cluster may outlive a server that ends now."""
        left = self.ends_at - time.time() if self.ends_at else self._time_limit or math.inf
        return min(self._seconds, max(0, left) + _GRACE)

    @property
    def _interval(self) -> float:
        return min(_LONGEST_INTERVAL, self._term / _RENEWALS_PER_TERM)

    def _recorded_end(self) -> float | None:
        """Without a record, the time began when KubeRay first saw all the pods ready."""
        if recorded := self._cluster["metadata"]["annotations"].get(_ENDS_AT):
            return float(recorded)
        ready = pods.condition(self._cluster, "RayClusterProvisioned")
        if self._time_limit and ready.get("status") == "True":
            age = self._kubernetes.age(ready["lastTransitionTime"])
            return time.time() - age + self._time_limit
        return None

    def _manifest(self) -> Resource:
        """Its template is never used. It copies what a namespace's policies check in the head."""
        head = self._cluster["spec"]["headGroupSpec"]["template"]["spec"]
        container = _pick(head["containers"][0], "name", "image", "securityContext")
        container["resources"] = _pick(head["containers"][0]["resources"], "requests", "limits")
        pod = {
            **_pick(head, "securityContext"),
            "restartPolicy": "Never",
            "containers": [container],
        }
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self._name, "labels": ownership.MANAGED},
            "spec": {
                "parallelism": 0,
                "completions": 1,
                "activeDeadlineSeconds": math.ceil(self._term),
                "ttlSecondsAfterFinished": 0,
                "template": {"spec": pod},
            },
        }


def _reference(job: Resource) -> Resource:
    """It is not marked as the controller, or Kueue would take the RayCluster for the Job's part."""
    return {"apiVersion": "batch/v1", "kind": "Job", **_pick(job["metadata"], "name", "uid")}


def _pick(source: Resource, *keys: str) -> Resource:
    return {key: source[key] for key in keys if key in source}
