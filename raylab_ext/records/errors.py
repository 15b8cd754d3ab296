"""The one exception that RayLab raises."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from pydantic import ValidationError

from .wire import Problem


class RayLabError(Exception):
    """Something RayLab can't do, with the cause (`message`) and the way out (`hint`)."""

    def __init__(self, code: str, message: str, hint: str = "", log: str = "") -> None:
        super().__init__(code, message, hint, log)
        self.code = code
        self.message = message
        self.hint = hint
        self.log = log

    def __str__(self) -> str:
        log = f"\nThe end of Ray's log:\n{self.log}" if self.log else ""
        return "\n".join(part for part in (self.message, self.hint, log) if part)

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of frames that would all be RayLab's own."""
        return [f"\x1b[1;31mRayLabError:\x1b[0m {self}"]


def to_problem(error: RayLabError) -> Problem:
    return Problem(code=error.code, message=error.message, hint=error.hint, log=error.log)


def from_problem(problem: Problem) -> RayLabError:
    return RayLabError(problem.code, problem.message, problem.hint, problem.log)


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """Like `suppress`, for the `RayLabError`s that have those codes."""
    try:
        yield
    except RayLabError as error:
        if error.code not in codes:
            raise


def explain(error: ValidationError) -> str:
    """Pydantic's findings in one line, each with the key that it is about."""
    findings = []
    for item in error.errors():
        key = ".".join(map(str, item["loc"]))
        text = "no such key" if item["type"] == "extra_forbidden" else item["msg"]
        text = text.removeprefix("Value error, ")
        findings.append(f"{key}: {text}" if key else text)
    return "; ".join(findings)


def closest(word: str, known: Iterable[str]) -> str | None:
    """The known name that `word` is most likely a misspelling of."""
    by_lower = {name.lower(): name for name in known}
    matches = get_close_matches(word.lower(), by_lower, n=1, cutoff=0.7)
    return by_lower[matches[0]] if matches else None


def refuse_if(problem: str | None) -> None:
    """Raise if Ray lacks a private name for what the user has asked. See `Feature.problem`."""
    if problem:
        raise RayLabError("unsupported", problem, "Upgrade raylab-ext, or use an earlier Ray.")


def unsupported_platform() -> RayLabError:
    return RayLabError(
        "unsupported_platform",
        "RayLab can't start Ray on Windows.",
        "Run Jupyter in WSL (Windows Subsystem for Linux), where NVIDIA GPUs work too.",
    )
