"""Keep the ends of a failed cluster's main logs, since its directory is about to be removed."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from jupyter_core.paths import jupyter_data_dir

_CLUSTERS_KEPT = 3
_BYTES_PER_LOG = 2**18
_MOST_LOGS = 20
_PATTERNS = ("gcs_server.*", "dashboard.*", "raylet.*")


def tail(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - size))
            return file.read(size)
    except OSError:
        return b""


def keep_logs(directory: Path) -> Path | None:
    logs = directory / "session_latest" / "logs"
    with suppress(OSError):
        files = [directory / "head.log", *(f for p in _PATTERNS for f in sorted(logs.glob(p)))]
        kept = Path(jupyter_data_dir(), "raylab", time.strftime("failed-%Y%m%d-%H%M%S"))
        kept.mkdir(mode=0o700, parents=True, exist_ok=True)
        for old in sorted(kept.parent.glob("failed-*"))[:-_CLUSTERS_KEPT]:
            shutil.rmtree(old)
        for file in files[:_MOST_LOGS]:
            (kept / file.name).write_bytes(tail(file, _BYTES_PER_LOG))
        return kept
    return None
