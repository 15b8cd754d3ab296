"""The link between a kernel and the service: calls in both directions, as lines of JSON.

A Unix socket needs no Jupyter token, ignores HTTP proxies, answers while a cell is blocked, and
closes the moment a kernel dies. The two ends may be different releases of RayLab, so every message
carries a version.
"""

import asyncio
import itertools
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from ..model.errors import RayLabError, from_problem, to_problem
from ..model.wire import Problem

VERSION = 1
MAX_MESSAGE = 2**25

Handler = Callable[..., Awaitable[object]]

_log = logging.getLogger(__name__)


class Peer:
    """One end of a link."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        handlers: Mapping[str, Handler],
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._handlers = handlers
        self._ids = itertools.count(1)
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._serving: dict[object, asyncio.Task[None]] = {}

    @property
    def is_open(self) -> bool:
        return not self._writer.is_closing()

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

    async def call(self, op: str, /, **args: object) -> Any:
        """Cancelling a call cancels its handler at the other end."""
        if not self.is_open:
            raise _closed()
        number = next(self._ids)
        self._calls[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(id=number, op=op, args=args)
            return await self._calls[number]
        except asyncio.CancelledError:
            self._send(cancel=number)
            raise
        finally:
            del self._calls[number]

    def notify(self, op: str, /, **args: object) -> None:
        self._send(op=op, args=args)

    def _send(self, **message: object) -> None:
        if self.is_open:
            # Unlike pydantic's encoder, json copes with the surrogates that undecodable file
            # names and environment variables hold.
            text = json.dumps({"v": VERSION, **message}, default=to_jsonable_python)
            self._writer.write(text.encode() + b"\n")

    def _receive(self, message: dict[str, Any]) -> None:
        if "op" in message:
            key = message.get("id", object())
            self._serving[key] = task = asyncio.create_task(self._serve(message))
            task.add_done_callback(lambda _: self._serving.pop(key, None))
        elif "cancel" in message:
            if serving := self._serving.get(message["cancel"]):
                serving.cancel()
        elif (call := self._calls.get(message["re"])) and not call.done():
            if "error" in message:
                call.set_exception(from_problem(Problem.model_validate(message["error"])))
            else:
                call.set_result(message["result"])

    async def _serve(self, message: dict[str, Any]) -> None:
        reply: dict[str, object]
        try:
            if message.get("v") != VERSION or message["op"] not in self._handlers:
                raise RayLabError(
                    "version_mismatch",
                    "The kernel and the Jupyter server have releases of RayLab that can't talk "
                    f"to each other (link versions {message.get('v')} and {VERSION}).",
                    "Install the same release of raylab-ext in both environments.",
                )
            reply = {"result": await self._handlers[message["op"]](**message["args"])}
        except RayLabError as error:
            reply = {"error": to_problem(error)}
        except Exception as error:  # noqa: BLE001 - the caller is told
            _log.debug("The link call %s failed", message["op"], exc_info=True)
            reply = {"error": Problem(code="internal", message=f"RayLab failed: {error!r}.")}
        if "id" in message:
            self._send(re=message["id"], **reply)


def _closed() -> RayLabError:
    return RayLabError("link_closed", "The link between the kernel and RayLab's server closed.")
