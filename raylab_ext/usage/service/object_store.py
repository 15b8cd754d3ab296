"""List a cluster's object store by the variables and the actors that fill it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from ...clusters.dashboard import Row
from ...clusters.provider import Provider
from ...link.messages import ListVariables
from ...ray_internals.libraries.actors import is_helper
from ...records.errors import RayLabError
from ...records.objects import NotebookObjects
from ...records.units import format_size, plural
from ...records.wire import ObjectHolder, ObjectStore
from ...tasks.service.drivers import AttachedKernel

_LARGEST_INLINE = 100 * 2**10
"""Ray keeps a smaller object in its owner's process."""
_SEARCH_TIMEOUT = 60
_MAX_HOLDERS = 100
_UNEXPLAINED_SHARE = 0.1


async def read_object_store(provider: Provider, kernels: Sequence[AttachedKernel]) -> ObjectStore:
    notes, listings = [], {}
    for kernel in kernels:
        try:
            listings[kernel] = await kernel.ask(ListVariables(), timeout=_SEARCH_TIMEOUT)
        except RayLabError as error:
            notes.append(error.message)
    objects: list[Row] = []
    actors: list[Row] = []
    if any(k.created_ids or found.borrowed or found.actors for k, found in listings.items()):
        try:
            objects = (await provider.dashboard.list_rows("objects")).rows
            actors = (await provider.dashboard.list_rows("actors", state="ALIVE")).rows
        except RayLabError as error:
            notes.append(f"What actors hold is unknown. {error.message}")
    hosts = {node.id: node.host for node in await provider.read_nodes()}
    holders = []
    for kernel, found in listings.items():
        own = [a for a in actors if a["job_id"] == kernel.job_id and not is_helper(a["class_name"])]
        for holder in [*_with_borrowed(found, objects), *_of_actors(found, own, objects, hosts)]:
            holders.append(holder.model_copy(update={"path": kernel.work.path}))
        if not found.is_complete:
            notes.append(f"The variables of {kernel.work.path} are too large to search whole.")
    used = total = spilled = 0
    with suppress(RayLabError):
        for load in (await provider.usage.loads(provider.read_nodes, is_urgent=True)).values():
            now, limit = load.values.get("object_store", (0, 0))
            used, total = used + int(now), total + int(limit)
            spilled += 0 if load.spilled_is_total else load.spilled
    spilled = max(spilled, sum(holder.spilled for holder in holders))
    rest = used + spilled - sum(holder.size for holder in holders)
    if rest > max(2**20, _UNEXPLAINED_SHARE * (used + spilled)):
        notes.append(
            f"About {format_size(rest)} more is held by tasks, modules, refs inside other objects, "
            "or other notebooks and programs."
        )
    holders = sorted((holder for holder in holders if holder.size), key=lambda h: -h.size)
    if len(holders) > _MAX_HOLDERS:
        notes.append(f"{plural(len(holders) - _MAX_HOLDERS, 'smaller holder')} are not listed.")
    holders = holders[:_MAX_HOLDERS]
    return ObjectStore(used=used, total=total, spilled=spilled, holders=holders, notes=notes)


def _with_borrowed(found: NotebookObjects, objects: Sequence[Row]) -> list[ObjectHolder]:
    sizes = {
        r["object_id"]: r["object_size"] for r in objects if r["object_size"] > _LARGEST_INLINE
    }
    for id_, position in found.borrowed.items():
        found.holders[position].size += sizes.get(id_, 0)
    return found.holders


def _of_actors(
    found: NotebookObjects, actors: Sequence[Row], objects: Sequence[Row], hosts: dict[str, str]
) -> list[ObjectHolder]:
    by_process = defaultdict[tuple[str, int], dict[str, int]](dict)
    for row in objects:
        if row["object_size"] > _LARGEST_INLINE:
            by_process[row["ip"], row["pid"]][row["object_id"]] = row["object_size"]
    holders = []
    for actor in actors:
        sizes = by_process[hosts.get(actor["node_id"], ""), actor["pid"]]
        name, namespace = actor["name"], actor["ray_namespace"]
        release = f"ray.kill(ray.get_actor({name!r}, {namespace!r}))" if name else ""
        unheld = ObjectHolder(
            path="", name=name or actor["class_name"], size=0, content="", release=release
        )
        holder = found.actors.get(actor["actor_id"], unheld)
        holder.size = sum(sizes.values())
        holder.content = f"{plural(len(sizes), 'object')} in the actor {actor['class_name']}"
        holders.append(holder)
    return holders
