"""Sample the stacks and the memory of a worker's running tasks, from a thread of its own."""

import _thread
import sys
import threading
import time
from collections import Counter, deque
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

_FEATURE = "measure tasks' time and memory"
_INTERVAL = 0.05
_GOLDEN_RATIO = 0.618
"""Its multiples vary the pauses, so that they keep step with no loop."""
_LINGER = 1
_SENDING_INTERVAL, _SHORT_SENDING_INTERVAL = 10, 0.5
_GROWTH = 1.2
"""A peak is sent once it has grown by this factor, since the worker may be killed for it."""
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
    samples: deque[tuple[Stack, float]] = field(default_factory=deque)
    """Those that are not sent yet, with their seconds. Several threads add and take them."""
    peak: int = 0
    sent_peak: int = 0
    has_ended: bool = False

    def add(self, stacks: Counter[Stack], now: float) -> None:
        previous, self.sampled_at = self.sampled_at, now
        each = max(0, now - previous) / max(1, stacks.total())
        self.samples.extend([(stack, each * count) for stack, count in stacks.items()])

    def take(self) -> dict[Stack, float]:
        seconds: dict[Stack, float] = {}
        with suppress(IndexError):
            while True:
                stack, more = self.samples.popleft()
                seconds[stack] = seconds.get(stack, 0) + more
        return seconds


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
        self._is_awake, self._sampled_at = False, 0.0
        # Unlike a `threading.Thread`, this is not among the threads that a task can list.
        _thread.start_new_thread(self._sample_for_ever, ())

    def begin(self, task_id: str, attempt: int, thread: int | None, started_at: float) -> None:
        if task_id not in self._running:
            times = started_at, started_at, started_at
            self._running[task_id] = Measurement(task_id, attempt, thread, *times)
        if self._stalls and thread == self._main_thread:
            self._stalls.restart()
        if not self._is_awake:
            self._is_awake, self._sampled_at = True, time.time()
            self._requests.put(None)

    def end(self, task_id: str, *, is_wanted: bool) -> None:
        """Call this in the task's thread, where asking torch can block nothing."""
        if measurement := self._running.pop(task_id, None):
            if self._stalls and measurement.thread == self._main_thread:
                self._stalls.stop()
                if stalled := self._stalls.take():  # The sampler may have had no turn since.
                    measurement.add(stalled, time.time())
            if is_wanted:
                measurement.has_ended = True
                measurement.peak = max(measurement.peak, self._ram.peak() or 0)
                self._send(measurement, self._torch.peak())

    def sample_if_late(self) -> None:
        """RayLab's other threads call this as they wake.

        When a long call lets go of the GIL, one waiting thread gets it and then perhaps the task
        again. Whichever thread that is must look, or the call's time would go to the next line.
        """
        if self._running and (now := time.time()) > self._sampled_at + 2 * _INTERVAL:
            with optional(_FEATURE):
                self._sample(now)

    def _sample_for_ever(self) -> None:
        with optional(_FEATURE):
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
        self._sampled_at = now
        running, frames = list(self._running.values()), sys._current_frames()
        for measurement in running:
            measurement.add(stacks := self._stacks_of(measurement, frames), now)
            if stacks:
                measurement.found_at = now
            elif measurement.thread is None and now > measurement.found_at + _LINGER:
                self._running.pop(measurement.task_id, None)
        del frames  # They would keep a task's variables alive after its end.
        peak = self._ram.peak() or 0
        for measurement in running:
            measurement.peak = max(measurement.peak, peak)
            measurement.sent_peak = measurement.sent_peak or peak
            is_due = measurement.has_ended or now > measurement.sent_at + _pause(measurement)
            has_grown = measurement.peak > _GROWTH * measurement.sent_peak
            if has_grown or (is_due and measurement.samples):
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
        measurement.sent_at, measurement.sent_peak = time.time(), measurement.peak
        self._sender.send(
            USAGE,
            task_id=measurement.task_id,
            attempt=measurement.attempt,
            peak_memory=measurement.peak or None,
            peak_gpu_memory=gpu_peak,
            stacks=[(stack, round(value, 4)) for stack, value in measurement.take().items()],
        )


def _pause(measurement: Measurement) -> float:
    """A library kills its actors without warning, so their samples can't wait for an end."""
    return _SHORT_SENDING_INTERVAL if measurement.thread is None else _SENDING_INTERVAL
