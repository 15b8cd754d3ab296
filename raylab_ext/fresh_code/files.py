"""Keep the current versions of a set of files, and of the installed packages."""

import os
import site
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..records.old_code import Changes
from ..workers.generations import PACKAGE_DIRECTORIES, installed_part, version
from . import inotify

_MIN_PAUSE = 0.05
_PAUSE_FACTOR = 200
"""Without an event, the pause between two scans is this many times the CPU time of a scan."""
_INSTALLATION_SUFFIXES = (".dist-info", ".egg-info", ".egg-link", ".pth")

Signature = tuple[int, int, int] | None


class WatchedFiles:
    """Only the files that were added are looked at, so unrelated files cost nothing.

    Events tell when to scan them. Scans also happen at intervals, because there is no event for an
    edit that another machine makes on a network filesystem.
    """

    def __init__(self) -> None:
        self.versions: dict[str, str] = {}
        self.installed: dict[str, Signature] = {}
        """The metadata directory of each installed package, and each `.pth` file."""
        self._signatures: dict[str, Signature] = {}
        self._directories: dict[str, Signature] = {}
        self._events = inotify.Inotify()
        self._next_scan = 0.0
        self._scan_packages()

    def add(self, path: str) -> str:
        """Watch a file, and return its version as of the latest scan or now."""
        if path not in self.versions:
            self._read(path)
        return self.versions[path]

    def add_log(self, path: str) -> None:
        """Make a scan due whenever this file is written."""
        self._events.watch(path, inotify.CONTENT)

    def is_scan_due(self, delay: float = 0) -> bool:
        return self._events.take_events() or time.monotonic() >= self._next_scan + delay

    def scan(self) -> bool:
        """Bring `versions` and `installed` up to date, and return whether either has changed."""
        began, has_changed = time.thread_time(), self._scan_packages()
        for path, known in self._signatures.items():
            if _signature(path) != known or (known and _may_hide_an_edit(known)):
                before = self.versions[path]
                has_changed |= self._read(path) != before
        pause = max(_MIN_PAUSE, _PAUSE_FACTOR * (time.thread_time() - began))
        self._next_scan = time.monotonic() + min(1, pause)
        return has_changed

    def close(self) -> None:
        self._events.close()

    def _read(self, path: str) -> str:
        # An editor may have replaced the file, and a watch stays with the one that was replaced.
        self._events.watch(path, inotify.CONTENT)
        self._signatures[path] = signature = _signature(path)
        parent = next(str(parent) for parent in Path(path).parents if parent.exists())
        self._events.watch(parent, inotify.LOCATION if signature else inotify.ENTRIES)
        self.versions[path] = version(path)
        return self.versions[path]

    def _scan_packages(self) -> bool:
        # The user's own directory joins `sys.path` only if it existed when Python started.
        own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        paths = [entry for entry in sys.path if str(entry).endswith(PACKAGE_DIRECTORIES)]
        directories = {str(path): _signature(path) for path in [*paths, *own]}
        if directories == self._directories:
            return False
        before, self._directories, self.installed = self.installed, directories, {}
        for directory in directories:
            self._events.watch(directory, inotify.ENTRIES)
            with suppress(OSError):
                for entry in os.scandir(directory):
                    if entry.name.endswith(_INSTALLATION_SUFFIXES):
                        self.installed[entry.path] = _signature(entry.path)
        return self.installed != before


def describe_files(paths: Iterable[str], directory: str) -> Changes:
    """An installed file is named by its package, and another by its path from `directory`."""
    files, packages = set(), set()
    for path in paths:
        if part := installed_part(path):
            packages.add(part.partition("/")[0].partition(".")[0].partition("-")[0])
        elif Path(path).is_relative_to(directory):
            files.add(str(Path(path).relative_to(directory)))
        else:
            files.add(path)
    return Changes(files=tuple(sorted(files)), packages=tuple(sorted(packages)))


def _signature(path: str) -> Signature:
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path would double the time of a scan
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino


def _may_hide_an_edit(signature: tuple[int, int, int]) -> bool:
    """Whether a file changed so recently that its time, in whole seconds, may not show another."""
    return signature[0] % 10**9 == 0 and time.time_ns() - signature[0] < 3 * 10**9
