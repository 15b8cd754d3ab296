"""The part of a run that the cell did not submit itself."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator

from ..records.listing import Stage
from ..records.spec import Spec
from ..records.wire import Counts
from ..records.work import Actor, Demand, GroupReport, NestedReport, PlacementGroup
from .entry import CANCELLED, FAILED, RAISED, RUNNING, STATES, WAITING, Entry

_MAX_NEEDS = 50
"""Waiting tasks with more different needs than this get no reason."""


class NestedWork:
    """What a run's tasks have submitted and created, and the constructors of all its actors."""

    def __init__(self) -> None:
        self.entries: dict[Entry, tuple[str, int] | None] = {}
        """The entries that the table still has, each with the function and state it counts as."""
        self.unfinished: dict[Entry, None] = {}
        self.failed: dict[Entry, None] = {}
        self.holders: dict[Entry, None] = {}
        """The actors and placement groups that tasks created, and that still exist."""
        self._counts: Counter[tuple[str, int]] = Counter()
        self._methods: set[str] = set()
        self.running = 0

    @property
    def is_unfinished(self) -> bool:
        return any(self.entries[entry] for entry in self.unfinished)

    def update(self, entry: Entry, gone: Container[str | None]) -> None:
        is_task = entry.is_counted
        if before := self.entries.get(entry):
            self._count(before, -1)
        self.entries[entry] = key = (entry.spec.function, entry.state) if is_task else None
        if key:
            self._count(key, 1)
            if entry.spec.actor_id:
                self._methods.add(entry.spec.function)
        holder = entry.holder
        exists = bool(holder and holder.id not in gone and entry.state != CANCELLED)
        is_starting = exists and isinstance(holder, Actor) and bool(entry.parent)
        _keep_if(self.unfinished, entry, entry.state <= RUNNING and (is_task or is_starting))
        _keep_if(self.failed, entry, entry.state == FAILED and (is_task or _has_raised(entry)))
        _keep_if(self.holders, entry, exists and bool(entry.parent))

    def remove(self, entry: Entry, *, stays_counted: bool) -> None:
        if (key := self.entries.pop(entry, None)) and not stays_counted:
            self._count(key, -1)
        for entries in (self.unfinished, self.failed, self.holders):
            entries.pop(entry, None)

    def report(self) -> NestedReport:
        groups: dict[str, dict[str, int]] = defaultdict(dict)
        for (function, state), count in self._counts.items():
            if count and state != WAITING:
                groups[function][STATES[state]] = count
        holders = [entry.holder for entry in self.holders]
        tasks, actors = self._waiting()
        return NestedReport(
            groups=[self._group(name, Demand(), Counts(**n)) for name, n in groups.items()] + tasks,
            waiting_actors=actors,
            failed_actors=sum(entry.is_constructor for entry in self.failed),
            actors=[holder for holder in holders if isinstance(holder, Actor)],
            placement_groups=[holder for holder in holders if isinstance(holder, PlacementGroup)],
        )

    def _count(self, key: tuple[str, int], change: int) -> None:
        self._counts[key] += change
        self.running += change if key[1] == RUNNING else 0

    def _waiting(self) -> tuple[list[GroupReport], list[GroupReport]]:
        """Group the waiting tasks, and the waiting actors, by their needs.

        A task whose needs Ray has not been asked for is taken to be like others of its function.
        """
        waiting = [entry for entry in self.unfinished if entry.state == WAITING]
        known = {e.spec.function: e.spec for e in waiting if not e.spec.is_unknown}
        by_need: dict[tuple[Spec, bool], list[Entry]] = {}
        for entry in waiting:
            spec, is_actor = entry.spec, entry.holder is not None
            if spec.is_unknown and (is_actor or not spec.actor_id):
                spec = known.get(spec.function, spec)
            key = spec._replace(name=spec.function), is_actor
            if key not in by_need and len(by_need) >= _MAX_NEEDS:
                key = Spec(spec.function, spec.function, is_unknown=True), is_actor
            by_need.setdefault(key, []).append(entry)
        tasks: list[GroupReport] = []
        actors: list[GroupReport] = []
        for (spec, is_actor), entries in by_need.items():
            is_call = bool(spec.actor_id) and not is_actor
            demand = Demand(kind=spec.kind) if is_call else Demand.of(spec)
            group = self._group(spec.function, demand, Counts(waiting=len(entries)))
            group.name = group.name.removesuffix(".__init__")
            group.actor_id = spec.actor_id if is_call else None
            group.blocked = sum(map(_is_blocked, entries))
            parents = {entry.parent for entry in entries}
            group.ancestors = sorted({id_ for parent in parents for id_ in _holding(parent)})
            (actors if is_actor else tasks).append(group)
        return tasks, actors

    def _group(self, function: str, demand: Demand, counts: Counts) -> GroupReport:
        actor_class = function.rpartition(".")[0] if function in self._methods else None
        return GroupReport(name=function, demand=demand, counts=counts, actor_class=actor_class)


def _keep_if(entries: dict[Entry, None], entry: Entry, condition: bool) -> None:
    if condition:
        entries[entry] = None
    else:
        entries.pop(entry, None)


def _has_raised(entry: Entry) -> bool:
    """Ray also lists a constructor as failed if its actor was killed before it had started."""
    attempt = entry.attempt
    return bool(entry.holder and attempt and (attempt.error or attempt.error_type == RAISED))


def _is_blocked(entry: Entry) -> bool:
    if entry.is_witnessed:
        return bool(entry.blockers)
    return entry.attempt is not None and entry.attempt.stage == Stage.BLOCKED


def _holding(entry: Entry | None) -> Iterator[str]:
    """The ids of what holds the resources of a task and its ancestors: each task, or its actor."""
    while entry:
        yield entry.spec.actor_id or entry.id
        entry = entry.parent
