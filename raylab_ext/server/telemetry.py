"""Lifecycle events for `jupyter_events`, and gauges for the server's `/metrics`."""

from collections.abc import Iterator
from pathlib import Path
from weakref import WeakKeyDictionary

from jupyter_events import EventLogger
from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..service.managed_cluster import ManagedCluster
from ..service.service import Service

_STATES = ("starting", "running", "stopping", "failed")


class Events:
    """Emits an event when a cluster changes state, and when a job is submitted or stopped."""

    def __init__(self, logger: EventLogger) -> None:
        self._logger = logger
        self._states: WeakKeyDictionary[ManagedCluster, str] = WeakKeyDictionary()
        for schema in Path(__file__).with_name("schemas").glob("*.yaml"):
            logger.register_event_schema(schema)

    def on_cluster_change(self, cluster: ManagedCluster) -> None:
        record = cluster.record
        state = "stopped" if cluster.has_stopped else record.state
        if self._states.get(cluster) != state:
            self._states[cluster] = state
            reason = record.error.message if record.error else cluster.stop_reason
            facts = record.model_dump(include={"profile", "simulated", "existing"})
            data = {"state": state, "cluster_id": record.id, "reason": reason, **facts}
            self._logger.emit(schema_id="urn:raylab:cluster:v1", data=data)

    def on_job(self, action: str, cluster_id: str, job_id: str) -> None:
        data = {"action": action, "cluster_id": cluster_id, "job_id": job_id}
        self._logger.emit(schema_id="urn:raylab:job:v1", data=data)


class Gauges(Collector):
    """Reports what the server already knows, so that a scrape sends no request to Ray."""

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
        clusters = self._service.manager.clusters
        for state in _STATES:
            states.add_metric([state], sum(cluster.record.state == state for cluster in clusters))
        for cluster in clusters:
            works = [kernel.work for kernel in cluster.kernels]
            kernels.add_metric([cluster.id], len(works))
            runs = [run for work in works for run in work.runs.values()]
            tasks.add_metric([cluster.id], sum(run.counts.unfinished for run in runs))
            for name, amount in cluster.record.resources.items():
                resources.add_metric([cluster.id, name], amount)
        yield from (states, resources, kernels, tasks)
