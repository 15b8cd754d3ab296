"""This process's time as a driver of a RayLab cluster, from `ray.init` to `ray.shutdown`."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import ray

from ...compat import client, cluster_state, driver, forced_shutdown, prints
from ...compat.patches import Patches, optional
from ...link.messages import Attached, FindAncestorRun, JoinReply, ReportWork
from ...model.errors import RayLabError
from ..output.infeasible import InfeasibleWarner
from ..output.prints import Prints
from ..tracking.controls import Controls
from ..tracking.tracker import Tracker
from .link_client import LinkClient
from .preflight import plan_connection

_REATTACH = "Run %ray_init, or ray_init(), to attach again."
_ANCESTOR_TIMEOUT = 2


class RayDriver:
    """Connects to Ray, tracks what is submitted, and undoes every patch when Ray is shut down."""

    def __init__(
        self, link: LinkClient, reply: JoinReply, attachment_id: str, options: dict[str, Any]
    ) -> None:
        self.options = options
        """The options that were passed to `ray.init`."""
        self.notes: list[str] = []
        self.ray_context: Any = None
        self.controls: Controls | None = None
        """None if this version of Ray's tasks can't be tracked."""
        self._link = link
        self._reply = reply
        self._attachment_id = attachment_id
        self._patches = Patches()
        self._tracker: Tracker | None = None
        self._warner: InfeasibleWarner | None = None

    def connect(self, on_shutdown: Callable[[], None], on_lost: Callable[[], None]) -> None:
        """Call `abort` if this raises.

        Args:
            on_shutdown: Called at the end of `ray.shutdown()`, whoever calls that.
            on_lost: Called if the connection to Ray ends by itself.
        """
        patches, connection = self._patches, self._reply.connection
        address, variables, self.notes = plan_connection(self._reply.cluster, connection)
        forced_shutdown.allow_calls()
        driver.apply_settings(patches, variables, is_loopback=connection.is_loopback)
        patches.set(cluster_state, "declared", connection.addable)
        with _without_greeting(), _explaining_failure(address), driver.outliving_the_gcs():
            self.ray_context = _init(address, self.options)
        self._forced_shutdown = forced_shutdown.ForcedShutdown(patches)
        marks_output = False
        with optional("follow tasks"):
            marks_output = self._start_tracking()
        if connection.worker_directory:
            driver.describe_to_workers(connection.worker_directory, marks_output=marks_output)

        def after_shutdown() -> None:
            patches.undo()
            on_shutdown()

        driver.on_shutdown(patches, self._stop_tracking, after_shutdown)
        client.on_lost(patches, on_lost)
        addable = cluster_state.addable_nodes() if self._reply.cluster.remote else []
        self._link.notify(
            Attached(attachment_id=self._attachment_id, job_id=driver.job_id(), addable=addable)
        )

    def abort(self) -> None:
        """Undo a `connect` that failed or was interrupted."""
        self._stop_tracking()
        ray.shutdown()
        self._patches.undo()

    def leave(self, reason: str, *, is_cluster_alive: bool) -> None:
        """Leave a cluster that is about to go. The user's calls to Ray raise with the reason."""
        self._stop_tracking()
        self._forced_shutdown.run(reason, _REATTACH, is_cluster_alive=is_cluster_alive)

    def flush(self) -> None:
        """Report the latest counts to the service."""
        if tracker := self._tracker:
            tracker.sweep()

    def set_has_panel(self, has_panel: bool) -> None:
        if self._warner:
            self._warner.watched = has_panel

    def _start_tracking(self) -> bool:
        """Returns whether workers should mark what they print with its task's id."""
        link, attachment_id = self._link, self._attachment_id
        self._warner = InfeasibleWarner(lambda: tracker.executions.latest, self._reply.has_panel)
        self._tracker = tracker = Tracker(
            self._patches,
            lambda report: link.notify(ReportWork(attachment_id=attachment_id, report=report)),
            self._warner.inspect,
        )
        self.controls = Controls(tracker, driver.job_id(), self._reply.cluster.simulated)

        def find_ancestor_run(task_id: str) -> int | None:
            with suppress(TimeoutError):
                return link.request(FindAncestorRun(task_id=task_id)).result(_ANCESTOR_TIMEOUT)
            return None

        router = Prints(tracker, find_ancestor_run, is_capped=not link.own_service)
        return prints.reroute(self._patches, router.file_for, self._warner.has_verdict)

    def _stop_tracking(self) -> None:
        tracker, self._tracker = self._tracker, None
        if tracker:
            with optional("follow tasks"):
                tracker.stop()


def _init(address: str, options: Mapping[str, Any]) -> Any:
    """Try up to three times, since a busy head may fail to start the process for a Ray Client."""
    for _ in range(2):
        try:
            return ray.init(address, **options)
        except ConnectionAbortedError as error:
            if "Starting Ray client server failed" not in str(error):
                raise
            ray.util.disconnect()
    return ray.init(address, **options)


@contextmanager
def _explaining_failure(address: str) -> Iterator[None]:
    try:
        yield
    except ConnectionError as error:
        message = f"Ray could not connect to {address}: {str(error).strip()[-1500:]}"
        raise RayLabError(
            "cluster_unreachable", message, "Try again, or ask its operator."
        ) from error


@contextmanager
def _without_greeting() -> Iterator[None]:
    """Ray's greeting has a dashboard link that a browser on another machine can't open."""
    logger = logging.getLogger("ray._private.worker")

    def is_serious(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    logger.addFilter(is_serious)
    try:
        yield
    finally:
        logger.removeFilter(is_serious)
