"""List what a notebook keeps in the object store, by the variables that hold it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from ...ray_internals.kernel import objects
from ...ray_internals.submissions import task_id
from ...records.objects import NotebookObjects
from ...records.units import plural
from ...records.wire import ObjectHolder
from ...tasks.kernel.executions import ipython
from ...tasks.kernel.tracker import Tracker
from ...tasks.table import Table
from .variables import Root, Search

_MAX_NAMED = 4


@dataclass
class _Held:
    """What exactly the same variables hold, and which therefore goes together."""

    refs: list[Any] = field(default_factory=list)
    buffers: list[int] = field(default_factory=list)


def notebook_objects(tracker: Tracker) -> NotebookObjects:
    listing = NotebookObjects(holders=[], actors={})
    if not (shell := ipython()):
        return listing
    search, held = Search(shell), defaultdict[tuple[Root, ...], _Held](_Held)
    listing.is_complete = search.is_complete
    by_id: dict[str, tuple[Any, dict[Root, None]]] = {}
    for value, roots in search.found.values():
        if objects.is_buffer(value):
            held[tuple(roots)].buffers.append(value.nbytes)
        else:  # Several Python objects may stand for one object or actor.
            by_id.setdefault(objects.id_of(value), (value, {}))[1].update(dict.fromkeys(roots))
    for id_, (value, holders) in by_id.items():
        if not objects.is_handle(value):
            held[tuple(holders)].refs.append(value)
            continue
        actor = listing.actors[id_] = _holder(tuple(holders), 0, "")
        if name := search.handles.get(id(value)):
            actor.release = f"ray.kill({name})"
    with tracker.open() as table:
        for group, what in held.items():
            if what.buffers:
                arrays = f"{plural(len(what.buffers), 'array')} from ray.get"
                listing.holders.append(_holder(group, sum(what.buffers), arrays))
            _add_refs(listing, table, group, what.refs)
    return listing


def _add_refs(
    listing: NotebookObjects, table: Table, roots: tuple[Root, ...], refs: list[Any]
) -> None:
    holder, origins = _holder(roots, 0, ""), Counter[tuple[str, str]]()
    for ref, place in zip(refs, objects.locate(refs), strict=True):
        if place is None:
            listing.borrowed[objects.id_of(ref)] = len(listing.holders)
        elif place[0]:
            holder.size, holder.spilled = holder.size + place[0], holder.spilled + place[1]
        else:
            continue
        origins[_origin(table, ref)] += 1
    if origins:
        (noun, source), count = origins.most_common(1)[0]
        more = f", and {origins.total() - count:,} more" if len(origins) > 1 else ""
        holder.content = f"{plural(count, noun)}{source}{more}"
        listing.holders.append(holder)


def _origin(table: Table, ref: Any) -> tuple[str, str]:
    entry = table.find(task_id(ref))
    if not (entry and entry.run):
        return "object", ""
    execution, spec = entry.run.execution, entry.spec
    cell = "" if execution.execution_count is None else f"cell [{execution.execution_count}]"
    if spec.library or not spec.name:
        return "object", cell and f" from {cell}"
    return "result", f" of {spec.name}{cell and f', {cell}'}"


def _holder(roots: tuple[Root, ...], size: int, content: str) -> ObjectHolder:
    names = [root.name for root in roots]
    if len(names) > _MAX_NAMED:
        names[_MAX_NAMED - 1 :] = [f"and {len(names) - _MAX_NAMED + 1} more"]
    lines = dict.fromkeys(root.release for root in roots)
    deleted = [line.removeprefix("del ") for line in lines if line.startswith("del ")]
    release = [f"del {', '.join(deleted)}"] if deleted else []
    release += [line for line in lines if not line.startswith("del ")]
    return ObjectHolder(
        path="", name=", ".join(names), size=size, content=content, release="\n".join(release)
    )
