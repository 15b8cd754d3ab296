"""`ray_init`, `ray_scale`, `ray_status` and `ray_shutdown`."""

import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, Self

from ..jobs.notebooks.runner import JOB_VARIABLE
from ..records.errors import RayLabError, unsupported_platform
from ..records.wire import Cell, Cluster, Update
from ..summary import display
from ..tasks.kernel.executions import cell_number
from .connection.options import sort_options
from .session import Session

_sessions: dict[int, Session] = {}
"""By process id, because a forked child can't use its parent's link."""


class RayLabContext(Mapping[str, Any]):
    """The cluster that `ray_init` attached to.

    Like Ray's own context, it is a context manager and a mapping of its `address_info`.
    """

    # A mapping would be compared by its contents, and could not be a dict's key.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, cluster: Cluster, ray_context: Any) -> None:
        self.dashboard_url = cluster.dashboard_url
        self.address = cluster.address
        self.profile = cluster.profile
        self.simulated = cluster.simulated
        self.resources = dict(cluster.resources)
        self.python_version = cluster.python_version
        self.ray_version = cluster.ray_version
        self.ray_commit = getattr(ray_context, "ray_commit", None)
        self.address_info: dict[str, Any] = getattr(ray_context, "address_info", {})
        self._cluster = cluster
        self._shown_in = cell_number()

    def __getitem__(self, key: str) -> Any:
        return self.address_info[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.address_info)

    def __len__(self) -> int:
        return len(self.address_info)

    def __bool__(self) -> bool:
        """It is true even under Ray Client, where `address_info` is empty."""
        return True

    def disconnect(self) -> None:
        ray_shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def __repr__(self) -> str:
        return display.cluster_text(self._cluster)

    def _ipython_display_(self) -> None:
        if cell_number() != self._shown_in:  # `ray_init` has just shown it.
            display.UpdatingOutput().show_cluster(self._cluster)


class Status:
    """The cluster and the queue at one moment."""

    def __init__(self, update: Update) -> None:
        self._update = update

    @property
    def cells(self) -> list[Cell]:
        return self._update.cells

    @property
    def clusters(self) -> list[Cluster]:
        return self._update.clusters or []

    def __repr__(self) -> str:
        return display.status_text(self._update)

    def _repr_html_(self) -> str:
        return display.status_html(self._update)


def ray_init(
    profile: str | dict[str, Any] | None = None,
    *,
    simulate: bool = False,
    restart: bool = False,
    size: str | int | None = None,
    time: str | None = None,
    **ray_init_options: Any,
) -> RayLabContext:
    """Attach to the running cluster, or start one. Use it in place of `ray.init()`.

    Args:
        profile: A name such as `auto`, `cpu`, `1xA10` or `2x8xH100`, a configured name, or a dict
            of the configured form. With none, join the running cluster or start the default.
        simulate: Use logical GPUs, which Ray schedules and CUDA can't use.
        restart: Replace the running cluster, ending every notebook's tasks and actors. If this
            process is on another cluster, only move it.
        size: For a Slurm, SSH or KubeRay profile, a number of nodes or a shape such as `2x8xH100`.
        time: How long to keep those nodes, such as `2h`.
        ray_init_options: Options of `ray.init`. Those that shape a cluster, such as `num_cpus`,
            override the profile.

    Raises:
        RayLabError: If the machine can't supply the profile, a cluster with other settings is
            running, or Ray fails to start.
    """
    session = current_session()
    if JOB_VARIABLE in os.environ:
        return _join_jobs_cluster(session, sort_options(None, False, ray_init_options).job)
    options = sort_options(profile, simulate, ray_init_options)
    options.settings.size = None if size is None else str(size)
    options.settings.time = None if time is None else str(time)
    with display.UpdatingOutput() as output:
        cluster, ray_context, notes = session.init(options, restart, output.show_progress)
    cluster.notes += [*notes, *options.notes]
    if not session.has_server:
        ending = "" if cluster.existing else ", and this cluster ends with this process"
        cluster.notes.append(f"No RayLab panel is attached{ending}.")
    output.show_cluster(cluster)
    return RayLabContext(cluster, ray_context)


def _join_jobs_cluster(session: Session, options: dict[str, Any]) -> RayLabContext:
    """A notebook that runs as a job uses that job's cluster, whichever it asks for."""
    import ray

    context = ray.init(**options, ignore_reinit_error=True)
    facts = {"address": os.environ.get("RAY_ADDRESS"), "resources": ray.cluster_resources()}
    unwatched = Cluster(id="", state="running", profile="", simulated=False, started_at=0, **facts)
    return RayLabContext(session.cluster or unwatched, context)


def ray_scale(nodes: int, *, force: bool = False) -> None:
    """Have that many worker nodes in a Slurm, SSH or KubeRay cluster, and wait for the new ones.

    Idle nodes are removed first. One that runs work is removed only with `force`. An interrupt ends
    the wait, and leaves the request.
    """
    if not isinstance(nodes, int) or nodes < 0:
        raise RayLabError("bad_request", f"{nodes!r} is not a number of nodes.")
    with display.UpdatingOutput() as output:
        output.show_cluster(current_session().scale(nodes, force, output.show_progress))


def ray_status() -> Status:
    """The cluster, its resources and each cell's queue, as an object that displays itself."""
    return Status(current_session().status())


def ray_shutdown(*, cluster: bool = False) -> None:
    """Detach, which ends this process's tasks and actors.

    With `cluster`, also stop the cluster that this process is or last was attached to. If that is
    an existing cluster, the server only disconnects from it.
    """
    session = current_session()
    if saver := sys.modules.get("raylab_ext.scheduling.saved.saver"):
        saver.flush()
    session.detach()
    if cluster and (others := session.stop_cluster()):
        print(
            f"[RayLab] Nothing was stopped, since this kernel has not been attached to "
            f"{' or '.join(others)}. Use Stop in the Ray panel, or run %ray_init first.",
            file=sys.stderr,
        )


def current_session() -> Session:
    if sys.platform == "win32":
        raise unsupported_platform()
    return _sessions.get(os.getpid()) or _sessions.setdefault(os.getpid(), Session())
