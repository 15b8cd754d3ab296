"""The directory of saved results. It has no index and no lock, so any processes can share it.

    results-1/FUNCTION/calls/AB/ARGUMENTS/INPUTS-VERSION   a result; AB begins ARGUMENTS
    results-1/FUNCTION/versions/NOTEBOOK-VERSION.json      a version that a notebook has used
    results-1/FUNCTION/cleared                             changes each time that it is cleared

The names in capitals, apart from the function's, are digests. Another format would get another
number, and leave this one's files alone.
"""

import errno
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from uuid import uuid4

from ..fingerprints.walker import digest_text
from . import result_file

_FORMAT = "results-1"
_RESULT_NAME = re.compile(r"([0-9a-f]{32})-([0-9a-f]{32})")


class Key(NamedTuple):
    function: str
    arguments: str
    inputs: str
    """A digest of the files that the arguments name, and of the code that they reach."""
    version: str
    """A digest of the function, and of all that it reaches."""

    def __str__(self) -> str:
        return f"{self.arguments}/{self.inputs}-{self.version}"


class Usage(NamedTuple):
    function: str
    results: int
    versions: int
    size: int
    saved_at: float
    notebooks: list[str]


class Store:
    def __init__(self, directory: Path, notebook: str) -> None:
        self.directory = directory
        self._root = str(directory / _FORMAT)
        self._notebook, self._notebook_id = notebook, digest_text(notebook)

    def keys_like(self, key: Key) -> list[Key]:
        """The results of calls with these arguments, the latest first."""
        try:
            self._check_owner()
            with os.scandir(self._calls(key)) as entries:
                found = [entry for entry in entries if _RESULT_NAME.fullmatch(entry.name)]
            if len(found) > 1:
                found.sort(key=lambda entry: -entry.stat().st_mtime_ns)
        except OSError:
            return []
        return [Key(key.function, key.arguments, *entry.name.split("-")) for entry in found]

    def read(self, key: Key) -> Any:
        return result_file.read(self._path(key), str(key))

    def write(self, key: Key, value: Any, inputs: Mapping[str, str]) -> None:
        with self._replacing(self._path(key)) as file:
            result_file.write(file, value, {"key": str(key), "inputs": inputs})

    def inputs_of(self, key: Key) -> dict[str, str] | None:
        with suppress(OSError, ValueError, TypeError, KeyError):
            return dict(result_file.read_facts(self._path(key))["inputs"])
        return None

    def note_version(self, key: Key, parts: Mapping[str, str]) -> None:
        """Record that this is a version of the function in this notebook."""
        if not os.path.exists(path := self._version_path(key)):  # noqa: PTH110 - a Path is slow
            with self._replacing(path) as file:
                file.write(json.dumps({"notebook": self._notebook, "parts": parts}).encode())

    def parts_of(self, key: Key) -> dict[str, str] | None:
        """The parts of the key's version, or None if this notebook has never had that version."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            return dict(json.loads(Path(self._version_path(key)).read_bytes())["parts"])
        return None

    def clearing_of(self, function: str) -> str:
        """A value that differs after each time that the function's results are cleared."""
        try:
            return os.readlink(f"{self._folder(function)}/cleared")  # noqa: PTH115 - a Path is slow
        except OSError:
            return ""

    def usage(self) -> list[Usage]:
        found = (self._usage_of(folder) for folder in sorted(Path(self._root).glob("*/")))
        return [usage for usage in found if usage.size]

    def clear(self, function: str) -> None:
        folder = Path(self._folder(function))
        self._check_owner()
        (draft := folder / f"cleared-{uuid4().hex}").symlink_to(uuid4().hex)
        draft.replace(folder / "cleared")
        # Moving them first makes them vanish at once, even while another process adds to them.
        for name in ("calls", "versions"):
            with suppress(FileNotFoundError):
                (folder / name).rename(folder / f"removed-{uuid4().hex}")
        for removed in folder.glob("removed-*"):
            with suppress(FileNotFoundError):
                shutil.rmtree(removed)

    def _usage_of(self, folder: Path) -> Usage:
        versions, size, saved_at, notebooks = [], 0, 0.0, set()
        for parent, _, names in os.walk(folder):
            for name in names:
                with suppress(OSError, ValueError, TypeError, KeyError):
                    status = (path := Path(parent, name)).stat()
                    size, saved_at = size + status.st_size, max(saved_at, status.st_mtime)
                    if result := _RESULT_NAME.fullmatch(name):
                        versions.append(result[2])
                    elif name.endswith(".json"):
                        notebooks.add(json.loads(path.read_bytes())["notebook"].rpartition("/")[2])
        named = sorted(notebooks - {""})
        return Usage(folder.name, len(versions), len(set(versions)), size, saved_at, named)

    def _folder(self, function: str) -> str:
        return f"{self._root}/{folder_name(function)}"

    def _calls(self, key: Key) -> str:
        return f"{self._folder(key.function)}/calls/{key.arguments[:2]}/{key.arguments}"

    def _path(self, key: Key) -> str:
        return f"{self._calls(key)}/{key.inputs}-{key.version}"

    def _version_path(self, key: Key) -> str:
        return f"{self._folder(key.function)}/versions/{self._notebook_id}-{key.version}.json"

    def _check_owner(self) -> None:
        """Loading a result runs its pickle, so nobody else's store is used."""
        if os.stat(self._root).st_uid != os.geteuid():  # noqa: PTH116 - a Path is slow
            raise PermissionError(errno.EACCES, "It belongs to another user")

    def _create(self) -> None:
        """A configured directory that has other files is not the store's to hide."""
        root = Path(self._root)
        if (root / ".gitignore").exists():
            return
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        is_ours = all(path.name in (_FORMAT, ".gitignore") for path in self.directory.iterdir())
        root.mkdir(0o700, exist_ok=True)
        for directory in [self.directory, root] if is_ours else [root]:
            with suppress(OSError):  # Some filesystems have no modes.
                directory.chmod(0o700)
            with suppress(FileExistsError), _new_file(directory / ".gitignore") as file:
                file.write(b"*\n")

    @contextmanager
    def _replacing(self, path: str) -> Iterator[IO[bytes]]:
        """Nothing is synced. If the machine stops, the checksum finds what was not written."""
        self._create()
        self._check_owner()
        parent = Path(path).parent
        if not parent.exists():
            for directory in reversed([parent, *parent.parents[:3]]):
                directory.mkdir(0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix="draft-", dir=parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
            Path(draft).replace(path)
        except BaseException:
            Path(draft).unlink(missing_ok=True)
            raise


def folder_name(function: str) -> str:
    return re.sub(r"\W", "", function)[:60] or "function"


@contextmanager
def _new_file(path: Path) -> Iterator[IO[bytes]]:
    """On a full disk no empty file stays behind, which would be taken for a finished one."""
    file = path.open("xb")
    try:
        with file:
            yield file
    except OSError:
        path.unlink()
        raise
