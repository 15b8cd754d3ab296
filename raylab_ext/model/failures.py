"""What a failed task's traceback comes down to, and what to try."""

import re
from dataclasses import dataclass
from typing import Literal

_ANSI = re.compile(r"\x1b\[[0-9;]*m")
_EXCEPTION_LINE = re.compile(r"^[A-Za-z_][\w.]*(?::(?!:).*)?$", re.MULTILINE)
_VARYING = re.compile(r"0x[0-9a-f]+|[0-9a-f]{16,}|\d+(?:\.\d+)?")
_NO_DEVICE = re.compile(
    r"no CUDA(?:-capable)? (?:GPUs? are|device is)|Found no NVIDIA driver|not compiled with CUDA"
    r"|torch\.cuda\.is_available\(\) is False|CUDA_ERROR_NO_DEVICE|cudaErrorNoDevice"
    r"|invalid device ordinal|CUDA driver version is insufficient",
    re.IGNORECASE,
)
_CUDA_MEMORY = re.compile(
    r"CUDA(?: error:)? out of memory|CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED"
)
_LONGEST = 16_000
_IN_CONSTRUCTOR = "The actor died because of an error raised in its creation task, "

# By the name of Ray's `ErrorType`: the cause, and the hint.
_SYSTEM = {
    "OUT_OF_MEMORY": (
        "Killed because the node ran out of memory",
        "Run fewer at once: reserve with @ray.remote(memory=...), or raise num_cpus.",
    ),
    "WORKER_DIED": (
        "The worker process died",
        "If the logs show no crash, the system may have killed it for using too much memory.",
    ),
    "ACTOR_DIED": ("The actor died", "Create it again, or give it max_restarts."),
    "NODE_DIED": ("The node died", ""),
}
# By a phrase in Ray's message. Such an actor is not restarted.
_ENDED_ON_PURPOSE = {
    "exit_actor() is called": ("The actor exited", "Create it again."),
    "killed by `ray.kill`": ("The actor was killed or released", "Create it again."),
}


@dataclass(frozen=True)
class Failure:
    kind: str
    """The name of Ray's `ErrorType`."""
    text: str

    @property
    def traceback(self) -> str:
        text = _ANSI.sub("", self.text).strip()
        if self._is_in_constructor:  # What comes before is the same error within Ray's frames.
            text = text[text.rindex(_IN_CONSTRUCTOR) :]
        if len(text) <= _LONGEST:
            return text
        return f"{text[: _LONGEST * 3 // 4]}\n[…]\n{text[-_LONGEST // 4 :]}"

    @property
    def is_cancellation(self) -> bool:
        """A task that is cancelled while it runs may end with an ordinary exception."""
        cancelled = ("ray.exceptions.TaskCancelledError", "KeyboardInterrupt")
        return self.kind == "TASK_CANCELLED" or self.cause.startswith(cancelled)

    def is_success_of(self, function: str) -> bool:
        """Ray's way to end an actor gently, which its `Pool` uses, answers with an error."""
        is_gone = self.kind in ("ACTOR_DIED", "ACTOR_UNAVAILABLE")
        return is_gone and function.endswith(".__ray_terminate__")

    @property
    def _is_in_constructor(self) -> bool:
        return self.kind == "ACTOR_DIED" and _IN_CONSTRUCTOR in self.text

    @property
    def _system(self) -> tuple[str, str] | None:
        """The cause and the hint, where the task's own code didn't raise."""
        if self._is_in_constructor:
            return (
                f"The actor's constructor failed: {self._raised}",
                "Fix that, and create it again.",
            )
        phrases = _ENDED_ON_PURPOSE if self.kind == "ACTOR_DIED" else {}
        return next((phrases[p] for p in phrases if p in self.text), _SYSTEM.get(self.kind))

    def shortened(self) -> "Failure":
        return Failure(self.kind, self.traceback)

    @property
    def cause(self) -> str:
        if system := self._system:
            return system[0]
        if self.kind != "TASK_EXECUTION_EXCEPTION":
            return self.kind.replace("_", " ").capitalize()
        return self._raised

    @property
    def _raised(self) -> str:
        text = _ANSI.sub("", self.text)
        # The exception's line is the first unindented one after the last frame.
        found = _EXCEPTION_LINE.search(text, max(text.rfind('\n  File "'), text.find("\n"), 0))
        return found[0][:200] if found else "The task raised an exception"

    @property
    def key(self) -> str:
        """What failures that differ only in numbers and ids have in common."""
        return _VARYING.sub("#", self.cause)

    def hint(self, gpus: float | None, simulated: bool) -> str:
        """`gpus` is what the task or its actor reserved, if that is known."""
        if self.kind in _SYSTEM and self.kind != "ACTOR_DIED":
            return _SYSTEM[self.kind][1]
        if _CUDA_MEMORY.search(self.text):
            if gpus == 0:
                return "It reserved no GPU, so it shared one with other work. Add num_gpus=1."
            if gpus and gpus < 1:
                return "Tasks with a fraction of a GPU share its memory. Raise num_gpus."
            return "The GPU's memory ran out. Use a smaller batch or model, or lower precision."
        if _NO_DEVICE.search(self.text):
            if gpus == 0:
                return "It uses CUDA but reserved no GPU. Add num_gpus=1 to @ray.remote."
            if simulated:
                return "This cluster's GPUs are simulated: Ray schedules them, CUDA can't use them."
        return system[1] if (system := self._system) else ""


Outcome = Literal["finished", "unverified", "cancelled"] | Failure
"""`unverified` is a task that ended, with no failure in sight but a result that wasn't read."""
