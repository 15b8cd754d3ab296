"""Connect to the service, and run the agent that it sends.

This is given to the node's Python as source, with a call of `main` appended. That Python may be an
old one, which must get far enough to report its version.
"""

import base64
import hashlib
import hmac
import json
import os
import platform
import runpy
import socket
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from io import BytesIO
from typing import Any

HEARTBEAT = 2
"""The seconds between two messages of the agent."""
_CONNECT_TIMEOUT = 5
_HEAD_TIMEOUT = 240
_LONGEST_PARENT = 17  # Ray's sockets, whose paths are limited, lie deep within the directory.


def sign(ticket: str, *parts: str) -> str:
    """Each side proves with this that it has the node's ticket, which is never sent."""
    return hmac.new(ticket.encode(), "\n".join(parts).encode(), hashlib.sha256).hexdigest()


def main(name: str, ticket: str, addresses: "list[str]", port: int) -> None:
    link, nonce = _connect(addresses, port), os.urandom(16).hex()
    hello = {"name": name, "nonce": nonce, "proof": sign(ticket, "node", nonce)}
    hello.update(python=platform.python_version(), executable=sys.executable, ray=_ray_version())
    link.settimeout(_HEAD_TIMEOUT)
    link.sendall(json.dumps(hello).encode() + b"\n")
    lines = link.makefile(encoding="utf-8")
    proof, _, body = lines.readline().rstrip("\n").partition(" ")
    if not hmac.compare_digest(proof, sign(ticket, "service", nonce, body)):
        sys.exit("The cluster has ended, or has refused this node.")
    welcome = json.loads(body)
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    is_short = len(parent) <= _LONGEST_PARENT
    directory = tempfile.mkdtemp(prefix="raylab-", dir=parent if is_short else "/tmp")
    zipfile.ZipFile(BytesIO(base64.b64decode(welcome.pop("code")))).extractall(directory)
    start: Any = runpy.run_path(os.path.join(directory, "raylab_ext", "workers", "start.py"))
    start["load"]("workers.node.agent").Agent(link, lines, directory).run(welcome)


def _connect(addresses: "list[str]", port: int) -> socket.socket:
    pool = ThreadPoolExecutor(len(addresses))
    attempts = [
        pool.submit(socket.create_connection, (address, port), _CONNECT_TIMEOUT)
        for address in addresses
    ]
    for attempt in as_completed(attempts):
        if not attempt.exception():
            return attempt.result()
    sys.exit(f"It can't reach the head at {' or '.join(addresses)}, port {port}.")


def _ray_version() -> str:
    try:
        from importlib import metadata

        return metadata.version("ray")
    except ImportError:  # A missing package raises this too.
        return ""
