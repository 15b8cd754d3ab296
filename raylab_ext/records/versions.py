"""Errors for versions that don't work together: of Ray, of Python, or of RayLab itself."""

from typing import NamedTuple

from .errors import RayLabError


class Versions(NamedTuple):
    ray: str
    python: str


def check_versions(
    cluster: Versions,
    driver: Versions,
    *,
    is_client: bool,
    is_remote: bool,
    subject: str = "kernel",
) -> None:
    """Raise unless a driver with these versions can join the cluster.

    Ray needs them equal, except that a Ray Client may differ in Python's patch release.
    """
    depth = 2 if is_client else 3
    wanted = ".".join(cluster.python.split(".")[:depth])
    python_fits = ".".join(driver.python.split(".")[:depth]) == wanted
    if python_fits and driver.ray == cluster.ray:
        return
    if python_fits:
        hint = f"Run %pip install ray=={cluster.ray} and restart the kernel."
    else:
        hint = f"Use a kernel with Python {wanted} and ray=={cluster.ray}."
    if is_remote:
        hint += " A job (%%ray_job) needs no matching versions."
    else:
        hint += " To replace the cluster with one in this environment, run %ray_init --restart."
    raise RayLabError(
        "version_mismatch",
        f"This {subject} has Ray {driver.ray} on Python {driver.python}, and the cluster has Ray "
        f"{cluster.ray} on Python {cluster.python}. Ray needs them equal.",
        hint,
    )


def release_mismatch(*, kernel: int, server: int) -> RayLabError:
    """The error for a kernel and a server whose link versions differ. It names the older one."""
    if kernel < server:
        message = "The kernel's environment has an older RayLab than the Jupyter server."
        hint = "Upgrade raylab-ext in the kernel's environment, and restart the kernel."
    else:
        message = "The Jupyter server runs an older RayLab than the kernel's environment has."
        hint = "Upgrade raylab-ext in the server's environment, and restart Jupyter."
    return RayLabError("version_mismatch", message, hint)
