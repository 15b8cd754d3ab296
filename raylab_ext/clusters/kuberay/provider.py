"""Create a RayCluster, and use it as an existing cluster is used."""

import asyncio
import base64
import json
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from ...link.messages import ConnectionInfo
from ...model.address import CLIENT_PORT, DASHBOARD_PORT
from ...model.errors import RayLabError
from ...model.plan import Settings
from ...model.policy import Policy
from ...model.profiles import NodeConfig
from ...model.versions import Versions, check_versions
from ...model.work import Node
from ..created.members import Member
from ..created.provider import CreatedProvider
from ..existing import ExistingProvider
from ..provider import ClusterCallbacks, ClusterRequest, Health
from . import manifest, ownership, pods
from .api import RAY, Kubernetes, Resource
from .manifest import KubeRayConfig

_STRICT = {"fieldValidation": "Strict"}
"""Without this, an older KubeRay would drop `authOptions`, and leave the cluster open."""
_PERMISSIONS = {
    "rayclusters": ("create", "get", "list", "patch", "delete"),
    "pods": ("get", "list"),
    "secrets": ("get",),
}
_CONNECT_TIMEOUT = 120
_DELETE_ATTEMPTS = 3


class KubeRayProvider(CreatedProvider[KubeRayConfig]):
    kind, title, config_type = "kuberay", "KubeRay", KubeRayConfig

    def __init__(self, request: ClusterRequest) -> None:
        super().__init__(request)
        self._name = ""
        self._found: Resource | None = None
        self._creation: asyncio.Task[Any] | None = None
        self._connection: ExistingProvider | None = None
        self._head_pod: Resource | None = None
        self._head_ready_at: float | None = None
        self._removed: set[str] = set()
        self._forwarded: list[int] = []

    @classmethod
    async def find_left_behind(cls, request: ClusterRequest) -> Self | None:
        await (provider := cls(request)).check()
        kubernetes = await Kubernetes.connect(provider.config.context, provider.config.namespace)
        selector = ownership.selector(provider.facts.profile, request.environ)
        clusters = await kubernetes.list("rayclusters", selector, RAY)
        if not (found := next(filter(ownership.is_abandoned, clusters), None)):
            return None
        saved = json.loads(found["metadata"]["annotations"][ownership.SETTINGS])
        provider.wanted = [NodeConfig.model_construct(**kind) for kind in saved["nodes"]]
        provider.seconds, provider._found = saved["seconds"], found
        return provider

    @property
    def _kinds(self) -> list[NodeConfig]:
        """The kind of node in each of the RayCluster's groups."""
        return list({repr(kind): kind for kind in self.wanted}.values())

    async def _verify(self) -> None:
        self._kubernetes = await Kubernetes.connect(self.config.context, self.config.namespace)
        if self._found:
            return
        try:
            options = {"params": {**_STRICT, "dryRun": "All"}, "json": self._manifest()}
            await self._kubernetes.call("POST", "rayclusters", RAY, **options)
        except RayLabError as error:
            if error.code == "not_found" and "namespace" not in error.message:
                hint = "Install KubeRay's operator, 1.5.1 or newer."
                raise RayLabError(
                    "profile_unavailable", "Kubernetes has no KubeRay.", hint
                ) from None
            if error.code == "bad_profile":
                error.hint = "Correct the profile. RayLab needs KubeRay 1.5.1 or newer."
            raise
        await self._check_quota()

    async def _check_quota(self) -> None:
        """A quota that the GPUs exceed by themselves can never admit them."""
        gpus, key = sum(kind.gpus for kind in self.wanted), f"requests.{self.config.gpu_resource}"
        quotas: list[Resource] = []
        with suppress(RayLabError):  # An account need not be allowed to see quotas.
            quotas = await self._kubernetes.list("resourcequotas")
        for quota in quotas:
            most = quota["spec"].get("hard", {}).get(key, "")
            if most.isdigit() and int(most) < gpus and not quota["spec"].keys() - {"hard"}:
                message = f"The quota {quota['metadata']['name']} allows {most} GPUs, not {gpus}."
                raise RayLabError("profile_unavailable", message, "Ask for fewer.")

    async def _checks(self) -> AsyncIterator[str]:
        self._kubernetes = kubernetes = await Kubernetes.connect(
            self.config.context, self.config.namespace
        )
        needed = {
            **_PERMISSIONS,
            **({} if kubernetes.is_inside else {"pods/portforward": ("get",)}),
        }
        pairs = [(verb, resource) for resource, verbs in needed.items() for verb in verbs]
        if lacking := [" ".join(pair) for pair in pairs if not await kubernetes.may(*pair)]:
            message = f"In {kubernetes.namespace}, this account may not {', '.join(lacking)}."
            raise RayLabError(
                "forbidden", message, "Give it the Role on the page For platform teams."
            )
        await self._verify()
        yield f"Kubernetes would accept its RayCluster in {kubernetes.namespace}."
        yield "The image's versions are checked as it starts."

    def _manifest(self) -> Resource:
        metadata = ownership.new_metadata(
            self.facts.profile, self.request.environ, self.config.labels
        )
        saved = {"nodes": [kind.model_dump() for kind in self.wanted], "seconds": self.seconds}
        metadata["annotations"][ownership.SETTINGS] = json.dumps(saved)
        groups = [(kind, self.wanted.count(kind)) for kind in self._kinds]
        return manifest.ray_cluster(self.config, metadata, groups, self.versions)

    async def _open(self) -> None:
        cluster = self._found or self._manifest()
        self._name = cluster["metadata"]["name"]
        if self._found:
            # The version makes this fail if another server has claimed it first.
            version = cluster["metadata"]["resourceVersion"]
            patch = {"metadata": {"annotations": ownership.claim(), "resourceVersion": version}}
            await self._patch("merge", patch)
            self.acquired.push_async_callback(self._delete)
            return
        self.acquired.push_async_callback(self._delete)
        creating = self._kubernetes.call("POST", "rayclusters", RAY, params=_STRICT, json=cluster)
        self._creation = asyncio.create_task(creating)
        await asyncio.shield(self._creation)

    async def _add(self, kinds: Sequence[NodeConfig]) -> None:
        if self._connection:  # Until then, the RayCluster has just the nodes that it was made with.
            await self._resize(kinds, [])

    async def _remove(self, members: Sequence[Member]) -> None:
        await self._resize([], [member for member in members if member.state != "lost"])

    async def _resize(self, added: Sequence[NodeConfig], removed: Sequence[Member]) -> None:
        """The pods to remove are named, since KubeRay would otherwise pick any."""
        patch, live = [], self._live
        for number, kind in enumerate(self._kinds):
            gone = [member for member in removed if member.kind == kind]
            if step := added.count(kind) - len(gone):
                count = sum(member.kind == kind for member in live) + step
                names = [member.id for member in gone if member.id]
                path = f"/spec/workerGroupSpecs/{number}"
                patch += [
                    {"op": "add", "path": f"{path}/replicas", "value": count},
                    {
                        "op": "add",
                        "path": f"{path}/scaleStrategy",
                        "value": {"workersToDelete": names},
                    },
                ]
        if patch:
            await self._patch("json", patch)
        self._removed.update(member.id for member in removed)
        self.members += [Member("", "a new pod", kind) for kind in added]

    async def _patch(self, style: str, patch: object) -> None:
        headers = {"Content-Type": f"application/{style}-patch+json"}
        options = {"params": _STRICT, "headers": headers, "content": json.dumps(patch)}
        await self._kubernetes.call("PATCH", f"rayclusters/{self._name}", RAY, **options)

    async def _refresh(self) -> None:
        try:
            cluster = await self._kubernetes.call("GET", f"rayclusters/{self._name}", RAY)
        except RayLabError as error:
            if error.code == "not_found":
                message = f"The RayCluster {self._name} was deleted."
                raise RayLabError("cluster_failed", message, "Start it again.") from None
            raise
        listed = await self._kubernetes.list("pods", f"ray.io/cluster={self._name}")
        alive = [pod for pod in listed if not pod["metadata"].get("deletionTimestamp")]
        self._head_pod = next((p for p in alive if _label(p, "node-type") == "head"), None)
        await self._follow_head()
        self._follow_workers(cluster, alive)

    async def _follow_head(self) -> None:
        head = self._head_pod
        if self._connection or not head:
            return
        if cause := pods.why_failed(head):
            hint = "Check the profile's image, which needs Ray and its dashboard."
            raise RayLabError("cluster_failed", f"The head could not start. {cause}", hint)
        if pods.is_ready(head):
            self._head_ready_at = self._head_ready_at or time.monotonic()
            try:
                await self._connect()
            except RayLabError as error:
                is_late = time.monotonic() > self._head_ready_at + _CONNECT_TIMEOUT
                if is_late or error.code in ("version_mismatch", "forbidden"):
                    raise RayLabError("cluster_failed", error.message, error.hint) from None

    def _follow_workers(self, cluster: Resource, alive: Sequence[Resource]) -> None:
        known = {member.id: member for member in self.members}
        in_ray = {node.host: node.id for node in self.facts.nodes}
        members = []
        for kind, group in zip(self._kinds, cluster["spec"]["workerGroupSpecs"], strict=False):
            leaving = {*self._removed, *group.get("scaleStrategy", {}).get("workersToDelete", ())}
            own = [p for p in alive if _label(p, "group") == group["groupName"]]
            own = [p for p in own if p["metadata"]["name"] not in leaving]
            self._removed |= leaving
            for pod in own:
                name = pod["metadata"]["name"]
                members.append(member := known.pop(name, None) or Member(name, name, kind))
                self._follow_pod(member, pod, in_ray.get(pod.get("status", {}).get("podIP")))
            missing = range(group.get("replicas", 0) - len(own))
            members += [
                Member("", "a new pod", kind, reason=pods.why_no_pod(cluster)) for _ in missing
            ]
        # KubeRay replaces a pod by itself. Its loss is shown until every node runs again.
        gone = [
            m
            for m in known.values()
            if m.id not in self._removed and m.state in ("running", "lost")
        ]
        for member in gone:
            member.lose("Its pod was deleted.", "KubeRay replaces it.")
        is_whole = all(member.state == "running" for member in members)
        self.members = members + ([] if is_whole else gone)

    def _follow_pod(self, member: Member, pod: Resource, node_id: str | None) -> None:
        if cause := pods.why_failed(pod):
            member.lose(cause, "See its log with kubectl logs.")
        elif node_id:
            member.state, member.reason, member.node_id, member.error = "running", "", node_id, None
        elif member.state != "lost":
            member.state = "starting" if pods.is_scheduled(pod) else "waiting"
            member.reason = "Ray is starting." if pods.is_ready(pod) else pods.why_waiting(pod)
            if self._head_pod and not pods.is_scheduled(self._head_pod):
                member.reason = f"The head waits. {pods.why_waiting(self._head_pod)}"

    async def _connect(self) -> None:
        secret = await self._kubernetes.call("GET", f"secrets/{self._name}")
        environ = {"TOKEN": base64.b64decode(secret["data"]["auth_token"]).decode()}
        host, ports = await self._endpoints()
        profile = {
            "address": f"ray://{host}:{ports[0]}",
            "dashboard_url": f"http://{host}:{ports[1]}",
            "token_variable": "TOKEN",
        }
        policy, settings = (
            Policy({self.facts.profile: profile}),
            Settings(profile=self.facts.profile),
        )
        connection = _Connection(
            replace(self.request, settings=settings, policy=policy, environ=environ)
        )
        await connection.check()
        try:
            await connection.start(ClusterCallbacks())
            if not self._found:  # One that is taken over may be for another environment.
                self._check_versions(connection)
        except BaseException:
            await connection.stop()
            raise
        self.acquired.push_async_callback(connection.stop)
        self._connection, self.facts.nodes = connection, connection.facts.nodes

    def _check_versions(self, connection: ExistingProvider) -> None:
        found = Versions(connection.facts.ray_version, connection.facts.python_version)
        try:
            check_versions(found, self.versions, is_client=True, is_remote=True)
        except RayLabError as error:
            ray, python = self.versions
            error.hint = f"Set the profile's image to one with Ray {ray} on Python {python}."
            raise

    async def _endpoints(self) -> tuple[str, list[int]]:
        """The host and the ports of Ray Client and of the dashboard."""
        if self._kubernetes.is_inside:
            return f"{self._name}-head-svc.{self._kubernetes.namespace}.svc", [
                CLIENT_PORT,
                DASHBOARD_PORT,
            ]
        if not self._forwarded:
            labels = {"ray.io/cluster": self._name, "ray.io/node-type": "head"}
            for port in (CLIENT_PORT, DASHBOARD_PORT):
                forward = self._kubernetes.port_forward(labels, port)
                self.acquired.push_async_callback(forward.stop)
                self._forwarded.append(await forward.start())
        return "127.0.0.1", self._forwarded

    @property
    def _is_head_ready(self) -> bool:
        return self._connection is not None

    async def _update(self) -> None:
        if self._connection and not self.facts.address:
            await self._poll_head(is_thorough=False)
        await super()._update()

    async def _complete(self) -> None:
        assert self._connection
        facts, theirs = self.facts, self._connection.facts
        self.dashboard, self.usage = self._connection.dashboard, self._connection.usage
        facts.address, facts.session = theirs.address, theirs.session
        facts.python_version, facts.ray_version = theirs.python_version, theirs.ray_version
        self.limit_time()

    async def _poll_head(self, *, is_thorough: bool) -> Health:
        assert self._connection
        health = await self._connection.poll(is_thorough=is_thorough)
        if not health.problem:
            with suppress(RayLabError):
                self.facts.nodes = await self._connection.list_nodes()
        self.facts.session = self._connection.facts.session
        return health

    def connection_info(self) -> ConnectionInfo:
        assert self._connection
        changes = {"addable": self.kinds_to_add(), "needs_uploads": True}
        return self._connection.connection_info().model_copy(update=changes)

    async def read_nodes(self) -> list[Node]:
        return self.facts.nodes

    async def end_work(self) -> None:
        await self._delete()

    async def _delete(self) -> None:
        if self._creation:  # A request that is cancelled may have been carried out all the same.
            await asyncio.wait([self._creation])
        for attempt in range(1, _DELETE_ATTEMPTS + 1):
            try:
                await self._kubernetes.call("DELETE", f"rayclusters/{self._name}", RAY)
                return
            except RayLabError as error:
                if error.code == "not_found":
                    return
                if attempt == _DELETE_ATTEMPTS:
                    command = (
                        f"kubectl -n {self._kubernetes.namespace} delete raycluster {self._name}"
                    )
                    message = (
                        f"The RayCluster could not be deleted, and still runs. {error.message}"
                    )
                    raise RayLabError("release_failed", message, f"Run: {command}") from None
                await asyncio.sleep(attempt)


class _Connection(ExistingProvider):
    is_owned = True  # Its errors then advise a restart, and not a word with the cluster's operator.


def _label(pod: Resource, name: str) -> str | None:
    return pod["metadata"].get("labels", {}).get(f"ray.io/{name}")  # type: ignore[no-any-return]
