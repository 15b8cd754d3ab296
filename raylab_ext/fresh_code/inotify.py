"""Ask Linux whether any of some files was touched, in one system call however many there are."""

import ctypes
import errno
import os

_MODIFY, _ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
_DELETE_SELF, _MOVE_SELF, _MASK_ADD = 0x400, 0x800, 0x20000000
CONTENT = _MODIFY | _ATTRIB | _DELETE_SELF | _MOVE_SELF
ENTRIES = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
LOCATION = _MOVE_SELF


class Inotify:
    """Without inotify, or above the user's limit of watches, anything may have happened."""

    def __init__(self) -> None:
        # PyDLL keeps Python's lock during a call. Regaining it would cost more than the call.
        self._libc = ctypes.PyDLL(None, use_errno=True)
        self._buffer = ctypes.create_string_buffer(2**16)
        self._descriptor = -1
        if hasattr(self._libc, "inotify_init1"):
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._misses_events = self._descriptor < 0

    def watch(self, path: str, events: int) -> None:
        if self._descriptor >= 0:
            mask = events | _MASK_ADD
            if self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask) < 0:
                self._misses_events |= ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR)

    def take_events(self) -> bool:
        """Return whether anything may have happened since the previous call."""
        found = self._misses_events
        while self._libc.read(self._descriptor, self._buffer, len(self._buffer)) > 0:
            found = True
        return found

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)
