"""Read the fields of a pod."""

from collections.abc import Sequence

from .api import Resource


def name_of(pod: Resource) -> str:
    return str(pod["metadata"]["name"])


def label(pod: Resource, name: str) -> str:
    """One of the labels that KubeRay gives it."""
    return str(pod["metadata"].get("labels", {}).get(f"ray.io/{name}", ""))


def in_group(pods: Sequence[Resource], group: Resource) -> list[Resource]:
    return [pod for pod in pods if label(pod, "group") == group["groupName"]]


def condition(resource: Resource, kind: str) -> Resource:
    conditions = resource.get("status", {}).get("conditions") or ()
    return next((one for one in conditions if one["type"] == kind), {})


def is_ready(pod: Resource) -> bool:
    return condition(pod, "Ready").get("status") == "True"


def is_scheduled(pod: Resource) -> bool:
    return bool(pod["spec"].get("nodeName"))


def is_terminating(pod: Resource) -> bool:
    return bool(pod["metadata"].get("deletionTimestamp"))


def statuses(pod: Resource, key: str) -> list[Resource]:
    return list(pod.get("status", {}).get(key) or ())


def runs_ray(pod: Resource) -> bool:
    """Whether Ray's container is running, whatever has become of its sidecars."""
    name = pod["spec"]["containers"][0]["name"]
    own = (status for status in statuses(pod, "containerStatuses") if status["name"] == name)
    return any("running" in status.get("state", {}) for status in own)
