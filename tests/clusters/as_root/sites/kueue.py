"""A stand-in for Kueue. It follows the source of Kueue 0.19, and admits only the queue `open`."""

import base64
import json
from contextlib import contextmanager

from aiohttp import web

from tests.support.waiting import until

from .operator import CLUSTERS, JOBS, name_of

QUEUE, ELASTIC = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/elastic-job"


class Kueue:
    def __init__(self, api):
        self.evicted, self._manages_all = [], False
        self._api, self._admitted_sizes = api, {}

    def register(self, client_config):
        rule = {
            "apiGroups": ["batch", "ray.io"],
            "apiVersions": ["v1"],
            "resources": ["jobs", "rayclusters"],
            "operations": ["CREATE"],
        }
        hook = {"name": "kueue.raylab.test", "clientConfig": client_config, "rules": [rule]}
        hook |= {"sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30}
        path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
        self._api("POST", path, {"metadata": {"name": "kueue"}, "webhooks": [hook]})
        pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}
        job = {
            "metadata": {"name": "a", "labels": {QUEUE: "a"}},
            "spec": {"template": {"spec": pod}},
        }
        until(lambda: self._api("POST", f"{JOBS}?dryRun=All", job)["spec"]["suspend"])

    @contextmanager
    def managing_jobs_without_queue(self):
        self._manages_all = True
        try:
            yield
        finally:
            self._manages_all = False

    async def review(self, request):
        """The webhook, which suspends each new job that Kueue manages."""
        review = await request.json()
        asked = review.pop("request")
        job, answer = asked["object"], {"uid": asked["uid"], "allowed": True}
        if _queue(job) or self._manages_all:
            patch = json.dumps([{"op": "add", "path": "/spec/suspend", "value": True}])
            answer |= {"patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
            if job["spec"].get("enableInTreeAutoscaling") and not _is_elastic(job):
                refusal = {"message": "Only an elastic job may autoscale."}
                answer = {"uid": asked["uid"], "allowed": False, "status": refusal}
        return web.json_response({**review, "response": answer})

    def reconcile(self, clusters):
        for job in self._api("GET", JOBS, params={"labelSelector": f"{QUEUE}=open"})["items"]:
            if job["spec"]["suspend"]:
                self._suspend(JOBS, job, False)
        for cluster in filter(lambda cluster: _queue(cluster) == "open", clusters):
            name = name_of(cluster)
            sizes = [group["replicas"] for group in cluster["spec"]["workerGroupSpecs"]]
            if name not in self._admitted_sizes:
                self._admitted_sizes[name] = sizes
                self._suspend(CLUSTERS, cluster, False)
            elif sizes != self._admitted_sizes[name] and not _is_elastic(cluster):
                self._admitted_sizes[name] = sizes
                self.evicted.append(name)
                self._suspend(CLUSTERS, cluster, True)

    def _suspend(self, path, job, is_suspended):
        self._api("PATCH", f"{path}/{name_of(job)}", {"spec": {"suspend": is_suspended}})


def _queue(job):
    return job["metadata"].get("labels", {}).get(QUEUE)


def _is_elastic(job):
    return job["metadata"].get("annotations", {}).get(ELASTIC) == "true"
