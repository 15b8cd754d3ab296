"""Ray's dashboard, behind Jupyter's login.

The target is found by cluster id, so no request can name a host or a port. Ray's token is added to
each request, and Jupyter's credentials are removed from it.
"""

import asyncio
import codecs
import json
from contextlib import suppress
from typing import Any

import aiohttp
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.websocket import WebSocketMixin
from tornado import web
from tornado.iostream import StreamClosedError
from tornado.websocket import WebSocketClosedError, WebSocketHandler
from yarl import URL

from ..clusters.dashboard import Dashboard
from ..clusters.registry import provider_for
from ..masking import MaskedStream
from ..records.errors import RayLabError
from ..records.log_text import MASKED
from . import forwarding
from .base import RayLabHandler, status_of
from .error_page import error_page
from .metrics_page import with_link_to_charts

_DOWNLOAD_TIMEOUT = 24 * 3600


class DashboardHandler(WebSocketMixin, WebSocketHandler, RayLabHandler):
    _relay: asyncio.Task[None] | None = None
    _socket: aiohttp.ClientWebSocketResponse | None = None

    @property
    def content_security_policy(self) -> str:
        return "frame-ancestors 'self'"  # JupyterHub's default forbids JupyterLab's own frame.

    def check_xsrf_cookie(self) -> None:
        # JupyterHub also checks reads made by scripts, and Ray's pages send no XSRF token.
        from_own_page = self.request.headers.get("Sec-Fetch-Site") == "same-origin"
        if not (self.is_read and from_own_page):
            super().check_xsrf_cookie()

    def compute_etag(self) -> None:
        """Tornado adds no ETag, so that Ray's own passes through."""

    async def prepare(self) -> None:  # type: ignore[override]
        await RayLabHandler.prepare(self, _redirect_to_login=False)

    def get_login_url(self) -> str:
        """Only a page can go and log in. A script or a socket gets a refusal."""
        if self._is_socket or "text/html" not in self.request.headers.get("Accept", ""):
            raise web.HTTPError(403)
        return super().get_login_url()

    @web.authenticated
    @authorized
    async def get(self, cluster_id: str, _: str | None) -> None:  # type: ignore[override]
        await self._handle(cluster_id)

    head = post = put = patch = delete = get

    async def _handle(self, cluster_id: str) -> None:
        # Tornado's arguments are decoded, and Ray must get the path exactly as it came.
        segments = self.request.path.split("/")
        depth = self.base_url.count("/") + 3
        prefix, path = "/".join(segments[:depth]), "/" + "/".join(segments[depth:])
        query = forwarding.upstream_query(self.request.query)
        query = f"?{query}" if query else ""
        if len(segments) == depth:
            # Every address in the dashboard is relative, so its root must end in a slash.
            self.redirect(f"{prefix}/{query}")
            return
        dashboard = self._dashboard(cluster_id)
        is_submission = False
        match forwarding.route_of(path):
            case "/api/authenticate":  # It would answer with Ray's token, as a cookie.
                raise RayLabError("forbidden", "Jupyter's login already admits you to Ray.")
            case "/api/authentication_mode":  # Otherwise the dashboard would ask for a token.
                await self.finish({"authentication_mode": "disabled"})
                return
            case "/api/v0/logs/file" if MASKED in self.request.query_arguments and self.is_read:
                await self._send_masked_log(dashboard, path + query)
                return
            case "/" if self.request.method == "GET" and "text/html" in self.request.headers.get(
                "Accept", ""
            ):
                async with dashboard.request("GET", "/") as response:
                    page = await response.read()
                self.set_header("Cache-Control", "no-store")
                await self.finish(with_link_to_charts(page, self.base_url, cluster_id))
                return
            case "/api/jobs":
                is_submission = self.request.method == "POST"
        upstream = await dashboard.url()
        url = URL(upstream + path + query, encoded=True)
        try:
            if self._is_socket:
                await self._open_socket(dashboard, url)
            else:
                self._relay = asyncio.create_task(
                    self._relay_http(dashboard, url, prefix, cluster_id if is_submission else None)
                )
                await asyncio.wait([self._relay])
                if not self._relay.cancelled():
                    self._relay.result()
        except aiohttp.WSServerHandshakeError as error:
            raise web.HTTPError(error.status if error.status >= 400 else 502) from error
        except (aiohttp.ClientError, TimeoutError) as error:
            if self._headers_written:  # Cut the connection, so that a download is seen to fail.
                self.detach().close()
                return
            raise dashboard.unavailable(str(error)) from error

    @property
    def _is_socket(self) -> bool:
        upgrade = self.request.headers.get("Upgrade", "")
        return self.request.method == "GET" and upgrade.lower() == "websocket"

    def _dashboard(self, cluster_id: str) -> Dashboard:
        cluster = next((c for c in self.service.manager.clusters if c.id == cluster_id), None)
        if not (cluster and cluster.is_live):
            raise self._not_running(cluster_id)
        if cluster.is_starting:
            raise RayLabError("dashboard_unavailable", "Ray is still starting.", "Reload soon.")
        return cluster.provider.dashboard

    def _not_running(self, cluster_id: str) -> RayLabError:
        """Names the cluster only if its id is a profile's name, which the user knows it by."""
        profiles = self.service.manager.policy.profiles
        if cluster_id in profiles and not provider_for(cluster_id, profiles).is_owned:
            message = f"RayLab is not connected to {cluster_id}."
            return RayLabError("not_found", message, "Connect to it in the Ray panel.")
        if cluster_id == provider_for("auto", profiles).cluster_id("auto"):
            return RayLabError("not_found", "Ray is not running.", "Start it in the Ray panel.")
        message = f"The cluster {cluster_id[:80]} is not running or not connected."
        return RayLabError("not_found", message, "The Ray panel shows the clusters in use.")

    def _upstream_headers(self, dashboard: Dashboard) -> list[tuple[str, str]]:
        return forwarding.upstream_headers(self.request.headers.get_all()) + dashboard.credentials()

    async def _relay_http(
        self, dashboard: Dashboard, url: URL, prefix: str, job_cluster_id: str | None
    ) -> None:
        """`job_cluster_id` is given if the request submits a job, which is then the user's."""
        upstream = await dashboard.url()
        async with dashboard.session.request(
            self.request.method or "GET",
            url,
            headers=self._upstream_headers(dashboard),
            data=self.request.body or None,
            allow_redirects=False,
        ) as response:
            self.set_status(response.status, response.reason or "Unknown")
            self.clear_header("Content-Type")
            headers = forwarding.downstream_headers(response.headers.items(), upstream, prefix)
            for name, value in headers:
                self.set_header(name, value)
            with suppress(StreamClosedError):
                if job_cluster_id and response.ok:
                    self.write(answer := await response.read())
                    with suppress(ValueError, KeyError, RayLabError):
                        self.jobs(job_cluster_id).adopt(json.loads(answer)["submission_id"])
                if response.content_length is None:
                    await self.flush()  # A quiet log's reader still learns that it is open.
                async for chunk in response.content.iter_any():
                    self.write(chunk)
                    await self.flush()  # Reading waits for writing, so memory stays constant.

    async def _send_masked_log(self, dashboard: Dashboard, path: str) -> None:
        """RayLab's own downloads are masked. Bytes that are not UTF-8 pass as they are."""
        decoder, stream = codecs.getincrementaldecoder("utf-8")("surrogateescape"), MaskedStream()

        async def send(piece: str) -> None:
            text = await asyncio.to_thread(stream.feed, piece)
            self.write(text.encode(errors="surrogateescape"))
            await self.flush()

        try:
            async with dashboard.request("GET", path, timeout=_DOWNLOAD_TIMEOUT) as response:
                self.set_header("Content-Type", "text/plain; charset=utf-8")
                if disposition := response.headers.get("Content-Disposition"):
                    self.set_header("Content-Disposition", disposition)
                with suppress(StreamClosedError):
                    async for chunk in response.content.iter_any():
                        if piece := decoder.decode(chunk):
                            await send(piece)
                    await send(decoder.decode(b"", final=True))
                    await send("")
        except RayLabError:
            if not self._headers_written:
                raise
            self.detach().close()  # The download is then seen to fail.

    async def _open_socket(self, dashboard: Dashboard, url: URL) -> None:
        if "Origin" in self.request.headers and not self.check_origin():
            raise web.HTTPError(403, "Cross-origin WebSockets are not allowed")
        headers = self._upstream_headers(dashboard)
        # Without compression: when it is offered, Ray's log tails send nothing.
        async with dashboard.session.ws_connect(url, headers=headers, max_msg_size=0) as socket:
            self._socket = socket
            # This returns only once the browser's side has closed.
            await WebSocketHandler.get(self)

    def open(self, *args: str, **kwargs: str) -> None:
        super().open(*args, **kwargs)
        self._relay = asyncio.create_task(self._relay_socket())

    async def _relay_socket(self) -> None:
        assert self._socket
        with suppress(WebSocketClosedError):
            async for message in self._socket:
                if isinstance(message.data, str | bytes):
                    await self.write_message(message.data, isinstance(message.data, bytes))
        code = self._socket.close_code or 1000
        self.close(1011 if code == aiohttp.WSCloseCode.ABNORMAL_CLOSURE else code)

    async def on_message(self, message: str | bytes) -> None:
        assert self._socket
        with suppress(ConnectionError):
            if isinstance(message, str):
                await self._socket.send_str(message)
            else:
                await self._socket.send_bytes(message)

    def on_connection_close(self) -> None:
        if self._relay:
            self._relay.cancel()
        super().on_connection_close()

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, RayLabError) and "text/html" in self.request.headers.get("Accept", ""):
            self.set_status(status_of(error))
            # Tornado's own accessor would raise for a value that is not UTF-8.
            theme = self.request.query_arguments.get("theme", [b""])[-1].decode(errors="replace")
            self.finish(error_page(error, theme))
        else:
            super().write_error(status_code, **kwargs)
