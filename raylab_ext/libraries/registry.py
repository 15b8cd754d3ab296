"""Install each library's view once the user has imported that library."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..ray_internals.patches import Patches, optional
from .base import Host, Library
from .data import Data
from .serve import Serve
from .train import Train
from .tune import Tune

LIBRARIES: list[type[Library]] = [Data, Train, Tune, Serve]
"""Their modules are loaded in every kernel that attaches, so they import their library late."""


def follow_libraries(patches: Patches, host: Host) -> None:
    """Show the libraries' workloads until `patches` is undone."""
    watcher = _ImportWatcher()
    sys.meta_path.insert(0, watcher)
    patches.on_undo(watcher.close)
    for library in LIBRARIES:
        install = partial(_install, library(host), patches)
        if library.module in sys.modules:
            install()
        else:
            watcher.awaited[library.module] = install


def _install(library: Library, patches: Patches) -> None:
    own_patches = Patches()
    with optional(library.feature()):
        try:
            library.install(own_patches)
        except BaseException:
            own_patches.undo()
            raise
        patches.on_undo(own_patches.undo)


class _ImportWatcher:
    """An import finder that lets Python find a module as usual, and calls back once it has run."""

    def __init__(self) -> None:
        self.awaited: dict[str, Callable[[], None]] = {}

    def close(self) -> None:
        self.awaited.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.awaited:
            return None
        # Only the later finders are asked, since an earlier one may itself be asking this one.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_call_back(module: ModuleType) -> None:
                execute(module)
                if callback := self.awaited.pop(module.__name__, None):
                    callback()

            spec.loader.exec_module = execute_and_call_back
        return spec  # type: ignore[no-any-return]
