"""This machine's CPUs and NVIDIA GPUs. Run as source on a host, it prints them as JSON."""

import ctypes
import json
import os
import platform
import sys
from typing import Any


def visible_gpus() -> "list[dict[str, Any]]":
    """Each card's product name and bytes. The node has no library for NVML, so this calls it."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    count, gpus = ctypes.c_uint(), []
    if nvml.nvmlInitWithFlags(0) or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    for index in range(count.value):
        card, memory = ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()
        name, uuid = ctypes.create_string_buffer(96), ctypes.create_string_buffer(96)
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card)):
            continue
        nvml.nvmlDeviceGetName(card, name, len(name))
        nvml.nvmlDeviceGetUUID(card, uuid, len(uuid))
        nvml.nvmlDeviceGetMemoryInfo(card, memory)
        if visible is None or {str(index), uuid.value.decode()} & set(visible.split(",")):
            gpus.append(
                {"name": name.value.decode(), "memory": memory[0], "uuid": uuid.value.decode()}
            )
    nvml.nvmlShutdown()
    return gpus


def _describe() -> "dict[str, Any]":
    try:
        from importlib import metadata

        ray = metadata.version("ray")
    except ImportError:
        ray = ""
    versions = {"python": platform.python_version(), "executable": sys.executable, "ray": ray}
    return {**versions, "cpus": len(os.sched_getaffinity(0)), "gpus": visible_gpus()}


if __name__ == "__main__":
    print("\n" + json.dumps(_describe()))
