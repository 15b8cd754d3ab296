"""The REST routes of charts, of the object store, and of notebooks that run as jobs."""

import asyncio
import tempfile
from pathlib import Path

from jupyter_core.utils import ensure_async
from pydantic import BaseModel, Field

from ..jobs.notebooks.package import pack
from ..jobs.working_directory import write_package
from ..profiles.plan import Settings
from ..records.errors import RayLabError
from ..records.jobs import KernelPython, Submission
from ..records.user_text import masked
from ..records.wire import CellRef, NotebookRequest
from ..usage.service.object_store import read_object_store
from .base import JsonHandler
from .environments import Environments


class ChartsQuery(BaseModel):
    seconds: float | None = Field(None, gt=0, allow_inf_nan=False)
    offset: int = Field(0, ge=0)
    limit: int = Field(8, ge=1, le=64)


class ChartsHandler(JsonHandler):
    async def get(self, cluster_id: str) -> None:
        query, services = self.query(ChartsQuery), self.service.manager.get(cluster_id).services
        self.answer(services.reader.usage_log.of_cluster(query.seconds, query.offset, query.limit))


class ObjectsHandler(JsonHandler):
    async def get(self, cluster_id: str) -> None:
        cluster = self.service.manager.get(cluster_id)
        kernels = cluster.services.reader.drivers
        self.answer(masked(await read_object_store(cluster.provider, kernels)))


class NotebooksHandler(JsonHandler):
    actions = {"post": "execute"}

    def describe_action(self) -> str:
        return "run notebooks as jobs"

    async def post(self) -> None:
        request = self.body(NotebookRequest)
        # This refuses a path that is hidden or lies outside the server's root.
        model = await ensure_async(self.contents_manager.get(request.path, content=False))
        if model["type"] != "notebook":
            raise RayLabError("bad_request", f"{model['name']} is not a notebook.")
        original = Path(self.service.history.locate(model["path"]))
        environments: Environments = self.settings["raylab_environments"]
        with tempfile.TemporaryDirectory() as scratch:
            packed = await asyncio.to_thread(pack, original, Path(scratch), is_in_place=True)
            package = await asyncio.to_thread(write_package, packed.files, Path(scratch))
            interpreter = await environments.interpreter(request.kernel_name)
            cluster, _ = await self.service.manager.obtain(
                Settings(), requester="job", interpreter=interpreter
            )
            submission = Submission(
                name=original.name,
                cell=CellRef(kernel_id="", path=model["path"], cell_id="", execution_count=None),
                python=KernelPython(
                    executable=interpreter.python,
                    search_path=interpreter.environ.get("PYTHONPATH", ""),
                ),
                arguments=packed.arguments,
                package=str(package),
                notebook=packed.run,
            )
            job = await cluster.services.jobs.submit(submission)
        self.answer(self.service.overview.shown_job(job), 201)
