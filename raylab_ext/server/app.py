"""The extension's configuration and its life within the Jupyter server."""

import asyncio
import os
import sys
from datetime import UTC, datetime

from jupyter_events import EventLogger
from jupyter_server.extension.application import ExtensionApp
from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join

from ..profiles.plan import Settings
from ..records.environ import CACHE_VARIABLE, LINK_VARIABLE, SERVE_VARIABLE
from ..records.errors import RayLabError
from ..run_history.history import History, default_store
from ..service.cluster_services import ServiceOptions
from ..service.configuration import Options
from ..service.doctor import check_config
from ..service.service import Service
from . import telemetry
from .environments import Environments
from .routes import ROUTES

_STOP_TIMEOUT = 15
_ACTIVITY_INTERVAL = 30


class RayLab(Options, ExtensionApp):
    name = "raylab"
    description = "Ray clusters, their dashboards and each cell's queue."

    def initialize_settings(self) -> None:
        server = self._server
        assert server.event_logger
        assert server.kernel_spec_manager
        environments = Environments(server.kernel_spec_manager, self._default_kernel)
        events = telemetry.Events(server.event_logger)
        history = History(default_store(), self.history_days, self.log, server.root_dir)
        server.event_logger.add_listener(
            schema_id=server.contents_manager.event_schema_id, listener=self._on_file_event
        )
        self._service = Service(
            self.policy(),
            self.log,
            dashboard_prefix=url_path_join(server.base_url, "raylab/dashboard/"),
            notebook_paths=self._notebook_paths,
            default_interpreter=environments.interpreter,
            on_cluster_change=events.on_cluster_change,
            options=ServiceOptions(
                events.on_job, self._note_activity, self._activity_interval(), history
            ),
        )
        self._gauges = telemetry.Gauges(self._service)
        for finding in check_config(self):
            if finding.status != "ok":
                self.log.warning("%s %s", finding.message, finding.fix)
        self._background: asyncio.Task[None] | None = None
        self._stopping: asyncio.Task[None] | None = None
        self.settings.update(
            raylab_options=self,
            raylab_service=self._service,
            raylab_environments=environments,
        )

    def initialize_handlers(self) -> None:
        self.handlers.extend(ROUTES)

    async def _start_jupyter_server_extension(self, serverapp: ServerApp) -> None:
        if sys.platform == "win32":
            return
        # Kernels and terminals inherit the variables.
        os.environ[CACHE_VARIABLE] = self.cache_dir or os.environ.get(CACHE_VARIABLE, "")
        try:
            os.environ[LINK_VARIABLE] = await self._service.listen()
            if self.serve_ray_init:
                os.environ[SERVE_VARIABLE] = str(os.getpid())
        except RayLabError as error:
            self.log.warning("Kernels will start clusters of their own. %s", error)
        self._pruning = asyncio.create_task(self._service.history.prune())
        self._background = asyncio.create_task(self._start_clusters())

    async def stop_extension(self) -> None:
        """Jupyter calls this once for each signal, so later calls wait for the first."""
        self._stopping = self._stopping or asyncio.create_task(self._stop())
        await self._stopping

    async def _stop(self) -> None:
        self._gauges.close()
        if self._background:  # A thread that it has started would keep this process from exiting.
            self._background.cancel()
            await asyncio.wait([self._background], timeout=_STOP_TIMEOUT)
        # Should this time out, the head still ends when this process does.
        await asyncio.wait([asyncio.create_task(self._service.close())], timeout=_STOP_TIMEOUT)

    def current_activity(self) -> bool:
        """Jupyter doesn't shut down for lack of activity while this is true."""
        return self._service.has_running_work

    async def _on_file_event(self, logger: EventLogger, schema_id: str, data: dict) -> None:  # type: ignore[type-arg]
        if data["action"] == "rename" and self.history_days:
            await self._service.history.follow_rename(data["source_path"], data["path"])

    def _note_activity(self) -> None:
        """Jupyter, and through it JupyterHub's culler, reads every setting with this suffix."""
        self._server.web_app.settings["raylab_last_activity"] = datetime.now(UTC)

    def _activity_interval(self) -> float:
        """Work that begins outside a notebook must be noticed before the server's timeout ends."""
        timeout = self._server.shutdown_no_activity_timeout
        return min(_ACTIVITY_INTERVAL, timeout / 3) if timeout > 0 else _ACTIVITY_INTERVAL

    @property
    def _server(self) -> ServerApp:
        assert self.serverapp
        return self.serverapp

    def _default_kernel(self) -> str:
        return str(self._server.kernel_manager.default_kernel_name)

    async def _start_clusters(self) -> None:
        await self._service.manager.take_over_left_behind()
        try:
            if self.autostart:
                await self._service.manager.obtain(Settings())
        except RayLabError as error:
            self.log.warning("c.RayLab.autostart failed: %s", error)

    async def _notebook_paths(self) -> dict[str, str | None]:
        """The notebook's path for every kernel, by its id."""
        sessions = await self._server.session_manager.list_sessions()
        paths = {s["kernel"]["id"]: s["path"] for s in reversed(sessions) if s["kernel"]}
        return {id_: paths.get(id_) for id_ in self._server.kernel_manager.list_kernel_ids()}
