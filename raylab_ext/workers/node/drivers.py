"""Leave what the launcher needs to start a driver's workers on this node."""

import json
import os
import sys
import zlib
from pathlib import Path
from typing import Any

from ..generations import Generation, JobFiles, read_generation, write_generation
from ..launcher import driver_file, write_json


def install(
    directory: Path,
    own: dict[str, str],
    job_id: str,
    generation: Generation,
    driver: dict[str, Any],
) -> None:
    """Write the files that the driver writes on its own machine.

    A directory that this node has too is used in place, as long as it has the driver's modules.
    Otherwise a copy of those modules is used. Tasks never run in a copy, which is deleted at Stop.
    """
    places = {
        root: root if _has_all(root, modules) else _copy(directory, modules)
        for root, modules in driver["modules"].items()
    }
    cwd, home = driver["cwd"], os.path.expanduser("~")
    first = [places.get(root, root) for root in driver["path_first"]]
    if places.get(cwd, cwd) != cwd:
        first.insert(0, places[cwd])
    environ = {**own, **driver["variables"]}
    record = {
        "python": sys.executable,
        "cwd": next(filter(os.path.isdir, (cwd, driver["first_cwd"] or cwd, home, os.sep))),
        "first_cwd": driver["first_cwd"],
        "environ": {name: value for name, value in environ.items() if value is not None},
        "path_first": first,
        "path_last": [places.get(root, root) for root in driver["path_last"]],
        "marks_output": driver["marks_output"],
    }
    write_json(driver_file(str(directory), job_id, generation.state), record)
    files = JobFiles(str(directory), job_id)
    if not os.path.exists(files.imports):
        Path(files.imports).touch()
        write_generation(files.oldest_needed, Generation())
        write_generation(files.latest, generation)
    elif generation.number > read_generation(files.latest).number:
        write_generation(files.latest, generation)


def _has_all(root: str, modules: dict[str, str]) -> bool:
    try:
        same = (Path(root, name).read_bytes() == _bytes(text) for name, text in modules.items())
        return os.path.isdir(root) and all(same)
    except OSError:
        return False


def _copy(directory: Path, modules: dict[str, str]) -> str:
    copy = directory / f"modules-{zlib.crc32(json.dumps(modules).encode()):08x}"
    if not copy.exists():
        copy.mkdir()
        for name, text in modules.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(_bytes(text))
    return str(copy)


def _bytes(text: str) -> bytes:
    """The service sends each byte as the character with that number."""
    return text.encode("latin-1")
