"""Builds the stand-in for NVIDIA's driver, and says which cards it has."""

import subprocess
from pathlib import Path

A10 = "NVIDIA A10;23028;0;0"
H100 = "NVIDIA H100 80GB HBM3;81559;0;0"
T4 = "Tesla T4;15360;0;0"
GB10 = "NVIDIA GB10;0;0;0"
LOST, GONE, DENIED = "Lost;0;0;0", "Gone;0;0;0", "Denied;0;0;0"
SLICED_A100 = "NVIDIA A100-SXM4-40GB;40960;4;0"


def uuid(card, slice_number=0):
    kind = "MIG" if slice_number else "GPU"
    return f"{kind}-{card:02x}{slice_number:02x}0000-0000-0000-0000-000000000000"


class Driver:
    def __init__(self, directory):
        library = directory / "libnvidia-ml.so.1"
        source = Path(__file__).with_name("nvml.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        (directory / "libcuda.so.1").symlink_to(library)
        self._cards = directory / "cards"
        self.env = {"LD_LIBRARY_PATH": str(directory), "FAKE_NVML": str(self._cards)}

    def install(self, *cards):
        draft = self._cards.with_suffix(".new")
        draft.write_text("\n".join(cards))
        draft.replace(self._cards)
