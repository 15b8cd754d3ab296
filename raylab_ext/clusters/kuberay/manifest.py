"""The RayCluster that a profile stands for."""

import json
from collections.abc import Mapping, Sequence

from ...profiles.config import NodeConfig
from ...profiles.sizes import kind_of_node, parse_time
from ...records.spec import ACCELERATOR_PREFIX
from .api import Resource
from .merging import is_device, merge, merge_resources
from .profile import KubeRayConfig
from .sizing import share_limit

_HEAD_RESOURCES = {"cpu": "1", "memory": "4Gi"}
_HEAD_ENV = [{"name": "GRPC_ENABLE_FORK_SUPPORT", "value": "0"}]
"""Ray's client server forks for each client, and otherwise loses some of them."""
_MEMORY_PER_CPU = 4 * 2**30
_ISTIO = "sidecar.istio.io/inject"


def ray_cluster(
    config: KubeRayConfig,
    metadata: Resource,
    groups: Sequence[tuple[NodeConfig, int]],
    versions: Sequence[str],
) -> Resource:
    """`versions` are those of Ray and Python."""
    ray, python = versions
    image = config.image or f"rayproject/ray:{ray}-py{''.join(python.split('.')[:2])}"
    counts = [count for _, count in groups]
    maxima = share_limit(config.limit, counts) if config.autoscale else [config.limit] * len(counts)
    spec: Resource = {
        "rayVersion": ray,
        "authOptions": {"mode": "token"},
        "headGroupSpec": {
            "rayStartParams": {"num-cpus": "0", "num-gpus": "0", "dashboard-host": "0.0.0.0"},
            "template": _template(config, image, _HEAD_RESOURCES, is_worker=False),
        },
        "workerGroupSpecs": [
            {**_group(config, image, number, kind), "replicas": count, "maxReplicas": most}
            for number, ((kind, count), most) in enumerate(zip(groups, maxima, strict=True))
        ],
    }
    if config.autoscale:
        options = {"version": "v2", "idleTimeoutSeconds": parse_time(config.idle_node_time)}
        spec |= {"enableInTreeAutoscaling": True, "autoscalerOptions": options}
    metadata = merge(config.metadata, metadata)
    return {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": metadata, "spec": spec}


def _group(config: KubeRayConfig, image: str, number: int, kind: NodeConfig) -> Resource:
    node = kind_of_node(number, kind)
    cpus = int(node.total["CPU"])
    memory = getattr(kind, "memory", None) or cpus * _MEMORY_PER_CPU
    resources = {"cpu": str(cpus), "memory": f"{memory // 2**20}Mi"}
    custom = {n: 1 for n in node.total if n.startswith(ACCELERATOR_PREFIX)} | kind.resources
    parameters = {"num-cpus": str(cpus), "num-gpus": str(kind.gpus)}
    if kind.gpus:
        resources[config.gpu_resource] = str(kind.gpus)
    if custom:  # KubeRay puts this on a shell's command line, and its autoscaler reads it so.
        parameters["resources"] = json.dumps(json.dumps(custom))
    return {
        "groupName": f"workers-{number}",
        "minReplicas": 0,
        "labels": node.labels,
        "rayStartParams": parameters,
        "template": _template(config, image, resources, is_worker=True),
    }


def _template(
    config: KubeRayConfig, image: str, amounts: Mapping[str, str], *, is_worker: bool
) -> Resource:
    spec = config.pod_spec(is_worker=is_worker)
    ray, *sidecars = spec["containers"]
    given = dict(ray.get("resources", {}))
    for part in given.keys() & {"requests", "limits"}:
        # The size decides a worker's GPUs. The head runs no tasks, so it would waste any device.
        given[part] = {
            name: amount
            for name, amount in given[part].items()
            if name != config.gpu_resource and (is_worker or not is_device(name))
        }
    ray = merge({"image": image} if is_worker else {"image": image, "env": _HEAD_ENV}, ray)
    ray["resources"] = merge_resources(amounts, given)
    # Ray's nodes call each other on any port, which Istio's sidecar breaks. Istio reads the label
    # before the annotation, so the label is left out if the profile has the annotation.
    labels = {} if _ISTIO in config.pod_annotations else {_ISTIO: "false"}
    return {
        "metadata": {"labels": labels | config.pod_labels, "annotations": config.pod_annotations},
        "spec": {**spec, "containers": [ray, *sidecars]},
    }
