"""Install each library's view once the user has imported that library."""

from functools import partial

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
    for library in LIBRARIES:
        patches.after_import(library.module, partial(_install, library(host), patches))


def _install(library: Library, patches: Patches) -> None:
    own_patches = Patches()
    with optional(library.feature()):
        try:
            library.install(own_patches)
        except BaseException:
            own_patches.undo()
            raise
        patches.on_undo(own_patches.undo)
