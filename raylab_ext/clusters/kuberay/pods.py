"""What Kubernetes says of a pod or a RayCluster, in plain words."""

import re

from .api import Resource

_NEVER_STARTS = ("ImagePullBackOff", "InvalidImageName", "CrashLoopBackOff", "ErrImageNeverPull")


def condition(resource: Resource, kind: str) -> Resource:
    conditions = resource.get("status", {}).get("conditions") or ()
    return next((one for one in conditions if one["type"] == kind), {})


def is_ready(pod: Resource) -> bool:
    return condition(pod, "Ready").get("status") == "True"


def is_scheduled(pod: Resource) -> bool:
    return bool(pod["spec"].get("nodeName"))


def why_waiting(pod: Resource) -> str:
    if is_scheduled(pod):
        return "Its container is starting, which may take pulling its image."
    message = condition(pod, "PodScheduled").get("message", "").partition(" preemption:")[0]
    message = message.partition(" no new claims")[0].strip(" .,")
    if not message:
        return "Kubernetes is scheduling it."
    if lacking := re.findall(r"(\d+) Insufficient ([\w./-]*\w)", message):
        _, name = max(lacking, key=lambda pair: (int(pair[0]), pair[1].endswith("/gpu")))
        what = "GPUs" if name.endswith("/gpu") else name
        return f"It waits for a machine with enough free {what} (Kubernetes: {message})."
    return f"No machine can take it (Kubernetes: {message})."


def why_no_pod(cluster: Resource) -> str:
    failure = condition(cluster, "ReplicaFailure")
    if failure.get("status") == "True":
        message = failure.get("message", "").rstrip(".")
        if (start := message.find("exceeded quota")) >= 0:
            return f"The namespace's quota is used up (Kubernetes: {message[start:]})."
        return f"Its pod can't be created (Kubernetes: {message})."
    if cluster["spec"].get("suspend"):
        return "The cluster is suspended, as a queue such as Kueue does until it is admitted."
    return "KubeRay's operator has yet to create its pod."


def why_failed(pod: Resource) -> str | None:
    status = pod.get("status", {})
    for container in status.get("containerStatuses") or ():
        state = container.get("state", {})
        if (waiting := state.get("waiting", {})).get("reason") in _NEVER_STARTS:
            return f"Its container can't start ({waiting['reason']}: {waiting.get('message', '')})."
        if status.get("phase") == "Failed" and (ended := state.get("terminated")):
            return f"Its container ended ({ended.get('reason')}, status {ended['exitCode']})."
    if status.get("phase") == "Failed":
        return f"Its pod failed ({status.get('message') or status.get('reason')})."
    return None
