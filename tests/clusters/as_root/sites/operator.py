"""A stand-in for KubeRay's operator. It follows the source of KubeRay 1.7.0."""

import base64
import re
import secrets
from collections import defaultdict
from datetime import UTC, datetime

import requests

NAMESPACE = "ml"
CLUSTERS = f"/apis/ray.io/v1/namespaces/{NAMESPACE}/rayclusters"
JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
PODS, SECRETS, EVENTS = (
    f"/api/v1/namespaces/{NAMESPACE}/{plural}" for plural in ("pods", "secrets", "events")
)
HEAD = "n3"


def name_of(resource):
    return resource["metadata"]["name"]


def is_ready(pod):
    conditions = pod["status"].get("conditions", ())
    return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)


def size_of(group):
    return min(group["replicas"], group["maxReplicas"])


def warn(api, resource, reason, message):
    about = {key: resource["metadata"][key] for key in ("name", "namespace", "uid")}
    event = {"type": "Warning", "reason": reason, "message": message, "involvedObject": about}
    api("POST", EVENTS, {"metadata": {"generateName": f"{about['name']}."}, **event})


class Operator:
    def __init__(self, api):
        self.picked = []
        """The surplus pods that it has had to choose by itself."""
        self._api, self._seen = api, set()
        self._deleted = defaultdict(set)

    def reconcile(self, clusters, pods):
        for cluster in clusters:
            name, problem = name_of(cluster), _why_invalid(cluster["spec"])
            if name not in self._seen:
                self._seen.add(name)
                if problem:  # An Event is the only sign of it.
                    warn(self._api, cluster, "InvalidRayClusterSpec", f"It is invalid: {problem}")
                else:
                    self._create_token(cluster)
            if not problem:
                self._reconcile(cluster, _labelled(pods, "cluster", name))

    def _create_token(self, cluster):
        assert cluster["spec"]["authOptions"]["mode"] == "token"
        data = {"auth_token": base64.b64encode(secrets.token_hex(32).encode()).decode()}
        metadata = {"name": name_of(cluster), **_owned_by(cluster)}
        self._api("POST", SECRETS, {"metadata": metadata, "data": data})

    def _reconcile(self, cluster, pods):
        spec, failure = cluster["spec"], ""
        head = {**spec["headGroupSpec"], "groupName": "headgroup", "replicas": 1, "maxReplicas": 1}
        for group in (head, *spec["workerGroupSpecs"]):
            own = _labelled(pods, "group", group["groupName"])
            failure = self._reconcile_group(cluster, group, own) or failure
        self._report(cluster, pods, failure)

    def _reconcile_group(self, cluster, group, pods):
        """Returns why the API server refuses a pod, if it does."""
        deleted, spec = self._deleted[name_of(cluster), group["groupName"]], cluster["spec"]
        if deleted & {*map(name_of, pods)}:
            return None  # The group is skipped until the pods that were deleted have wholly gone.
        named = group.get("scaleStrategy", {}).get("workersToDelete", ())
        failed = [pod for pod in pods if pod["status"]["phase"] == "Failed"]
        doomed = pods if spec.get("suspend") else failed or [p for p in pods if name_of(p) in named]
        # The others all count, even those that are crash-looping or terminating.
        counted = [pod for pod in pods if pod not in doomed]
        lacking = 0 if spec.get("suspend") or failed else size_of(group) - len(counted)
        if lacking < 0 and not spec.get("enableInTreeAutoscaling"):
            # KubeRay takes any. This takes those that RayLab would most like to keep.
            counted.sort(key=lambda pod: (not is_ready(pod), pod["metadata"]["creationTimestamp"]))
            self.picked += map(name_of, counted[:-lacking])
            doomed = doomed + counted[:-lacking]
        for pod in doomed:
            self._api("DELETE", f"{PODS}/{name_of(pod)}")
            deleted.add(name_of(pod))
        try:
            for _ in range(lacking):
                self._api("POST", PODS, _pod(cluster, group))
        except requests.HTTPError as error:
            return error.response.json()["message"]
        return None

    def _report(self, cluster, pods, failure):
        status = cluster.get("status", {})
        size = sum(map(size_of, cluster["spec"]["workerGroupSpecs"]))
        before = {one["type"]: one for one in status.get("conditions", ())}
        was_provisioned = before.get("RayClusterProvisioned", {}).get("status") == "True"
        is_provisioned = was_provisioned or sum(map(is_ready, pods)) == size + 1
        conditions = []
        for kind, holds, message in (
            ("ReplicaFailure", bool(failure), failure),
            ("RayClusterProvisioned", is_provisioned, ""),
        ):
            fields = {"type": kind, "status": str(holds), "reason": kind, "message": message}
            is_same = fields.items() <= before.get(kind, {}).items()
            now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
            conditions.append(before[kind] if is_same else {**fields, "lastTransitionTime": now})
        if status != (new := {"conditions": conditions, "desiredWorkerReplicas": size}):
            self._api("PATCH", f"{CLUSTERS}/{name_of(cluster)}/status", {"status": new})


