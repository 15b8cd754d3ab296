"""What a KubeRay profile becomes, and which profiles are refused."""

import pytest

from raylab_ext.clusters.kuberay import manifest
from raylab_ext.clusters.kuberay.merging import quantity
from raylab_ext.clusters.kuberay.provider import KubeRayProvider
from raylab_ext.profiles.policy import Policy
from raylab_ext.records.errors import RayLabError

NODE = {"cpus": 16, "gpus": 8, "memory": "1GiB"}
OWN = {"cpu": "16", "memory": "1024Mi", "nvidia.com/gpu": "8"}
QUEUE = {"kueue.x-k8s.io/queue-name": "research"}
ISTIO = "sidecar.istio.io/inject"


def build(size=None, **keys):
    _, config = KubeRayProvider.parse({"kind": "kuberay", "nodes": [NODE], **keys}, Policy())
    groups = [(node, 1) for node in config.nodes_for("far", size)]
    metadata = {"name": "a", "labels": {"owner": "raylab"}, "annotations": {"server": "1"}}
    return manifest.ray_cluster(config, metadata, groups, ("2.52.0", "3.12.1"))


def templates(**keys):
    """The head's and the first worker's."""
    spec = build(**keys)["spec"]
    return spec["headGroupSpec"]["template"], spec["workerGroupSpecs"][0]["template"]


def resources(given, **keys):
    both = templates(container={"resources": given}, **keys)
    return [template["spec"]["containers"][0]["resources"] for template in both]


@pytest.mark.parametrize(
    ("given", "requests", "limits"),
    [
        ({"limits": {"rdma/ib": "1"}}, {"rdma/ib": "1"}, {"rdma/ib": "1"}),
        (
            {"requests": {"hugepages-2Mi": "1Gi"}},
            {"hugepages-2Mi": "1Gi"},
            {"hugepages-2Mi": "1Gi"},
        ),
        ({"requests": {"ephemeral-storage": "9G"}}, {"ephemeral-storage": "9G"}, {}),
        ({"requests": {"cpu": "500m"}}, {"cpu": "500m"}, {}),
        ({"requests": {"memory": "2Gi"}}, {"memory": "2Gi"}, {"memory": "2Gi"}),
        ({"limits": {"memory": "512Mi"}}, {"memory": "512Mi"}, {"memory": "512Mi"}),
        ({"limits": {"nvidia.com/gpu": 8}}, {}, {}),
    ],
)
def test_resources_add_to_the_nodes_own(given, requests, limits):
    assert resources(given)[1] == {"requests": OWN | requests, "limits": OWN | limits}


def test_the_head_gets_no_devices_and_the_size_decides_the_gpus():
    given = {"limits": {"rdma/ib": 1, "nvidia.com/gpu": 8, "memory": "8Gi"}}
    head, worker = resources(given, size="2xGPU")
    assert head["limits"] == head["requests"] == {"cpu": "1", "memory": "8Gi"}
    assert worker["limits"] == {"cpu": "4", "memory": "8Gi", "nvidia.com/gpu": "2", "rdma/ib": 1}


