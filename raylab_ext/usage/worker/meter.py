"""Sample the stacks and the memory of a worker's running tasks, from a thread of its own."""

import _thread
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from types import FrameType

from ...channel.events import USAGE
from ...channel.sender import Sender
from ...ray_internals.patches import optional
from .peaks import Ram, TorchMemory
from .stacks import Stack, read_stack, users_line
from .stalls import StallTimer

_INTERVAL = 0.05
_GOLDEN_RATIO = 0.618
"""Its multiples vary the pauses, so that they keep step with no loop."""
_LINGER = 1
_SENDING_INTERVAL, _SHORT_SENDING_INTERVAL = 10, 0.5
_GROWTH = 1.2
"""A peak is sent once it has grown by this factor, since the worker may be killed for it."""
_MAX_STACKS = 500
NO_THREAD = -1
"""A coroutine that waits is on no stack, so the time of an async actor's calls is not sampled."""


@dataclass(slots=True, eq=False)
class Measurement:
    task_id: str
    attempt: int
    thread: int | None
    """None stands for every thread that runs the user's code, as those of a library's actor do."""
    sampled_at: float
    sent_at: float
    found_at: float
    seconds: dict[Stack, float] = field(default_factory=dict)
    peak: int = 0
    sent_peak: int = 0


class Meter:
    """Create it in the main thread. A sample counts for the time since the previous one."""

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._running: dict[str, Measurement] = {}
        self._ram, self._torch = Ram(), TorchMemory()
        self._main_thread = threading.get_ident()
        self._stalls: StallTimer | None = None
        with suppress(OSError):
            self._stalls = StallTimer()
        self._requests = SimpleQueue[None]()
        self._is_awake = False
        # Unlike a `threading.Thread`, this is not among the threads that a task can list.
        _thread.start_new_thread(self._sample_for_ever, ())

    def begin(self, task_id: str, attempt: int, thread: int | None, started_at: float) -> None:
        if task_id not in self._running:
            times = started_at, started_at, started_at
            self._running[task_id] = Measurement(task_id, attempt, thread, *times)
        if self._stalls and thread == self._main_thread:
            self._stalls.restart()
        if not self._is_awake:
            self._is_awake = True
            self._requests.put(None)

    def end(self, task_id: str, *, is_wanted: bool) -> None:
        """Call this in the task's thread, where asking torch can block nothing."""
        if measurement := self._running.pop(task_id, None):
            if self._stalls and measurement.thread == self._main_thread:
                self._stalls.stop()
            if is_wanted:
                measurement.peak = max(measurement.peak, self._ram.peak() or 0)
                self._send(measurement, self._torch.peak())

    def _sample_for_ever(self) -> None:
        with optional("measure tasks' time and memory"):
            try:
                while self._sender.is_open:
                    self._requests.get()
                    self._sample_while_busy()
            finally:
                if stalls := self._stalls:
                    self._stalls = None
                    stalls.stop()

    def _sample_while_busy(self) -> None:
        phase, busy_at = 0.0, time.time()
        while self._sender.is_open:
            if self._running:
                self._sample(busy_at := time.time())
            elif self._stalls:
                self._stalls.stop()
            if time.time() > busy_at + _LINGER:
                self._is_awake = False
                if not self._running:
                    return
            phase = (phase + _GOLDEN_RATIO) % 1
            time.sleep(_INTERVAL * (0.5 + phase))

    def _sample(self, now: float) -> None:
        running, frames = list(self._running.values()), sys._current_frames()
        for measurement in running:
            stacks = self._stacks_of(measurement, frames)
            elapsed, measurement.sampled_at = max(0, now - measurement.sampled_at), now
            for stack, count in stacks.items():
                seconds = measurement.seconds.get(stack, 0) + elapsed * count / stacks.total()
                measurement.seconds[stack] = seconds
            if stacks:
                measurement.found_at = now
            elif measurement.thread is None and now > measurement.found_at + _LINGER:
                self._running.pop(measurement.task_id, None)
        del frames  # They would keep a task's variables alive after its end.
        peak = self._ram.peak() or 0
        for measurement in running:
            measurement.peak = max(measurement.peak, peak)
            measurement.sent_peak = measurement.sent_peak or peak
            if (
                (measurement.seconds and now > measurement.sent_at + _sending_interval(measurement))
                or measurement.peak > _GROWTH * measurement.sent_peak
                or len(measurement.seconds) >= _MAX_STACKS
            ):
                self._send(measurement, None)

    def _stacks_of(self, measurement: Measurement, frames: dict[int, FrameType]) -> Counter[Stack]:
        if measurement.thread is None:
            return Counter(filter(users_line, map(read_stack, frames.values())))
        if self._stalls and measurement.thread == self._main_thread:
            self._stalls.restart()
            if stalled := self._stalls.take():
                return stalled
        frame = frames.get(measurement.thread)
        return Counter([read_stack(frame)] if frame else [])

    def _send(self, measurement: Measurement, gpu_peak: int | None) -> None:
        seconds, measurement.seconds = measurement.seconds, {}
        measurement.sent_at, measurement.sent_peak = time.time(), measurement.peak
        self._sender.send(
            USAGE,
            task_id=measurement.task_id,
            attempt=measurement.attempt,
            peak_memory=measurement.peak or None,
            peak_gpu_memory=gpu_peak,
            stacks=[(stack, round(value, 4)) for stack, value in list(seconds.items())],
        )


def _sending_interval(measurement: Measurement) -> float:
    """A library kills its actors without warning, so their samples can't wait for an end."""
    return _SHORT_SENDING_INTERVAL if measurement.thread is None else _SENDING_INTERVAL
