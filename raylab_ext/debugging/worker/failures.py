"""Tell the driver what a task's failure leaves behind only in its worker, and pause it if asked."""

import functools
import json
import sysconfig
import threading
import traceback
from contextlib import suppress
from itertools import islice
from types import FrameType, ModuleType
from typing import Any

from ... import masking
from ...channel.task_events import FAILED, TaskEventWriter
from ...masking.short_form import is_internal, learn_variables, short_named
from .debugging import Debugging

_MAX_VARIABLES = 30
_MAX_VALUE = 300
_MAX_TRACEBACK = 16_000


class FailureReporter:
    def __init__(self, writer: TaskEventWriter, debugging: Debugging, worker: Any) -> None:
        self._writer, self._debugging, self._worker = writer, debugging, worker
        self._thread = threading.local()

    def after_task(self, _: object, task_id: Any, *__: object) -> None:
        self._thread.ended = task_id.hex()

    def watch(self) -> None:
        """Ray wraps a task's exception in this class, while its frames are still whole."""
        from ray.exceptions import RayTaskError

        original = RayTaskError.__init__

        @functools.wraps(original)
        def init(wrapper: Any, *args: Any, **kwargs: Any) -> None:
            original(wrapper, *args, **kwargs)
            with suppress(Exception):
                # The error of another task, which this one has received, has no frames here.
                if wrapper.cause.__traceback__ and (task_id := self._failing_task()):
                    self._report(task_id, wrapper.cause)

        RayTaskError.__init__ = init

    def _failing_task(self) -> str | None:
        core = self._worker.core_worker
        # The calls of an async actor end in one thread, where Ray's current task is another's.
        if core.current_actor_is_asyncio():
            return vars(self._thread).pop("ended", None)  # type: ignore[no-any-return]
        return str(core.get_current_task_id().hex())

    def _report(self, task_id: str, error: BaseException) -> None:
        from ray.exceptions import RayError

        frame = _failing_frame(error)
        if not (frame and isinstance(error, Exception)):
            return
        learn_variables(frame for frame, _ in traceback.walk_tb(error.__traceback__))
        values = (item for item in frame.f_locals.items() if type(item[1]) is not ModuleType)
        variables = islice(values, _MAX_VARIABLES)
        facts = {
            "traceback": masking.mask("".join(traceback.format_exception(error)))[-_MAX_TRACEBACK:],
            "function": frame.f_code.co_name,
            "variables": {
                str(name): short_named(name, value)[:_MAX_VALUE] for name, value in variables
            },
        }
        self._writer.append(f"{FAILED} {task_id} {json.dumps(facts)}")
        if not isinstance(error, RayError):  # Another task's failure has had its own pause.
            self._debugging.after_failure(task_id, error, frame)


def _failing_frame(error: BaseException) -> FrameType | None:
    """The innermost frame of the user's own code, or else of any code but Ray's."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    outer = [frame for frame in frames if not is_internal(frame.f_code.co_filename)]
    own = [frame for frame in outer if not _is_installed(frame.f_code.co_filename)]
    return next(reversed(own or outer), None)


def _is_installed(file: str) -> bool:
    is_compiled = file.endswith((".pyx", ".pxi")) or file.startswith("<frozen")
    return is_compiled or "-packages/" in file or file.startswith(sysconfig.get_path("stdlib"))
