"""Private directories whose paths are short enough for Unix sockets."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..model.errors import RayLabError

# A socket's path may have 103 bytes on macOS and 107 on Linux. Ray adds up to 72 to its
# directory's, and the directory's own name takes 16.
_LONGEST_PARENT = 107 - 72 - 16


def private_directory(environ: Mapping[str, str]) -> Path:
    """A new directory that only this user can enter, in the first place that is short enough."""
    candidates = [environ.get("RAY_TMPDIR"), environ.get("TMPDIR"), "/tmp", "/var/tmp"]
    problems = []
    for parent in filter(None, candidates):
        if Path(parent).is_absolute() and len(os.fsencode(parent)) <= _LONGEST_PARENT:
            try:
                return Path(tempfile.mkdtemp(prefix="raylab-", dir=parent))
            except OSError as error:
                problems.append(f"{parent}: {error.strerror}")
    raise RayLabError(
        "start_failed",
        f"There is nowhere to put Ray's files ({'; '.join(problems)}).",
        f"Set RAY_TMPDIR to a writable directory of at most {_LONGEST_PARENT} characters.",
    )
