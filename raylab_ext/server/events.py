"""The events socket: a snapshot, then changes."""

import asyncio
import time
from typing import Any

from jupyter_server.auth.decorator import authorized, ws_authenticated
from jupyter_server.base.websocket import WebSocketMixin
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from ..records.wire import CellRef, Update
from .base import RayLabHandler
from .encoding import encode_without_blocking

_INTERVAL = 0.05
_PAUSE_FACTOR = 20
"""The pause after a message is at least this many times the CPU time that it took to build."""
_INTERNAL_ERROR = 1011
"""The WebSocket close code."""


class EventsHandler(WebSocketMixin, WebSocketHandler, RayLabHandler):
    """Each socket sends the difference from what it last sent, so a slow one builds no backlog."""

    _sender: asyncio.Task[None] | None = None

    @property
    def max_message_size(self) -> int:
        return 1024

    @ws_authenticated
    @authorized(action="read")  # type: ignore[untyped-decorator]
    async def get(self, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        await super().get(*args, **kwargs)

    def open(self, *args: str, **kwargs: str) -> None:
        super().open(*args, **kwargs)
        self._sender = asyncio.create_task(self._send_until_closed())

    async def on_message(self, message: str | bytes) -> None:
        """Any message means that a notebook was renamed or shut down."""
        await self.service.overview.refresh_paths()

    def on_close(self) -> None:
        if self._sender:
            self._sender.cancel()

    async def _send_until_closed(self) -> None:
        try:
            await self._send_changes()
        except WebSocketClosedError:
            pass
        except Exception:
            # On an open and silent socket, the client would show old records as if they were live.
            self.log.exception("Sending RayLab's events failed")
            self.close(_INTERNAL_ERROR)

    async def _send_changes(self) -> None:
        overview, version, sent = self.service.overview, -1, None
        takes_changed_nodes = self.get_query_argument("nodes", "") == "changed"
        pause = _INTERVAL
        with overview.panel():
            while True:
                version = await overview.changes.after(version)
                await asyncio.sleep(pause)  # What changes together is sent together.
                began, snapshot = time.thread_time(), overview.snapshot()
                update = difference(sent, snapshot) if sent else snapshot
                pause = max(_INTERVAL, _PAUSE_FACTOR * (time.thread_time() - began))
                if update and sent and takes_changed_nodes:
                    keep_changed_nodes(update, sent)
                if update:
                    await self.write_message(await encode_without_blocking(update))
                sent = snapshot


def difference(old: Update, new: Update) -> Update | None:
    before = {(cell.kernel_id, cell.cell_id): cell for cell in old.cells}
    pairs = ((before.pop((cell.kernel_id, cell.cell_id), None), cell) for cell in new.cells)
    cells = [cell for known, cell in pairs if known is not cell and known != cell]
    removed = [CellRef.model_validate(dict(cell)) for cell in before.values()]
    parts = {
        name: getattr(new, name)
        for name in ("clusters", "selection", "current", "nodes", "jobs", "history_version")
        if getattr(new, name) != getattr(old, name)
    }
    if not (cells or removed or parts):
        return None
    return Update(type="change", now=new.now, cells=cells, removed=removed, **parts)


def keep_changed_nodes(change: Update, old: Update) -> None:
    """A node that is unchanged is mostly the same object, so few have to be compared."""
    if change.nodes is not None:
        before = {node.id: node for node in old.nodes or ()}
        ids = [node.id for node in change.nodes]
        others = (node for node in change.nodes if before.get(node.id) is not node)
        change.changed_nodes = [node for node in others if before.get(node.id) != node]
        change.node_ids, change.nodes = None if ids == list(before) else ids, None
