"""Ask Kubernetes whether a RayCluster can work, before anything is created."""

from contextlib import suppress

from ...records.errors import RayLabError
from .api import ROLE_HINT, Kubernetes, Resource

_PERMISSIONS = {
    "rayclusters": ("create", "get", "list", "patch", "delete"),
    "jobs": ("create", "patch", "delete"),
    "pods": ("get", "list"),
    "secrets": ("get",),
}
_PORT_FORWARD = {"pods/portforward": ("get", "create")}
"""Kubernetes 1.35 and newer ask for `create` too."""


async def check_permissions(kubernetes: Kubernetes) -> None:
    needed = _PERMISSIONS | ({} if kubernetes.is_inside else _PORT_FORWARD)
    pairs = [(verb, resource) for resource, verbs in needed.items() for verb in verbs]
    if lacking := [" ".join(pair) for pair in pairs if not await kubernetes.may(*pair)]:
        message = f"In {kubernetes.namespace}, this account may not {', '.join(lacking)}."
        raise RayLabError("forbidden", message, ROLE_HINT)


async def check_manifest(kubernetes: Kubernetes, manifest: Resource) -> None:
    try:
        await kubernetes.create("rayclusters", manifest, is_dry_run=True)
    except RayLabError as error:
        if error.code == "not_found" and "namespace" not in error.message:
            hint = "Install KubeRay's operator, 1.5.1 or newer."
            raise RayLabError("profile_unavailable", "Kubernetes has no KubeRay.", hint) from None
        if error.code == "bad_profile":
            error.hint = "Correct the profile. RayLab needs KubeRay 1.5.1 or newer."
        raise


async def check_quota(kubernetes: Kubernetes, gpu_resource: str, gpus: int) -> None:
    """A quota that the GPUs exceed by themselves can never admit them."""
    quotas: list[Resource] = []
    with suppress(RayLabError):  # An account need not be allowed to see quotas.
        quotas = await kubernetes.list("resourcequotas")
    for quota in quotas:
        most = quota["spec"].get("hard", {}).get(f"requests.{gpu_resource}", "")
        if most.isdigit() and int(most) < gpus and not quota["spec"].keys() - {"hard"}:
            message = f"The quota {quota['metadata']['name']} allows {most} GPUs, not {gpus}."
            raise RayLabError("profile_unavailable", message, "Ask for fewer.")
