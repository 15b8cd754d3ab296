"""What is particular to KubeRay."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.waiting import until

from .sites.operator import CLUSTERS, NAMESPACE
from .test_contract import finding

QUOTAS = f"/api/v1/namespaces/{NAMESPACE}/resourcequotas"


def start(server, **body):
    return server.request("POST", "ray_init", json={"profile": "far", **body}).json()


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


def test_an_unknown_field_and_a_missing_image(kuberay, serve):
    profiles = {"far": {**kuberay.profile, "pod": {"toleration": []}}}
    profiles["image"] = {**kuberay.profile, "image": "missing"}
    server = serve(kuberay, profiles=profiles)
    assert "unknown field" in start(server)["message"]
    assert "ImagePullBackOff" in start(server, profile="image")["message"]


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
