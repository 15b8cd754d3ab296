"""What RayLab makes of a RayCluster's pods: their states, their causes, and which of them go."""

import pytest

from raylab_ext.clusters.kuberay import reasons, sizing
from raylab_ext.clusters.kuberay.head import Head
from raylab_ext.clusters.kuberay.ray_cluster import Reading
from raylab_ext.clusters.kuberay.workers import Workers, new_member
from raylab_ext.profiles.config import NodeConfig
from raylab_ext.records.errors import RayLabError

KIND = NodeConfig()
READY = [{"type": "Ready", "status": "True"}]
RUNNING = {"name": "ray", "state": {"running": {}}}
OUT_OF_MEMORY = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}


def pod(name="a", node_type="worker", **status):
    labels = {"ray.io/group": "g" if node_type == "worker" else "", "ray.io/node-type": node_type}
    metadata = {"name": name, "uid": name, "namespace": "ml", "labels": labels}
    spec = {"nodeName": "n1", "containers": [{"name": "ray"}]}
    return {"metadata": metadata, "spec": spec, "status": status}


def waiting(reason, message="", name="ray", **fields):
    return {"name": name, "state": {"waiting": {"reason": reason, "message": message}}, **fields}


def cluster(replicas, named=(), **spec):
    group = {"groupName": "g", "replicas": replicas, "maxReplicas": 9}
    group["scaleStrategy"] = {"workersToDelete": [*named]}
    metadata = {"name": "c", "namespace": "ml", "resourceVersion": "7"}
    return {"metadata": metadata, "spec": {"workerGroupSpecs": [group], **spec}}


def reading(*pods, **spec):
    return Reading(cluster(1, **spec), [*pods], age=0, warnings={}, removed=frozenset())


@pytest.mark.parametrize(
    ("key", "container", "cause", "hint"),
    [
        (
            "initContainerStatuses",
            waiting("CrashLoopBackOff", name="wait-gcs-ready", lastState=OUT_OF_MEMORY),
            "Its init container wait-gcs-ready keeps crashing (OOMKilled, status 137).",
            "ENABLE_INIT_CONTAINER_INJECTION=false",
        ),
        (
            "initContainerStatuses",
            {"name": "fetch", "state": OUT_OF_MEMORY, "restartCount": 3},
            "Its init container fetch keeps crashing (OOMKilled, status 137).",
            "kubectl -n ml logs a -c fetch",
        ),
        (
            "initContainerStatuses",
            waiting("ImagePullBackOff", "No such image.", name="fetch"),
            "Its init container fetch can't start (ImagePullBackOff: No such image).",
            "image",
        ),
        (
            "containerStatuses",
            waiting("CreateContainerConfigError", "image will run as root"),
            "Its container ray can't start (CreateContainerConfigError: image will run as root).",
            "Correct the profile",
        ),
    ],
)
def test_a_container_that_will_never_run_gives_its_cause(key, container, cause, hint):
    failure = reasons.why_failed(pod(**{key: [container]}))
    assert failure.cause == cause
    assert hint in failure.hint


@pytest.mark.parametrize(
    "container",
    [
        waiting("CreateContainerConfigError", "failed to sync secret cache: timed out waiting"),
        waiting("ErrImagePull", "connection reset"),
        {"name": "ray", "state": OUT_OF_MEMORY, "restartCount": 0},
        {"name": "done", "state": {"terminated": {"exitCode": 0}}, "restartCount": 3},
    ],
)
def test_a_fault_that_may_pass_is_no_failure(container):
    assert reasons.why_failed(pod(containerStatuses=[container])) is None


def test_a_wait_names_what_it_is_for():
    looping = pod(initContainerStatuses=[{**RUNNING, "name": "wait-gcs-ready"}])
    assert "has yet to reach the head" in reasons.why_waiting(looping, None)
    probe = {"reason": "Unhealthy", "message": "Readiness probe failed: wget: not found"}
    assert "wget: not found" in reasons.why_waiting(pod(containerStatuses=[RUNNING]), probe)
    gated = pod(conditions=[{"type": "PodScheduled", "reason": "SchedulingGated"}])
    del gated["spec"]["nodeName"]
    assert "Kueue" in reasons.why_waiting(gated, None)
    assert "yet to create" in reasons.why_no_pod(cluster(1), age=5)
    assert "Check that it runs" in reasons.why_no_pod(cluster(1), age=90)


def test_a_node_that_was_asked_for_fails_even_if_its_pod_is_first_seen_failing():
    asked = new_member(KIND)
    broken = pod(containerStatuses=[waiting("InvalidImageName")])
    assert Workers([KIND]).follow([asked], reading(broken), {}) == [asked]
    assert "InvalidImageName" in asked.error.message


def test_a_working_node_is_not_lost_for_its_sidecar():
    statuses = [RUNNING, waiting("CrashLoopBackOff", name="logs")]
    working = reading(pod(podIP="ip", containerStatuses=statuses))
    (member,) = Workers([KIND]).follow([], working, {"ip": "node"})
    assert (member.state, member.node_id) == ("running", "node")


@pytest.mark.parametrize(("suspend", "errors"), [(False, 1), (True, 0)])
def test_workers_that_keep_being_replaced_are_lost(suspend, errors):
    workers, members = Workers([KIND]), []
    for name in "abcd":
        assert not any(member.error for member in members)
        members = workers.follow(members, reading(pod(name), suspend=suspend), {})
    assert sum("was replaced, 3 times" in member.reason for member in members) == errors


@pytest.mark.anyio
async def test_a_head_that_keeps_being_replaced_fails_the_start():
    head = Head(None, "c", None, "far", None)
    for name in "abc":
        await head.follow(reading(pod(name, "head")))
    with pytest.raises(RayLabError, match="was replaced, 3 times"):
        await head.follow(reading(pod("d", "head")))


def changes(ray_cluster, pods, sizes, removed=(), kept=()):
    patch = sizing.patch_for(ray_cluster, pods, sizes, removed=removed, kept=kept, limit=9)
    return {step["path"].rpartition("/")[2]: step["value"] for step in patch}


def test_names_stay_until_their_pods_have_gone():
    pods = [pod(name) for name in "abc"]
    assert changes(cluster(2, named=["c", "gone"]), pods, [1], removed=["b"], kept=["a"]) == {
        "replicas": 1,
        "scaleStrategy": {"workersToDelete": ["b", "c"]},
        "resourceVersion": "7",
    }
    assert changes(cluster(2, named=["c", "gone"]), pods, None) == {}


def test_a_surplus_pod_that_appeared_late_is_named_but_never_one_that_is_kept():
    pods = [pod("busy"), pod("ready", conditions=READY), pod("new")]
    found = changes(cluster(2), pods, None, kept=["busy"])
    assert found["scaleStrategy"] == {"workersToDelete": ["new"]}
    assert changes(cluster(2), pods, None, kept=["busy", "ready", "new"]) == {}


@pytest.mark.parametrize("kind", range(3))
def test_any_one_kind_can_grow_into_all_the_room(kind):
    sizes = [1, 1, 1]
    for turn in range(9):
        maxima = sizing.share_limit(16, sizes, turn)
        assert sum(maxima) == 16
        assert all(most >= size for most, size in zip(maxima, sizes, strict=True))
        sizes[kind] = maxima[kind]
    assert sizes[kind] == 14
