"""The service's end of its connections to the nodes' agents."""

import asyncio
import base64
import hmac
import json
import secrets
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from ...records.errors import RayLabError
from ...workers.modules import zipped_source
from ...workers.node.bootstrap import sign
from .members import Member
from .node_script import hint_for

Message = dict[str, Any]
_HELLO_TIMEOUT = 10


@dataclass
class NodeLinks:
    """A node proves itself with a ticket that works once, and only then is given the token."""

    welcome: Callable[[Member, Message, str], Awaitable[Message]]
    """Given a node's greeting and the address that it reached, returns what it starts with."""
    describe: Callable[[Message], Awaitable[Message]]
    on_change: Callable[[], None]
    port: int = 0
    _tickets: dict[str, tuple[str, Member]] = field(default_factory=dict)
    _serving: dict[Member, asyncio.Task[Any]] = field(default_factory=dict)
    _server: asyncio.Server | None = None
    _silence_timeout: int = 0

    async def open(self, silence_timeout: int) -> None:
        """After that many seconds without a message, each side takes the other for lost."""
        self._silence_timeout = silence_timeout
        self._server = await asyncio.start_server(self._serve, "0.0.0.0", 0)
        self.port = self._server.sockets[0].getsockname()[1]

    def new_ticket(self, member: Member) -> tuple[str, str]:
        """Returns the name under which the node greets, and its ticket."""
        name = secrets.token_hex(8)
        self._tickets[name] = secrets.token_hex(32), member
        return name, self._tickets[name][0]

    def is_connected(self, member: Member) -> bool:
        return member in self._serving

    def disconnect(self, member: Member) -> None:
        """The agent ends its node when the connection closes."""
        self._tickets = {
            name: pair for name, pair in self._tickets.items() if pair[1] is not member
        }
        if task := self._serving.pop(member, None):
            task.cancel()

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._tickets.clear()
        for member in list(self._serving):
            self.disconnect(member)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.CancelledError):
            try:
                hello = json.loads(await _read_line(reader, _HELLO_TIMEOUT))
                ticket, member = self._tickets[hello["name"]]
                if not hmac.compare_digest(hello["proof"], sign(ticket, "node", hello["nonce"])):
                    return
            except (OSError, ValueError, LookupError, TypeError):
                return  # Anyone on the network may connect to this port.
            del self._tickets[hello["name"]]
            task = asyncio.current_task()
            assert task
            self._serving[member] = task
            try:
                welcome = await self.welcome(member, hello, writer.get_extra_info("sockname")[0])
                welcome["silence_timeout"] = self._silence_timeout
                code = await asyncio.to_thread(zipped_source, "**/*.py")
                body = json.dumps({**welcome, "code": base64.b64encode(code).decode()})
                writer.write(f"{sign(ticket, 'service', hello['nonce'], body)} {body}\n".encode())
                await self._converse(member, reader, writer)
            except RayLabError as error:
                member.lose(error.message, error.hint, error.log, error.code)
            except TimeoutError:
                member.lose(f"It has not answered for {self._silence_timeout} seconds.")
            except OSError:
                pass
            if self._serving.pop(member, None) is task:
                member.lose("Its connection closed.")
                self.on_change()

    async def _converse(
        self, member: Member, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        while line := await _read_line(reader, self._silence_timeout):
            message, answer = json.loads(line), {"event": "heartbeat"}
            match message["event"]:
                case "ready":
                    member.state, member.reason, member.node_id = "running", "", message["node_id"]
                    self.on_change()
                case "describe":
                    answer = {"event": "driver", **await self.describe(message)}
                case "ended":
                    member.lose(message["cause"], hint_for(message["cause"]), message["log"])
                    return
            writer.write(json.dumps(answer).encode() + b"\n")


async def _read_line(reader: asyncio.StreamReader, timeout: float) -> bytes:
    async with asyncio.timeout(timeout):
        return await reader.readline()
