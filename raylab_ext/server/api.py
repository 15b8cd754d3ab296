"""The REST routes of clusters and the queue. Each is a thin layer over the service."""

import asyncio
import os

from ..clusters.registry import list_profiles, provider_for
from ..hardware.detect import detect
from ..profiles.plan import Settings
from ..records.user_text import DELETED
from ..records.wire import CancelRequest, InitRequest, ReleaseRequest, ScaleRequest, Selection
from ..run_history.saved_runs import run_id_of
from ..service.doctor import run_checks
from ..service.overview import record_with_work
from .base import JsonHandler
from .encoding import encode_without_blocking
from .environments import Environments


class ProfilesHandler(JsonHandler):
    async def get(self) -> None:
        manager = self.service.manager
        machine = await asyncio.to_thread(detect, dict(os.environ))
        chosen = manager.selection.profile or "auto"
        self.answer({"profiles": list_profiles(machine, manager.policy, chosen)})


class EnvironmentsHandler(JsonHandler):
    async def get(self) -> None:
        self.answer({"environments": await self.settings["raylab_environments"].describe_all()})


class SelectionHandler(JsonHandler):
    async def put(self) -> None:
        selection = self.body(Selection)
        manager = self.service.manager
        if (name := selection.profile) is not None:
            # A profile that the machine lacks may be picked. The panel offers to simulate it.
            provider_for(name, manager.policy.profiles).validate(name, manager.policy)
        self.service.select(selection)
        self.answer(manager.selection)


class InitHandler(JsonHandler):
    async def post(self) -> None:
        request = self.body(InitRequest)
        environments: Environments = self.settings["raylab_environments"]
        name = request.kernel_name
        cluster, started = await self.service.manager.obtain(
            Settings(**request.model_dump(include=set(Selection.model_fields))),
            restart=request.restart,
            interpreter=None if name is None else await environments.interpreter(name),
        )
        self.answer(cluster.record, 201 if started else 200)


class ClustersHandler(JsonHandler):
    async def get(self) -> None:
        await self.service.overview.refresh_paths()
        self.answer({"clusters": list(map(record_with_work, self.service.manager.clusters))})


class ClusterHandler(JsonHandler):
    async def get(self, cluster_id: str) -> None:
        self.answer(record_with_work(self.service.manager.get(cluster_id)))

    async def delete(self, cluster_id: str) -> None:
        verb = (
            "stopped" if self.service.manager.get(cluster_id).provider.is_owned else "disconnected"
        )
        await self.service.manager.stop(cluster_id, f"The cluster was {verb}.")
        self.answer_nothing()


class ScaleHandler(JsonHandler):
    async def post(self, cluster_id: str) -> None:
        request, cluster = self.body(ScaleRequest), self.service.manager.get(cluster_id)
        await cluster.scale(request.nodes, force=request.force)
        self.answer(cluster.record)


class JobsHandler(JsonHandler):
    async def get(self, cluster_id: str) -> None:
        jobs = await self.jobs(cluster_id).list()
        self.answer({"jobs": list(map(self.service.overview.shown_job, jobs))})


class JobLogHandler(JsonHandler):
    async def get(self, cluster_id: str, job_id: str) -> None:
        jobs = self.jobs(cluster_id)
        is_deleted = self.service.history.is_deleted(run_id_of(await jobs.get(job_id)))
        self.answer({"log": DELETED if is_deleted else await jobs.log(job_id)})


class JobStopHandler(JsonHandler):
    async def post(self, cluster_id: str, job_id: str) -> None:
        await self.jobs(cluster_id).stop(job_id)
        self.answer_nothing()


class DoctorHandler(JsonHandler):
    async def get(self) -> None:
        self.answer({"findings": await run_checks(self.settings["raylab_options"])})


class QueueHandler(JsonHandler):
    async def get(self) -> None:
        await self.service.overview.refresh()
        snapshot = self.service.overview.snapshot()
        self.finish(
            await encode_without_blocking({"cells": snapshot.cells, "nodes": snapshot.nodes})
        )


class CancelHandler(JsonHandler):
    async def post(self) -> None:
        self.answer(await self.service.cancel(self.body(CancelRequest)))


class ReleaseHandler(JsonHandler):
    async def post(self) -> None:
        await self.service.release(self.body(ReleaseRequest))
        self.answer_nothing()


class ApplicationHandler(JsonHandler):
    async def delete(self, cluster_id: str, name: str) -> None:
        await self.service.overview.refresh()
        await self.service.manager.get(cluster_id).services.canceller.delete_application(name)
        self.answer_nothing()
