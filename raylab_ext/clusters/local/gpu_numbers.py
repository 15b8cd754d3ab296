"""The numbers by which `nvidia-smi` lists this machine's GPUs."""

from collections import Counter
from typing import NamedTuple

from ...hardware import nvml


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
    for gpu in nvml.installed_gpus()[0]:
        numbers[gpu.uuid] = GpuNumber(gpu.index, slices[gpu.card_uuid] if gpu.is_slice else None)
        slices[gpu.card_uuid] += 1
    return numbers
