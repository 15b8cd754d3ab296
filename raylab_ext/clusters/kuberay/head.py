"""Wait for a RayCluster's head, and connect to it as to an existing cluster."""

import base64
import time
from contextlib import AsyncExitStack
from dataclasses import replace

from ...profiles.plan import Settings
from ...profiles.policy import Policy
from ...records.address import CLIENT_PORT, DASHBOARD_PORT
from ...records.errors import RayLabError
from ...records.versions import Versions, check_versions
from ..existing import ExistingProvider
from ..provider import ClusterCallbacks, ClusterRequest
from . import pods, reasons
from .api import Kubernetes
from .ray_cluster import Reading
from .workers import FALSE_STARTS

_CONNECT_TIMEOUT = 120


class _Connection(ExistingProvider):
    is_owned = True  # Its errors then advise a restart, and not a word with the cluster's operator.


class Head:
    def __init__(
        self,
        kubernetes: Kubernetes,
        name: str,
        request: ClusterRequest,
        profile: str,
        versions: Versions | None,
    ) -> None:
        """`name` is the RayCluster's. Its head must have the `versions`, if there are any."""
        self.connection: ExistingProvider | None = None
        self._kubernetes, self._name, self._versions = kubernetes, name, versions
        self._request, self._profile = request, profile
        self._acquired = AsyncExitStack()
        self._forwarded: list[int] = []
        self._pod_names: set[str] = set()
        self._ready_at: float | None = None

    async def follow(self, reading: Reading) -> None:
        """Connect once the head is ready, and raise `cluster_failed` if it never will be."""
        if self.connection:
            return
        if reading.is_suspended:
            self._pod_names, self._ready_at = set(), None
        if not (pod := reading.head):
            return
        self._pod_names.add(pods.name_of(pod))
        failure = reasons.why_failed(pod)
        if not failure and len(self._pod_names) > FALSE_STARTS:
            failure = reasons.keeps_being_replaced(reading.cluster, FALSE_STARTS)
        if failure:
            message = f"The head could not start. {failure.cause}"
            raise RayLabError("cluster_failed", message, failure.hint)
        if pods.is_ready(pod):
            self._ready_at = self._ready_at or time.monotonic()
            try:
                await self._connect()
            except RayLabError as error:
                is_late = time.monotonic() > self._ready_at + _CONNECT_TIMEOUT
                if is_late or error.code in ("version_mismatch", "forbidden"):
                    raise RayLabError("cluster_failed", error.message, error.hint) from None

    async def close(self) -> None:
        await self._acquired.aclose()

    async def _connect(self) -> None:
        secret = await self._kubernetes.call("GET", f"secrets/{self._name}")
        environ = {"TOKEN": base64.b64decode(secret["data"]["auth_token"]).decode()}
        host, ports = await self._endpoints()
        config = {
            "address": f"ray://{host}:{ports[0]}",
            "dashboard_url": f"http://{host}:{ports[1]}",
            "token_variable": "TOKEN",
        }
        policy, settings = Policy({self._profile: config}), Settings(profile=self._profile)
        connection = _Connection(
            replace(self._request, settings=settings, policy=policy, environ=environ)
        )
        await connection.check()
        try:
            await connection.start(ClusterCallbacks())
            self._check_versions(connection)
        except BaseException:
            await connection.stop()
            raise
        self._acquired.push_async_callback(connection.stop)
        self.connection = connection

    def _check_versions(self, connection: ExistingProvider) -> None:
        if not self._versions:
            return
        found = Versions(connection.facts.ray_version, connection.facts.python_version)
        try:
            check_versions(found, self._versions, is_client=True, is_remote=True)
        except RayLabError as error:
            ray, python = self._versions
            error.hint = f"Set the profile's image to one with Ray {ray} on Python {python}."
            raise

    async def _endpoints(self) -> tuple[str, list[int]]:
        """The host and the ports of Ray Client and of the dashboard."""
        ports = [CLIENT_PORT, DASHBOARD_PORT]
        if self._kubernetes.is_inside:
            return f"{self._name}-head-svc.{self._kubernetes.namespace}.svc", ports
        if not self._forwarded:
            labels = {"ray.io/cluster": self._name, "ray.io/node-type": "head"}
            for port in ports:
                forward = self._kubernetes.port_forward(labels, port)
                self._acquired.push_async_callback(forward.stop)
                self._forwarded.append(await forward.start())
        return "127.0.0.1", self._forwarded
