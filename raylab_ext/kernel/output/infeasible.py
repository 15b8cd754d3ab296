"""Say in the cell when work can never start, unless a panel is there to show it."""

import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

from ...compat.cluster_state import addable_nodes, read_nodes
from ...model.feasibility import why_group_impossible, why_impossible
from ...model.holders import make_holder
from ...model.work import Demand, Node
from ..tracking.executions import CellExecution
from ..tracking.ledger import Ledger
from ..tracking.runs import WAITING, Run
from .prints import write

_ADDABLE = 64
"""How many nodes of each kind an autoscaler is taken to add."""
_FRESH = 2


class InfeasibleWarner:
    def __init__(self, latest: Callable[[], CellExecution], watched: bool) -> None:
        self.watched = watched
        self._latest = latest
        self._verdicts: WeakKeyDictionary[Run, dict[object, str | None]] = WeakKeyDictionary()
        self._said: WeakKeyDictionary[Run, set[str]] = WeakKeyDictionary()
        self._has_verdict = False
        self._nodes: tuple[float, list[Node]] = -_FRESH, []

    def has_verdict(self) -> bool:
        """Whether some of this kernel's work is known to be impossible."""
        return self._has_verdict

    def inspect(self, ledger: Ledger) -> None:
        found = {run: self._judge(run) for run in ledger.runs.values() if run.is_alive}
        self._has_verdict = any(found.values())
        for run, verdicts in found.items():
            for verdict in () if self.watched else verdicts:
                if verdict not in (said := self._said.setdefault(run, set())):
                    said.add(verdict)
                    write(run.execution, self._latest(), "stderr", f"[RayLab] {verdict}\n")

    def _judge(self, run: Run) -> list[str]:
        """Each request is judged once."""
        known = self._verdicts.setdefault(run, {})
        specs = [g.spec for g in run.groups if g.counts[WAITING] and not g.spec.actor_id]
        demands: list[tuple[object, str, Demand]]
        demands = [(spec, spec.name, spec.demand()) for spec in specs if spec not in known]
        demands += [(a.id, a.name, a.demand) for a in run.actors.values() if a.id not in known]
        for key, name, demand in demands:
            text = None if demand.placement_group else why_impossible(demand, self._read_nodes())
            known[key] = text and f"{name}: {text}"
        for group in run.placement_groups.values():
            if group.id not in known:
                text = why_group_impossible(group.bundles, group.strategy, self._read_nodes())
                known[group.id] = (
                    text and f"{make_holder(group.form, group.id, group.label).name}: {text}"
                )
        keys = [*specs, *run.actors, *run.placement_groups]
        return [verdict for key in keys if (verdict := known[key])]

    def _read_nodes(self) -> list[Node]:
        if time.monotonic() - self._nodes[0] > _FRESH:
            self._nodes = time.monotonic(), [*read_nodes(), *addable_nodes() * _ADDABLE]
        return self._nodes[1]
