"""What users read about ranks that have failed, stopped, waited or died."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from ...masking import mask
from ...tasks.kernel.cell_sources import cell_sources
from ..shipped.groups.readings import Reading, awaited
from .merging import name_ranks
from .worker.shell import Outcome

KEPT = "Their variables are kept."
RELEASE = "%ray_release ends the ranks, and with them their variables."
_MAX_MESSAGES = 4


def failure(outcomes: Mapping[int, Outcome], size: int) -> BaseException | None:
    """Returns an error that shows one traceback for each way in which the ranks failed."""
    alike: dict[object, dict[int, Any]] = {}
    for rank, outcome in sorted(outcomes.items()):
        if (error := outcome.error) and not outcome.verdict:
            alike.setdefault((error[0], tuple(error[2])), {})[rank] = error
    lines = []
    for errors in alike.values():
        name, first_message, _, traceback = next(iter(errors.values()))
        lines += [_sentence(f"{name_ranks(errors)} of {size} failed:")] if size > 1 else []
        lines += traceback
        others: dict[str, list[int]] = {}
        for rank, (_, message, *_) in errors.items():
            if message != first_message:
                others.setdefault(message, []).append(rank)
        for message, ranks in list(others.items())[:_MAX_MESSAGES]:
            lines.append(f"On {name_ranks(ranks)}: {name}: {message}")
    if not alike:
        return None
    name, message, *_ = next(iter(next(iter(alike.values())).values()))
    return _shown_as(Exception, name, mask(message), [mask(line) for line in lines])


def _shown_as(
    base: type[BaseException], name: str, message: str, lines: list[str]
) -> BaseException:
    """Returns an error that IPython shows as these lines, in place of the kernel's own frames."""
    error: BaseException = type(name, (base,), {"_render_traceback_": lambda _: lines})(message)
    return error


def interrupted(text: str) -> BaseException:
    return _shown_as(KeyboardInterrupt, "KeyboardInterrupt", text, [text])


def stopped(outcomes: Mapping[int, Outcome], size: int) -> str:
    halted = {rank: one for rank, one in outcomes.items() if one.verdict == "stopped"}
    if not halted:
        return "Cancelled before it began."
    who = name_ranks(halted)
    if len(halted) == size:
        who = {1: "the rank", 2: "both ranks"}.get(size, f"all {size} ranks")
    steps = {outcome.steps for outcome in halted.values()}
    lines = {_place(one.error[2]) if one.error else "" for one in halted.values()}
    kept = KEPT if len(halted) > 1 else "Its variables are kept."
    if len(steps) == 1 and (step := steps.pop()):
        return f"Stopped after step {step:,} on {who}. {kept}"
    where = f" at {line}" if len(lines) == 1 and (line := lines.pop()) else ""
    return f"Stopped{where} on {who}. {kept}"


def waits(readings: Sequence[Reading]) -> str:
    """A sentence for each state, such as `Rank 0 waited in barrier at cell [3], line 2.`"""
    states: dict[str, list[int]] = {}
    for rank, (reading, others) in enumerate(zip(readings, awaited(readings), strict=True)):
        where = _place(reading.stack)
        where = where and f" at {where}"
        if not reading.is_running:
            state = (
                "left a collective unanswered" if others else "left the cell without entering it"
            )
        elif others or reading.is_blocked:
            state = f"waited in {_collective(reading)}{where}"
        else:
            state = f"was still{where or ' running'}"
        states.setdefault(state, []).append(rank)
    ordered = sorted(states.items(), key=lambda item: not item[0].startswith(("waited", "left a")))
    return " ".join(_sentence(f"{name_ranks(ranks)} {state}.") for state, ranks in ordered)


def _collective(reading: Reading) -> str:
    """The function of torch's that the user's code, or a library's, has called."""
    names = (name for file, _, name in reading.stack if file.endswith("distributed_c10d.py"))
    last = reading.stack[-1][2] if reading.stack else ""
    return next(names, "backward" if "backward" in last else "a collective")


def _place(frames: Sequence[Sequence[Any]]) -> str:
    """The innermost line of a cell, or else of any file."""
    sources = cell_sources(frame[0] for frame in frames)
    for file, line, *_ in reversed(frames):
        if source := sources.get(file):
            return f"cell [{source.cell.execution_count}], line {line + source.blank_lines}"
    return f"{PurePath(frames[-1][0]).name}, line {frames[-1][1]}" if frames else ""


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]
