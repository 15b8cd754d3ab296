"""A machine's CPUs, memory and GPUs, and which GPUs CUDA_VISIBLE_DEVICES leaves visible."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..records.units import plural

LEAST_MEMORY = 2**28
"""A process with less GPU memory than this, such as a display server, has no CUDA context."""
# The rule by which Ray derives an accelerator type from a driver's product name.
_RAY_TYPE = re.compile(r"\w+\s+((?:[A-Z]+\s+)*[A-Z0-9]*\d[A-Z0-9]*)")


@dataclass(frozen=True)
class Gpu:
    """A whole card, or one MIG slice of it."""

    index: int
    """The card's position in CUDA's order."""
    uuid: str
    card_uuid: str
    model: str
    memory: int | None

    @property
    def is_slice(self) -> bool:
        return self.uuid != self.card_uuid


@dataclass(frozen=True)
class Limit:
    amount: int
    source: str = ""
    """What lowers the amount below the host's, if anything does."""


@dataclass(frozen=True)
class Machine:
    cpus: Limit
    memory: Limit
    shared_memory: int | None = None
    """Free bytes in /dev/shm, on systems that have it."""
    installed: tuple[Gpu, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    """The installed devices that CUDA_VISIBLE_DEVICES leaves."""
    visible_devices: str | None = None
    driver_problem: str = ""
    lost: tuple[int, ...] = ()
    """The indices of the cards that the driver counts but can't reach. None is in `installed`."""
    in_use: Mapping[str, int] = field(default_factory=dict)
    """The bytes that other processes use on each device that has any, by its UUID."""

    def gpus_by_model(self) -> dict[str, list[Gpu]]:
        groups: dict[str, list[Gpu]] = {}
        for gpu in self.gpus:
            groups.setdefault(gpu.model, []).append(gpu)
        return groups

    def describe_gpus(self) -> str:
        """A sentence that says what is attached, or why nothing is."""
        hidden = len(self.installed) - len(self.gpus)
        hiding = f"CUDA_VISIBLE_DEVICES={self.visible_devices!r} hides {plural(hidden, 'GPU')}"
        if self.gpus:
            names = [f"{len(gpus)}x{model}" for model, gpus in self.gpus_by_model().items()]
            attached = " and ".join(names)
        else:
            attached = "no NVIDIA GPU to use"
        if cause := "; ".join(filter(None, [hiding if hidden else "", self.driver_problem])):
            return f"This machine has {attached} ({cause})."
        return f"This machine has {attached}."


def model_name(product: str) -> str:
    """Returns Ray's name for a product, such as `A100` for `NVIDIA A100-SXM4-40GB`."""
    match = _RAY_TYPE.match(product)
    name = match[1] if match and len(match[1]) > 1 else product.removeprefix("NVIDIA").strip()
    return re.sub(r"[^A-Za-z0-9._]+", "-", name).strip("-._") or "GPU"


def visible_gpus(
    installed: Sequence[Gpu], setting: str | None, lost: Sequence[int] = ()
) -> tuple[Gpu, ...]:
    """The devices that a value of CUDA_VISIBLE_DEVICES leaves, in its order.

    As in CUDA, the list ends at the first entry that names no device or changes between indices
    and UUIDs, and naming a device twice leaves none. A card in MIG mode stands for its slices.
    An entry for a lost card is skipped, so that the cards after it stay usable.
    """
    if setting is None:
        return tuple(installed)
    chosen: list[Gpu] = []
    entries = [entry.strip() for entry in setting.split(",")]
    for entry in entries:
        named = _named_by(entry, installed)
        # A lost card's UUID can't be read, so any unknown UUID may be its own.
        if not named and lost and (entry in map(str, lost) or entry.startswith(("GPU-", "MIG-"))):
            continue
        if not named or entry[:1].isalpha() != entries[0][:1].isalpha():
            break
        if any(gpu in chosen for gpu in named):
            return ()
        chosen += named
    return tuple(chosen)


def _named_by(entry: str, installed: Sequence[Gpu]) -> list[Gpu]:
    if number := re.match(r"\+?(\d{1,9})(?!\d)", entry, re.ASCII):
        return [gpu for gpu in installed if gpu.index == int(number[1])]
    # A UUID may be shortened, as long as it still names one device.
    if re.match("GPU-.", entry):
        named = [gpu for gpu in installed if gpu.card_uuid.startswith(entry)]
        return named if len({gpu.card_uuid for gpu in named}) == 1 else []
    if re.match("MIG-.", entry):
        named = [gpu for gpu in installed if gpu.uuid.startswith(entry)]
        return named if len(named) == 1 else []
    return []
