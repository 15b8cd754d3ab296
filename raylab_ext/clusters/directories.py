"""Private directories whose paths are short enough for Unix sockets."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..model.errors import RayLabError

# A socket's path may have 103 bytes on macOS and 107 on Linux. Ray adds up to 72 to its
# directory's, and the directory's own name and its subdirectory's take 18.
_LONGEST_PARENT = 107 - 72 - 18
_LEAST_SPACE = 2**24
_MARK = "locked-while-in-use"


class PrivateDirectory:
    """A directory that only this user can enter.

    It is locked while in use. Creating one removes those that a killed process left unlocked.
    """

    def __init__(self, environ: Mapping[str, str]) -> None:
        candidates = [environ.get("RAY_TMPDIR"), environ.get("TMPDIR"), "/tmp", "/var/tmp"]
        problems = []
        for parent in map(Path, filter(None, candidates)):
            if parent.is_absolute() and len(os.fsencode(parent)) <= _LONGEST_PARENT:
                try:
                    _remove_abandoned(parent)
                    if shutil.disk_usage(parent).free < _LEAST_SPACE:
                        raise OSError(0, "the disk is full")
                    self.path = Path(tempfile.mkdtemp(prefix="raylab-", dir=parent))
                except OSError as error:
                    problems.append(f"{parent}: {error.strerror}")
                    continue
                self._lock = os.open(self.path, os.O_RDONLY)
                if _try_lock(self._lock):
                    (self.path / _MARK).touch()
                return
        raise RayLabError(
            "start_failed",
            f"There is nowhere to put Ray's files ({'; '.join(problems)}).",
            f"Set RAY_TMPDIR to a writable directory of at most {_LONGEST_PARENT} characters.",
        )

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


def _try_lock(descriptor: int) -> bool:
    import fcntl  # Windows lacks this module, and must still be able to load the package.

    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _remove_abandoned(parent: Path) -> None:
    for path in parent.glob("raylab-*"):
        with suppress(OSError):
            if path.lstat().st_uid == os.getuid() and (path / _MARK).exists():
                descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
                if _try_lock(descriptor):
                    shutil.rmtree(path, ignore_errors=True)
                os.close(descriptor)
