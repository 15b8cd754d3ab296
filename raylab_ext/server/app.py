"""The extension's configuration and its life within the Jupyter server."""

import asyncio
import os
import sys
from typing import Any

from jupyter_server.extension.application import ExtensionApp
from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join
from traitlets import Bool, Dict, Unicode

from ..model.environ import LINK_VARIABLE
from ..model.errors import RayLabError
from ..model.plan import Settings
from ..service.local_cluster import LOCAL_ID
from ..service.service import Service
from .environments import Environments
from .routes import ROUTES

_STOP_TIMEOUT = 15


class RayLab(ExtensionApp):
    name = "raylab"
    description = "Ray clusters, their dashboards and each cell's queue."

    default_profile = Unicode(
        "auto", help="The profile that starts when none is named or picked in the panel."
    ).tag(config=True)
    autostart = Bool(False, help="Start the default profile with the server.").tag(config=True)
    profiles: "Dict[str, Any]" = Dict(
        key_trait=Unicode(),
        help="Named clusters: {name: {'description': ..., 'simulate': ..., 'nodes': [...]}}.",
    ).tag(config=True)

    def initialize_settings(self) -> None:
        server = self._server
        self._service = Service(
            profiles=self.profiles,
            default_profile=self.default_profile,
            dashboard_path=url_path_join(server.base_url, "raylab/dashboard", LOCAL_ID, "/"),
            notebook_path=self._notebook_path,
            log=self.log,
        )
        assert server.kernel_spec_manager
        self._environments = Environments(server.kernel_spec_manager, self._default_kernel)
        self._background: asyncio.Task[None] | None = None
        self.settings.update(raylab_service=self._service, raylab_environments=self._environments)

    def initialize_handlers(self) -> None:
        self.handlers.extend(ROUTES)

    async def _start_jupyter_server_extension(self, serverapp: ServerApp) -> None:
        if sys.platform == "win32":
            return
        # Kernels and terminals inherit the variable.
        os.environ[LINK_VARIABLE] = await self._service.listen()
        if self.autostart:
            self._background = asyncio.create_task(self._autostart())

    async def stop_extension(self) -> None:
        # Should this time out, the head still ends when this process does.
        await asyncio.wait([asyncio.create_task(self._service.close())], timeout=_STOP_TIMEOUT)

    @property
    def _server(self) -> ServerApp:
        assert self.serverapp
        return self.serverapp

    def _default_kernel(self) -> str:
        return str(self._server.kernel_manager.default_kernel_name)

    async def _autostart(self) -> None:
        try:
            await self._service.manager.init(
                Settings(),
                restart=False,
                interpreter=None,
                default_interpreter=self._environments.interpreter,
            )
        except RayLabError as error:
            self.log.warning("c.RayLab.autostart failed: %s", error)

    async def _notebook_path(self, kernel_id: str) -> str | None:
        sessions = await self._server.session_manager.list_sessions()
        paths = [s["path"] for s in sessions if s["kernel"] and s["kernel"]["id"] == kernel_id]
        return paths[0] if paths else None
