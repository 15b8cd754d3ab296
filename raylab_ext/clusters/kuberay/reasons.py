"""Why a pod or a RayCluster waits or has failed, in plain words."""

import re
from typing import NamedTuple

from . import pods
from .api import Resource

SUSPENDED = "The cluster is suspended, which a queue such as Kueue does while it is not admitted."
_WAITS_FOR_HEAD = "wait-gcs-ready"
"""The init container that KubeRay adds to each worker."""
_IMAGE_ERRORS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CONFIG_ERRORS = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_BUSY_KUBELET = re.compile("timed out|deadline exceeded|is reserved for")
"""A kubelet under load reports these as errors of the container, and then succeeds."""
_OPERATOR_PATIENCE = 60
_CRASHES = 2


class Failure(NamedTuple):
    cause: str
    hint: str


def why_waiting(pod: Resource, warning: Resource | None) -> str:
    """`warning` is the latest Event of that type about the pod."""
    if not pods.is_scheduled(pod):
        return _why_unscheduled(pods.condition(pod, "PodScheduled"))
    if pods.is_ready(pod):
        return "Ray is starting."
    if not pods.runs_ray(pod):
        for status in pods.statuses(pod, "initContainerStatuses"):
            if "running" in status.get("state", {}) and not status.get("ready"):
                is_kuberays = status["name"] == _WAITS_FOR_HEAD
                does = "has yet to reach the head's port 6379" if is_kuberays else "is running"
                return f"Its init container {status['name']} {does}."
    if warning and warning.get("reason") != "FailedScheduling":
        return f"Its pod is not ready (Kubernetes last warned: {_text(warning)})."
    return "Its container is starting, which may take pulling its image."


def _why_unscheduled(condition: Resource) -> str:
    if condition.get("reason") == "SchedulingGated":
        return "Its pod is held back until a queue such as Kueue admits it."
    message = condition.get("message", "").partition(" preemption:")[0]
    message = message.partition(" no new claims")[0].strip(" .,")
    if not message:
        return "Kubernetes is scheduling it."
    if lacking := re.findall(r"(\d+) Insufficient ([\w./-]*\w)", message):
        _, name = max(lacking, key=lambda pair: (int(pair[0]), pair[1].endswith("/gpu")))
        what = "GPUs" if name.endswith("/gpu") else name
        return f"It waits for a machine with enough free {what} (Kubernetes: {message})."
    return f"No machine can take it (Kubernetes: {message})."


def why_no_pod(cluster: Resource, age: float) -> str:
    if message := _replica_failure(cluster):
        if (start := message.find("exceeded quota")) >= 0:
            return f"The namespace's quota is used up (Kubernetes: {message[start:]})."
        return f"Its pod can't be created (Kubernetes: {message})."
    if cluster["spec"].get("suspend"):
        return SUSPENDED
    if not cluster.get("status") and age > _OPERATOR_PATIENCE:
        return (
            "KubeRay's operator has not taken up the RayCluster. Check that it runs and watches "
            f"this namespace, and see kubectl describe raycluster {cluster['metadata']['name']}."
        )
    return "KubeRay's operator has yet to create its pod."


def why_invalid(cluster: Resource, warning: Resource | None) -> str | None:
    """Why the operator will never create the pods of a RayCluster that the API server accepted."""
    if warning and warning.get("reason", "").startswith("InvalidRayCluster"):
        return f"KubeRay refuses the RayCluster ({_text(warning)})."
    if " is invalid: " in (message := _replica_failure(cluster)):
        return f"Kubernetes refuses the RayCluster's pods ({message})."
    return None


def why_failed(pod: Resource) -> Failure | None:
    status = pod.get("status", {})
    has_failed = status.get("phase") == "Failed"
    for key, noun in (
        ("initContainerStatuses", "init container"),
        ("containerStatuses", "container"),
    ):
        for container in pods.statuses(pod, key):
            if failure := _why_container_failed(pod, container, noun, has_failed=has_failed):
                return failure
    if has_failed:
        cause = f"Its pod failed ({status.get('message') or status.get('reason')})."
        return Failure(cause, f"See: {_kubectl(pod, 'describe pod')}")
    return None


def keeps_being_replaced(cluster: Resource, times: int) -> Failure:
    namespace = cluster["metadata"]["namespace"]
    return Failure(
        f"Its pod ended before it was ready, and was replaced, {times} times.",
        f"See why with: kubectl -n {namespace} get events --field-selector type=Warning",
    )


def _why_container_failed(
    pod: Resource, container: Resource, noun: str, *, has_failed: bool
) -> Failure | None:
    name, state = container["name"], container.get("state", {})
    waiting, subject = state.get("waiting", {}), f"Its {noun} {name}"
    reason, text = waiting.get("reason"), _text(waiting)
    if reason in _IMAGE_ERRORS:
        return Failure(f"{subject} can't start ({reason}: {text}).", "Check the profile's image.")
    if reason in _CONFIG_ERRORS and not _BUSY_KUBELET.search(text):
        hint = "Correct the profile's container and pod, or create what they refer to."
        return Failure(f"{subject} can't start ({reason}: {text}).", hint)
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated") or {}
    has_crashed = bool(state.get("terminated", {}).get("exitCode"))
    is_looping = has_crashed and container.get("restartCount", 0) >= _CRASHES
    if not (reason == "CrashLoopBackOff" or is_looping or (has_failed and has_crashed)):
        return None
    how = f"{ended.get('reason')}, status {ended['exitCode']}" if ended else reason
    hint = f"See its log with: {_kubectl(pod, 'logs')} -c {name}"
    if name == _WAITS_FOR_HEAD and ended.get("reason") == "OOMKilled":
        hint = (
            "KubeRay gives it 256Mi, which is too little for this image. Its operator leaves that "
            "container out if it has the variable ENABLE_INIT_CONTAINER_INJECTION=false."
        )
    return Failure(f"{subject} {'ended' if has_failed else 'keeps crashing'} ({how}).", hint)


def _replica_failure(cluster: Resource) -> str:
    failure = pods.condition(cluster, "ReplicaFailure")
    return _text(failure) if failure.get("status") == "True" else ""


def _text(holder: Resource) -> str:
    return " ".join(holder.get("message", "").split()).rstrip(".")


def _kubectl(pod: Resource, command: str) -> str:
    return f"kubectl -n {pod['metadata']['namespace']} {command} {pods.name_of(pod)}"
