"""The kernel's handle on one set of ranks."""

import json
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray

from ...failures.causes import Failure
from ...ray_internals import brokered, tasks
from ...records.errors import RayLabError
from ...tasks.kernel.executions import cell_number
from ..connection import connection
from ..distributed import Distributed
from . import wording
from .cell_run import CellRun, tell
from .merging import name_ranks
from .variables import Shipment, Variables
from .worker.pickles import VariableUnpickler
from .worker.shell import Code, Shell

_POLL_INTERVAL = 0.1
_HINT_AFTER = 3
_FORCED_TIMEOUT = 8
"""After a second interrupt, the kernel waits this many seconds for the ranks to stop."""
_COMPLETION_TIMEOUT = 1
_GONE = "The ranks' variables have gone."


class Ranks:
    def __init__(
        self,
        resource: str,
        variables: Variables,
        explain_death: Callable[[str], str],
        make_room: Callable[[], object],
    ) -> None:
        """Waits until the ranks have started.

        `resource` is `gpus` or `cpus`. `make_room` is not called if they could never start.
        """
        self.resource, self.size, self.variables = resource, variables.size, variables
        self.cell = cell_number()
        self.death = ""
        """Which rank or other process has died, and why."""
        self._explain_death = explain_death
        self._has_ended = False
        self._run: tuple[CellRun, Shipment] | None = None
        """A cell that the kernel has stopped waiting for stays here until it is over."""
        self._letters: Any = None
        group = Distributed(Shell, {resource: self.size, "name": "%%ray"})
        self._calls = group.start_group((), {}, runs_cells=True)
        try:
            make_room()
            self._placement_group = ray.get(self._calls.created)
        except BaseException as error:
            self.end()
            if isinstance(error, KeyboardInterrupt | ray.exceptions.TaskCancelledError):
                raise wording.interrupted("Cancelled before the ranks had started.") from None
            raise

    def __str__(self) -> str:
        return f"{self.size} {self.resource[:3].upper()} rank{'s' * (self.size > 1)}"

    def has_ended(self) -> bool:
        if not ray.is_initialized() or connection() is not self._calls.job:
            return True
        self._read_letters(0)
        if not self._has_ended and not tasks.placement_group(self._placement_group):
            self._read_letters(2 * _POLL_INTERVAL)  # One of them may tell of a death.
            self._has_ended = True
        return self._has_ended

    def end(self) -> None:
        self._has_ended = True
        self._calls.end(at_once=True)

    def run(self, code: Code, shipment: Shipment) -> Any:
        """Returns the data and the metadata of the last expression, or None."""
        arguments = json.dumps(code), shipment.parcel and tuple(shipment.parcel)
        with _counting_interrupts() as interrupts:
            ref = self._calls.submit("run", "%%ray", arguments, {})
            run = CellRun(ref, range(self.size) if code.only is None else [code.only], self.size)
            self._run = run, shipment
            try:
                self._follow(run, interrupts)
            finally:
                run.printer.close()
        if self._has_ended:
            raise self.ending()
        if len(run.outcomes) < self.size:
            with suppress(ray.exceptions.TaskCancelledError):
                ray.get(ref)  # A rank that has told no outcome may have an error to show.
        if error := run.error():
            raise error
        return run.printer.result

    def fetch(self, expression: str, only: int | None) -> list[Any]:
        self.refuse_if_busy()
        ref = self._calls.submit("fetch", "fetch", (expression, only), {})
        values = []
        for rank, (has_worked, result) in enumerate(ray.get(ref)):
            if not has_worked:
                raise RayLabError("bad_request", f"Rank {rank} can't give {expression}: {result}")
            if only in (None, rank):
                values.append(self._load(expression, *result))
        return values

    def complete(self, rank: int, line: str) -> tuple[str, list[str]] | None:
        with suppress(ray.exceptions.RayError, RayLabError):
            if not self.has_ended():
                ref = self._calls.broker.complete.remote(self._calls.id, rank, line)
                return ray.get(ref, timeout=_COMPLETION_TIMEOUT)  # type: ignore[no-any-return]
        return None

    def ending(self) -> RayLabError:
        """Says why the ranks have ended."""
        hint = "Run the cells again, from the one that starts the ranks."
        if self.death:
            return RayLabError("detached", f"{self.death} {_GONE}", hint)
        is_attached = ray.is_initialized() and connection() is self._calls.job
        why = "they were released" if is_attached else "this kernel left their cluster"
        message = f"The {self} from cell [{self.cell}] ended, since {why}. {_GONE}"
        return RayLabError("detached", message, hint)

    def refuse_if_busy(self) -> None:
        """Call `has_ended` first, which reads the latest letters."""
        if self._run:
            raise RayLabError(
                "conflict",
                "The ranks are still in the cell that was interrupted.",
                f"Wait for it to end. {wording.RELEASE}",
            )

    def _load(self, expression: str, data: bytes, handles: list[Any]) -> Any:
        try:
            return VariableUnpickler(data, handles, self.variables.classes).load()
        except Exception as error:
            message = f"{expression} can't be loaded in the notebook: {error!r}"
            hint = "Fetch plain data, such as a model's state_dict()."
            raise RayLabError("unsupported", message, hint) from error

    def _follow(self, run: CellRun, interrupts: Callable[[], int]) -> None:
        passed_on, hint_at, deadline = 0, math.inf, math.inf
        while not (run.is_over or self._has_ended):
            if not self._read_letters(_POLL_INTERVAL) and ray.wait([run.ref], timeout=0)[0]:
                self._calls.broker.mark_over.remote(self._calls.id, run.ref.task_id().hex())
            run.show()
            if interrupts() > passed_on:
                passed_on = interrupts()
                brokered.send_cancels([run.ref], force=passed_on > 1)
                hint_at = time.monotonic() + _HINT_AFTER if passed_on == 1 else math.inf
                deadline = time.monotonic() + _FORCED_TIMEOUT if passed_on > 1 else math.inf
            if time.monotonic() > hint_at:
                hint_at = math.inf
                tell("Waiting for all ranks to reach the same step. Interrupt again to stop now.")
            if time.monotonic() > deadline:
                running = name_ranks(set(range(self.size)) - run.outcomes.keys() or [0])
                raise RayLabError(
                    "conflict",
                    f"RayLab can't stop {running}, in native code. The variables are kept.",
                    f"Wait for that code to return. {wording.RELEASE}",
                )

    def _note_death(self, rank: int, actor_id: str, kind: str, text: str) -> None:
        why = self._explain_death(actor_id) if kind == "ACTOR_DIED" else ""
        self.death = f"Rank {rank} died. {why or f'{Failure(kind, text).cause}.'}"

    def _read_letters(self, seconds: float) -> bool:
        """Returns whether any came."""
        if self._has_ended:
            return False
        self._letters = self._letters or self._calls.broker.read_letters.remote(self._calls.id)
        if not ray.wait([self._letters], timeout=seconds)[0]:
            return False
        ref, self._letters = self._letters, None
        try:
            letters = ray.get(ref)
        except ray.exceptions.RayActorError:
            self.death, letters = "RayLab's broker, which owned the ranks, died.", [("ended",)]
        for kind, *content in letters:
            if kind == "died":
                self._note_death(*content)
            self._has_ended |= kind == "ended"
            if self._run:
                self._run[0].read(kind, *content)
        if self._run and self._run[0].is_over:
            self.variables.note_outcomes(self._run[1], self._run[0].outcomes)
            self._run = None
        return True


@contextmanager
def _counting_interrupts() -> Iterator[Callable[[], int]]:
    """An exception at an arbitrary point could lose a letter. Only a third interrupt raises one."""
    count = 0

    def on_interrupt(*_: object) -> None:
        nonlocal count
        if (count := count + 1) > 2:
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGINT, on_interrupt) if is_main else None
    try:
        yield lambda: count
    finally:
        if is_main:
            signal.signal(signal.SIGINT, previous)
