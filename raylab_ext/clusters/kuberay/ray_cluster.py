"""One RayCluster in Kubernetes: create it, read it, resize it and delete it."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from ...profiles.sizes import parse_time
from ...records.errors import RayLabError, ignoring
from . import kueue, ownership, pods, sizing
from .api import Kubernetes, Resource
from .lease import Lease
from .profile import KubeRayConfig

_DELETE_ATTEMPTS = 3
_PATCH_ATTEMPTS = 8
_OPERATOR_TIMEOUT = 15
_WARNINGS_INTERVAL = 4
_TURN = 20
"""Seconds for which one kind of node may take the last of the room under `max_nodes`."""


@dataclass(frozen=True)
class Reading:
    cluster: Resource
    pods: list[Resource]
    age: float
    warnings: dict[str, Resource]
    """The latest Event of the type Warning, by the uid of what it is about."""
    removed: frozenset[str]
    """The pods that RayLab or the autoscaler has asked the operator to delete."""

    @property
    def head(self) -> Resource | None:
        heads = (pod for pod in self.pods if pods.label(pod, "node-type") == "head")
        return next((pod for pod in heads if not pods.is_terminating(pod)), None)

    @property
    def size(self) -> int:
        return sum(map(sizing.size_of, sizing.groups_of(self.cluster)))

    @property
    def is_suspended(self) -> bool:
        return bool(self.cluster["spec"].get("suspend"))

    @property
    def has_fixed_size(self) -> bool:
        """This reads the RayCluster itself, since Kueue may have given it a default queue."""
        return kueue.fixes_size(self.cluster["metadata"])

    def staying(self, group: Resource) -> list[Resource]:
        """The pods of a group that are not on their way out."""
        alive = (pod for pod in pods.in_group(self.pods, group) if not pods.is_terminating(pod))
        return [pod for pod in alive if pods.name_of(pod) not in self.removed]

    def warning_for(self, resource: Resource) -> Resource | None:
        return self.warnings.get(resource["metadata"]["uid"])


class RayCluster:
    def __init__(
        self, kubernetes: Kubernetes, config: KubeRayConfig, body: Resource, time_limit: int | None
    ) -> None:
        """`body` is the manifest to `create`, or the RayCluster to `adopt`."""
        self.name: str = body["metadata"]["name"]
        self.lease = Lease(kubernetes, body, parse_time(config.expire_after), time_limit)
        self.is_gone = False
        self._removed: set[str] = set()
        self._kubernetes, self._config, self._body = kubernetes, config, body
        self._path = f"rayclusters/{self.name}"
        self._warnings: dict[str, Resource] = {}
        self._warnings_due = 0.0

    @property
    def delete_command(self) -> str:
        return f"kubectl -n {self._kubernetes.namespace} delete raycluster {self.name}"

    async def create(self, on_progress: Callable[[str], None]) -> None:
        """The lease comes first, so that the RayCluster never exists without one."""
        metadata = {
            **self._body["metadata"],
            "ownerReferences": [await self.lease.acquire(on_progress)],
        }
        await self._kubernetes.create("rayclusters", {**self._body, "metadata": metadata})
        self.lease.keep_renewing()

    async def adopt(self) -> None:
        # The version makes this fail if another server has claimed it first.
        version = self._body["metadata"]["resourceVersion"]
        claim = {"annotations": ownership.claim(), "resourceVersion": version}
        await self._kubernetes.patch(self._path, {"metadata": claim})
        self.lease.keep_renewing()

    async def read(self) -> Reading:
        cluster = None
        with ignoring("not_found"):
            cluster = await self._kubernetes.call("GET", self._path)
        if not cluster:
            self.is_gone = True
            raise self._why_gone()
        listed = await self._kubernetes.list("pods", labelSelector=f"ray.io/cluster={self.name}")
        self._removed.update(*map(sizing.named_in, sizing.groups_of(cluster)))
        if not listed or not all(map(pods.is_ready, listed)):
            await self._read_warnings()
        age = self._kubernetes.age(cluster["metadata"]["creationTimestamp"])
        return Reading(cluster, listed, age, self._warnings, frozenset(self._removed))

    async def resize(
        self, sizes: Sequence[int], *, removed: Collection[str], kept: Collection[str]
    ) -> None:
        """Give each group its size. The `removed` pods are deleted, and the `kept` ones are not."""
        for attempt in range(1, _PATCH_ATTEMPTS + 1):
            reading = await self._read_before_resizing(sizes)
            with ignoring("conflict") if attempt < _PATCH_ATTEMPTS else nullcontext():
                # Under Kueue a pod may be replaced, but the size must not change even briefly.
                await self._apply(reading, None if reading.has_fixed_size else sizes, removed, kept)
                break
        self._removed.update(removed)

    async def correct(self, reading: Reading, kept: Collection[str]) -> None:
        """Name the surplus pods that appeared late, and share out the room under `max_nodes`."""
        ready = [pods.name_of(pod) for pod in reading.pods if pods.is_ready(pod)]
        with suppress(RayLabError):  # The next poll tries again.
            await self._apply(reading, None, (), {*kept, *ready})

    async def delete(self) -> None:
        await self.lease.stop_renewing()
        for attempt in range(1, _DELETE_ATTEMPTS + 1):
            try:
                await self._kubernetes.delete(self._path)
                break
            except RayLabError as error:
                if attempt == _DELETE_ATTEMPTS:
                    message = "The RayCluster could not be deleted, and still runs."
                    message += f" {self.lease.outlook} {error.message}"
                    hint = f"Run: {self.delete_command}"
                    raise RayLabError("release_failed", message, hint) from None
                await asyncio.sleep(attempt)
        await self.lease.delete()

    async def _apply(
        self,
        reading: Reading,
        sizes: Sequence[int] | None,
        removed: Collection[str],
        kept: Collection[str],
    ) -> None:
        patch = sizing.patch_for(
            reading.cluster,
            reading.pods,
            sizes,
            removed={*self._removed, *removed},
            kept=kept,
            limit=self._config.limit,
            turn=int(time.time() // _TURN),
        )
        if patch:
            await self._kubernetes.patch(self._path, patch)

    async def _read_before_resizing(self, sizes: Sequence[int]) -> Reading:
        """A pod that the operator is about to create can't be named, so a shrink waits for it."""
        deadline = time.monotonic() + _OPERATOR_TIMEOUT
        while True:
            reading = await self.read()
            lacks_pods = any(
                size < sizing.size_of(group) > len(reading.staying(group))
                for size, group in zip(sizes, sizing.groups_of(reading.cluster), strict=True)
            )
            seen_size = reading.cluster.get("status", {}).get("desiredWorkerReplicas", 0)
            if not lacks_pods or seen_size == reading.size or time.monotonic() > deadline:
                return reading
            await asyncio.sleep(0.2)

    async def _read_warnings(self) -> None:
        if time.monotonic() < self._warnings_due:
            return
        self._warnings_due = time.monotonic() + _WARNINGS_INTERVAL
        try:
            events = await self._kubernetes.list("events", fieldSelector="type=Warning")
        except RayLabError as error:
            if error.code == "forbidden":  # An account need not be allowed to see them.
                self._warnings_due = float("inf")
            return
        events.sort(key=lambda e: e.get("lastTimestamp") or e["metadata"]["creationTimestamp"])
        self._warnings = {event["involvedObject"].get("uid"): event for event in events}

    def _why_gone(self) -> RayLabError:
        if self.lease.has_run_out:
            return RayLabError(
                "cluster_failed",
                f"The RayCluster {self.name} expired, since this server could not renew its lease.",
                "Start it again. The profile's expire_after sets how long a lease lasts.",
            )
        message = f"The RayCluster {self.name} was deleted."
        return RayLabError("cluster_failed", message, "Start it again.")
