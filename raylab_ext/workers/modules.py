"""Find the modules that other machines get: the user's, and RayLab's own."""

import importlib.util
import io
import marshal
import os
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from .generations import is_installed

MAX_ENTRIES = 5000
"""How many entries of a directory tree are looked at for modules, the shallowest first."""
MAX_MODULES = 500
_MAX_MODULE_BYTES = 2**20
_UNCHECKED_HEADER = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
"""Begins a `.pyc` file that is not compared with its source, as in PEP 552."""


def find_modules(root: Path, *, only_packages: bool = False) -> Iterator[str]:
    if root.suffix == ".py":
        return iter([str(root)])
    entries = islice(_walk(root, only_packages), MAX_ENTRIES)
    return islice((path for path in entries if path.endswith(".py")), MAX_MODULES)


def _walk(root: Path, only_packages: bool) -> Iterator[str]:
    directories = deque([str(root)])
    while directories:
        with suppress(OSError), os.scandir(directories.popleft()) as entries:
            for entry in entries:
                yield entry.path
                is_importable = entry.name.isidentifier() and entry.is_dir()
                if is_importable and (not only_packages or Path(entry, "__init__.py").exists()):
                    directories.append(entry.path)


def modules_to_send(root: str) -> list[Path]:
    """The modules below a directory that another machine's workers get a copy of."""
    found = []
    for path in () if is_installed(root) else find_modules(Path(root)):
        with suppress(OSError):
            if not is_installed(path) and Path(path).stat().st_size <= _MAX_MODULE_BYTES:
                found.append(Path(path))
    return found


@cache
def zipped_source(*patterns: str, with_bytecode: bool = False) -> bytes:
    """Those of RayLab's own files, under `raylab_ext`, for a machine that may lack it.

    Python keeps no bytecode for an archive, so each process would compile it anew. Another version
    of Python ignores the bytecode.
    """
    root, buffer = Path(__file__).parents[1], io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in (path for pattern in patterns for path in root.glob(pattern)):
            archive.write(path, name := path.relative_to(root.parent))
            if with_bytecode:
                code = compile(path.read_bytes(), name, "exec", dont_inherit=True)
                archive.writestr(f"{name}c", _UNCHECKED_HEADER + marshal.dumps(code))
    return buffer.getvalue()
