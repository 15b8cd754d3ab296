"""The kernel's end of the link, for synchronous callers."""

import asyncio
import concurrent.futures
import contextvars
import logging
import os
import socket
import threading
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from ...link.peer import MAX_MESSAGE, Peer
from ...model.environ import LINK_VARIABLE
from ...model.policy import Policy

if TYPE_CHECKING:
    from ...service.service import Service

T = TypeVar("T")


class Client:
    """Talks to the Jupyter server's service or, where there is none, to one in this process.

    Handlers run in threads of their own, so that one may block.
    """

    def __init__(
        self, handlers: Mapping[str, Callable[..., object]], on_close: Callable[[], None]
    ) -> None:
        self.own_service: Service | None = None
        self._on_close = on_close
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="raylab-link", daemon=True).start()
        self._tasks: list[asyncio.Task[None]] = []
        self._peer = self._submit(self._connect(handlers)).result()

    @property
    def is_open(self) -> bool:
        return self._peer.is_open

    def begin(self, op: str, /, **args: object) -> concurrent.futures.Future[Any]:
        return self._submit(self._peer.call(op, **args))

    def call(self, op: str, /, **args: object) -> Any:
        return self.begin(op, **args).result()

    def notify(self, op: str, /, **args: object) -> None:
        self._loop.call_soon_threadsafe(lambda: self._peer.notify(op, **args))

    def _submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        # The caller's context would tie whatever handlers print to the cell that made the link.
        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    async def _connect(self, handlers: Mapping[str, Callable[..., object]]) -> Peer:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(os.environ.get(LINK_VARIABLE, ""))
        except OSError:  # No server, or one that has gone since it started this terminal.
            connection.close()
            connection = await self._host_service()
        # A forked child must not keep the link open after the kernel has died.
        os.register_at_fork(after_in_child=lambda: _disown(connection))
        streams = await asyncio.open_unix_connection(sock=connection, limit=MAX_MESSAGE)
        peer = Peer(*streams, {op: _in_thread(handler) for op, handler in handlers.items()})
        self._tasks.append(asyncio.create_task(self._serve(peer)))
        return peer

    async def _serve(self, peer: Peer) -> None:
        await peer.run()
        await _in_thread(self._on_close)()

    async def _host_service(self) -> socket.socket:
        from ...service.service import Service

        self.own_service = Service(Policy(), logging.getLogger("raylab_ext"))
        ours, theirs = socket.socketpair()
        streams = await asyncio.open_unix_connection(sock=theirs, limit=MAX_MESSAGE)
        self._tasks.append(asyncio.create_task(self.own_service.serve(*streams)))
        return ours


def _in_thread(handler: Callable[..., object]) -> Callable[..., Coroutine[Any, Any, object]]:
    return lambda **args: asyncio.to_thread(handler, **args)


def _disown(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.close()
