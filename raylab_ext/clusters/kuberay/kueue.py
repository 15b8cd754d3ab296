"""What Kueue, if it is installed, makes of a RayCluster's labels and annotations."""

from collections.abc import Mapping
from typing import Any

QUEUE = "kueue.x-k8s.io/queue-name"
_ELASTIC = "kueue.x-k8s.io/elastic-job"
ELASTIC_ANNOTATION = f'"annotations": {{"{_ELASTIC}": "true"}}'


def queue_of(metadata: Mapping[str, Any]) -> str | None:
    return metadata.get("labels", {}).get(QUEUE) or None


def fixes_size(metadata: Mapping[str, Any]) -> bool:
    """Kueue suspends a job whose number of pods changes, unless the job is elastic."""
    return bool(queue_of(metadata)) and metadata.get("annotations", {}).get(_ELASTIC) != "true"
