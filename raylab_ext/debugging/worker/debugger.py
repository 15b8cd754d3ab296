"""pdb, with the channel as its terminal.

Its state is `stopped`, `stepping`, `running` or `closed`. The kernel's commands are numbered from
0, and each has a `command` for pdb, the `sources` of cells, or `cancel`.
"""

import asyncio
import linecache
import os
import pdb
import sys
import threading
import time
import traceback
import uuid
from contextlib import suppress
from types import FrameType
from typing import IO, Any, cast

from ... import masking
from ...channel.events import PAUSE
from ...channel.sender import Sender
from ...masking.short_form import is_internal, learn_variables
from ...ray_internals.worker import hooks

_POLL_INTERVAL = 0.1
_SKIPPED = ("ray", "ray.*", "raylab_ext.*", "_raylab_worker.*")
_MAX_ERROR = 200


class _Cancelled(BaseException):
    """pdb would swallow the `KeyboardInterrupt` with which Ray cancels a task."""


class _Terminal:
    encoding = "utf-8"

    def __init__(self, sender: Sender, pause_id: str) -> None:
        self._sender, self._id = sender, pause_id
        self._received = 0

    def write(self, text: str) -> int:
        self._sender.send(PAUSE, id=self._id, text=masking.mask(text))
        return len(text)

    def flush(self) -> None:
        pass

    def readline(self) -> str:
        command = self.read_until("command")
        self.write(f"{command}\n")
        return f"{command}\n"

    def read_until(self, key: str) -> Any:
        try:
            self._sender.flush()
            while key not in (message := self._next_message()):
                # Ray interrupts a task by itself, but not a call on an actor.
                if "cancel" in message and hooks.actor_id():
                    raise _Cancelled
        except KeyboardInterrupt:
            raise _Cancelled from None
        return message[key]

    def _next_message(self) -> dict[str, Any]:
        while not (message := self._sender.receive(f"{self._id}/{self._received}")):
            time.sleep(_POLL_INTERVAL)
        self._received += 1
        return dict(message)


class Debugger(pdb.Pdb):
    """The debugger of one task in one thread."""

    def __init__(self, sender: Sender, task_id: str, name: str) -> None:
        self.id = uuid.uuid4().hex
        self.is_shown = False
        self._sender, self._task_id, self._task_name = sender, task_id, name
        self._terminal = _Terminal(sender, self.id)
        self._thread = threading.get_ident()
        self._failure: tuple[str, FrameType] | None = None
        self._is_stepping = False
        self._cell_numbers: dict[str, int] = {}
        stream = cast(IO[str], self._terminal)
        super().__init__(stdin=stream, stdout=stream, skip=_SKIPPED, nosigint=True)

    def post_mortem(self, error: BaseException, frame: FrameType) -> None:
        """However this pause ends, the task then fails with its own exception."""
        self._stop_tracing()
        text = masking.mask(traceback.format_exception_only(error)[0])
        self._failure = text.strip().partition("\n")[0][:_MAX_ERROR], frame
        self.reset()
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            self.interaction(None, error.__traceback__)

    def close(self) -> None:
        """The task has ended. The next one in this worker must not stop at its breakpoints."""
        self._stop_tracing()
        self._tell("closed")

    def get_stack(self, f: Any, t: Any) -> tuple[list[tuple[FrameType, int]], int]:
        """Leave out Ray's frames. After a failure, begin in the user's own code."""
        stack, _ = super().get_stack(f, t)
        stack = [item for item in stack if not is_internal(item[0].f_code.co_filename)] or stack
        wanted = self._failure[1] if self._failure else f
        frames = [frame for frame, _ in stack]
        return stack, frames.index(wanted) if wanted in frames else len(stack) - 1

    def format_stack_entry(self, frame_lineno: tuple[FrameType, int], lprefix: str = ": ") -> str:
        text, file = (
            super().format_stack_entry(frame_lineno, lprefix),
            frame_lineno[0].f_code.co_filename,
        )
        number = self._cell_numbers.get(file)
        return text if number is None else text.replace(file, f"<cell {number}>", 1)

    def interaction(self, frame: Any, traceback: Any) -> None:
        self._is_stepping = True
        try:
            self._announce(*self.get_stack(frame, traceback))
            super().interaction(frame, traceback)
        except _Cancelled:
            self._is_stepping = False
            self.forget()
            # A `KeyboardInterrupt` would end an async actor's whole event loop.
            is_async = asyncio._get_running_loop() is not None
            raise (asyncio.CancelledError if is_async else KeyboardInterrupt) from None
        finally:
            is_stepping = self._is_stepping and not self._failure
            self._tell("stepping" if is_stepping else "running")

    def user_return(self, frame: FrameType, return_value: Any) -> None:
        super().user_return(frame, return_value)
        if len(self.get_stack(frame, None)[0]) == 1 and not self.quitting:
            self.set_continue()  # The next step would lead into Ray.
            self._tell("running")

    def set_continue(self) -> None:
        self._is_stepping = False
        super().set_continue()

    def set_quit(self) -> None:
        self._is_stepping = False
        super().set_quit()

    def _announce(self, stack: list[tuple[FrameType, int]], index: int) -> None:
        """Tell the driver where this is, and wait for the source of the code in its cells."""
        learn_variables(frame for frame, _ in stack)
        frame, line = stack[index]
        source = masking.mask_code(linecache.getline(frame.f_code.co_filename, line))
        facts = {
            "task_id": self._task_id,
            "name": masking.mask(self._task_name),
            "rank": int(rank) if (rank := os.environ.get("RANK", "")).isdigit() else None,
            "error": self._failure and self._failure[0],
            "frame": {
                "function": frame.f_code.co_name,
                "file": frame.f_code.co_filename,
                "line": line,
                "source": source.strip(),
            },
        }
        self._tell("stopped", facts=facts, files=list({f.f_code.co_filename for f, _ in stack}))
        for file, (number, lines) in self._terminal.read_until("sources").items():
            self._cell_numbers[file] = number
            linecache.cache[file] = (0, None, [f"{line}\n" for line in lines], file)

    def _tell(self, state: str, **fields: object) -> None:
        self.is_shown = state in ("stopped", "stepping")
        self._sender.send(PAUSE, id=self.id, state=state, **fields)

    def _stop_tracing(self) -> None:
        for file in list(self.breaks):
            self.clear_all_file_breaks(file)
        is_tracing = getattr(sys.gettrace(), "__self__", None) is self
        if is_tracing and threading.get_ident() == self._thread:
            sys.settrace(None)
