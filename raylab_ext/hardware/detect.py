"""Detect this machine's resources as a process with a given environment would see them."""

import functools
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace

from . import cuda_order, limits, nvml
from .machine import LEAST_MEMORY, Gpu, Machine, visible_gpus

_MOST_OF_AN_UNUSED_CARD = 2**30  # Old drivers count what they reserve for themselves as used.


def detect(environ: Mapping[str, str]) -> Machine:
    installed, problem, lost = nvml.installed_gpus()
    setting = environ.get("CUDA_VISIBLE_DEVICES")
    mixed = len({gpu.model for gpu in installed if not gpu.is_slice}) > 1
    if setting and mixed and environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        installed = _in_cuda_order(installed)
    return Machine(
        cpus=limits.cpu_limit(environ),
        memory=limits.memory_limit(environ),
        shared_memory=limits.shared_memory(),
        installed=tuple(installed),
        gpus=visible_gpus(installed, setting, lost),
        visible_devices=setting,
        driver_problem=problem,
        lost=lost,
        in_use=_in_use(installed),
    )


def _in_use(gpus: list[Gpu]) -> dict[str, int]:
    """In a container the driver may list no process, and only the card's memory then tells."""
    samples = nvml.sample([gpu.uuid for gpu in gpus]) if gpus else {}
    in_use = {}
    for uuid, sample in samples.items():
        listed = sum(memory or 0 for memory in sample.processes.values())
        if listed >= LEAST_MEMORY or (sample.memory_used or 0) > _MOST_OF_AN_UNUSED_CARD:
            in_use[uuid] = sample.memory_used or listed
    return in_use


def _in_cuda_order(installed: list[Gpu]) -> list[Gpu]:
    order = _cuda_order()
    if not all(gpu.card_uuid in order for gpu in installed):
        return installed
    renumbered = [replace(gpu, index=order.index(gpu.card_uuid)) for gpu in installed]
    return sorted(renumbered, key=lambda gpu: gpu.index)


@functools.cache
def _cuda_order() -> list[str]:
    unset = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
    environ = {name: value for name, value in os.environ.items() if name not in unset}
    command = [sys.executable, "-I", cuda_order.__file__]
    try:
        done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=20)
    except subprocess.TimeoutExpired:
        return []
    return done.stdout.split()
