"""This process's time as a driver of a RayLab cluster, from `ray.init` to `ray.shutdown`."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray

from ...compat import cluster_state, driver, prints
from ...compat.patches import Patches, optional
from ...model.errors import RayLabError
from ...model.wire import Cluster
from ...model.work import Node
from ..output.infeasible import InfeasibleWarner
from ..output.prints import Prints
from ..tracking.controls import Controls
from ..tracking.tracker import Tracker
from .link_client import Client
from .preflight import find_approach


class Attachment:
    def __init__(
        self,
        client: Client,
        grant: Mapping[str, Any],
        options: dict[str, Any],
        on_end: Callable[[], None],
        on_lost: Callable[[], None],
    ) -> None:
        self.cluster = Cluster.model_validate(grant["cluster"])
        self.attachment_id: str = grant["attachment_id"]
        self.options = options
        self.controls: Controls | None = None
        self.alarm: InfeasibleWarner | None = None
        self._client = client
        self._tracker: Tracker | None = None
        self._patches = Patches()
        address, variables, self.notes = find_approach(self.cluster, grant)
        membership = driver.Membership(variables, is_local=not self.cluster.existing)
        cluster_state.declared = [Node.model_validate(node) for node in grant.get("addable", ())]
        try:
            with _without_greeting(), _explained(address):
                self.ray_context = _init(address, options)
            observe = False
            with optional("follow tasks"):
                observe = self._follow(grant["watched"])
            if directory := grant.get("directory"):
                driver.describe_to_workers(directory, observe=observe)
            addable = cluster_state.addable_nodes() if self.cluster.existing else []
        except BaseException:
            self._unfollow()
            self._patches.undo()
            ray.shutdown()
            membership.end()
            raise

        def after() -> None:
            self._patches.undo()
            membership.end()
            cluster_state.declared = []
            on_end()

        driver.on_shutdown(self._unfollow, after, on_lost)
        driver.refuse_auto_init(None)
        client.notify(
            "attached", attachment_id=self.attachment_id, job_id=driver.job_id(), addable=addable
        )

    def flush(self) -> None:
        if self._tracker:
            self._tracker.sweep()

    def evict(self, reason: str) -> None:
        """Leave a cluster that is about to go. Called from a thread other than the main one."""
        hint = "Run %ray_init, or ray_init(), to attach again."
        refuse_calls(reason, hint)
        if _main_thread_is_in_ray():
            # Ray lets nothing but an interrupt out of `ray.get`.
            print(f"[RayLab] {reason} {hint}", file=sys.stderr, flush=True)
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            deadline = time.monotonic() + 3
            while _main_thread_is_in_ray() and time.monotonic() < deadline:
                time.sleep(0.02)
        ray.shutdown()

    def _follow(self, watched: bool) -> bool:
        client = self._client
        self.alarm = InfeasibleWarner(lambda: tracker.executions.latest, watched)
        self._tracker = tracker = Tracker(
            self._patches,
            lambda report: client.notify("report", attachment_id=self.attachment_id, report=report),
            self.alarm.inspect,
        )
        self.controls = Controls(tracker, driver.job_id(), self.cluster.simulated)

        def ancestor(task_id: str) -> int | None:
            with suppress(TimeoutError):
                return client.begin("ancestor", task_id=task_id).result(2)  # type: ignore[no-any-return]
            return None

        router = Prints(tracker, ancestor, cap=not client.own_service)
        return prints.reroute(self._patches, router.file_for, self.alarm.has_verdict)

    def _unfollow(self) -> None:
        with optional("follow tasks"):
            if self._tracker:
                self._tracker.stop()
        self._tracker = self.controls = None


def _init(address: str, options: Mapping[str, Any]) -> Any:
    """A busy head sometimes fails to start the process that serves a client."""
    for _ in range(2):
        try:
            return ray.init(address, **options)
        except ConnectionAbortedError as error:
            if "Starting Ray client server failed" not in str(error):
                raise
            ray.util.disconnect()
    return ray.init(address, **options)


def refuse_calls(reason: str, hint: str) -> None:
    driver.refuse_auto_init(lambda: RayLabError("detached", reason, hint))


@contextmanager
def _explained(address: str) -> Iterator[None]:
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


def _main_thread_is_in_ray() -> bool:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    package = str(Path(ray.__file__).parent) + "/"
    while frame and not frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
    return frame is not None
