"""Ray needs the same versions of itself and of Python in a cluster and its drivers."""

from .errors import RayLabError
from .wire import Cluster


def check_versions(cluster: Cluster, ray: str, python: str, *, is_client: bool) -> None:
    """A Ray Client may differ in Python's patch release."""
    depth = 2 if is_client else 3
    wanted = ".".join(cluster.python_version.split(".")[:depth])
    python_fits = ".".join(python.split(".")[:depth]) == wanted
    if python_fits and ray == cluster.ray_version:
        return
    if python_fits:
        hint = f"Run %pip install ray=={cluster.ray_version} and restart the kernel."
    else:
        hint = f"Use a kernel with Python {wanted} and ray=={cluster.ray_version}."
    if cluster.existing:
        hint += " A job (%%ray_job) needs no matching versions."
    else:
        hint += " To replace the cluster with one in this environment, run %ray_init --restart."
    raise RayLabError(
        "version_mismatch",
        f"This kernel has Ray {ray} on Python {python}, and the cluster has Ray "
        f"{cluster.ray_version} on Python {cluster.python_version}. Ray needs them equal.",
        hint,
    )
