"""Keep a worker's resources reserved until its process is gone. This is pickled by value.

A worker that Ray ends first tells its raylet, which hands the GPU to the next task at once. Only
then does it exit and free the GPU's memory. To reverse that order, the worker gives its
connection to the raylet to a small relay process. When the worker's farewell arrives, the relay
kills the worker and its descendants, waits until they are gone, and then passes the farewell on.
"""

import os
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import ray

# The relay leaves its parent, because Ray kills a worker's children before the farewell.
_RELAY = """
import os, signal, socket, sys, time
if os.fork():
    os._exit(0)
worker, raylet = (socket.socket(fileno=int(number)) for number in sys.argv[1:3])
# A message is written in pieces: a header of 24 bytes that ends with its length, and then the rest.
farewell = worker.recv(24, socket.MSG_WAITALL)
length = int.from_bytes(farewell[16:], sys.byteorder)
farewell += worker.recv(length if length < 65536 else 0, socket.MSG_WAITALL)
left, began = [int(pid) for pid in sys.argv[3:]], time.monotonic()

def is_gone(pid):
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return True
    try:  # A zombie with no other thread holds nothing, and may never be reaped.
        with open(f"/proc/{pid}/status") as file:
            status = file.read()
    except OSError:
        return False
    is_zombie = "State:\\tZ" in status and "Threads:\\t1\\n" in status
    return is_zombie and time.monotonic() - began > 0.5

while (left := [pid for pid in left if not is_gone(pid)]) and time.monotonic() - began < 60:
    time.sleep(0.002)
raylet.settimeout(5)
raylet.sendall(farewell)
if farewell:
    raylet.recv(65536)
"""


def relay_farewell() -> None:
    """Call this just before `ray.kill`. The worker can make no other use of its raylet after it."""
    if (raylet := _raylet_descriptor()) is None:
        return
    pids = [os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        descriptors = theirs.fileno(), raylet
        subprocess.run(
            [sys.executable, "-I", "-S", "-c", _RELAY, *map(str, [*descriptors, *pids])],
            pass_fds=descriptors,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            check=True,
        )
        os.dup2(ours.fileno(), raylet, inheritable=False)


def _raylet_descriptor() -> int | None:
    path = ray._private.worker.global_worker.node.raylet_socket_name
    # With a default timeout, wrapping a descriptor would make it non-blocking for its owner too.
    socket.setdefaulttimeout(None)
    for number in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):
            found = socket.socket(fileno=number)
            try:
                if found.getpeername() == path:
                    return number
            finally:
                found.detach()
    return None


ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
