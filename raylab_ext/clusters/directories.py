"""Private directories whose paths are short enough for Unix sockets."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..records.errors import RayLabError

# A socket's path may have 103 bytes on macOS and 107 on Linux. Ray adds up to 72 to its
# directory's, and the directory's own name and its subdirectory's take 18.
_LONGEST_PARENT = 107 - 72 - 18
_LEAST_SPACE = 2**24
_MARK = "locked-while-in-use"
_SYSTEM_PARENTS = ("/tmp", "/var/tmp")


class PrivateDirectory:
    """A directory that only this user can enter.

    It is locked while in use. Creating one removes those that a killed process left unlocked.
    """

    path: Path
    """The directory, or a short symbolic link to it if its own path is too long for sockets."""

    def __init__(self, environ: Mapping[str, str], parent: str | None = None) -> None:
        """The directory is made in `parent`, or else in the first usable temporary directory."""
        names = [environ.get("RAY_TMPDIR"), environ.get("TMPDIR"), *_SYSTEM_PARENTS]
        usual = [Path(name) for name in names if name and Path(name).is_absolute()]
        problems = []
        for candidate in [Path(parent)] if parent else usual:
            try:
                self.path = _create(candidate, link_parents=usual)
            except OSError as error:
                problems.append(f"{candidate}: {error.strerror}")
                continue
            self._lock = os.open(self.path, os.O_RDONLY)
            if _try_lock(self._lock):
                (self.path / _MARK).touch()
            return
        raise RayLabError(
            "start_failed",
            f"There is nowhere to put Ray's files ({'; '.join(problems)}).",
            "Give a writable directory as _temp_dir."
            if parent
            else f"Set RAY_TMPDIR to a writable directory of at most {_LONGEST_PARENT} characters.",
        )

    def remove(self) -> None:
        _remove(self.path)
        os.close(self._lock)


def _remove(path: Path) -> None:
    """Remove a private directory, and the link to it if `path` is one."""
    shutil.rmtree(path.resolve(), ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _create(parent: Path, link_parents: Sequence[Path]) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(parent)
    if shutil.disk_usage(parent).free < _LEAST_SPACE:
        raise OSError(0, "the disk is full")
    directory = Path(tempfile.mkdtemp(prefix="raylab-", dir=parent))
    if _is_short(parent):
        return directory
    for link_parent in filter(_is_short, link_parents):
        with suppress(OSError):
            _remove_abandoned(link_parent)
            link = link_parent / directory.name
            link.symlink_to(directory)
            return link
    directory.rmdir()
    raise OSError(0, "its path is too long for sockets, and no short link to it can be made")


def _is_short(parent: Path) -> bool:
    return len(os.fsencode(parent)) <= _LONGEST_PARENT


def _try_lock(descriptor: int) -> bool:
    import fcntl  # Windows lacks this module, and must still be able to load the package.

    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _remove_abandoned(parent: Path) -> None:
    for path in parent.glob("raylab-*"):
        with suppress(OSError):
            if path.lstat().st_uid != os.getuid():
                continue
            if path.is_symlink():
                # A link that `_create` made has its directory's name. Any other is the user's.
                if path.readlink().name != path.name:
                    continue
                if not path.exists():
                    path.unlink()
            if (path / _MARK).exists():
                descriptor = os.open(path, os.O_RDONLY)
                if _try_lock(descriptor):
                    _remove(path)
                os.close(descriptor)
