"""Work out the patch that gives a RayCluster's groups their sizes. There is no I/O here."""

from collections.abc import Collection, Sequence
from typing import Any

from . import pods
from .api import Resource


def groups_of(cluster: Resource) -> list[Resource]:
    return list(cluster["spec"]["workerGroupSpecs"])


def size_of(group: Resource) -> int:
    """The number of pods that the operator aims at."""
    return int(min(group["replicas"], group["maxReplicas"]))


def named_in(group: Resource) -> set[str]:
    return set(group.get("scaleStrategy", {}).get("workersToDelete") or ())


def share_limit(limit: int, sizes: Sequence[int], turn: int = 0) -> list[int]:
    """Each group's `maxReplicas`: its size, and an equal share of the room that is left.

    KubeRay's autoscaler has no limit of its own for the whole cluster. It uses the sum of these.
    The nodes that can't be shared equally go to other groups in each `turn`.
    """
    share, rest = divmod(max(0, limit - sum(sizes)), len(sizes))
    return [size + share + ((n - turn) % len(sizes) < rest) for n, size in enumerate(sizes)]


def pods_to_delete(
    group: Resource,
    own: Sequence[Resource],
    size: int,
    *,
    removed: Collection[str],
    kept: Collection[str],
) -> set[str]:
    """The names that leave the operator no choice, since it would otherwise delete any pod.

    The operator counts every pod of the group that is not named, even one that is crash-looping or
    terminating. It also skips the group while a pod that it deleted is terminating, so a name has
    to stay in the list until its pod has gone.
    """
    named = {pods.name_of(pod) for pod in own} & {*named_in(group), *removed}
    counted = [pod for pod in own if pods.name_of(pod) not in named]
    spare = [pod for pod in counted if pods.is_terminating(pod) or pods.name_of(pod) not in kept]
    spare.sort(
        key=lambda pod: (not pods.is_terminating(pod), pods.is_ready(pod), pods.is_scheduled(pod))
    )
    return named | {pods.name_of(pod) for pod in spare[: max(0, len(counted) - size)]}


def patch_for(
    cluster: Resource,
    all_pods: Sequence[Resource],
    sizes: Sequence[int] | None,
    *,
    removed: Collection[str],
    kept: Collection[str],
    limit: int,
    turn: int = 0,
) -> list[Resource]:
    """A JSON patch, which is empty if nothing has to change. Without `sizes`, the sizes stay.

    It fails with a conflict if the RayCluster has changed since it was read.
    """
    groups = groups_of(cluster)
    wanted = sizes or [size_of(group) for group in groups]
    if cluster["spec"].get("enableInTreeAutoscaling"):
        maxima = share_limit(limit, wanted, turn)
    else:
        maxima = [max(group["maxReplicas"], n) for group, n in zip(groups, wanted, strict=True)]
    changes: dict[str, Any] = {}
    for number, (group, size, most) in enumerate(zip(groups, wanted, maxima, strict=True)):
        path = f"/spec/workerGroupSpecs/{number}"
        if sizes and size != group["replicas"]:
            changes[f"{path}/replicas"] = size
        if most != group["maxReplicas"]:
            changes[f"{path}/maxReplicas"] = most
        own = pods.in_group(all_pods, group)
        names = pods_to_delete(group, own, size, removed=removed, kept=kept)
        if names - named_in(group):
            changes[f"{path}/scaleStrategy"] = {"workersToDelete": sorted(names)}
    if changes:
        changes["/metadata/resourceVersion"] = cluster["metadata"]["resourceVersion"]
    return [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
