"""Give a rank the devices that it would have under torchrun."""

import os
import sys

from ...ray_internals.features import RANK_DEVICES
from ...ray_internals.patches import Patches, optional
from ...ray_internals.worker.slots import set_visible_gpus

_FEATURE = str(RANK_DEVICES)  # A `Feature` can't be pickled for a worker without RayLab.


def show_devices() -> None:
    """Copy `CUDA_VISIBLE_DEVICES` to this vendor's own variable, in which Ray named one device."""
    if devices := os.environ["CUDA_VISIBLE_DEVICES"]:
        with optional(_FEATURE):
            set_visible_gpus(devices.split(","))


def select_device(patches: Patches) -> None:
    """Make the rank's own GPU torch's current device, now or as soon as torch is imported."""
    if os.environ["CUDA_VISIBLE_DEVICES"]:
        patches.after_import("torch", _set_device)


def _set_device() -> None:
    cuda = sys.modules["torch"].cuda
    if cuda.is_available():
        cuda.set_device(int(os.environ["LOCAL_RANK"]))
