"""One execution of a cell, to which the work that it causes belongs."""

import itertools
import uuid
from dataclasses import dataclass, field
from typing import Any

from .. import masking
from ..records.spec import WorkloadKind

MAX_SOURCE = 10_000
_serials = itertools.count(1)


@dataclass(frozen=True, eq=False)
class CellExecution:
    cell_id: str
    execution_count: int | None = None
    request: Any = None
    """The header of the execute request, or None if the front end would ignore late output."""
    source: str = ""
    """The cell's code as it is. Only `shown_source` may leave this process."""
    serial: int = field(default_factory=lambda: next(_serials))
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    parent: "CellExecution | None" = None
    """If this stands for what a library does, the cell's own execution."""
    library: WorkloadKind | None = None
    _machinery: dict[WorkloadKind, "CellExecution"] = field(default_factory=dict)

    @property
    def root(self) -> "CellExecution":
        return self.parent or self

    def child(self, library: WorkloadKind) -> "CellExecution":
        """Make an execution that keeps a library's tasks and actors out of the cell's counts."""
        return CellExecution(
            self.cell_id, self.execution_count, self.request, parent=self.root, library=library
        )

    def for_library(self, library: WorkloadKind | None) -> "CellExecution":
        """The execution for a submission. A library's goes to a child, even outside a workload."""
        if not library or self.parent:
            return self
        if library not in self._machinery:
            self._machinery[library] = self.child(library)
        return self._machinery[library]


def shown_source(code: str) -> str:
    """Call this late: a string in the code may turn out to be a secret once a task is given it."""
    return masking.mask_code(code)[:MAX_SOURCE]
