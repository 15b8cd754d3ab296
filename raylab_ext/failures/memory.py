"""Read the figures in Ray's message about a node's memory, and in torch's about a card's."""

import re
from typing import NamedTuple

from ..records.units import GB, parse_size

LOW_ON_MEMORY = "running low on memory"
_NODE = re.compile(
    r"Memory on the node \(IP: \S+ ID: (\w+)\).*? was ([\d.]+)GB(?: used)? / ([\d.]+)GB"
)
_THRESHOLD = re.compile(r"threshold of (?:(\d+)B|([01]\.\d+))")
_WORKER = re.compile(
    r"(Selected to kill)?[^\n]*?name=(.+?), (?:required resources=\{.*?\}, )?"
    r"pid=(\d+), (?:actual )?memory used=([\d.]+)GB"
)
_PROCESS = re.compile(r"^(\d+)\t([\d.]+)\t(.*)$", re.MULTILINE)
_SIZE = r"([\d.]+ (?:[KMGT]iB|bytes))"


class Process(NamedTuple):
    name: str
    """A worker's task or actor, or else a command."""
    memory: int


class Kill(NamedTuple):
    """A node at the moment when Ray killed workers on it."""

    node_id: str
    used: int
    limit: int
    """The use at which Ray kills."""
    killed: list[int]
    processes: dict[int, Process]


def parse_kill(text: str) -> Kill | None:
    workers = [m for line in text.split("\n") if "pid=" in line and (m := _WORKER.match(line))]
    if not (LOW_ON_MEMORY in text and (node := _NODE.search(text)) and workers):
        return None
    limit = float(node[3]) * GB
    if threshold := _THRESHOLD.search(text):
        limit = int(threshold[1]) if threshold[1] else limit * float(threshold[2])
    listed = [
        *((pid, name.removeprefix("ray::"), size) for pid, size, name in _PROCESS.findall(text)),
        *((worker[3], worker[2], worker[4]) for worker in workers),
    ]
    # Before Ray 2.56, it kills one worker and names no other.
    killed = [int(worker[3]) for worker in [w for w in workers if w[1]] or workers[:1]]
    processes = {int(pid): Process(name, int(float(size) * GB)) for pid, name, size in listed}
    return Kill(node[1], int(float(node[2]) * GB), int(limit), killed, processes)


class CudaShortage(NamedTuple):
    """Sizes in bytes. Other libraries than torch give none."""

    asked: int | None
    held: int | None
    capacity: int | None
    free: int | None
    others: dict[int, int]
    """By process id."""


def parse_cuda_shortage(text: str) -> CudaShortage:
    def size(*patterns: str) -> int | None:
        found = (re.findall(pattern.replace("#", _SIZE), text) for pattern in patterns)
        return next((_bytes(sizes[-1]) for sizes in found if sizes), None)

    others = {int(pid): _bytes(n) for pid, n in re.findall(rf"Process (\d+) has {_SIZE}", text)}
    held = size("this process has #")
    allocated = size("# is allocated by PyTorch", "# already allocated")
    if held is None and allocated is not None:
        # In a container, torch takes its own process for another, and lists it by the host's id.
        held = allocated + (size("# is reserved by PyTorch but unallocated") or 0)
        if own := min((pid for pid in others if others[pid] >= held), key=others.get, default=0):  # type: ignore[arg-type]
            held = others.pop(own)
    capacity = size("total capaci?ty of #", "# total capacity")
    return CudaShortage(size("Tried to allocate #"), held, capacity, size("# (?:is )?free"), others)


def _bytes(text: str) -> int:
    return parse_size(text.replace("bytes", "B"))
