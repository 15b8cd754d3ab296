"""Run one of the programs of a worker or a node: `python start.py [program] [arguments]`.

A task's Python may lack RayLab, or have another version, so this loads RayLab's directory by its
path, as a package with a name of its own. The raylet names no program, and gets the launcher.
"""

import importlib
import importlib.util
import os
import sys
from typing import Any

_PACKAGE = "_raylab_worker"
_PROGRAMS = {
    "launcher": ("workers.launcher", "main"),
    "observer": ("probe.observer", "main"),
    "in-runtime-env": ("workers.launcher", "resume_in_runtime_env"),
    "supervisor": ("workers.warm.supervisor", "main"),
    "fork-server": ("probe.forked", "main"),
}


def load(module: str) -> Any:
    location = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__init__.py")
    spec: Any = importlib.util.spec_from_file_location(_PACKAGE, location)
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{_PACKAGE}.{module}")


if __name__ == "__main__":
    module, name = _PROGRAMS[sys.argv.pop(1) if sys.argv[1] in _PROGRAMS else "launcher"]
    getattr(load(module), name)()
