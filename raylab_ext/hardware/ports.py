"""Choose a port for a server that has yet to start."""

import socket


def reserve(host: str, port: int = 0) -> socket.socket:
    """Bind a port without listening, so that no other process is given it as a free one.

    Only on Linux can a server bind the port while it is reserved.
    """
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        reservation.bind((host, port))
    except OSError:
        reservation.close()
        raise
    return reservation
