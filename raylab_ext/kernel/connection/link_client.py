"""The kernel's end of the link, on a thread of its own."""

import asyncio
import concurrent.futures
import contextvars
import logging
import os
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from ... import masking
from ...link.messages import AddSecret, Message, Reply
from ...link.peer import MAX_MESSAGE, Peer
from ...profiles.policy import Policy
from ...records.environ import LINK_VARIABLE
from ...records.errors import RayLabError

if TYPE_CHECKING:
    from ...service.service import Service

T = TypeVar("T")


class LinkClient:
    """Talks to the Jupyter server's service or, where there is none, to one in this process.

    Any thread may call its methods. What they ask for happens on the link's thread, in the order of
    the calls. A link that has closed is opened again by the next request.
    """

    def __init__(
        self, add_handlers: Callable[[Peer], None], on_close: Callable[[], Awaitable[None]]
    ) -> None:
        self.own_service: Service | None = None
        self._add_handlers = add_handlers
        self._on_close = on_close
        self._peer: Peer | None = None
        self._connecting = asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(_log_unless_exiting)
        threading.Thread(target=self._loop.run_forever, name="raylab-link", daemon=True).start()

    def submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        # With the caller's context, whatever handlers print would go to the caller's cell for ever.
        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    def run(self, function: Callable[[], T]) -> T:
        """Call a quick function on the link's thread, and wait for its result."""

        async def call() -> T:
            return function()

        return self.submit(call()).result()

    def post(self, function: Callable[[], object]) -> None:
        """Like `run`, without waiting."""
        self._loop.call_soon_threadsafe(function, context=contextvars.Context())

    def open(self) -> None:
        """Connect now, so that `own_service` says whether there is a server."""
        self.submit(self._open_peer()).result()

    def request(self, message: Message[Reply]) -> concurrent.futures.Future[Reply]:
        """Cancelling the future cancels the request's handler in the service."""

        async def call() -> Reply:
            return await (await self._open_peer()).call(message)

        return self.submit(call())

    def ask(self, message: Message[Reply], timeout: float) -> Reply:
        """Wait for a reply about the current attachment. This never opens a link."""

        async def call() -> Reply:
            if not self._peer:
                raise RayLabError("link_closed", "There is no link to RayLab's server.")
            async with asyncio.timeout(timeout):
                return await self._peer.call(message)

        return self.submit(call()).result()

    def notify(self, message: Message[None]) -> None:
        self.post(lambda: self.notify_now(message))

    def notify_now(self, message: Message[None]) -> None:
        """Like `notify`, for code that is on the link's thread and must keep its order."""
        if self._peer:
            self._peer.notify(message)

    async def _open_peer(self) -> Peer:
        async with self._connecting:
            if not (self._peer and self._peer.is_open):
                streams = await asyncio.open_unix_connection(
                    sock=await self._connect(), limit=MAX_MESSAGE
                )
                self._peer = Peer(*streams, "kernel")
                self._add_handlers(self._peer)
                self._tasks.append(asyncio.create_task(self._serve(self._peer)))
                masking.share_with(lambda value: self.notify(AddSecret(value=value)))
            return self._peer

    async def _connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(os.environ.get(LINK_VARIABLE, ""))
        except OSError:  # There is no server, or it has gone since it started this process.
            connection.close()
            connection = await self._host_service()
        # A forked child must not keep the link open after the kernel has died.
        os.register_at_fork(after_in_child=lambda: _close_quietly(connection))
        return connection

    async def _serve(self, peer: Peer) -> None:
        await peer.run()
        await self._on_close()

    async def _host_service(self) -> socket.socket:
        from ...run_history.history import History, default_store
        from ...service.cluster_services import ServiceOptions
        from ...service.service import Service

        log = logging.getLogger("raylab_ext")
        options = ServiceOptions(history=History(default_store(), 0, log))
        self.own_service = Service(Policy(), log, options=options)
        # Unlike those of `atexit`, this function runs while thread pools still take work.
        threading._register_atexit(self._release_machines, os.getpid())  # type: ignore[attr-defined]
        ours, theirs = socket.socketpair()
        streams = await asyncio.open_unix_connection(sock=theirs, limit=MAX_MESSAGE)
        self._tasks.append(asyncio.create_task(self.own_service.serve(*streams)))
        return ours

    def _release_machines(self, pid: int) -> None:
        """A local cluster ends with this process by itself, but a RayCluster would not."""
        if self.own_service and pid == os.getpid():
            self.submit(self.own_service.release_machines()).result()


def _log_unless_exiting(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """The loop runs until the process exits, when asyncio would report each task as destroyed."""
    if not sys.is_finalizing():
        loop.default_exception_handler(context)


def _close_quietly(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.close()
