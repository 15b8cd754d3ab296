"""Record old code under the runs that it concerns, and print it unless a panel shows it."""

from collections.abc import Callable, Mapping
from typing import Final
from weakref import WeakKeyDictionary

from ..output.outbox import write
from ..records.old_code import Changes, OldCode
from ..tasks.execution import CellExecution
from ..tasks.kernel.executions import CellExecutions
from ..tasks.runs import Run
from ..tasks.table import Table
from . import old_code_wording


class Adviser:
    def __init__(self, executions: CellExecutions, has_panel: Callable[[], bool]) -> None:
        self._executions = executions
        self._has_panel = has_panel
        self._submitted: WeakKeyDictionary[CellExecution, dict[object, OldCode]] = (
            WeakKeyDictionary()
        )
        self._noted: set[OldCode] = set()
        self._printed: set[OldCode] = set()

    def note_submission(self, fact: OldCode) -> bool:
        """Note that the current cell submits work despite old code. Returns whether that is news.

        Old files concern every such cell. Other changes may be meant for the kernel alone, so only
        the first cell after them is told.
        """
        if fact in self._noted and not fact.changes.files:
            return False
        self._noted.add(fact)
        facts = self._submitted.setdefault(self._executions.current(), {})
        key = fact.cause, fact.name, bool(fact.changes.files)
        is_new, facts[key] = facts.get(key) != fact, fact
        return is_new

    def update(self, table: Table, old_actors: Mapping[str, Changes]) -> None:
        """An old actor is shown under the run that created it, and under those that call it."""
        creators = dict(filter(None, (_locate(table, *item) for item in old_actors.items())))
        by_holder = {fact.holder_id: fact for fact in creators}
        latest = self._executions.latest
        for run in table.runs.values():
            facts = list(self._submitted.get(run.execution, {}).values())
            if by_holder:
                facts += [fact for fact, creator in creators.items() if creator is run]
                called = {fact.holder_id for fact in run.old_code}
                if run.pending or run.execution is latest:
                    called |= {group.spec.actor_id for group in run.groups}
                facts += [fact for id_, fact in by_holder.items() if id_ in called]
            table.set_old_code(run, list(dict.fromkeys(facts)))
        self._print([*self._submitted.get(self._executions.current(), {}).values(), *creators])

    def _print(self, facts: list[OldCode]) -> None:
        new = [fact for fact in facts if fact not in self._printed]
        if new and not self._has_panel():
            self._printed.update(new)
            latest = self._executions.latest
            for advice in old_code_wording.advice(new):
                write(latest, latest, "stderr", f"[RayLab] {advice.message}\n")


def _locate(table: Table, actor_id: str, changes: Changes) -> tuple[OldCode, Run] | None:
    """Return the fact and the run of an actor that a cell created, alone or as a group's rank."""
    if run := table.holder_of(actor_id):
        if run.actors[actor_id].loaded:  # It gets no further call.
            return None
        return OldCode("actor", changes, run.actors[actor_id].name, holder_id=actor_id), run
    if found := table.group_of(actor_id):
        group, run = found
        cause: Final = "ranks" if group.form == "ranks" else "actor_group"
        return OldCode(cause, changes, group.label, holder_id=group.id), run
    return None
