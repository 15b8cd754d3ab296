"""The CPU and memory that this process may really use, which in a container is not the host's."""

import math
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from ..records.units import parse_size
from .machine import Limit

_ROOT = Path("/")


def cpu_limit(environ: Mapping[str, str], root: Path = _ROOT) -> Limit:
    limits = [Limit(os.cpu_count() or 1)]
    if hasattr(os, "sched_getaffinity"):
        limits.append(Limit(len(os.sched_getaffinity(0)), "its CPU set"))
    for group in cgroups("cpu", root):
        v1 = read_words(group / "cpu.cfs_quota_us") + read_words(group / "cpu.cfs_period_us")
        match read_words(group / "cpu.max") or v1:
            case [quota, period] if quota.isdigit() and period.isdigit():
                limits.append(Limit(max(1, int(quota) // int(period)), "the container's CPU quota"))
    with suppress(ValueError, OverflowError):
        if (cpus := float(environ.get("CPU_LIMIT", ""))) > 0:
            limits.append(Limit(max(1, math.floor(cpus)), "CPU_LIMIT"))
    return min(limits, key=lambda limit: limit.amount)


def memory_limit(environ: Mapping[str, str], root: Path = _ROOT) -> Limit:
    limits = [Limit(psutil.virtual_memory().total)]
    for group in cgroups("memory", root):
        match read_words(group / "memory.max") or read_words(group / "memory.limit_in_bytes"):
            case [size] if size.isdigit():
                limits.append(Limit(int(size), "the container's memory limit"))
    with suppress(ValueError):
        text = environ.get("MEM_LIMIT", "").strip()
        if (amount := int(text) if text.isdigit() else parse_size(text)) > 0:
            limits.append(Limit(amount, "MEM_LIMIT"))
    return min(limits, key=lambda limit: limit.amount)


def shared_memory() -> int | None:
    try:
        return shutil.disk_usage("/dev/shm").free
    except OSError:
        return None


def cgroups(controller: str, root: Path) -> Iterator[Path]:
    """Yields this process's v1 and v2 control groups and their ancestors. Each can set a limit."""
    for line in read_words(root / "proc/self/cgroup", "\n"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / part for part in (group, *group.parents))


def read_words(path: Path, separator: str | None = None) -> list[str]:
    try:
        return [part for part in path.read_text().split(separator) if part]
    except OSError:
        return []
