"""The REST routes. Each is a thin layer over the service."""

import asyncio
import os

from jupyter_server.auth.decorator import authorized
from pydantic import BaseModel, Field
from tornado.web import authenticated

from ..hardware.detect import detect
from ..model.plan import Settings, make_plan
from ..model.wire import CancelRequest, InitRequest, ReleaseRequest, Selection, TaskState
from ..service.catalog import list_profiles
from ..service.details import PAGE_LIMIT
from .base import JsonHandler
from .environments import Environments


class CellQuery(BaseModel):
    kernel_id: str
    cell_id: str


class TasksQuery(CellQuery):
    state: TaskState | None = None
    offset: int = Field(0, ge=0, le=2**31)
    limit: int = Field(50, ge=1, le=PAGE_LIMIT)


class LogQuery(BaseModel):
    kernel_id: str
    task_id: str = Field(pattern="^[0-9a-f]{48}$")


class ProfilesHandler(JsonHandler):
    @authenticated
    @authorized
    async def get(self) -> None:
        manager = self.service.manager
        machine = await asyncio.to_thread(detect, dict(os.environ))
        chosen = manager.selection.profile or "auto"
        self.answer({"profiles": list_profiles(machine, manager.profiles, chosen)})


class EnvironmentsHandler(JsonHandler):
    @authenticated
    @authorized
    async def get(self) -> None:
        self.answer({"environments": await self.settings["raylab_environments"].survey()})


class SelectionHandler(JsonHandler):
    @authenticated
    @authorized
    async def put(self) -> None:
        selection = self.body(Selection)
        machine = await asyncio.to_thread(detect, dict(os.environ))
        # A profile that the machine lacks may be picked: the panel then offers to simulate it.
        settings = Settings(profile=selection.profile, simulate=True)
        make_plan(settings, machine, self.service.manager.profiles)
        self.service.select(selection)
        self.answer(self.service.manager.selection)


class InitHandler(JsonHandler):
    @authenticated
    @authorized
    async def post(self) -> None:
        request = self.body(InitRequest)
        environments: Environments = self.settings["raylab_environments"]
        name = request.kernel_name
        cluster, started = await self.service.manager.init(
            Settings(profile=request.profile, simulate=request.simulate),
            restart=request.restart,
            interpreter=None if name is None else await environments.interpreter(name),
            default_interpreter=environments.interpreter,
        )
        self.answer(self.service.describe(cluster), 201 if started else 200)


class ClustersHandler(JsonHandler):
    @authenticated
    @authorized
    async def get(self) -> None:
        await self.service.refresh_paths()
        self.answer({"clusters": self.service.clusters()})


class ClusterHandler(JsonHandler):
    @authenticated
    @authorized
    async def get(self, cluster_id: str) -> None:
        self.answer(self.service.describe(self.service.cluster(cluster_id)))

    @authenticated
    @authorized
    async def delete(self, cluster_id: str) -> None:
        self.service.cluster(cluster_id)
        await self.service.stop_cluster("The cluster was stopped.")
        self.set_status(204)
        self.finish()


class QueueHandler(JsonHandler):
    @authenticated
    @authorized
    async def get(self) -> None:
        await self.service.refresh()
        snapshot = self.service.snapshot()
        self.answer({"cells": snapshot.cells, "nodes": snapshot.nodes})


class CancelHandler(JsonHandler):
    @authenticated
    @authorized
    async def post(self) -> None:
        self.answer({"requested": await self.service.cancel(self.body(CancelRequest))})


class ReleaseHandler(JsonHandler):
    @authenticated
    @authorized
    async def post(self) -> None:
        await self.service.release(self.body(ReleaseRequest))
        self.set_status(204)
        self.finish()


class TasksHandler(JsonHandler):
    @authenticated
    @authorized
    async def get(self) -> None:
        query = self.query(TasksQuery)
        await self.service.refresh()
        details, member = self.service.details(query.kernel_id)
        self.answer(
            await details.tasks(member, query.cell_id, query.state, query.offset, query.limit)
        )


class TimelineHandler(JsonHandler):
    @authenticated
    @authorized
    async def get(self) -> None:
        query = self.query(CellQuery)
        await self.service.refresh()
        details, member = self.service.details(query.kernel_id)
        self.answer(await details.timeline(member, query.cell_id))


class ErrorsHandler(JsonHandler):
    @authenticated
    @authorized
    async def get(self) -> None:
        query = self.query(CellQuery)
        details, member = self.service.details(query.kernel_id)
        self.answer({"errors": await details.errors(member, query.cell_id)})


class LogHandler(JsonHandler):
    @authenticated
    @authorized
    async def get(self) -> None:
        query = self.query(LogQuery)
        details, _ = self.service.details(query.kernel_id)
        self.answer(await details.log(query.task_id))
