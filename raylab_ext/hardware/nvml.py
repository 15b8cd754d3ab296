"""NVIDIA devices and their readings, from the driver's management library."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pynvml

from .machine import Gpu, model_name


@dataclass(frozen=True)
class Sample:
    """One reading of a device. A metric that the device doesn't support is None."""

    utilization: int | None
    memory_used: int | None
    temperature: int | None
    power: float | None
    processes: dict[int, int | None]
    """GPU memory in use, by process id."""


@contextmanager
def driver() -> Iterator[None]:
    """Keeps the library loaded. Uses may be nested, and only the outermost one loads it."""
    pynvml.nvmlInit()
    try:
        yield
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


class Installed(NamedTuple):
    gpus: list[Gpu]
    """Every card and MIG slice that answers, in PCI order."""
    problem: str
    """The driver's error, if it had one."""
    lost: tuple[int, ...] = ()
    """The indices of the cards that don't answer."""


def installed_gpus() -> Installed:
    try:
        with driver():
            devices, errors = _devices()
            problem = "; ".join(f"card {n} can't be used: {error}" for n, error in errors.items())
            return Installed([gpu for gpu, _, _ in devices], problem, tuple(errors))
    except pynvml.NVMLError_LibraryNotFound:
        return Installed([], "no NVIDIA driver is installed")
    except pynvml.NVMLError as error:
        return Installed([], f"the NVIDIA driver answered: {error}")


class GpuNumber(NamedTuple):
    card: int
    mig_device: int | None = None
    """A MIG slice's number on its card."""

    @property
    def label(self) -> str:
        return str(self.card) if self.mig_device is None else f"{self.card} MIG {self.mig_device}"


def read_gpu_numbers() -> dict[str, GpuNumber]:
    """Returns each device's number by its UUID.

    A plan's device ids can't be used for this. They may be UUIDs, or follow CUDA's order, which
    puts the fastest card first.
    """
    numbers = {}
    slices = Counter[str]()
    for gpu in installed_gpus()[0]:
        numbers[gpu.uuid] = GpuNumber(gpu.index, slices[gpu.card_uuid] if gpu.is_slice else None)
        slices[gpu.card_uuid] += 1
    return numbers


def driver_versions() -> tuple[str, int | None] | None:
    """The driver's version, and the major version of the newest CUDA that it runs."""
    with suppress(pynvml.NVMLError), driver():
        cuda = _query_or_none(pynvml.nvmlSystemGetCudaDriverVersion)
        return pynvml.nvmlSystemGetDriverVersion(), cuda and cuda // 1000
    return None


def sample(uuids: Collection[str]) -> dict[str, Sample]:
    """Read the given devices. One that the driver has lost is left out."""
    try:
        with driver():
            devices, _ = _devices()
            return {g.uuid: _sample(own, card) for g, own, card in devices if g.uuid in uuids}
    except pynvml.NVMLError:
        return {}


def _devices() -> tuple[list[tuple[Gpu, Any, Any]], dict[int, str]]:
    """Returns the devices that answer, and by index the error of each card that doesn't."""
    devices: list[tuple[Gpu, Any, Any]] = []
    errors = {}
    index = 0
    for position in range(pynvml.nvmlDeviceGetCount()):
        try:
            devices += list(_devices_on(pynvml.nvmlDeviceGetHandleByIndex(position), index))
        except pynvml.NVMLError_NoPermission:
            continue  # A container may be denied some cards. CUDA gives those no index.
        except pynvml.NVMLError as error:
            errors[index] = str(error)
        index += 1
    return devices, errors


def _devices_on(card: Any, index: int) -> Iterator[tuple[Gpu, Any, Any]]:
    """Yields the card or its slices, each with two NVML handles: its own, and the card's."""
    uuid = pynvml.nvmlDeviceGetUUID(card)
    model = model_name(pynvml.nvmlDeviceGetName(card))
    mig_mode = _query_or_none(pynvml.nvmlDeviceGetMigMode, card)
    if not (mig_mode and mig_mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE):
        yield Gpu(index, uuid, uuid, model, _memory(card, "total")), card, card
        return
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        if part := _query_or_none(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, slot):
            size = re.search(r"\d+g\.\d+gb", pynvml.nvmlDeviceGetName(part))
            name = f"{model}-{size[0] if size else 'MIG'}"
            own_uuid = pynvml.nvmlDeviceGetUUID(part)
            yield Gpu(index, own_uuid, uuid, name, _memory(part, "total")), part, card


def _sample(device: Any, card: Any) -> Sample:
    rates = _query_or_none(pynvml.nvmlDeviceGetUtilizationRates, device)
    milliwatts = _query_or_none(pynvml.nvmlDeviceGetPowerUsage, card)
    processes = [
        *(_query_or_none(pynvml.nvmlDeviceGetComputeRunningProcesses, device) or ()),
        *(_query_or_none(pynvml.nvmlDeviceGetGraphicsRunningProcesses, device) or ()),
    ]
    return Sample(
        utilization=rates.gpu if rates else None,
        memory_used=_memory(device, "used"),
        temperature=_query_or_none(
            pynvml.nvmlDeviceGetTemperature, card, pynvml.NVML_TEMPERATURE_GPU
        ),
        power=None if milliwatts is None else milliwatts / 1000,
        processes={process.pid: process.usedGpuMemory for process in processes},
    )


def _memory(device: Any, field: str) -> int | None:
    # Version 2 of this query is preferred because, like nvidia-smi, it doesn't count the memory
    # that the driver reserves as used.
    info = _query_or_none(pynvml.nvmlDeviceGetMemoryInfo, device, pynvml.nvmlMemory_v2)
    return getattr(info or _query_or_none(pynvml.nvmlDeviceGetMemoryInfo, device), field, None)


def _query_or_none(query: Callable[..., Any], *args: object) -> Any:
    try:
        return query(*args)
    except pynvml.NVMLError:
        return None
