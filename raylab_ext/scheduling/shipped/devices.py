"""Give a rank the devices that it would have under torchrun."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import ray


def show_devices() -> None:
    """Copy `CUDA_VISIBLE_DEVICES` to this vendor's own variable, in which Ray named one device."""
    if devices := os.environ["CUDA_VISIBLE_DEVICES"]:
        manager = ray._private.accelerators.get_accelerator_manager_for_resource("GPU")
        manager.set_current_process_visible_accelerator_ids(devices.split(","))


def select_device() -> None:
    """Make the rank's own GPU torch's current device, now or as soon as torch is imported."""
    if not os.environ["CUDA_VISIBLE_DEVICES"]:
        return
    if "torch" in sys.modules:
        _set_device(sys.modules["torch"])
    elif not any(isinstance(finder, _TorchFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _TorchFinder())


def _set_device(torch: Any) -> None:
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))


class _TorchFinder:
    """Lets Python find torch as usual, and sets the device once it has been imported."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_set_device(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == "torch":
                    _set_device(module)

            spec.loader.exec_module = execute_and_set_device
        return spec  # type: ignore[no-any-return]
