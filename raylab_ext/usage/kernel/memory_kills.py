"""Explain the tasks that Ray kills for memory, whether they then fail or are run again."""

import math
from pathlib import PurePath

from ...failures.memory import LOW_ON_MEMORY, Kill, parse_kill
from ...masking import mask
from ...ray_internals.cluster_state import read_nodes
from ...records.spec import Spec, creation_task_id
from ...records.units import GB, format_size
from ...records.wire import Advice, CellRef, MemoryShortage, MemoryUser
from ...tasks.entry import FINISHED, Entry
from ...tasks.kernel.tracker import Tracker
from ...tasks.runs import Run
from ...tasks.table import Table

_HEADROOM = 1.25
_IF_NONE_FINISHED = 3
"""Tasks that were killed while they grew are taken to need this many times what they had."""
_SIGNIFICANT = 0.2
"""Others matter if they had this share of what the task had."""
_COMPARED_TASKS = 200
_MAX_OTHERS = 5


class MemoryKills:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        tracker.inspectors.append(self._inspect)

    def read_notice(self, text: str) -> None:
        """Ray tells the driver of a kill only in print, if it runs the task again."""
        if LOW_ON_MEMORY in text:
            self._tracker.enqueue(lambda table: table.memory_kills.append((None, mask(text))))

    def _inspect(self, table: Table) -> None:
        texts = {(entry and entry.run, text): entry for entry, text in table.memory_kills}
        table.memory_kills.clear()
        for (_, text), failed in texts.items():
            if (kill := parse_kill(text)) and (entry := failed or _retried(table, kill)):
                _explain(table, entry, kill)


def _retried(table: Table, kill: Kill) -> Entry | None:
    """Its next attempt may have begun, in another process."""
    names = {kill.processes[pid].name for pid in kill.killed}
    alike = [e for run in table.busy_runs for e in run.running if e.spec.name in names]
    alike = alike or [
        e for r in table.busy_runs for e in r.pending.values() if e.spec.name in names
    ]
    return max(alike, key=lambda entry: _pid(entry) in kill.killed, default=None)


def _explain(table: Table, entry: Entry, kill: Kill) -> None:
    if not (entry.run and (run := table.runs.get(entry.run.execution.root.serial))):
        return
    spec, processes = entry.spec, kill.processes
    alike = [] if spec.actor_id else [p for p in processes if processes[p].name == spec.name]
    victims = [p for p in kill.killed if p == _pid(entry)] or [p for p in kill.killed if p in alike]
    own = max(victims or kill.killed, key=lambda pid: processes[pid].memory)
    had, cells = processes[own].memory, _cells_by_process(table, kill.node_id)
    others = [
        MemoryUser(name=_short(process.name), memory=process.memory, cell=cells.get(pid))
        for pid, process in sorted(processes.items(), key=lambda item: -item[1].memory)
        if pid != own
    ][:_MAX_OTHERS]
    sizes = [processes[pid].memory for pid in alike] or [had]
    reservation = ""
    if sum(sizes) - max(sizes) >= _SIGNIFICANT * max(sizes):
        reservation = _reservation(kill, sizes, _finished_peak(table, entry.run, spec))
    if reservation:
        cause, hint = f"{len(sizes)} tasks of {spec.name} filled their node's memory.", reservation
    else:
        cause = f"{spec.name} was killed for memory at {format_size(had)}."
        hint = _other_way_out(had, others)
    facts = (
        f"It had {format_size(had)}. The node had {format_size(kill.used)} in use, and Ray kills "
        f"workers above {format_size(kill.limit)}."
    )
    shortages = {
        **run.usage.shortages,
        spec.function: (MemoryShortage(message=facts, others=others), hint),
    }
    advice = Advice(code="memory", message=f"{cause} {hint}")
    run.usage = run.usage.model_copy(update={"memory": advice, "shortages": shortages})
    table.note_change(run)


def _reservation(kill: Kill, sizes: list[int], finished_peak: int) -> str:
    """Advise a `memory` with which fewer run at once. Ray may offer more than is really free."""
    offered = next((n.total.get("memory", 0) for n in read_nodes() if n.id == kill.node_id), 0)
    room, most = kill.limit - (kill.used - sum(sizes)), max(sizes)
    need = _HEADROOM * finished_peak if finished_peak >= most else _IF_NONE_FINISHED * most
    count = max(1, min(len(sizes) - 1, int(room / need)))
    unit, power = (GB, 30) if offered / (count + 1) >= 4 * GB else (2**20, 20)
    step = 1 if unit == GB else 50
    least = max(offered / (count + 1), min(_HEADROOM * max(most, finished_peak), offered / count))
    amount = (math.floor(least / unit / step) + 1) * step
    if amount * unit > offered:
        amount = int(offered / unit)
    if not amount:
        return ""
    count = int(offered // (amount * unit))
    verb = "one runs" if count == 1 else f"{count} run"
    return f"With `memory={amount} * 2**{power}`, {verb} there at a time."


def _other_way_out(had: int, others: list[MemoryUser]) -> str:
    largest = others[0] if others else None
    if largest and largest.memory and largest.memory >= max(_SIGNIFICANT * had, GB / 4):
        cell = f" from cell [{largest.cell.execution_count}]" if largest.cell else ""
        size = format_size(largest.memory)
        return f"{largest.name}{cell} had {size} on that node. Free that, or use less memory."
    return "Nothing else there had much, so it must use less, or run on a larger node."


def _finished_peak(table: Table, run: Run, spec: Spec) -> int:
    indices, _ = run.indices((FINISHED,), -_COMPARED_TASKS, _COMPARED_TASKS)
    entries = filter(None, (table.find(table.broker_tasks.body(run.task_id(i))) for i in indices))
    alike = (e for e in entries if (e.parent or e).spec.function == spec.function)
    return max((entry.attempt.peak_memory for entry in alike if entry.attempt), default=0)


def _cells_by_process(table: Table, node_id: str) -> dict[int | None, CellRef]:
    """The cells of the node's running tasks and of its actors. Only the service knows the path."""
    cells = {}
    for run in table.runs.values():
        execution = run.execution
        constructors = filter(None, map(table.find, map(creation_task_id, run.actors)))
        for entry in (*run.running, *constructors):
            if entry.attempt and entry.attempt.node_id == node_id:
                count, cell_id = execution.execution_count, execution.cell_id
                cell = CellRef(kernel_id="", path="", cell_id=cell_id, execution_count=count)
                cells[entry.attempt.pid] = cell
    return cells


def _pid(entry: Entry) -> int | None:
    attempt = (entry.bodies or [entry])[0].attempt
    return attempt.pid if attempt else None


def _short(name: str) -> str:
    """A task's name stays, and a command is cut to its program and its script or module."""
    words = [PurePath(word).name for word in name.split() if not word.startswith("-")]
    return " ".join(words[:2]).removesuffix(".__init__")
