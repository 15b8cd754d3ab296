"""What is particular to KubeRay."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import until

from .sites.kueue import ELASTIC, QUEUE
from .sites.operator import CLUSTERS, JOBS, NAMESPACE, name_of
from .test_contract import finding, scale, states

QUOTAS = f"/api/v1/namespaces/{NAMESPACE}/resourcequotas"


def start(server, **body):
    return server.request("POST", "ray_init", json={"profile": "far", **body}).json()


def kill(server):
    server.process.kill()
    server.process.wait()


def test_missing_permissions(kuberay, serve):
    server = serve(kuberay, env={"KUBECONFIG": str(kuberay.kubeconfig("guest"))})
    with ThreadPoolExecutor() as pool:
        refusals = [pool.submit(start, server) for _ in range(3)]
        for found in pool.map(finding, [server] * 3):
            assert "may not create rayclusters, get rayclusters" in found["message"]
    assert all("cannot create" in refusal.result()["message"] for refusal in refusals)


def test_a_profile_keeps_to_its_own_context(kuberay, serve, tmp_path):
    ada, guest = (json.loads(kuberay.kubeconfig(user).read_text()) for user in ("ada", "guest"))
    ada["users"] += guest["users"]
    ada["contexts"].append({**guest["contexts"][0], "name": "guest"})
    (path := tmp_path / "kubeconfig").write_text(json.dumps(ada))
    profiles = {"guest": {**kuberay.profile, "context": "guest"}, "far": kuberay.profile}
    server = serve(kuberay, env={"KUBECONFIG": str(path)}, profiles=profiles)
    findings = {found["check"]: found["status"] for found in server.get("doctor")["findings"]}
    assert (findings["Cluster guest"], findings["Cluster far"]) == ("error", "ok")


def test_the_start_and_the_doctor_name_what_keeps_a_cluster_from_expiring(kuberay, serve):
    server = serve(kuberay)
    lacking = [(verb, "jobs") for verb in ("create", "patch", "delete")]
    with kuberay.role_without(*lacking, ("create", "pods/portforward")):
        for answer in (start(server), finding(server)):
            assert answer["message"].endswith(
                "may not create jobs, patch jobs, delete jobs, create pods/portforward."
            )
    with kuberay.kueue.managing_jobs_without_queue():
        assert "could not expire" in finding(server)["message"]
        assert QUEUE in start(server)["hint"]
    assert kuberay.held() == []


def test_a_start_that_cannot_succeed_gives_the_cause_and_leaves_nothing(kuberay, serve):
    def workers(**fields):
        return {"worker_pod": {"containers": [{"name": "ray", **fields}]}}

    secret = {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hf", "key": "token"}}}
    cases = {
        "field": ({"pod": {"toleration": []}}, "unknown field"),
        "label": ({"nodes": [{"labels": {"rack": "row 1"}}]}, "'row 1' is not a Kubernetes label"),
        "image": ({"image": "missing"}, "ImagePullBackOff"),
        "init": (workers(image="heavy"), "wait-gcs-ready keeps crashing (OOMKilled, status 137)"),
        "secret": (workers(env=[secret]), 'CreateContainerConfigError: secret "hf" not found'),
        "mount": (workers(volumeMounts=[{"name": "data", "mountPath": "/a"}]), 'Not found: "data"'),
        "spec": ({"container": {"env": [{"name": "RAY_REDIS_ADDRESS"}]}}, "KubeRay refuses"),
    }
    volume = {"name": "keys", "secret": {"secretName": "keys"}}
    small = {**kuberay.profile, "image": "idle", "nodes": [{"cpus": 1}]}
    profiles = {name: {**small, **changes} for name, (changes, _) in cases.items()}
    server = serve(kuberay, profiles={**profiles, "far": {**small, "pod": {"volumes": [volume]}}})
    with ThreadPoolExecutor(len(cases) + 1) as pool:
        pool.submit(start, server)
        try:
            answers = pool.map(lambda name: start(server, profile=name), cases)
            for (_, words), answer in zip(cases.values(), answers, strict=True):
                assert words in answer["message"]
            # Someone may yet create a volume's Secret, so this start goes on waiting.
            until(lambda: 'secret \\"keys\\" not found' in server.request("GET", "clusters").text)
        finally:
            server.request("DELETE", "clusters/far")
    until(lambda: not kuberay.held())


def test_a_cluster_keeps_its_pods_and_its_time_until_no_server_returns(kuberay, serve):
    server = serve(kuberay, {"time": "2h"})
    expires_at, (worker,) = server.init(profile="far")["expires_at"], kuberay.workers()
    (job,) = kuberay.api("GET", JOBS)["items"]
    assert 3600 <= job["spec"]["activeDeadlineSeconds"] < 3900
    cluster = f"{CLUSTERS}/{name_of(job)}"

    with kuberay.broken_machine():
        assert scale(server, nodes=2).ok
        assert "keeps crashing" in until(lambda: server.cluster["error"])["message"]
        (crashing,) = {*kuberay.workers()} - {worker}

        # A default queue gives a RayCluster this label without the profile.
        kuberay.api("PATCH", cluster, {"metadata": {"labels": {QUEUE: "open"}}})
        assert ELASTIC in scale(server, nodes=1, force=True).json()["hint"]
        assert scale(server, nodes=2).ok
        until(lambda: len({*kuberay.workers()} - {worker, crashing}) == 1)
        until(lambda: states(server) == ["lost", "running"])
        assert kuberay.kueue.evicted == []

        kill(server)
        server = serve(kuberay, {"time": "2h", "expire_after": "15s"})
        until(lambda: server.cluster and server.cluster["state"] == "running")
        assert server.cluster["expires_at"] == expires_at
        until(lambda: states(server) == ["lost", "running"])

        kuberay.api("PATCH", cluster, {"metadata": {"annotations": {ELASTIC: "true"}}})
        assert scale(server, nodes=1).ok
        kill(server)
        until(lambda: kuberay.workers() == [worker])
    assert (kuberay.operator.picked, kuberay.kueue.evicted) == ([], [])
    until(lambda: not kuberay.held())


def test_a_cluster_that_cannot_be_taken_over_is_left_to_expire(kuberay, serve):
    server = serve(kuberay, {"image": "idle"})
    with ThreadPoolExecutor() as pool:
        pool.submit(start, server)
        until(kuberay.workers)
        kill(server)
    held = kuberay.held()
    with kuberay.role_without(("get", "secrets")):
        server = serve(kuberay, {"image": "idle"})
        until(lambda: server.cluster and server.cluster["state"] == "failed")
    assert "left running. Kubernetes deletes it in" in server.cluster["error"]["hint"]
    assert kuberay.held() == held
    kuberay.api("PATCH", f"{JOBS}/{held[0]}", {"spec": {"activeDeadlineSeconds": 1}})


@pytest.mark.soak
def test_shrinking_spares_the_busy_pod_among_idle_and_crashing_ones(kuberay, serve):
    server = serve(kuberay, {"max_nodes": 3})
    kernel = server.kernel()
    kernel.run("%ray_init far --size 2")
    busy = kernel.run(
        "import ray, time; held = ray.remote(num_gpus=8)(lambda: time.sleep(3000)).remote()"
    )
    busy.until_counts(running=1)
    with kuberay.broken_machine():
        assert "keeps crashing" in kernel.fail("%ray_scale 3")
        kernel.run("%ray_scale 1")
        until(lambda: len(kuberay.workers()) == 1 and server.cluster["resources"]["GPU"] == 8)
    busy.until_counts(running=1)
    assert (states(server), kuberay.operator.picked) == (["running"], [])

    (cluster,) = kuberay.api("GET", CLUSTERS)["items"]
    kuberay.api("PATCH", f"{CLUSTERS}/{name_of(cluster)}", {"spec": {"suspend": True}})
    until(lambda: "is suspended" in (server.cluster["error"] or {}).get("message", ""))


@pytest.mark.soak
def test_pods_that_the_operator_keeps_replacing_fail_the_start(kuberay, serve):
    workers = {"containers": [{"name": "ray", "image": "heavy"}]}
    server = serve(kuberay, {"image": "idle", "autoscale": True, "worker_pod": workers})
    message = start(server)["message"]
    assert "OOMKilled" in message or "was replaced" in message


def test_a_quota_and_the_autoscalers_settings(kuberay, serve):
    quota = {"metadata": {"name": "gpus"}, "spec": {"hard": {"requests.nvidia.com/gpu": "8"}}}
    free = kuberay.occupy()
    kuberay.api("POST", QUOTAS, quota)
    try:
        server = serve(kuberay, {"autoscale": True})
        assert "allows 8 GPUs, not 16" in start(server, size="2")["message"]
        server.kernel().begin("%ray_init far")
        until(lambda: server.cluster and "quota is used up" in server.cluster["progress"])
        (cluster,) = kuberay.api("GET", CLUSTERS)["items"]
        assert cluster["spec"]["enableInTreeAutoscaling"]
        kuberay.api("DELETE", f"{CLUSTERS}/{cluster['metadata']['name']}")
        assert "was deleted" in until(lambda: server.cluster["error"])["message"]
    finally:
        kuberay.api("DELETE", f"{QUOTAS}/gpus")
        free()
