"""Install each library's view in a kernel, once the user has imported that library."""

from functools import partial
from importlib import import_module

from ..ray_internals.patches import Patches, optional
from .base import Library
from .host import Host
from .registry import LIBRARIES


def follow_libraries(patches: Patches, host: Host) -> None:
    """Show the libraries' workloads until `patches` is undone."""
    for library in LIBRARIES.values():
        patches.after_import(library.module, partial(_install, library, host, patches))


def _install(library: Library, host: Host, patches: Patches) -> None:
    view, own_patches = import_module(f"{type(library).__module__}.kernel"), Patches()
    with optional(view.FEATURE):
        try:
            if view.FEATURE.is_available():
                view.install(host, own_patches)
        except BaseException:
            own_patches.undo()
            raise
        patches.on_undo(own_patches.undo)
