"""Name the holders that work waits for, and find the way out."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

from ..records.spec import Kind, WorkloadKind
from ..records.wire import CellRef, Holder
from ..records.work import Amounts, is_shown
from . import facts
from .facts import Subject, Wait, WayOut
from .feasibility import in_order, sum_amounts
from .pools import Pool

_NAMED_HOLDERS = 3
_MOST_RELEASES = 64
"""With more releasable holders than this, the search for the fewest that suffice is not made."""


class Lack(NamedTuple):
    resource: str
    amount: float
    holders: list[Holder]


def find_lack(need: Amounts, pools: Sequence[Pool], ranks: int = 1) -> Lack:
    """Finds the scarcest resource of a need. CPUs are chosen last among equally scarce ones."""

    def scarcity(name: str) -> tuple[int, bool]:
        return sum(p.room({name: need[name]}, ranks) for p in pools), name == "CPU"

    name = min(filter(is_shown, in_order(need)), key=scarcity, default=next(iter(need)))
    holders = [holder for pool in pools for holder in pool.holders if holder.resources.get(name)]
    return Lack(name, need[name] * ranks, holders)


def merge_holders(holders: Iterable[Holder]) -> list[Holder]:
    """Merges the tasks of each function and cell, and the bundles of each placement group."""
    alike: dict[object, list[Holder]] = {}
    for holder in holders:
        cell = holder.cell and (holder.cell.kernel_id, holder.cell.cell_id)
        key = (holder.label, cell) if holder.kind == "task" else holder.id
        alike.setdefault(key, []).append(holder)
    return [_merged(same) if same[1:] else same[0] for same in alike.values()]


def _merged(holders: Sequence[Holder]) -> Holder:
    count = holders[0].count + len({holder.id for holder in holders}) - 1
    resources = sum_amounts([holder.resources for holder in holders])
    return holders[0].model_copy(update={"count": count, "resources": resources})


@dataclass
class Blockers:
    """What stands between one request and its resources."""

    lacks: Sequence[Lack]
    cell: CellRef | None
    fits_without: Callable[[Collection[str]], bool]
    """Whether the request would have room once the holders with those ids had gone."""
    detached: Mapping[str, str]
    ancestors: Collection[str] = ()
    """The ids of the tasks and actors that the request descends from."""

    def wait(self, kind: Kind = "plain", may_scale: bool = False) -> Wait:
        # Several alternatives may lack what the same holder has, and it must be counted only once.
        unmerged = list({id(h): h for lack in self.lacks for h in lack.holders}.values())
        holders = merge_holders(unmerged)
        # Holders that will never end by themselves come first: idle actors, then all but tasks.
        holders.sort(key=lambda holder: (not holder.idle, holder.kind == "task"))
        way_out: WayOut | None
        if holders and not may_scale and all(h.id in self.ancestors for h in unmerged):
            way_out = WayOut("end_deadlock", (holders[0].label,))
        else:
            way_out = self._way_out(holders)
        alike: dict[facts.HolderGroup, list[Holder]] = {}
        for holder in holders:
            is_idle = holder.idle and holder.kind == "actor"
            subject = Subject.of(holder)
            key = facts.HolderGroup(subject, is_idle, _origin(holder, self.cell))
            # All that a library manages for one workload counts as one holder.
            if key not in alike or holder.form not in get_args(WorkloadKind):
                alike.setdefault(key, []).append(holder)
        groups = list(alike.items())
        amounts = dict.fromkeys(facts.Amount.rounded(n.resource, n.amount) for n in self.lacks)
        busy = facts.Busy(
            # Alternatives that lack the same resource read like a plain request, and merge with it.
            kind="plain" if kind == "any_of" else kind,
            lacks=() if kind == "whole_node" else tuple(amounts),
            held_by=tuple(
                replace(group, count=sum(holder.count for holder in members))
                for group, members in groups[:_NAMED_HOLDERS]
            ),
            more_holders=sum(len(members) for _, members in groups[_NAMED_HOLDERS:]),
            way_out=way_out,
            may_scale=may_scale,
        )
        listed = {holder.id for _, members in groups for holder in members}
        return Wait(busy, holders=[h for h in holders if h.id in listed][:_NAMED_HOLDERS])

    def _way_out(self, holders: list[Holder]) -> WayOut | None:
        """Returns None if the cell waits only for its own work, or if no holder is known."""
        # A loaded worker needs no release, since it ends by itself for work that waits.
        lasting = (h for h in holders if h.form != "loaded" and h.id not in self.detached)
        if releasable := [holder for holder in lasting if holder.releasable]:
            has_gpu_actor = any(h.kind == "actor" and "GPU" in h.resources for h in holders)
            holds_cpu = self.lacks[0].resource == "CPU" and has_gpu_actor
            return replace(self._release(releasable, holders), gpu_actor_holds_cpu=holds_cpu)
        for holder in holders:
            if holder.id in self.detached:
                return WayOut("end_detached", (self.detached[holder.id],), len(holders))
            if holder.deletable:
                return WayOut("delete_application", (holder.label,))
        if all(is_from_cell(holder, self.cell) for holder in holders):
            return None
        # Ray hands on what each task frees, even if more of that cell's tasks are queued.
        takes_turns = all(holder.form in ("task", "loaded") for holder in holders)
        return WayOut("take_turn" if takes_turns else "wait_or_cancel")

    def _release(self, releasable: Sequence[Holder], holders: list[Holder]) -> WayOut:
        """Finds how many must be released, and moves those to the front of `holders`."""
        needed = [holder.id for holder in releasable]
        if len(holders) == 1:
            return WayOut("release_all", count=1)
        if all(self.fits_without({id_}) for id_ in needed[:_MOST_RELEASES]):
            return WayOut("release_any")
        if len(needed) > _MOST_RELEASES or not self.fits_without(needed):
            return WayOut("release_unknown")
        # The smallest are spared first, so that few releases remain.
        for spared in sorted(releasable, key=lambda h: h.resources[self._resource_of(h)]):
            if self.fits_without(rest := [id_ for id_ in needed if id_ != spared.id]):
                needed = rest
        holders.sort(key=lambda holder: holder.id not in needed)
        if len(needed) == len(holders):
            return WayOut("release_all", count=len(needed))
        labels = tuple(dict.fromkeys(holder.name for holder in holders[: len(needed)]))
        if len(labels) == len(needed):
            return WayOut("release_named", labels)
        if self.lacks[0].resource == "GPU" and self.lacks[0].amount <= 1:
            return WayOut("release_on_one_gpu", count=len(needed))
        return WayOut("release_on_one_node", count=len(needed))

    def _resource_of(self, holder: Holder) -> str:
        return next(lack.resource for lack in self.lacks if lack.resource in holder.resources)


def is_from_cell(holder: Holder, cell: CellRef | None) -> bool:
    if not (cell and holder.cell):
        return False
    return (holder.cell.kernel_id, holder.cell.cell_id) == (cell.kernel_id, cell.cell_id)


def _origin(holder: Holder, cell: CellRef | None) -> facts.Origin:
    if not holder.cell:
        return facts.Origin("unknown" if holder.deletable else "other_job")
    if is_from_cell(holder, cell):
        return facts.Origin("this_cell" if holder.cell.kernel_id else "this_program")
    if holder.cell.execution_count is None:
        return facts.Origin("notebook", path=holder.cell.path)
    if cell and cell.kernel_id == holder.cell.kernel_id:
        return facts.Origin("other_cell", holder.cell.execution_count)
    return facts.Origin("other_cell", holder.cell.execution_count, holder.cell.path)
