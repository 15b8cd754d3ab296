"""Reach an existing cluster, and name the cause when that fails."""

import asyncio
import os
import socket
import ssl
from contextlib import closing
from pathlib import Path

from ..model.errors import RayLabError
from ..model.existing import Address, ExistingConfig, parse_token

TIMEOUT = 4
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(3) + b"\x04" + bytes(5)


def read_token(config: ExistingConfig) -> str | None:
    try:
        if config.token_file:
            with Path(config.token_file).expanduser().open("rb") as file:
                return parse_token(file.read(2**16))
        if config.token_variable:
            return parse_token(os.environ.get(config.token_variable, "").encode())
    except (OSError, ValueError) as error:
        key = "token_file" if config.token_file else "token_variable"
        message = f"The {key} {getattr(config, key)} can't be used: {describe(error)}."
        raise RayLabError("bad_profile", message, "Put the cluster's token there.") from None
    return None


def tls_context(config: ExistingConfig) -> ssl.SSLContext | bool:
    if not config.ca_file:
        return True
    try:
        return ssl.create_default_context(cafile=Path(config.ca_file).expanduser())
    except OSError as error:
        message = f"The ca_file {config.ca_file} can't be used: {describe(error)}."
        raise RayLabError("bad_profile", message, "It must hold a PEM certificate.") from None


async def check_address(address: Address) -> None:
    """Raises unless something that could be Ray's GCS or its client server listens there."""
    try:
        async with asyncio.timeout(TIMEOUT):
            reader, writer = await asyncio.open_connection(address.host.strip("[]"), address.port)
            with closing(writer):
                writer.write(_HTTP2_GREETING)
                answer = await reader.read(5)
    except ConnectionResetError:
        return  # As gRPC does when it expects TLS.
    except OSError as error:
        hint = "Check that the cluster is running, and the profile's address."
        message = f"Ray can't be reached at {address}: {describe(error)}."
        raise RayLabError("cluster_unreachable", message, hint) from None
    if answer == b"HTTP/":
        raise wrong_kind(address, "a web server, such as Ray's dashboard")


def wrong_kind(address: Address, found: str) -> RayLabError:
    host = address.host
    return RayLabError(
        "wrong_address",
        f"The address {address} leads to {found}.",
        f"The address is usually ray://{host}:10001 for Ray Client, or {host}:6379 for the GCS; "
        f"the dashboard_url is usually http://{host}:8265.",
    )


def describe(error: BaseException) -> str:
    cause = getattr(error, "os_error", error)
    if isinstance(cause, TimeoutError):
        return "it did not answer in time"
    if isinstance(cause, socket.gaierror):
        return "the host's name is unknown"
    if isinstance(cause, ssl.SSLError):
        return str(getattr(cause, "verify_message", None) or cause.reason)
    number = getattr(cause, "errno", None)
    return os.strerror(number).lower() if number else str(cause)
