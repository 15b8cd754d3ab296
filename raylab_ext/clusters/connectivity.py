"""Check that a cluster's address answers, and name the cause when it doesn't."""

import asyncio
import os
import socket
import ssl
from collections.abc import Mapping
from contextlib import closing

from ..records.address import Address, wrong_address
from ..records.environ import uses_tls
from ..records.errors import RayLabError

TIMEOUT = 4
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(3) + b"\x04" + bytes(5)


async def check_address(address: Address, environ: Mapping[str, str] = os.environ) -> None:
    """Raises unless something that could be Ray's GCS or its client server listens there."""
    try:
        async with asyncio.timeout(TIMEOUT):
            reader, writer = await asyncio.open_connection(address.host.strip("[]"), address.port)
            with closing(writer):
                if uses_tls(environ):
                    return  # A proxy that expects TLS would answer plain text as a web server.
                writer.write(_HTTP2_GREETING)
                answer = await reader.read(5)
    except ConnectionResetError:
        return  # A gRPC server does this when it expects TLS.
    except OSError as error:
        hint = "Check that the cluster is running, and the profile's address."
        message = f"Ray can't be reached at {address}: {describe(error)}."
        raise RayLabError("cluster_unreachable", message, hint) from None
    if answer == b"HTTP/":
        raise wrong_address(address, "a web server, such as Ray's dashboard")


def describe(error: BaseException) -> str:
    """A network or file error's cause, as the end of a sentence."""
    cause = getattr(error, "os_error", error)
    if isinstance(cause, TimeoutError):
        return "it did not answer in time"
    if isinstance(cause, socket.gaierror):
        return "the host's name is unknown"
    if isinstance(cause, ssl.SSLError):
        return str(getattr(cause, "verify_message", None) or cause.reason)
    number = getattr(cause, "errno", None)
    return os.strerror(number).lower() if number else str(cause)
