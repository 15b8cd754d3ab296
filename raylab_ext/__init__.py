"""Ray in Jupyter. The names in `__all__` are the public interface; every submodule is private."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from .kernel.api import ray_init, ray_scale, ray_shutdown, ray_status
    from .kernel.history import history
    from .progress.worker.reporter import report
    from .ray_internals.worker.slots import assigned
    from .records.errors import RayLabError
    from .scheduling.cells.magic import fetch
    from .scheduling.cluster import nodes, on_every_node
    from .scheduling.distributed import distributed
    from .scheduling.remote import remote

__all__ = [
    "RayLabError",
    "assigned",
    "distributed",
    "fetch",
    "history",
    "nodes",
    "on_every_node",
    "ray_init",
    "ray_scale",
    "ray_shutdown",
    "ray_status",
    "remote",
    "report",
]

_HOMES = {
    "RayLabError": ".records.errors",
    "assigned": ".ray_internals.worker.slots",
    "distributed": ".scheduling.distributed",
    "fetch": ".scheduling.cells.magic",
    "history": ".kernel.history",
    "nodes": ".scheduling.cluster",
    "on_every_node": ".scheduling.cluster",
    "remote": ".scheduling.remote",
    "report": ".progress.worker.reporter",
    "ray_init": ".kernel.api",
    "ray_scale": ".kernel.api",
    "ray_shutdown": ".kernel.api",
    "ray_status": ".kernel.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted(__all__)


class _Package(ModuleType):
    def __reduce__(self) -> tuple[Any, ...]:
        """A task that says `raylab.report` takes this module to workers that may lack it."""
        shipped = import_module(".scheduling.shipped.package", __name__)
        return shipped.package_or_stand_in, (self.assigned, self.report)


sys.modules[__name__].__class__ = _Package


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """Register the magics. IPython calls this on their first use, or on `%load_ext raylab_ext`."""
    import_module(".kernel.startup", __name__)  # IPython may not have run it as a startup file.
    shell.register_magics(import_module(".kernel.magics", __name__).RayMagics)


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    return [{"module": __name__, "app": import_module(".server.app", __name__).RayLab}]


def _jupyter_labextension_paths() -> list[dict[str, str]]:
    return [{"src": "labextension", "dest": "raylab-ext"}]
