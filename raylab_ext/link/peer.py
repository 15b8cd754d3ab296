"""One end of the link between a kernel and the service. Messages travel as lines of JSON.

The link is a Unix socket because that needs no Jupyter token, ignores HTTP proxies, answers while a
cell is blocked, and closes the moment that a kernel dies.

Every line carries the link's version. The keys `v`, `id`, `op`, `re` and `error` are the same in
all versions, so that any two releases can tell the user which of them to upgrade.
"""

import asyncio
import inspect
import itertools
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, TypeAdapter

from ..records.errors import RayLabError, from_problem, to_problem
from ..records.versions import release_mismatch
from ..records.wire import Problem
from . import VERSION
from .messages import Message, Reply

MAX_MESSAGE = 2**25

Received = TypeVar("Received", bound=Message[Any])

_log = logging.getLogger(__name__)


class Peer:
    """Sends messages, and runs a handler for each one that arrives. Use it on one event loop.

    Handlers start in the order in which their messages arrived.
    """

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        side: Literal["kernel", "server"],
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._side = side
        self._handlers: dict[str, Callable[[object], Awaitable[object]]] = {}
        self._call_ids = itertools.count(1)
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._serving: dict[object, asyncio.Task[None]] = {}

    @property
    def is_open(self) -> bool:
        return not self._writer.is_closing()

    def handle(
        self, kind: type[Received], handler: Callable[[Received], Awaitable[object]]
    ) -> None:
        """Answer each message of that kind with what the handler returns or raises."""
        self._handlers[kind.__name__] = lambda fields: handler(kind.model_validate(fields))

    def handle_with(self, answerer: object) -> None:
        """Handle each kind of message that a method of `answerer` takes as `message`."""
        for name, member in vars(type(answerer)).items():
            if inspect.iscoroutinefunction(member) and "message" in member.__annotations__:
                self.handle(member.__annotations__["message"], getattr(answerer, name))

    async def run(self) -> None:
        """Serve until either end closes, or the other sends something that isn't a message."""
        try:
            with suppress(OSError, ValueError, KeyError, TypeError):
                async for line in self._reader:
                    self._receive(json.loads(line))
        finally:
            self.close()
            for task in list(self._serving.values()):
                task.cancel()
            for call in self._calls.values():
                if not call.done():
                    call.set_exception(_closed())

    def close(self) -> None:
        self._writer.close()

    async def call(self, message: Message[Reply]) -> Reply:
        """Send a message and wait for its reply. Cancelling this also cancels its handler."""
        if not self.is_open:
            raise _closed()
        number = next(self._call_ids)
        self._calls[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(id=number, op=type(message).__name__, args=message)
            result = await self._calls[number]
        except asyncio.CancelledError:
            self._send(cancel=number)
            raise
        finally:
            del self._calls[number]
        reply: Reply = reply_adapter(type(message)).validate_python(result)
        return reply

    def notify(self, message: Message[None]) -> None:
        """Send a message without waiting for it to be handled."""
        self._send(op=type(message).__name__, args=message)

    def _send(self, **envelope: object) -> None:
        if self.is_open:
            line = json.dumps({"v": VERSION, **envelope}, default=_to_plain_data)
            self._writer.write(line.encode() + b"\n")

    def _receive(self, envelope: dict[str, Any]) -> None:
        if "op" in envelope:
            key = envelope.get("id", object())
            self._serving[key] = task = asyncio.create_task(self._serve(envelope))
            task.add_done_callback(lambda _: self._serving.pop(key, None))
        elif "cancel" in envelope:
            if serving := self._serving.get(envelope["cancel"]):
                serving.cancel()
        elif (call := self._calls.get(envelope["re"])) and not call.done():
            if envelope["v"] != VERSION:
                call.set_exception(self._mismatch(envelope["v"]))
            elif "error" in envelope:
                call.set_exception(from_problem(Problem.model_validate(envelope["error"])))
            else:
                call.set_result(envelope["result"])

    async def _serve(self, envelope: dict[str, Any]) -> None:
        reply: dict[str, object]
        try:
            if envelope["v"] != VERSION:
                raise self._mismatch(envelope["v"])
            reply = {"result": await self._handlers[envelope["op"]](envelope["args"])}
        except RayLabError as error:
            reply = {"error": to_problem(error)}
        except Exception as error:  # noqa: BLE001 - the caller is told
            _log.debug("Handling %s failed", envelope["op"], exc_info=True)
            reply = {"error": Problem(code="internal", message=f"RayLab failed: {error!r}.")}
        if "id" in envelope:
            self._send(re=envelope["id"], **reply)

    def _mismatch(self, their_version: int) -> RayLabError:
        if self._side == "kernel":
            return release_mismatch(kernel=VERSION, server=their_version)
        return release_mismatch(kernel=their_version, server=VERSION)


@cache
def reply_adapter(kind: type[Message[Any]]) -> TypeAdapter[Any]:
    """The validator for the `T` of a message that derives from `Message[T]`."""
    base: Any = kind.__base__
    (reply_type,) = base.__pydantic_generic_metadata__["args"]
    return TypeAdapter(reply_type)


def _to_plain_data(record: BaseModel) -> object:
    # Pydantic's JSON encoder rejects the surrogates in undecodable file names and environment
    # variables, so the standard library's does the encoding.
    return record.model_dump()


def _closed() -> RayLabError:
    return RayLabError("link_closed", "The link between the kernel and RayLab's server closed.")
