"""Follow one cell in the ranks: show its output, and tell how it ended."""

import pickle
import sys
import time
from collections.abc import Sequence
from typing import Any

from ...masking import mask
from ...records.errors import RayLabError
from ..shipped.groups.readings import Reading
from . import wording
from .merging import name_ranks
from .printing import Printer
from .worker.shell import Outcome

_TELL_AFTER = 3
"""A rank's failure is told of after this many seconds, if the others are still running."""


class CellRun:
    def __init__(self, ref: Any, ranks: Sequence[int], size: int) -> None:
        self.ref = ref
        self.is_over = False
        self.outcomes: dict[int, Outcome] = {}
        self.printer = Printer(ranks, size)
        self._size = size
        self._untold: dict[int, float] = {}
        self._broken = ""
        self._renewal_failure: str | None = None

    def read(self, kind: str, *content: Any) -> None:
        """Take in one of the broker's letters."""
        if kind == "rank":
            rank, items = content[0], pickle.loads(content[1])
            self.printer.add(rank, items)
            for outcome in (Outcome(*fields) for name, fields in items if name == "outcome"):
                self.outcomes[rank] = outcome
                if outcome.error and not outcome.verdict:
                    self._untold[rank] = time.monotonic()
        elif kind == "waiting":
            waits = wording.waits([Reading(*fields) for fields in content[0]])
            tell(f"For 10 s: {waits}\nTo stop and keep the variables, interrupt the kernel.")
        elif kind == "broken":
            self._broken = wording.waits([Reading(*fields) for fields in content[0]])
        elif kind == "renewed":
            self._renewal_failure = content[0]
        elif kind == "over":
            self.is_over |= content[0] == self.ref.task_id().hex()

    def show(self) -> None:
        self.printer.show()
        is_due = any(time.monotonic() > at + _TELL_AFTER for at in self._untold.values())
        if is_due and not self._broken and len(self.outcomes) < self._size:
            name, message, *_ = self.outcomes[min(self._untold)].error or ("", "")
            others = name_ranks(set(range(self._size)) - self.outcomes.keys())
            cause = f"{name}: {message}".partition("\n")[0]
            tell(f"{name_ranks(self._untold).capitalize()} failed ({cause}). Waiting for {others}.")
            self._untold.clear()

    def error(self) -> BaseException | None:
        """How the cell ended, once it is over."""
        error = wording.failure(self.outcomes, self._size)
        verdicts = {outcome.verdict for outcome in self.outcomes.values()}
        if not error and ("stopped" in verdicts or len(self.outcomes) < self._size):
            error = wording.interrupted(wording.stopped(self.outcomes, self._size))
        if self._broken:
            text = f"{self._broken}\nRayLab broke off the wait, and the variables are kept."
            hint = "The process groups have been made again, so collectives work as before."
            if self._renewal_failure:
                hint = (
                    f"The process groups could not be made again ({self._renewal_failure}). "
                    "Call destroy_process_group and init_process_group, and wrap the model again."
                )
            if not error:
                return RayLabError("conflict", text, hint)
            tell(f"{text}\n{hint}")
        return error


def tell(text: str) -> None:
    print(f"[RayLab] {mask(text)}", file=sys.stderr, flush=True)
