"""What a driver and its workers agree on, so that no task runs in a worker that has old code.

Ray reuses a worker only for tasks whose `runtime_env` equals the one that it was started for. After
a change, the driver therefore adds a new generation's name to the `runtime_env` of what it submits.
The name is two numbers. All that it stands for stays in the cluster's private directory.

If only the user's own variables have changed, a task goes to the workers of an earlier generation,
the base, and carries the number of its state.
"""

import json
import os
import stat
import sysconfig
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .launcher import GENERATION_VARIABLE

MISSING = "missing"
"""The version of a file that does not exist."""
PACKAGE_DIRECTORIES = ("site-packages", "dist-packages")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_MAX_CHECKSUM_BYTES = 2**20


class Generation(NamedTuple):
    state: int = 0
    """Counts changes to the driver's variables, directory and `sys.path`."""
    code: int = 0
    """Counts changes to the modules that workers have imported, and to the installed packages."""

    def __str__(self) -> str:
        return f"{self.state}.{self.code}"

    @classmethod
    def parse(cls, name: str) -> "Generation":
        return cls(*map(int, name.split(".")))

    @property
    def variable(self) -> tuple[str, str]:
        """What a submission's `runtime_env` has in order to run in this generation."""
        return GENERATION_VARIABLE, str(self)

    @property
    def number(self) -> int:
        """A number that is higher for each later generation of the driver's."""
        return self.state + self.code


class JobFiles:
    """The files through which a driver and its workers tell each other of changes."""

    def __init__(self, directory: str, job_id: str) -> None:
        self._prefix = prefix = str(Path(directory, f"job-{job_id}-"))
        self.imports = prefix + "imports.jsonl"
        """A line `[code generation, path, version]` for each file that a worker has imported."""
        self.actors = prefix + "actors.jsonl"
        """A line `[actor id, kind, name, value]` for each thing that an actor depends on."""
        self.reads = prefix + "reads.jsonl"
        """A line for each variable that a worker may have kept, if tasks can carry variables."""
        self.preload = prefix + "preload.json"
        """What the driver has told the fork servers, for those on other machines."""
        self.latest = prefix + "latest"
        """A link to the name of the latest generation."""
        self.base = prefix + "base"
        """A link to the name of the generation that runs tasks which carry their variables."""
        self.oldest_needed = prefix + "oldest-needed"
        """A link to the name of the oldest generation that may still have tasks to run."""

    def carried(self, base: Generation) -> Path:
        """The names of the variables that tasks carry to the workers of that generation."""
        return Path(f"{self._prefix}carried-{base}.json")


def append_lines(path: str, values: Iterable[object]) -> None:
    """Append lines of JSON in one write, so that those of several workers don't mix."""
    with open(path, "ab", buffering=0) as file:
        file.write("".join(json.dumps(value) + "\n" for value in values).encode())


class AppendedLines:
    """Follows a file of JSON lines to which workers append."""

    def __init__(self, path: str | Path, most_bytes: int = 2**62) -> None:
        """A reading skips all but the last `most_bytes`."""
        self._path, self._most_bytes, self._position = Path(path), most_bytes, 0

    def read_new(self) -> list[Any]:
        try:
            with self._path.open("rb") as file:
                if (earliest := file.seek(0, os.SEEK_END) - self._most_bytes) > self._position:
                    self._position = file.seek(earliest) + len(file.readline())
                file.seek(self._position)
                text = file.read()
        except FileNotFoundError:  # No worker has written yet, or the cluster has stopped.
            return []
        complete = text[: text.rfind(b"\n") + 1]
        self._position += len(complete)
        return [json.loads(line) for line in complete.splitlines()]


def write_generation(link: str, generation: Generation) -> None:
    """Store a name as the target of a symbolic link, which one system call reads atomically."""
    draft = Path(f"{link}.new")
    draft.unlink(missing_ok=True)
    draft.symlink_to(str(generation))
    draft.replace(link)


def read_generation(link: str) -> Generation:
    return Generation.parse(os.readlink(link))


def installed_part(path: str) -> str | None:
    """Return the part of a path below `site-packages`, or None if it is not in such a directory."""
    for name in PACKAGE_DIRECTORIES:
        _, found, rest = f"{path}/".rpartition(f"/{name}/")
        if found:
            return rest.removesuffix("/")
    return None


def is_top_of_package(path: str) -> bool:
    """Whether a file is the top module of an installed package."""
    part = installed_part(path)
    return part is not None and "/" not in part.removesuffix("/__init__.py")


def is_installed(path: str) -> bool:
    """Whether a file or directory belongs to the standard library or to an installed package."""
    return f"{path}/".startswith(_STANDARD_LIBRARY) or installed_part(path) is not None


def version(path: str) -> str:
    """Return a value that changes when a file's code does, but not when it is merely saved again.

    One file stands for a whole installed package, so there any replacement counts as a change.
    """
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return "directory"
        if status.st_size > _MAX_CHECKSUM_BYTES or is_installed(path):
            return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ino}"
        return f"{status.st_size}-{zlib.crc32(Path(path).read_bytes())}"
    except OSError:
        return MISSING
