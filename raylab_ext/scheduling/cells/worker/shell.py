"""The object in each rank that holds its variables, and runs cells on them."""

import importlib
import json
import linecache
import os
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ...shipped.groups.rank_actor import this_rank
from .interpreters import interpreter
from .output import Output
from .pickles import VariableUnpickler, pickle_for_notebook

NAMESPACE, PARAMETERS = "namespace", "parameters"


class Code(NamedTuple):
    """A cell. It travels as JSON, since a call with only simple arguments is quicker."""

    source: str
    file: str
    only: int | None
    """The one rank that is to run it."""
    stores: Mapping[str, int]
    """The line on which each name is first assigned unconditionally."""
    modules: Sequence[str]
    """The submodules that it takes to be imported."""
    cells: Mapping[str, tuple[int, Sequence[str]]]
    """The number and the lines of this cell and of the sent functions' cells, by file name."""


class Parcel(NamedTuple):
    """Variables from the notebook."""

    names: Sequence[str]
    data: bytes
    """A pickle for each name, and then one of the notebook's classes among them, by key."""
    handles: list[Any]


class Outcome(NamedTuple):
    """How a cell ended in one rank."""

    has_received: bool
    own: Sequence[str]
    """The names that the rank has assigned."""
    deleted: Sequence[str]
    """The names that it had from the notebook, and has no longer."""
    steps: int
    verdict: str | None
    error: tuple[str, str, Any, Sequence[str]] | None
    """Its class's name, its message, the file and line of each frame, and its traceback."""


class Shell:
    def __init__(self) -> None:
        self._rank, self._actor = int(os.environ["RANK"]), this_rank()
        module, self._output = ModuleType("__main__"), Output(self._actor.post)
        self._namespace = vars(module)
        self._cells: dict[str, int] = {}
        self._interpreter = interpreter(module, self._output.add, self._cells)
        self._given = dict(self._namespace)
        """The variables that the rank has not assigned."""
        self._classes: dict[str, type] = {}
        self._error: BaseException | None = None
        self._parameters = WeakValueDictionary[str, Any]()

    def run(self, code_json: str, parcel: Any) -> None:
        source, file, only, stores, *_ = code = Code(*json.loads(code_json))
        has_received, error = False, None
        _clear_frames(self._error)
        self._error = None
        self._output.is_open = True
        stopper = self._actor.stopper

        def work() -> None:
            nonlocal has_received
            self._prepare(code)
            if parcel:
                self._receive(Parcel(*parcel))
            has_received = True
            if only in (None, self._rank):
                self._interpreter.run(source, file)

        try:
            stopper.run(work)
        except BaseException as raised:  # noqa: BLE001 - it is raised again below
            error = self._from_cell_on(raised)
        places = _places(error) if error else []
        deleted = list(self._given.keys() - self._namespace.keys())
        if has_received and only in (None, self._rank):
            reached = next((line for name, line in places if name == file), None if error else 1e9)
            self._note_assignments([name for name in stores if stores[name] < (reached or 0)])
        own = list(self._namespace.keys() - self._given.keys())
        steps, failure = max(stopper.steps.values(), default=0), None
        if error:
            lines = [] if stopper.verdict else self._interpreter.format_error(error)
            failure = type(error).__name__, str(error), places, lines
        self._output.close(
            tuple(Outcome(has_received, own, deleted, steps, stopper.verdict, failure))
        )
        if error:
            self._error = error
            raise _stand_in(error)

    def fetch(self, expression: str, only: int | None) -> tuple[bool, Any]:
        """Returns whether it worked, and a pickle with its handles, or else the reason."""
        if only not in (None, self._rank):
            return True, None
        try:
            return True, pickle_for_notebook(eval(expression, self._namespace), self._classes)
        except Exception as error:  # noqa: BLE001 - the kernel raises it
            return False, f"{type(error).__name__}: {error}"

    def complete(self, line: str) -> tuple[str, list[str]]:
        return self._interpreter.complete(line)

    def _prepare(self, code: Code) -> None:
        for file, (number, lines) in code.cells.items():
            self._cells[file], linecache.cache[file] = number, (0, None, list(lines), file)
        for module in code.modules:
            with suppress(ImportError):
                importlib.import_module(module)

    def _receive(self, parcel: Parcel) -> None:
        shared = {NAMESPACE: self._namespace, PARAMETERS: self._parameters}
        unpickler, values = VariableUnpickler(parcel.data, parcel.handles, shared), {}
        for name in parcel.names:
            try:
                values[name] = unpickler.load()
            except Exception as error:  # noqa: BLE001 - a pickle may raise anything
                reason = f"{type(error).__name__}: {error}"
                raise ImportError(f"The notebook's {name} can't be loaded here: {reason}") from None
        self._classes |= unpickler.load()
        self._note_assignments([])  # Another thread may have assigned a name.
        for name, value in values.items():
            if name in self._given or name not in self._namespace:
                self._namespace[name] = self._given[name] = value

    def _note_assignments(self, certain: Sequence[str]) -> None:
        """`model = model.cuda()` assigns a name, though its value stays the same."""
        self._given = {
            name: value
            for name, value in self._given.items()
            if self._namespace.get(name, self) is value and name not in certain
        }

    def _from_cell_on(self, error: BaseException) -> BaseException:
        """Leave out the frames of RayLab and IPython that come before the cell's own."""
        entry = error.__traceback__
        while entry and entry.tb_frame.f_globals is not self._namespace:
            entry = entry.tb_next
        return error.with_traceback(entry)


def _places(error: BaseException) -> list[tuple[str, int]]:
    return [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]


def _stand_in(error: BaseException) -> Exception:
    """Ray would pickle the error itself, and end the actor for one like `SystemExit`."""
    kind = type(type(error).__name__, (Exception,), {"__module__": "__main__"})
    stand_in: Exception = kind(str(error)).with_traceback(error.__traceback__)
    return stand_in


def _clear_frames(error: BaseException | None) -> None:
    """Ray and IPython keep the latest error, whose frames may hold most of a GPU's memory."""
    while error:
        traceback.clear_frames(error.__traceback__)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            frame.f_locals  # noqa: B018 - this empties the copy that earlier readers have left
        error = error.__context__
