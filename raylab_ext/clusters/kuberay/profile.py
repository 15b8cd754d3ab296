"""A KubeRay profile, and the mistakes in one that Kubernetes would not report."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ...profiles.sizes import kind_of_node, parse_time
from ..provisioned.profile import SizedConfig
from . import kueue
from .api import Resource
from .merging import merge, quantity

_NAME = r"^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$"
_LABEL_VALUE = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_DNS_PART = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_LABEL_KEY = rf"(?:(?=[^/]{{1,253}}/){_DNS_PART}(?:\.{_DNS_PART})*/)?{_LABEL_VALUE}"
_SHORTEST_EXPIRY = 5


def _check_labels(labels: dict[str, str]) -> dict[str, str]:
    """A RayCluster with such a label for its pods is accepted, and then never gets a pod."""
    for key, value in labels.items():
        if not re.fullmatch(_LABEL_KEY, key) or not re.fullmatch(f"(?:{_LABEL_VALUE})?", value):
            raise ValueError(
                f"{key!r}: {value!r} is not a Kubernetes label; use up to 63 letters, digits, "
                "'-', '_' and '.', with a letter or a digit at each end"
            )
    return labels


def _check_expiry(text: str) -> str:
    if parse_time(text) < _SHORTEST_EXPIRY:
        raise ValueError(f"the server needs at least {_SHORTEST_EXPIRY}s to renew it")
    return text


Labels = Annotated[dict[str, str], AfterValidator(_check_labels)]


class KubeRayConfig(SizedConfig):
    kind: Literal["kuberay"]
    namespace: str | None = Field(None, pattern=_NAME)
    context: str | None = None
    image: str | None = None
    gpu_resource: str = "nvidia.com/gpu"
    expire_after: Annotated[str, AfterValidator(_check_expiry)] = "1h"
    """How long the RayCluster outlives its server."""
    labels: Labels = {}
    annotations: dict[str, str] = {}
    pod_labels: Labels = {}
    pod_annotations: dict[str, str] = {}
    pod: dict[str, Any] = {}
    """Further fields of each pod's spec, such as `volumes` or `tolerations`."""
    worker_pod: dict[str, Any] = {}
    container: dict[str, Any] = {}

    @property
    def metadata(self) -> Resource:
        return {"labels": self.labels, "annotations": self.annotations}

    def pod_spec(self, *, is_worker: bool) -> Resource:
        """All that the profile says of a pod. Ray's container is the first, as KubeRay needs."""
        spec = merge({"containers": [{"name": "ray", **self.container}]}, self.pod)
        return merge(spec, self.worker_pod) if is_worker else spec

    @model_validator(mode="after")
    def _check(self) -> Self:
        for node in self.nodes:
            _check_labels(node.labels)
        if self.autoscale and kueue.fixes_size(self.metadata):
            raise ValueError(
                f"Kueue lets only an elastic job autoscale; add {kueue.ELASTIC_ANNOTATION}"
            )
        _amounts(self.pod_spec(is_worker=False))
        self._check_amounts(_amounts(self.pod_spec(is_worker=True)))
        return self

    def _check_amounts(self, amounts: Mapping[str, Mapping[str, float]]) -> None:
        """Ray must not offer what a worker's pod doesn't have."""
        gpus = {**amounts["requests"], **amounts["limits"]}.get(self.gpu_resource)
        for number, node in enumerate(self.nodes):
            if gpus not in (None, node.gpus):
                raise ValueError(
                    f"the container's {self.gpu_resource} is {gpus:g}, but a node's gpus is "
                    f"{node.gpus}; leave it out of the container's resources"
                )
            cpus = kind_of_node(number, node).total["CPU"]
            if (limit := amounts["limits"].get("cpu", cpus)) < cpus:
                raise ValueError(
                    f"the container's limit of cpu is {limit:g}, but Ray would offer {cpus:g}; "
                    "set the node's cpus instead"
                )


def _amounts(spec: Resource) -> dict[str, dict[str, float]]:
    """The requests and the limits of Ray's container."""
    try:
        resources = spec["containers"][0].get("resources", {})
        return {
            part: {name: quantity(amount) for name, amount in resources.get(part, {}).items()}
            for part in ("requests", "limits")
        }
    except (AttributeError, LookupError, TypeError):
        example = "{'limits': {'rdma/ib': 1}}"
        raise ValueError(
            f"containers must be a list of dicts, and their resources like {example}"
        ) from None
