"""A RayCluster's size and lease, against Kubernetes' own controllers. Its pods run nothing."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from raylab_ext.clusters.kuberay import api, lease, manifest, ownership
from raylab_ext.clusters.kuberay.api import Kubernetes
from raylab_ext.clusters.kuberay.profile import KubeRayConfig
from raylab_ext.clusters.kuberay.ray_cluster import RayCluster
from raylab_ext.records.errors import RayLabError
from tests.support.waiting import until

from .sites.kueue import QUEUE
from .sites.operator import CLUSTERS, JOBS, NAMESPACE, PODS, is_ready

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def new_cluster(kuberay, monkeypatch):
    """Makes a `RayCluster`, from a profile's keys or from one that Kubernetes has `found`."""
    monkeypatch.setenv("KUBECONFIG", kuberay.env["KUBECONFIG"])
    kubernetes, clusters = await Kubernetes.connect(None, NAMESPACE), []

    def new(found=None, time_limit=None, **keys):
        config = config_with(**keys)
        clusters.append(RayCluster(kubernetes, config, found or manifest_of(config), time_limit))
        return clusters[-1]

    kuberay.operator.picked.clear()
    yield new
    kuberay.kubelet.is_slow_to_end_pods = False
    for cluster in clusters:
        await cluster.delete()
    await wait(lambda: not kuberay.held())
    assert kuberay.operator.picked == []


def config_with(**keys):
    return KubeRayConfig(**{"kind": "kuberay", "image": "idle", "nodes": [{"cpus": 1}], **keys})


def manifest_of(config):
    groups = [(node, node.count) for node in config.nodes]
    return manifest.ray_cluster(config, ownership.new_metadata("far", {}), groups, ("2.52.0", "3"))


async def wait(condition):
    return await asyncio.to_thread(until, condition)


async def ready_workers(kuberay, count):
    await wait(lambda: [*map(is_ready, kuberay.ray_pods())] == [True] * (count + 1))
    return kuberay.workers()


def ignore(progress):
    pass


async def test_each_surplus_pod_is_named_until_it_has_gone(kuberay, new_cluster):
    cluster = new_cluster(nodes=[{"cpus": 1, "count": 4}])
    await cluster.create(ignore)
    kept = await ready_workers(kuberay, 4)
    kuberay.kubelet.is_slow_to_end_pods = True
    await cluster.resize([3], removed=[kept.pop()], kept=kept)
    await wait(lambda: any("deletionTimestamp" in pod["metadata"] for pod in kuberay.ray_pods()))
    for size in (2, 1):
        await cluster.resize([size], removed=[kept.pop()], kept=kept)
    kuberay.kubelet.is_slow_to_end_pods = False
    await wait(lambda: kuberay.workers() == kept)

    # The caller has never seen the pods that it asked for a moment ago.
    await cluster.resize([4], removed=[], kept=kept)
    await cluster.resize([1], removed=[], kept=kept)
    await wait(lambda: kuberay.workers() == kept)

    # The operator counts a pod that someone else has deleted, for as long as it is terminating.
    await cluster.resize([2], removed=[], kept=kept)
    (evicted,) = {*await ready_workers(kuberay, 2)} - {*kept}
    kuberay.kubelet.is_slow_to_end_pods = True
    kuberay.api("DELETE", f"{PODS}/{evicted}")
    await cluster.resize([1], removed=[], kept=kept)
    path = f"{CLUSTERS}/{cluster.name}"
    await wait(lambda: kuberay.api("GET", path)["status"]["desiredWorkerReplicas"] == 1)
    assert kuberay.operator.picked == []


async def test_max_nodes_limits_the_sum_of_the_kinds(kuberay, new_cluster):
    cluster = new_cluster(nodes=[{"cpus": 1}, {"cpus": 2}], max_nodes=6, autoscale=True)
    await cluster.create(ignore)
    path = f"{CLUSTERS}/{cluster.name}"
    groups = kuberay.api("GET", path)["spec"]["workerGroupSpecs"]
    assert [group["maxReplicas"] for group in groups] == [3, 3]

    # Like the autoscaler, ask for the first kind.
    groups[0]["replicas"] = 3
    kuberay.api("PATCH", path, {"spec": {"workerGroupSpecs": groups}})
    await wait(lambda: len(kuberay.workers()) == 4)
    async with asyncio.timeout(60):
        while (reading := await cluster.read()).cluster["spec"]["workerGroupSpecs"] == groups:
            await cluster.correct(reading, [])
    assert [group["maxReplicas"] for group in reading.cluster["spec"]["workerGroupSpecs"]] == [4, 2]

    await cluster.resize([5, 1], removed=[], kept=kuberay.workers())
    await wait(lambda: len(kuberay.workers()) == 6)


