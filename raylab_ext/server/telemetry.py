"""Lifecycle events for `jupyter_events`, and gauges for the server's `/metrics`."""

from collections.abc import Callable, Iterator
from pathlib import Path

from jupyter_events import EventLogger
from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..service.service import Service

_STATES = ("starting", "running", "stopping", "failed")


def event_sink(logger: EventLogger) -> Callable[[str, dict[str, object]], None]:
    for schema in Path(__file__).with_name("schemas").glob("*.yaml"):
        logger.register_event_schema(schema)

    def emit(kind: str, data: dict[str, object]) -> None:
        logger.emit(schema_id=f"urn:raylab:{kind}:v1", data=data)

    return emit


class Gauges(Collector):
    """From what the server already knows, so a scrape sends nothing to Ray."""

    def __init__(self, service: Service) -> None:
        self._service = service
        REGISTRY.register(self)

    def close(self) -> None:
        REGISTRY.unregister(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"raylab_{name}", meaning, labels=labels)

        states = gauge("clusters", "Clusters, by state.", "state")
        resources = gauge("cluster_resources", "A cluster's totals.", "cluster", "resource")
        kernels = gauge("attached_kernels", "Kernels and scripts that use a cluster.", "cluster")
        tasks = gauge("unfinished_tasks", "Their tasks that wait or run.", "cluster")
        clusters = self._service.clusters()
        for state in _STATES:
            states.add_metric([state], sum(cluster.state == state for cluster in clusters))
        for cluster in clusters:
            works = [m.work for m in self._service.members if m.work.cluster_id == cluster.id]
            kernels.add_metric([cluster.id], len(works))
            runs = [run for work in works for run in work.runs.values()]
            tasks.add_metric([cluster.id], sum(run.counts.unfinished for run in runs))
            for name, amount in cluster.resources.items():
                resources.add_metric([cluster.id, name], amount)
        yield from (states, resources, kernels, tasks)
