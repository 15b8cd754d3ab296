"""A KubeRay profile, and the RayCluster that it stands for."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from ...model.profiles import NodeConfig
from ...model.sizes import kind_of_node, parse_time
from ...model.work import ACCELERATOR_PREFIX
from ..created.profile import SizedConfig
from .api import RAY, Resource

_NAME = r"^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$"
_HEAD_RESOURCES = {"cpu": "1", "memory": "4Gi"}
_MEMORY_PER_CPU = 4 * 2**30


class KubeRayConfig(SizedConfig):
    kind: Literal["kuberay"]
    namespace: str | None = Field(None, pattern=_NAME)
    context: str | None = None
    image: str | None = None
    gpu_resource: str = "nvidia.com/gpu"
    labels: dict[str, str] = {}
    pod: dict[str, Any] = {}
    """Further fields of each pod's spec, such as `volumes` or `tolerations`."""
    worker_pod: dict[str, Any] = {}
    container: dict[str, Any] = {}


def group_name(number: int) -> str:
    return f"workers-{number}"


def ray_cluster(
    config: KubeRayConfig,
    metadata: Resource,
    groups: Sequence[tuple[NodeConfig, int]],
    versions: Sequence[str],
) -> Resource:
    """`versions` are those of Ray and Python."""
    ray, python = versions
    image = config.image or f"rayproject/ray:{ray}-py{''.join(python.split('.')[:2])}"

    def template(resources: Mapping[str, str], *extras: Mapping[str, Any]) -> Resource:
        container = {"name": "ray", "image": image, **config.container}
        container.setdefault("resources", {"requests": resources, "limits": resources})
        spec = {key: value for extra in (config.pod, *extras) for key, value in extra.items()}
        return {"spec": {**spec, "containers": [container]}}

    def group(number: int, kind: NodeConfig, count: int) -> Resource:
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
            "groupName": group_name(number),
            "replicas": count,
            "minReplicas": 0,
            "maxReplicas": config.limit,
            "labels": node.labels,
            "rayStartParams": parameters,
            "template": template(resources, config.worker_pod),
        }

    spec: Resource = {
        "rayVersion": ray,
        "authOptions": {"mode": "token"},
        "headGroupSpec": {
            "rayStartParams": {"num-cpus": "0", "num-gpus": "0", "dashboard-host": "0.0.0.0"},
            "template": template(_HEAD_RESOURCES),
        },
        "workerGroupSpecs": [group(number, *pair) for number, pair in enumerate(groups)],
    }
    if config.autoscale:
        options = {"version": "v2", "idleTimeoutSeconds": parse_time(config.idle_node_time)}
        spec |= {"enableInTreeAutoscaling": True, "autoscalerOptions": options}
    return {"apiVersion": RAY, "kind": "RayCluster", "metadata": metadata, "spec": spec}