async def test_a_lease_lasts_while_it_is_renewed_and_a_failure_is_shown(kuberay, new_cluster):
    cluster = new_cluster(expire_after="8s")
    await cluster.create(ignore)
    job = f"{JOBS}/{cluster.name}"
    # With 8 seconds still to come, the Job has by then outlived its first deadline.
    await wait(lambda: kuberay.api("GET", job)["spec"]["activeDeadlineSeconds"] >= 19)
    assert (await cluster.read()).head
    assert cluster.lease.problem is None
    with kuberay.role_without(("patch", "jobs")):
        message = (await wait(lambda: cluster.lease.problem)).message
        assert "Kubernetes deletes it in" in message
        assert 'cannot patch resource "jobs"' in message
        await wait(lambda: not kuberay.held())
    with pytest.raises(RayLabError, match="expired, since this server could not renew"):
        await cluster.read()


async def test_the_time_limit_holds_without_a_server(kuberay, new_cluster, monkeypatch):
    # The server's clock is an hour ahead of Kubernetes'.
    monkeypatch.setattr(api, "time", SimpleNamespace(time=lambda: time.time() + 3600))
    cluster = new_cluster(time_limit=600)
    await cluster.create(ignore)
    assert kuberay.api("GET", f"{JOBS}/{cluster.name}")["spec"]["activeDeadlineSeconds"] < 700
    await cluster.lease.stop_renewing()
    monkeypatch.setattr(lease, "_GRACE", 0)
    cluster.lease.ends_at = time.time() + 2
    await cluster.lease.renew()
    await wait(lambda: not kuberay.held())
    assert time.time() >= cluster.lease.ends_at


async def test_a_cluster_without_a_job_gets_one_when_it_is_adopted(kuberay, new_cluster):
    created = kuberay.api("POST", CLUSTERS, manifest_of(config_with()))
    path = f"{CLUSTERS}/{created['metadata']['name']}"
    await wait(lambda: "status" in kuberay.api("GET", path))
    await wait(lambda: kuberay.api("GET", path)["status"]["conditions"][1]["status"] == "True")
    status = kuberay.api("GET", path)["status"]
    began = time.time() - 1200
    status["conditions"][1]["lastTransitionTime"] = time.strftime("%FT%TZ", time.gmtime(began))
    found = kuberay.api("PATCH", f"{path}/status", {"status": status})
    cluster = new_cluster(found, time_limit=1800)
    assert cluster.lease.ends_at == pytest.approx(began + 1800, abs=60)

    with kuberay.role_without(("create", "jobs")):
        await cluster.adopt()
        assert "no expiry" in (await wait(lambda: cluster.lease.problem)).message
        assert 'cannot create resource "jobs"' in cluster.lease.problem.message
    await cluster.lease.renew()
    assert cluster.lease.problem is None
    job = f"{JOBS}/{cluster.name}"
    assert 480 < kuberay.api("GET", job)["spec"]["activeDeadlineSeconds"] < 720
    await cluster.lease.stop_renewing()
    kuberay.api("PATCH", job, {"spec": {"activeDeadlineSeconds": 1}})
    await wait(lambda: not kuberay.held())


async def test_no_cluster_is_created_while_kueue_stops_the_clock(kuberay, new_cluster):
    with kuberay.kueue.managing_jobs_without_queue():
        waiting, steps = new_cluster(labels={QUEUE: "full"}), []
        creating = asyncio.create_task(waiting.create(steps.append))
        assert "Waiting for Kueue" in (await wait(lambda: steps))[0]
        assert kuberay.held() == [waiting.name]
        creating.cancel()
        await waiting.delete()
        assert kuberay.held() == []

        cluster = new_cluster(labels={QUEUE: "open"})
        await cluster.lease.check()
        await cluster.create(ignore)
    await ready_workers(kuberay, 1)
    (owner,) = (await cluster.read()).cluster["metadata"]["ownerReferences"]
    assert (owner["kind"], "controller" in owner) == ("Job", False)

    job = f"{JOBS}/{cluster.name}"
    kuberay.api("PATCH", job, {"metadata": {"labels": None}, "spec": {"suspend": True}})
    await cluster.lease.renew()
    assert f"no expiry at present. The Job {cluster.name} is suspended" in str(
        cluster.lease.problem
    )
    await wait(lambda: not kuberay.api("GET", job)["spec"]["suspend"])
    await cluster.lease.renew()
    assert cluster.lease.problem is None


async def test_a_refused_cluster_leaves_no_job(kuberay, new_cluster):
    cluster = new_cluster(pod={"toleration": []})
    with pytest.raises(RayLabError, match="unknown field"):
        await cluster.create(ignore)
    assert kuberay.held() == [cluster.name]
    await cluster.delete()
    assert kuberay.held() == []
