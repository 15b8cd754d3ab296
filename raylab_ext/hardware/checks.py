"""The doctor's checks of this machine."""

import importlib.util
import re
from pathlib import Path
from typing import Literal

from ..records.units import GB, format_size, plural
from ..records.wire import Finding
from . import nvml
from .machine import Machine

_MIN_MEMORY = 2 * GB
_MIN_OPEN_FILES = 4096


def finding(
    check: str, status: Literal["ok", "warning", "error"], message: str, fix: str = ""
) -> Finding:
    return Finding(check=check, status=status, message=message, fix=fix)


def check_machine(machine: Machine) -> list[Finding]:
    """Runs every check. A missing GPU is only a warning, since images are built without one."""
    versions = nvml.driver_versions()
    findings = [_driver(machine, versions)]
    if versions:
        findings.append(_gpus(machine))
    newest_cuda = versions[1] if versions else None
    return [*findings, _torch(machine, newest_cuda), _shared_memory(machine), _limits(machine)]


def _driver(machine: Machine, versions: tuple[str, int | None] | None) -> Finding:
    if versions:
        return finding("Driver", "ok", f"NVIDIA's driver {versions[0]} is loaded.")
    fix = (
        "For GPUs, install the driver, or give the container one: --gpus in Docker, nvidia.com/gpu "
        "in Kubernetes. CPUs and simulation work without."
    )
    return finding("Driver", "warning", machine.describe_gpus(), fix)


def _gpus(machine: Machine) -> Finding:
    if machine.lost:
        fix = "Look for the cause with nvidia-smi. A lost card usually needs a reset or a reboot."
        return finding("GPUs", "warning", machine.describe_gpus(), fix)
    if machine.gpus:
        return finding("GPUs", "ok", machine.describe_gpus())
    fix = "Unset or correct CUDA_VISIBLE_DEVICES." if machine.installed else "Attach a GPU."
    return finding("GPUs", "warning", machine.describe_gpus(), fix)


def _torch(machine: Machine, newest_cuda: int | None) -> Finding:
    """Reads torch's version file, since importing it takes seconds."""
    spec = importlib.util.find_spec("torch")
    file = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    if not (file and file.is_file()):
        return finding("torch", "ok", "It is not installed. Only the examples need it.")
    facts = dict(re.findall(r"^(__version__|cuda)\b.*= *['\"](.+)['\"]", file.read_text(), re.M))
    name, cuda = f"torch {facts.get('__version__')}", facts.get("cuda")
    if not cuda and machine.gpus:
        fix = "Install a build of torch with CUDA."
        return finding("torch", "warning", f"{name} has no CUDA, so it can't use the GPUs.", fix)
    if cuda and newest_cuda and int(cuda.partition(".")[0]) > newest_cuda:
        message = f"{name} is built for CUDA {cuda}, and the driver runs up to CUDA {newest_cuda}."
        fix = f"Install a build of torch for CUDA {newest_cuda}, or upgrade the driver."
        return finding("torch", "error", message, fix)
    return finding("torch", "ok", f"{name} is built for {f'CUDA {cuda}' if cuda else 'the CPU'}.")


def _shared_memory(machine: Machine) -> Finding:
    free, wanted = machine.shared_memory, min(machine.memory.amount * 3 // 10, 10 * GB)
    if free is None:
        return finding("Shared memory", "ok", "This system has no /dev/shm, and needs none.")
    message = f"/dev/shm has {format_size(free)} free."
    if free >= wanted:
        return finding("Shared memory", "ok", message)
    fix = shared_memory_fix(wanted)
    return finding("Shared memory", "warning", f"{message} Ray's objects will live on disk.", fix)


def shared_memory_fix(wanted: int) -> str:
    return (
        f"Give the container {format_size(wanted)} there: --shm-size in Docker, or an emptyDir "
        "with medium Memory in Kubernetes."
    )


def _limits(machine: Machine) -> Finding:
    import resource  # Windows lacks this module, and the package must still load there.

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    cpus, memory = (
        f"{text} (by {limit.source})" if limit.source else text
        for text, limit in (
            (plural(machine.cpus.amount, "CPU"), machine.cpus),
            (f"{format_size(machine.memory.amount)} of memory", machine.memory),
        )
    )
    message = f"Ray may use {cpus} and {memory}."
    if machine.memory.amount < _MIN_MEMORY:
        fix = f"Allow at least {format_size(_MIN_MEMORY)}: Ray's own processes take half of that."
        return finding("Limits", "warning", message, fix)
    if 0 < files < _MIN_OPEN_FILES:
        fix = "Raise it: ulimit -n 65536, or --ulimit nofile=65536 in Docker."
        return finding("Limits", "warning", f"A process may open only {files:,} files.", fix)
    return finding("Limits", "ok", message)
