"""This process's time as a driver of a RayLab cluster, from `ray.init` to `ray.shutdown`."""

import logging
import platform
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray

from ..compat import driver, prints
from ..compat.patches import Patches, optional
from ..model.errors import RayLabError
from ..model.wire import Cluster
from . import output
from .client import Client
from .controls import Controls
from .tracker import Tracker


class Attachment:
    def __init__(
        self,
        client: Client,
        grant: Mapping[str, Any],
        options: dict[str, Any],
        on_end: Callable[[], None],
    ) -> None:
        self.cluster = Cluster.model_validate(grant["cluster"])
        self.options = options
        self.controls: Controls | None = None
        self.alarm: output.Alarm | None = None
        self._client = client
        self._tracker: Tracker | None = None
        self._patches = Patches()
        _check_versions(self.cluster)
        assert self.cluster.address
        membership = driver.Membership(self.cluster.address, grant["token_path"])
        try:
            with _without_greeting():
                self.ray_context = ray.init(self.cluster.address, **options)
            observe = False
            with optional("follow tasks"):
                observe = self._follow(grant["watched"])
            driver.describe_to_workers(grant["directory"], observe=observe)
        except BaseException:
            self._unfollow()
            self._patches.undo()
            ray.shutdown()
            membership.end()
            raise

        def after() -> None:
            self._patches.undo()
            membership.end()
            on_end()

        driver.on_shutdown(self._unfollow, after)
        driver.refuse_auto_init(None)
        client.notify("attached", job_id=driver.job_id())

    def flush(self) -> None:
        if self._tracker:
            self._tracker.sweep()

    def evict(self, reason: str) -> None:
        """Leave a cluster that is about to go. Called from a thread other than the main one."""
        hint = "Run %ray_init, or ray_init(), to attach again."
        driver.refuse_auto_init(lambda: RayLabError("detached", reason, hint))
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
        self.alarm = output.Alarm(lambda: tracker.origins.latest, watched)
        self._tracker = tracker = Tracker(
            self._patches, lambda report: client.notify("report", report=report), self.alarm.inspect
        )
        self.controls = Controls(tracker, driver.job_id(), self.cluster.simulated)

        def ancestor(task_id: str) -> int | None:
            with suppress(TimeoutError):
                return client.begin("ancestor", task_id=task_id).result(2)  # type: ignore[no-any-return]
            return None

        router = output.Prints(tracker, ancestor, cap=not client.own_service)
        return prints.reroute(self._patches, router.file_for)

    def _unfollow(self) -> None:
        with optional("follow tasks"):
            if self._tracker:
                self._tracker.stop()
        self._tracker = self.controls = None


def _check_versions(cluster: Cluster) -> None:
    ours = ray.__version__, platform.python_version()
    if ours == (cluster.ray_version, cluster.python_version):
        return
    hint = "To replace the cluster with one in this environment, run %ray_init --restart."
    if ours[1] == cluster.python_version:
        hint += f" To share it, run %pip install ray=={cluster.ray_version} and restart the kernel."
    raise RayLabError(
        "version_mismatch",
        f"This kernel has Ray {ours[0]} on Python {ours[1]}, and the cluster has Ray "
        f"{cluster.ray_version} on Python {cluster.python_version}. Ray needs them equal.",
        hint,
    )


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
