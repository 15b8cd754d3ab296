"""Learn where a thread is while it computes without releasing the GIL.

No other thread can look meanwhile, and afterwards an operator such as `7 ** n` has left no trace.
So a timer on that thread's CPU time sends it a signal, on which `faulthandler` writes down its
stack. The sampler keeps restarting the timer, so the signal comes only in the middle of one long
operation, when the thread's frames are not changing.
"""

import ctypes
import faulthandler
import os
import re
import signal
import struct
import sys
import threading
import time
from collections import Counter

from .stacks import Stack, trimmed

_SIGNAL = signal.SIGURG
"""It is ignored by default, so it does no harm if a task resets every handler."""
_THREAD_ID = 4  # This is `SIGEV_THREAD_ID`.
_FIRST, _NEXT = 0.2, 0.1
_RUNNING = struct.pack("4l", 0, int(_NEXT * 1e9), 0, int(_FIRST * 1e9))
_STOPPED = struct.pack("4l", 0, 0, 0, 0)
_PIPE_SIZE = 2**16
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class StallTimer:
    """Create it in the thread to watch. Raises OSError where there are no such timers."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError("Only Linux can send a timer's signal to one thread.")
        # These calls keep the GIL, so that a task can't end in the middle of a sample.
        self._library = ctypes.PyDLL("librt.so.1", use_errno=True)
        self._timer, self._is_running = ctypes.c_void_p(), False
        event = struct.pack("Piii44x", 0, _SIGNAL, _THREAD_ID, threading.get_native_id())
        clock = time.CLOCK_THREAD_CPUTIME_ID
        if self._library.timer_create(clock, event, ctypes.byref(self._timer)):
            raise OSError(ctypes.get_errno(), "timer_create failed")
        self._dumps, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        faulthandler.register(_SIGNAL, writing, all_threads=False)

    def restart(self) -> None:
        # With a long switch interval, the sampler would be late in ordinary code too.
        if sys.getswitchinterval() < _NEXT:
            self._is_running = True
            self._library.timer_settime(self._timer, 0, _RUNNING, None)

    def stop(self) -> None:
        if self._is_running:
            self._is_running = False
            self._library.timer_settime(self._timer, 0, _STOPPED, None)

    def take(self) -> Counter[Stack]:
        """How often each stack was written down since the last call."""
        buffer = ctypes.create_string_buffer(_PIPE_SIZE)
        size = self._library.read(self._dumps, buffer, _PIPE_SIZE)
        if size <= 0:
            return Counter()
        text = ctypes.string_at(buffer, size).decode("unicode_escape", "replace")
        dumps = Counter(text.split("Stack (")[1:])
        stacks = Counter[Stack]()
        for dump, count in dumps.items():
            places = [(file, int(line), name) for file, line, name in _FRAME.findall(dump)]
            stacks[trimmed(places[::-1])] += count
        return stacks
