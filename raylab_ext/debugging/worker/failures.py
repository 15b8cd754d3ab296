"""Tell the driver what a task's failure leaves behind only in its worker, and pause it if asked."""

import re
import traceback
from functools import lru_cache
from itertools import islice
from types import FrameType, ModuleType

from ... import masking
from ...channel.allowance import Allowance
from ...channel.events import FAILED
from ...channel.sender import Sender
from ...masking.short_form import is_installed_code, is_internal, learn_variables, short_named
from .debugging import Debugging

_MAX_VARIABLES = 30
_MAX_VALUE = 300
_MAX_TRACEBACK = 16_000
_WAITS_PER_SECOND = 20
_CAPTURES, _CAPTURES_PER_SECOND = 20, 2
"""How many failures of one kind a worker describes."""
_NUMBER = re.compile(r"\d+")


class FailureReporter:
    def __init__(self, sender: Sender, debugging: Debugging) -> None:
        self._sender, self._debugging = sender, debugging
        self._waits = Allowance(_WAITS_PER_SECOND, _WAITS_PER_SECOND)

    def report(
        self, task_id: str, name: str, attempt: int, error: BaseException, *, must_capture: bool
    ) -> None:
        """`must_capture` is for an error that the kernel can't read from the task's result."""
        from ray.exceptions import RayError

        frame = _failing_frame(error)  # The error of a failed dependency has no frames here.
        if not (frame and isinstance(error, Exception)):
            return
        learn_variables(frame for frame, _ in traceback.walk_tb(error.__traceback__))
        words = _NUMBER.sub("", str(error)[:_MAX_VALUE])
        kind = frame.f_code, frame.f_lineno, type(error).__name__, words
        if must_capture or _allowance_of(kind).take():
            self._capture(task_id, attempt, error, frame)
        else:
            self._sender.hurry_secrets()
        if not isinstance(error, RayError):  # Another task's failure has had its own pause.
            self._debugging.after_failure((task_id, name), error, frame)

    def _capture(self, task_id: str, attempt: int, error: Exception, frame: FrameType) -> None:
        values = (item for item in frame.f_locals.items() if type(item[1]) is not ModuleType)
        if frame.f_locals is frame.f_globals:  # Of a cell's many globals, only its own are of use.
            values = (item for item in values if item[0] in frame.f_code.co_names)
        variables = islice(values, _MAX_VARIABLES)
        facts = {
            "traceback": masking.mask("".join(traceback.format_exception(error)))[-_MAX_TRACEBACK:],
            "function": frame.f_code.co_name,
            "variables": {
                str(name): short_named(name, value)[:_MAX_VALUE] for name, value in variables
            },
        }
        self._sender.send(FAILED, task_id=task_id, attempt=attempt, **facts)
        self._sender.hurry(self._waits)  # These then arrive before the error itself.


@lru_cache(1000)
def _allowance_of(kind: object) -> Allowance:
    return Allowance(_CAPTURES, _CAPTURES_PER_SECOND)


def _failing_frame(error: BaseException) -> FrameType | None:
    """The innermost frame of the user's own code, or else of any code but Ray's."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    outer = [frame for frame in frames if not is_internal(frame.f_code.co_filename)]
    own = [frame for frame in outer if not is_installed_code(frame.f_code.co_filename)]
    return next(reversed(own or outer), None)