def test_pod_fields_add_to_each_other():
    def terms(key):
        required = {"nodeSelectorTerms": [{"matchExpressions": [{"key": key}]}]}
        return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}

    head, worker = templates(
        container={
            "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "1"}],
            "volumeMounts": [{"name": "data", "mountPath": "/a"}],
        },
        pod={
            "nodeSelector": {"zone": "a", "pool": "cpu"},
            "tolerations": [{"key": "team"}],
            "volumes": [{"name": "data", "emptyDir": {}}],
            "containers": [{"name": "logs", "image": "logger"}],
            "affinity": terms("any"),
        },
        worker_pod={
            "nodeSelector": {"gpu": "H100", "pool": None},
            "tolerations": [{"key": "gpu"}, {"key": "team"}],
            "volumes": [{"name": "data", "hostPath": {"path": "/fast"}}],
            "affinity": terms("gpu"),
            "containers": [
                {
                    "name": "ray",
                    "env": [{"name": "B", "valueFrom": {}}],
                    "volumeMounts": [{"name": "data", "mountPath": "/b"}],
                }
            ],
        },
    )
    spec = worker["spec"]
    assert spec["nodeSelector"] == {"zone": "a", "gpu": "H100"}
    assert spec["tolerations"] == [{"key": "team"}, {"key": "gpu"}]
    assert spec["volumes"] == [{"name": "data", "hostPath": {"path": "/fast"}}]
    assert spec["affinity"] == terms("gpu")
    ray, sidecar = spec["containers"]
    assert ray["env"] == [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {}}]
    assert [mount["mountPath"] for mount in ray["volumeMounts"]] == ["/a", "/b"]
    assert (ray["resources"]["limits"], sidecar["image"]) == (OWN, "logger")
    assert head["spec"]["nodeSelector"] == {"zone": "a", "pool": "cpu"}
    variables = [variable["name"] for variable in head["spec"]["containers"][0]["env"]]
    assert variables == ["GRPC_ENABLE_FORK_SUPPORT", "A", "B"]


def test_labels_and_annotations():
    elastic = {"kueue.x-k8s.io/elastic-job": "true"}
    metadata = build(labels={**QUEUE, "owner": "me"}, annotations=elastic, autoscale=True)[
        "metadata"
    ]
    assert metadata["labels"] == {**QUEUE, "owner": "raylab"}
    assert metadata["annotations"] == {**elastic, "server": "1"}
    for template in templates(pod_labels={"team": "a"}, pod_annotations={"note": "a b"}):
        labels = {ISTIO: "false", "team": "a"}
        assert template["metadata"] == {"labels": labels, "annotations": {"note": "a b"}}
    assert templates(pod_labels={ISTIO: "true"})[1]["metadata"]["labels"] == {ISTIO: "true"}
    assert templates(pod_annotations={ISTIO: "true"})[1]["metadata"]["labels"] == {}


@pytest.mark.parametrize(("autoscale", "maxima"), [(True, [3, 2, 2]), (False, [7, 7, 7])])
def test_the_autoscaler_cannot_pass_max_nodes(autoscale, maxima):
    nodes = [{"cpus": cpus} for cpus in (1, 2, 3)]
    groups = build(nodes=nodes, max_nodes=7, autoscale=autoscale)["spec"]["workerGroupSpecs"]
    assert [group["maxReplicas"] for group in groups] == maxima


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"nodes": [{"labels": {"rack": "row 1"}}]}, "'row 1' is not a Kubernetes label"),
        ({"nodes": [{"labels": {"A.org/b": "c"}}]}, "'A.org/b'"),
        ({"pod_labels": {"team": "a" * 64}}, "not a Kubernetes label"),
        ({"labels": QUEUE, "autoscale": True}, "elastic-job"),
        ({"expire_after": "1s"}, "at least 5s"),
        ({"expire_after": "never"}, "is not a time"),
        ({"container": {"resources": {"limits": {"nvidia.com/gpu": 1}}}}, "a node's gpus is 8"),
        (
            {"container": {"resources": {"limits": {"cpu": "1500m"}}}},
            "is 1.5, but Ray would offer 16",
        ),
        ({"container": {"resources": {"limits": {"memory": "4 GB"}}}}, "is not a quantity"),
        ({"container": {"resources": ["rdma/ib"]}}, "resources like"),
        ({"worker_pod": {"containers": "ray"}}, "a list of dicts"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(keys, words):
    with pytest.raises(RayLabError) as raised:
        build(**keys)
    assert words in raised.value.message


def test_quantities():
    texts = [2, 0.5, "500m", "1e3", "2k", "1.5Gi", "1E"]
    assert [*map(quantity, texts)] == [2, 0.5, 0.5, 1000, 2000, 1.5 * 2**30, 10**18]