def _labelled(pods, key, value):
    return [pod for pod in pods if pod["metadata"]["labels"][f"ray.io/{key}"] == value]


def _owned_by(cluster):
    owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": name_of(cluster)}
    return {"ownerReferences": [{**owner, "uid": cluster["metadata"]["uid"]}]}


def _why_invalid(spec):
    """Two of the operator's own checks, which a dry run does not make."""
    for group in spec["workerGroupSpecs"]:
        for key, value in group.get("labels", {}).items():
            if not re.fullmatch(r"[\w.-]{0,63}", value):
                return f"the label {key} has an invalid value"
    variables = spec["headGroupSpec"]["template"]["spec"]["containers"][0].get("env", ())
    if any(variable["name"] == "RAY_REDIS_ADDRESS" for variable in variables):
        return "RAY_REDIS_ADDRESS is set without GCS fault tolerance"
    return None


def _pod(cluster, group):
    name, template, is_head = name_of(cluster), group["template"], group["groupName"] == "headgroup"
    options = dict(group["rayStartParams"])
    if group.get("labels"):
        options["labels"] = ",".join(f"{key}={value}" for key, value in group["labels"].items())
    # As in KubeRay, a shell reads these.
    arguments = " ".join(f"--{key}={value}" for key, value in options.items())
    spec = dict(template["spec"])
    ray, *sidecars = spec["containers"]
    token = {"secretKeyRef": {"name": name, "key": "auth_token"}}
    auth = [
        {"name": "RAY_AUTH_MODE", "value": "token"},
        {"name": "RAY_AUTH_TOKEN", "valueFrom": token},
    ]
    spec["containers"] = [{**ray, "args": [arguments], "env": ray.get("env", []) + auth}, *sidecars]
    if cluster["spec"].get("enableInTreeAutoscaling"):
        spec["restartPolicy"] = "Never"
    if not is_head:
        limits = {"cpu": "200m", "memory": "256Mi"}
        waiter = {"name": "wait-gcs-ready", "image": ray["image"], "resources": {"limits": limits}}
        spec["initContainers"] = [*spec.get("initContainers", ()), waiter]
    elif ray["image"] != "idle":
        spec["nodeSelector"] = {
            "name": HEAD
        }  # The workers and the port-forwards look for it there.
    labels = {
        **template.get("metadata", {}).get("labels", {}),
        **group.get("labels", {}),
        "ray.io/cluster": name,
        "ray.io/group": group["groupName"],
        "ray.io/node-type": "head" if is_head else "worker",
    }
    metadata = {"generateName": f"{name}-{group['groupName']}-", "labels": labels}
    metadata = {**template.get("metadata", {}), **metadata, **_owned_by(cluster)}
    return {"metadata": metadata, "spec": spec}
