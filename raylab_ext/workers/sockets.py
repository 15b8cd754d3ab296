"""JSON messages with file descriptors, over a Unix socket."""

import json
import os
import socket
from collections.abc import Sequence
from typing import Any

_HEADER_SIZE = 4
_MAX_DESCRIPTORS = 4


def send(peer: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    body = json.dumps(message).encode()
    socket.send_fds(peer, [len(body).to_bytes(_HEADER_SIZE)], descriptors)
    peer.sendall(body)


def receive(peer: socket.socket) -> tuple[Any, list[int]]:
    """Raises ConnectionError if the other end has closed."""
    header, descriptors, _, _ = socket.recv_fds(peer, _HEADER_SIZE, _MAX_DESCRIPTORS)
    body, size = bytearray(), int.from_bytes(header)
    try:
        while len(body) < size and (part := peer.recv(size - len(body))):
            body += part
        if not header or len(body) < size:
            raise ConnectionError("the other end has closed")
    except OSError:
        close_all(descriptors)
        raise
    return json.loads(body), descriptors


def close_all(descriptors: Sequence[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
