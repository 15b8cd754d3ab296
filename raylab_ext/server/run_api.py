"""The REST routes of one run's details, of the debugger and of the history."""

import asyncio

from pydantic import BaseModel, Field

from ..debugging.service.logs import read_log
from ..debugging.service.stacks import read_profile, read_stack
from ..link.messages import EnterCommand, ReadPrompt
from ..queue.details import PAGE_LIMIT
from ..records.arguments import read_arguments
from ..records.errors import RayLabError
from ..records.user_text import DELETED, masked, without_values
from ..records.wire import PromptRequest, TaskPage, TaskState
from ..run_history.saved_runs import RunDetails
from ..run_history.store import Query
from ..service.cluster_services import ClusterServices
from ..tasks.service.scope import Scope
from .base import JsonHandler

_TASK_ID = "^[0-9a-f]{48}$"


class RunQuery(BaseModel):
    kernel_id: str | None = None
    cell_id: str | None = None
    run: str | None = None


class TasksQuery(RunQuery):
    state: TaskState | None = None
    offset: int = Field(0, ge=0, le=2**31)
    limit: int = Field(50, ge=1, le=PAGE_LIMIT)


class TaskQuery(RunQuery):
    task_id: str | None = Field(None, pattern=_TASK_ID)


class StackQuery(RunQuery):
    task_id: str = Field(pattern=_TASK_ID)


class LogQuery(BaseModel):
    kernel_id: str | None = None
    run: str | None = None
    cluster_id: str | None = None
    task_id: str | None = Field(None, pattern=_TASK_ID)
    attempt: int | None = Field(None, ge=0)


class PromptQuery(BaseModel):
    kernel_id: str
    pause: str


class HistoryQuery(BaseModel):
    path: str | None = None
    cell_id: str | None = None
    run: str | None = None
    latest: bool = False
    offset: int = Field(0, ge=0, le=2**31)
    limit: int = Field(100, ge=1, le=1000)


class DeletionQuery(BaseModel, extra="forbid"):
    """A misspelt parameter must not turn a deletion of some runs into one of all."""

    path: str | None = None
    token: str | None = None


class RunHandler(JsonHandler):
    async def find(self, query: RunQuery) -> tuple[ClusterServices, Scope] | RunDetails:
        """A run that no running cluster has is looked for in the history."""
        try:
            self.service.find_scope(query.kernel_id, query.cell_id, query.run)
        except RayLabError:
            if query.run is not None:
                return await self.service.history.details(query.run)
        await self.service.overview.refresh()
        return self.service.find_scope(query.kernel_id, query.cell_id, query.run)

    async def answer_live(self, services: ClusterServices, scope: Scope, content: object) -> None:
        show = without_values if self.service.is_deleted(services, scope) else masked
        self.answer(await asyncio.to_thread(show, content))


class TasksHandler(RunHandler):
    async def get(self) -> None:
        query = self.query(TasksQuery)
        match await self.find(query):
            case RunDetails() as saved:
                self.answer(saved.page(query.state, query.offset, query.limit))
            case services, scope:
                page = await services.details.tasks(scope, query.state, query.offset, query.limit)
                await self.answer_live(services, scope, page)


class TimelineHandler(RunHandler):
    async def get(self) -> None:
        match await self.find(self.query(RunQuery)):
            case RunDetails() as saved:
                self.answer(saved.timeline)
            case services, scope:
                await self.answer_live(services, scope, await services.details.timeline(scope))


class NumbersHandler(RunHandler):
    async def get(self) -> None:
        match await self.find(self.query(RunQuery)):
            case RunDetails() as saved:
                self.answer(await asyncio.to_thread(_with_arguments, saved.numbers))
            case services, scope:
                page = await asyncio.to_thread(
                    _with_arguments, await services.details.numbers(scope)
                )
                await self.answer_live(services, scope, page)


class OutputHandler(RunHandler):
    async def get(self) -> None:
        match await self.find(self.query(RunQuery)):
            case RunDetails() as saved:
                self.answer(saved.output)
            case services, scope:
                await self.answer_live(services, scope, await services.details.output(scope))


class ErrorsHandler(RunHandler):
    async def get(self) -> None:
        query = self.query(TaskQuery)
        match await self.find(query):
            case RunDetails() as saved:
                self.answer({"errors": saved.errors_of(query.task_id)})
                return
            case services, scope if query.task_id:
                groups = await services.errors.of_task(scope, query.task_id)
            case services, scope:
                groups = await services.errors.of_run(scope)
        await self.answer_live(services, scope, {"errors": groups})


class LogHandler(RunHandler):
    async def get(self) -> None:
        query, is_running = self.query(LogQuery), False
        if query.cluster_id is not None:
            services = self.service.manager.get(query.cluster_id).services
        else:
            found = await self.find(RunQuery(kernel_id=query.kernel_id, cell_id="", run=query.run))
            if isinstance(found, RunDetails):
                self.answer(found.log(query.task_id))
                return
            services = found[0]
            if self.service.is_deleted(*found):
                raise RayLabError("not_found", DELETED)
            is_running = query.task_id in found[1].running
        if query.task_id is None:
            raise RayLabError("bad_request", "The request names no task.", "Give task_id.")
        log = read_log(services.dashboard, query.task_id, query.attempt, is_running=is_running)
        self.answer(await log)


class StackHandler(JsonHandler):
    async def get(self) -> None:
        query = self.query(StackQuery)
        services, scope = self.service.find_scope(query.kernel_id, query.cell_id, query.run)
        self.answer({"threads": await read_stack(services.dashboard, scope, query.task_id)})


class ProfileHandler(RunHandler):
    async def get(self) -> None:
        query = self.query(TaskQuery)
        if query.task_id:
            services, scope = self.service.find_scope(query.kernel_id, query.cell_id, query.run)
            self.answer({"samples": await read_profile(services.dashboard, scope, query.task_id)})
            return
        match await self.find(query):
            case RunDetails() as saved:
                self.answer({"samples": saved.samples})
            case services, scope:
                samples = await services.details.samples(scope)
                await self.answer_live(services, scope, {"samples": samples})


class PromptHandler(JsonHandler):
    actions = {"post": "execute"}

    def describe_action(self) -> str:
        return super().describe_action() if self.is_read else "run code in Ray's tasks"

    async def get(self) -> None:
        query = self.query(PromptQuery)
        _, kernel = self.service.find_kernel(query.kernel_id)
        self.answer(masked(await kernel.ask(ReadPrompt(pause_id=query.pause))))

    async def post(self) -> None:
        request = self.body(PromptRequest)
        _, kernel = self.service.find_kernel(request.kernel_id)
        await kernel.ask(EnterCommand(pause_id=request.pause, command=request.command))
        self.answer_nothing()


class HistoryHandler(JsonHandler):
    async def get(self) -> None:
        query = self.query(HistoryQuery)
        wanted = Query(
            self._location(query), query.cell_id, query.latest, query.offset, query.limit, query.run
        )
        self.answer(await self.service.history.list(wanted))

    async def delete(self) -> None:
        await self.service.history.delete(location=self._location(self.query(DeletionQuery)))
        self.answer_nothing()

    def _location(self, query: HistoryQuery | DeletionQuery) -> str | None:
        return None if query.path is None else self.service.history.locate(query.path)


class SavedRunHandler(JsonHandler):
    async def delete(self, run: str) -> None:
        if not await self.service.history.delete(id_=run):
            raise RayLabError("not_found", "The history has no such run.")
        self.answer_nothing()


def _with_arguments(page: TaskPage) -> TaskPage:
    for task in page.tasks:
        task.config = read_arguments(task.arguments)
    return page
