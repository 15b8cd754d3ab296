"""Print a warning in the cell when its work can never start, unless its strip shows that."""

import time
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..ray_internals.cluster_state import addable_nodes, read_nodes
from ..records.work import Demand, Node
from ..tasks.entry import WAITING
from ..tasks.execution import CellExecution
from ..tasks.runs import Run
from ..tasks.table import Table
from ..waiting import wording
from ..waiting.facts import Impossible, Subject
from ..waiting.feasibility import why_group_impossible, why_impossible
from .outbox import write

_ADDABLE_NODES = 64
"""How many nodes of each kind an autoscaler is assumed to be able to add."""
_NODES_MAX_AGE = 2
"""How many seconds a reading of the nodes is reused for."""


class _Verdict(NamedTuple):
    subject: Subject
    impossible: Impossible


class InfeasibleWarner:
    def __init__(
        self, latest: Callable[[], CellExecution], has_strip: Callable[[CellExecution], bool]
    ) -> None:
        self._has_strip = has_strip
        self._latest = latest
        self._verdicts: WeakKeyDictionary[Run, dict[object, _Verdict | None]] = WeakKeyDictionary()
        self._printed: WeakKeyDictionary[Run, set[_Verdict]] = WeakKeyDictionary()
        self._has_verdict = False
        self._nodes: tuple[float, list[Node]] = -_NODES_MAX_AGE, []

    def has_verdict(self) -> bool:
        """Whether some of this kernel's work is known to be impossible."""
        return self._has_verdict

    def inspect(self, table: Table) -> None:
        found = {run: self._check(run) for run in table.runs.values() if run.is_alive}
        self._has_verdict = any(found.values())
        for run, verdicts in found.items():
            for verdict in () if self._has_strip(run.execution) else verdicts:
                self._print_once(run, verdict)

    def _print_once(self, run: Run, verdict: _Verdict) -> None:
        printed = self._printed.setdefault(run, set())
        if verdict not in printed:
            printed.add(verdict)
            name, message = wording.name(verdict.subject), wording.impossible(verdict.impossible)
            write(run.execution, self._latest(), "stderr", f"[RayLab] {name}: {message}\n")

    def _check(self, run: Run) -> list[_Verdict]:
        """Returns the run's impossible requests. Each request is checked only when it is new."""
        known = self._verdicts.setdefault(run, {})
        specs = [g.spec for g in run.groups if g.counts[WAITING] and not g.spec.actor_id]
        for spec in specs:
            if spec not in known:
                known[spec] = self._check_demand(Subject("task", spec.name), Demand.of(spec))
        for actor in run.actors.values():
            if actor.id not in known:
                known[actor.id] = self._check_demand(Subject("actor", actor.name), actor.demand)
        for group in run.placement_groups.values():
            if group.id not in known:
                impossible = why_group_impossible(group.bundles, group.strategy, self._read_nodes())
                subject = Subject(group.form, group.label)
                known[group.id] = _Verdict(subject, impossible) if impossible else None
        verdicts = [known[key] for key in [*specs, *run.actors, *run.placement_groups]]
        return [verdict for verdict in verdicts if verdict]

    def _check_demand(self, subject: Subject, demand: Demand) -> _Verdict | None:
        if demand.placement_group:
            return None
        impossible = why_impossible(demand, self._read_nodes())
        return _Verdict(subject, impossible) if impossible else None

    def _read_nodes(self) -> list[Node]:
        if time.monotonic() - self._nodes[0] > _NODES_MAX_AGE:
            self._nodes = time.monotonic(), [*read_nodes(), *addable_nodes() * _ADDABLE_NODES]
        return self._nodes[1]
