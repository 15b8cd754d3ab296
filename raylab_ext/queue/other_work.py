"""Sum up the work that a stop would end, and that is listed neither under a cell nor as a job."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ..clusters.dashboard import Row
from ..libraries.registry import is_of_applications, replica_of
from ..ray_internals.libraries.actors import is_helper
from ..records.wire import OtherWork
from ..records.work import ungrouped
from .live_work import LiveWork


def job_id_of(row: Row) -> str:
    """The Ray job that a task, an actor or a placement group belongs to."""
    return str(row.get("job_id") or row["creator_job_id"])


def find_other_work(
    live: LiveWork,
    *,
    notebooks: Mapping[str, str],
    scripts: Mapping[str, str],
    listed_ids: Collection[str],
    listed_job_ids: Collection[str],
    ends_with_stop: bool,
) -> list[OtherWork]:
    """Group the cluster's work by what users know it as.

    Args:
        notebooks: The attached kernels' paths, by their Ray job ids.
        scripts: The other drivers' commands, by their Ray job ids.
        listed_ids: The actors and placement groups that cells list themselves.
        listed_job_ids: The Ray job ids of the submitted jobs.
        ends_with_stop: False if the cluster goes on, so that only notebooks' work is lost.
    """
    found: dict[tuple[str, str], OtherWork] = {}

    def entry(kind: Any, key: str, name: str) -> OtherWork:
        return found.setdefault((kind, key), OtherWork(kind=kind, name=name))

    if ends_with_stop:
        for job_id, command in scripts.items():
            entry("script", job_id, command)
    for counter, id_, row in _users_work(live):
        job_id, is_detached = job_id_of(row), row.get("is_detached")
        if id_ in listed_ids or (is_detached and not ends_with_stop):
            continue
        if job_id in notebooks and not is_detached:
            if counter == "tasks":
                continue  # Cells count their nested tasks.
            work = entry("notebook", job_id, notebooks[job_id])
        elif not ends_with_stop:
            continue
        elif replica := replica_of(row):
            library, application = replica
            work = entry(f"{library.kind}_application", application, application)
        elif (counter == "actors" and is_of_applications(row)) or job_id in listed_job_ids:
            continue
        elif job_id in scripts:
            work = entry("script", job_id, scripts[job_id])
        elif counter != "tasks":
            work = entry("detached", id_, row["name"] or row.get("class_name", ""))
        else:
            continue  # Its driver has just gone, or a detached actor submitted it.
        setattr(work, counter, getattr(work, counter) + 1)
        work.gpus = round(work.gpus + _reserved_gpus(row), 4)
    return list(found.values())


def _users_work(live: LiveWork) -> Iterator[tuple[str, str, Row]]:
    """Each row that is not Ray's or RayLab's own, with its field in `OtherWork` and its id."""
    for row in live.tasks:
        if row["type"] == "NORMAL_TASK" and not is_helper(row["func_or_class_name"]):
            yield "tasks", row["task_id"], row
    for row in live.actors:
        if not is_helper(row["class_name"]):
            yield "actors", row["actor_id"], row
    for row in live.groups:
        yield "placement_groups", row["placement_group_id"], row


def _reserved_gpus(row: Row) -> float:
    if row["state"] == "CREATED":
        return sum(bundle["unit_resources"].get("GPU", 0) for bundle in row["bundles"])
    # What runs in a placement group uses GPUs that are counted with the group.
    if row["state"] in ("ALIVE", "RUNNING") and not row.get("placement_group_id"):
        return ungrouped(row["required_resources"] or {})[0].get("GPU", 0)
    return 0
