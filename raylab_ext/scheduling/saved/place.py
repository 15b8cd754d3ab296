"""Which notebook or script this process runs, and where its results are kept."""

import os
import sys
from functools import cache
from pathlib import Path
from uuid import uuid4

from ...records.environ import CACHE_VARIABLE
from ...tasks.kernel.executions import ipython
from ...workers.generations import is_installed
from .store import Store

_DEFAULT_DIRECTORY = "__raylab__"


@cache
def own_store() -> Store:
    """A later change of the working directory doesn't move the store."""
    beside, name = _own_file()
    directory = beside / Path(_configured_directory() or _DEFAULT_DIRECTORY).expanduser()
    # A relative path stays the same when a project is moved along with its store.
    notebook = os.path.relpath(beside / name, directory) if name else f"unnamed-{uuid4().hex}/"
    return Store(directory, notebook)


def _own_file() -> tuple[Path, str]:
    """Returns a directory and a file's name. Tools such as nbconvert tell a kernel no name."""
    if shell := ipython():
        named = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
        path = Path(named or "")
        is_located = path.is_absolute() and path.parent.is_dir()
        return path.parent if is_located else Path(shell.starting_dir), path.name
    script = getattr(sys.modules["__main__"], "__file__", "")
    if Path(script).is_file() and not is_installed(str(Path(script).absolute())):
        return Path(script).absolute().parent, Path(script).name
    return Path.cwd(), ""


def _configured_directory() -> str:
    if CACHE_VARIABLE in os.environ:
        return os.environ[CACHE_VARIABLE]
    from ...service.configuration import stored_options  # It takes a moment to import.

    return stored_options().cache_dir
