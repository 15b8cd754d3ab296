"""Stop a rank's main thread at the point in its loop that the broker has planned for all ranks.

Until a stop is asked for, the only cost is a hook that counts optimizer steps. A signal then holds
the main thread while the broker plans. Once the plan's target is reached, the frames on the stack
are traced, and the first of them to jump back to the start of a loop raises `KeyboardInterrupt`.
So the rest of the turn, such as `zero_grad` and a scheduler's step, still runs.
"""

import signal
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from ....ray_internals.patches import Patches
from .collectives import Collectives
from .readings import Plan, Reading

T = TypeVar("T")

_SIGNAL = signal.SIGURG
"""Libraries take SIGINT, SIGTERM and SIGUSR1 for themselves. This one is ignored by default."""
_LONGEST_HOLD = 5
_SIGNAL_DELAY = 0.05
_LEAST_OVERDUE, _OVERDUE_FACTOR = 2, 3
_TORCH_DECORATORS = ("._contextlib", ".autocast_mode", ".errors")
_BLOCKING = ("torch.distributed.distributed_c10d", "torch.distributed.rendezvous")


class Stopper:
    """Serves one call. `run` is for the main thread, and the other methods are for another."""

    def __init__(self, collectives: Collectives) -> None:
        self.verdict: str | None = None
        """`stopped` or `abandoned`, if the call did not end by itself."""
        self.steps = Counter[int]()
        """For each optimizer's id, its steps during this call."""
        self.has_ended = False
        self._collectives = collectives
        self._root: FrameType | None = None
        """The frame of `run`, while the user's code is running."""
        self._stepped_at, self._step_seconds = time.monotonic(), 0.0
        self._plan: Plan | None = None
        self._has_raised = False
        self._offsets: dict[FrameType, int] = {}
        """Where each traced frame was when the target was reached."""
        self._held, self._released = threading.Event(), threading.Event()
        collectives.begin_call()

    def run(self, work: Callable[[], T]) -> T:
        """Call the user's code. Nothing is raised outside it, so a call may nest one `run`."""
        signal.signal(_SIGNAL, self._on_signal)
        with Patches() as patches:
            if not self._root:
                patches.after_import("torch", lambda: patches.on_undo(self._count_steps()))
            try:
                self._root = sys._getframe()
                return work()
            finally:
                self._root = None
                if self._plan:
                    self._stop_tracing()

    def hold(self) -> None:
        """From now until `follow`, the main thread runs no more Python code."""
        self._released.clear()
        if self._root:
            signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
            self._held.wait(_SIGNAL_DELAY)

    def follow(self, plan: Plan | None) -> None:
        """Let the main thread go on, with a new plan or else its earlier one."""
        self._plan = plan or self._plan
        if plan and plan.when == "abandon" and self._root:
            self.verdict = self.verdict or "abandoned"
        self._released.set()

    def read(self) -> Reading:
        innermost = sys._current_frames()[threading.main_thread().ident or 0]
        frames = [f for f in self._frames(innermost) if not _module(f).startswith("raylab_ext.")]
        stack = tuple((f.f_code.co_filename, f.f_lineno, f.f_code.co_name) for f in frames)
        overdue = max(_LEAST_OVERDUE, _OVERDUE_FACTOR * self._step_seconds)
        is_held = self._held.is_set()
        return Reading(
            is_running=not self.has_ended,
            is_held=is_held,
            is_due=bool(self._offsets),
            steps=self.steps.total(),
            step_seconds=self._step_seconds * (time.monotonic() - self._stepped_at < overdue),
            counts=self._collectives.counts(),
            unanswered=self._collectives.unanswered(),
            is_blocked=bool(stack) and not is_held and _module(frames[-1]) in _BLOCKING,
            stack=stack,
        )

    def _count_steps(self) -> Callable[[], None]:
        optimizers = sys.modules["torch.optim.optimizer"]
        return optimizers.register_optimizer_step_post_hook(self._on_step).remove  # type: ignore[no-any-return]

    def _on_step(self, optimizer: object, *_: object) -> None:
        now = time.monotonic()
        self._stepped_at, self._step_seconds = now, now - self._stepped_at
        self.steps[id(optimizer)] += 1
        if (plan := self._plan) and plan.when == "steps" and self.steps.total() >= plan.target:
            self._finish_turn(sys._getframe())

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        if not self._root or self._held.is_set():
            return
        self._held.set()
        self._released.wait(_LONGEST_HOLD)
        self._held.clear()
        if (plan := self._plan) and plan.when in ("now", "abandon"):
            self._interrupt()
        elif plan and plan.when == "collectives" and not (self._offsets or self._has_raised):
            sys.setprofile(self._on_call_or_return)

    def _on_call_or_return(self, frame: FrameType, *_: object) -> None:
        if (plan := self._plan) and plan.when == "collectives":
            counts = self._collectives.counts()
            if sum(counts.get(name, 0) for name in plan.groups) >= plan.target:
                sys.setprofile(None)
                self._finish_turn(frame)

    def _finish_turn(self, innermost: FrameType) -> None:
        """Loops within a call to torch, such as a model's over its layers, are not stopped."""
        if self._offsets or self._has_raised:
            return
        for frame in self._frames(innermost):
            if _module(frame).startswith("torch.") and not _module(frame).endswith(
                _TORCH_DECORATORS
            ):
                break
            self._offsets[frame], frame.f_trace = frame.f_lasti, self._on_line
        sys.settrace(lambda *_: None)

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and frame.f_lasti <= self._offsets.get(frame, -1):
            self._interrupt()
        return self._on_line

    def _interrupt(self) -> None:
        """Unless the plan is forced, this raises only once, so that the code can clean up."""
        if not self._has_raised or (self._plan and self._plan.is_forced):
            self._has_raised, self.verdict = True, self.verdict or "stopped"
            self._stop_tracing()
            raise KeyboardInterrupt

    def _stop_tracing(self) -> None:
        sys.setprofile(None)
        sys.settrace(None)
        self._offsets = {}

    def _frames(self, innermost: FrameType) -> list[FrameType]:
        """The frames of the user's code, the outermost first."""
        frames = [frame for frame, _ in traceback.walk_stack(innermost)]
        if self._root not in frames:
            return []
        frames = frames[: frames.index(self._root)][::-1]
        held = (n for n, frame in enumerate(frames) if frame.f_code.co_name == "_on_signal")
        return frames[: next(held, None)]


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
