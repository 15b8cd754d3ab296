"""Read a thread's stack as plain data."""

import dis
from collections.abc import Sequence
from functools import lru_cache
from itertools import dropwhile
from types import CodeType, FrameType

from ...masking.short_form import is_installed_code, is_internal

Place = tuple[str, int, str]
"""A file, a line and a function."""
Stack = tuple[Place, ...]
"""The outermost call comes first."""

_MAX_DEPTH = 60
_RESUME = dis.opmap["RESUME"]
_BACKWARD_JUMPS = {code for name, code in dis.opmap.items() if "JUMP_BACKWARD" in name}


@lru_cache(4096)
def is_users(file: str) -> bool:
    return not (is_internal(file) or is_installed_code(file) or file == "<string>")


def read_stack(innermost: FrameType) -> Stack:
    """Python lets another thread look only at a call, a function's start or a loop's end.

    The last two take no time themselves, so the time goes to the call and to the loop.
    """
    frame: FrameType | None = innermost
    code, offset, places = innermost.f_code, innermost.f_lasti, []
    if code.co_code[offset] == _RESUME:
        frame = innermost.f_back
    elif code.co_code[offset] in _BACKWARD_JUMPS:
        places.append((code.co_filename, _line_of_loop(code, offset), code.co_name))
        frame = innermost.f_back
    while frame:
        places.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
        frame = frame.f_back
    return trimmed(places[::-1])


def trimmed(places: Sequence[Place]) -> Stack:
    """Leaves out the frames of Ray and of `import` that lead to the code of interest."""
    shown = [place for place in places if not place[0].startswith("<frozen")]
    own = [depth for depth, place in enumerate(shown) if is_users(place[0])]
    if not own:
        return tuple(dropwhile(lambda place: is_internal(place[0]), shown))[:_MAX_DEPTH]
    if own[-1] - own[0] >= _MAX_DEPTH:
        return (*shown[own[0] : own[0] + _MAX_DEPTH - 1], shown[own[-1]])
    return tuple(shown[own[0] : own[0] + _MAX_DEPTH])


def users_line(stack: Stack) -> Place | None:
    """The innermost line of the user's own code."""
    return next((place for place in reversed(stack) if is_users(place[0])), None)


@lru_cache(256)
def _line_of_loop(code: CodeType, offset: int) -> int:
    """The line that has run since the loop's last call, or the loop's own if several have."""
    instructions = [one for one in dis.get_instructions(code) if one.offset <= offset]
    body = [one for one in instructions if one.offset >= instructions[-1].argval]
    lines = [(one.positions and one.positions.lineno) or code.co_firstlineno for one in body]
    first = min(lines)
    last_call = max((n for n, one in enumerate(body) if one.opname.startswith("CALL")), default=0)
    since = set(lines[last_call:]) - {first}
    return since.pop() if len(since) == 1 else first
