"""This process's link to the service, and its attachment if it has one."""

import gc
import importlib
import logging
import os
import queue
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..model.errors import RayLabError
from ..model.jobs import Submission
from ..model.wire import Cluster, Job, Update
from .connection.link_client import Client
from .connection.options import Options
from .tracking.executions import ipython

if TYPE_CHECKING:
    from .connection.driver import Attachment

_OPERATIONS = ("observe", "locate", "states", "correct", "cancel", "release", "tasks", "errors")


class Session:
    def __init__(self) -> None:
        self.attachment: Attachment | None = None
        self._client: Client | None = None
        self._cluster_id: str | None = None
        self._ended: tuple[str, str] | None = None
        """The attachment_id of the last stay that ended, and why it did."""
        self._progress = ""
        self._job_output: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._attaching = threading.Lock()
        self._initialising = threading.Lock()

    @property
    def has_server(self) -> bool:
        return not self._link().own_service

    def init(self, options: Options, restart: bool, show: Callable[[str], None]) -> Cluster:
        with self._initialising:
            self._check(options, restart)
            try:
                while not (cluster := self._join(options, restart, show)):
                    pass
            except BaseException:
                if not self.attachment:
                    self._on_detached(None)
                raise
            self._cluster_id = cluster.id
            cluster.notes += self.attachment.notes if self.attachment else []
            return cluster

    def _join(self, options: Options, restart: bool, show: Callable[[str], None]) -> Cluster | None:
        """None if the service confirmed a stay that has ended since."""
        client, held = self._link(), self.attachment and self.attachment.attachment_id
        answer = self._ask(
            "init",
            show,
            settings=options.settings,
            restart=restart,
            environ=options.environ,
            **identity(),
        )
        try:
            # This imports Ray, while the head does the same.
            with _without_widget_notices(), _without_collection():
                attachments = importlib.import_module(".connection.driver", __package__)
            grant = self._await(answer, show)
        finally:
            answer.cancel()
        cluster, attachment_id = Cluster.model_validate(grant["cluster"]), grant["attachment_id"]
        with self._attaching:
            if self._ended and self._ended[0] == attachment_id:
                if attachment_id == held:
                    return None
                raise RayLabError("start_cancelled", self._ended[1])
            if (
                self.attachment and self.attachment.attachment_id != attachment_id
            ):  # Its notice is on the way.
                sys.modules["ray"].shutdown()
            if not attachment_id:
                reason = f"The profile {cluster.profile} has no address to attach to."
                attachments.refuse_calls(reason, "Submit a job with %%ray_job.")
            elif not self.attachment:
                show("Attaching")
                ended = partial(self._on_detached, attachment_id)
                lost = partial(
                    self._lose, attachment_id, f"The connection to {cluster.id} was lost."
                )
                self.attachment = attachments.Attachment(client, grant, options.job, ended, lost)
        return cluster

    def status(self) -> Update:
        if self.attachment:
            self.attachment.flush()
        return Update.model_validate(self._link().call("status"))

    def shutdown(self, stop_cluster: bool) -> None:
        cluster_id = self._cluster_id
        if self.attachment:
            sys.modules["ray"].shutdown()
        self._on_detached(None)
        if stop_cluster:
            self._link().call("stop", cluster_id=cluster_id)

    def cluster_for_job(self, profile: str | None, show: Callable[[str], None]) -> Cluster:
        answer = self._ask("cluster_for_job", show, profile=profile, environ=dict(os.environ))
        return Cluster.model_validate(self._await(answer, show))

    def submit_job(self, cluster: Cluster, submission: Submission) -> Job:
        answer = self._link().begin("submit_job", cluster_id=cluster.id, submission=submission)
        return Job.model_validate(self._await(answer, lambda _: None))

    def follow_job(self, job: Job, show: Callable[[str], None]) -> Job:
        """The log is shown from the calling thread, so that it lands in the calling cell."""
        self._job_output = output = queue.SimpleQueue[str]()
        answer = self._link().begin("follow_job", cluster_id=job.cluster_id, job_id=job.id)

        def pass_on(_: object = None) -> None:
            while not output.empty():
                show(output.get())

        ended = self._await(answer, pass_on)
        pass_on()
        return Job.model_validate(ended)

    def _ask(self, op: str, show: Callable[[str], None], **args: object) -> Future[Any]:
        """Begin a call that may start a cluster."""
        client = self._link()
        if client.own_service and not self.attachment:
            from ..service.configuration import stored_options

            stored = stored_options()
            client.own_service.manager.policy = stored.policy()
            for mistake in stored.mistakes.values():
                print(f"[RayLab] {mistake}", file=sys.stderr)
        self._progress = "Looking for the cluster"
        show(self._progress)
        return client.begin(op, python=sys.executable, **args)

    def _await(self, answer: Future[Any], tick: Callable[[str], None]) -> Any:
        try:
            while not wait([answer], timeout=0.05).done:
                tick(self._progress)
            return answer.result()
        finally:
            answer.cancel()

    def _check(self, options: Options, restart: bool) -> None:
        ray = sys.modules.get("ray")
        if not self.attachment and ray and ray.is_initialized():
            if not restart:
                raise RayLabError(
                    "conflict",
                    "A plain ray.init() is already active here, perhaps started by a first call "
                    "to Ray. Nothing was changed.",
                    "To replace it, which ends its tasks and actors, run %ray_init --restart or "
                    "pass restart=True. That also restarts RayLab's cluster, if one is running; to "
                    "join that instead, call ray.shutdown() first.",
                )
            ray.shutdown()
        if self.attachment and not restart:
            current = self.attachment.options
            if differing := [
                name for name in options.job if options.job[name] != current.get(name)
            ]:
                lines = [
                    f"  {name}: now {current.get(name)!r}; asked for {options.job[name]!r}"
                    for name in differing
                ]
                raise RayLabError(
                    "conflict",
                    "\n".join(["This kernel is already attached, with other options.", *lines]),
                    "Call ray_shutdown() first, which ends only this kernel's tasks and actors, "
                    "or pass restart=True (--restart) to replace the cluster too.",
                )

    def _link(self) -> Client:
        if not (self._client and self._client.is_open):
            handlers: dict[str, Callable[..., object]] = {
                **{op: partial(self._control, op) for op in _OPERATIONS},
                "progress": self._on_progress,
                "watched": self._on_watched,
                "detach": self._evict,
                "token_changed": self._on_token_changed,
                "job_output": lambda text: self._job_output.put(text),
            }
            self._client = Client(handlers, self._on_link_closed)
        return self._client

    def _control(self, op: str, /, **args: object) -> object:
        if not (self.attachment and (controls := self.attachment.controls)):
            raise RayLabError("not_found", "This kernel is not following any tasks.")
        return getattr(controls, op)(**args)

    def _on_progress(self, cluster: dict[str, Any]) -> None:
        label = cluster["profile"] + " (simulated)" * cluster["simulated"]
        if cluster["state"] == "stopping":
            self._progress = f"Stopping {label}"
        elif cluster["state"] == "starting":
            self._progress = f"{label}: {cluster['progress']}"

    def _on_watched(self, watched: bool) -> None:
        if self.attachment and self.attachment.alarm:
            self.attachment.alarm.watched = watched

    def _evict(self, attachment_id: str, reason: str) -> None:
        with self._attaching:
            self._ended = attachment_id, reason
            if self.attachment and self.attachment.attachment_id == attachment_id:
                self.attachment.evict(reason)

    def _lose(self, attachment_id: str, reason: str) -> None:
        self._link().notify("detached", attachment_id=attachment_id, reason=reason)
        self._evict(attachment_id, reason)

    def _on_link_closed(self) -> None:
        with self._attaching:
            if self.attachment:
                self.attachment.evict("The Jupyter server stopped.")

    def _on_token_changed(self) -> None:
        if self.attachment:
            from ..compat.driver import forget_token

            forget_token()

    def _on_detached(self, attachment_id: str | None) -> None:
        self.attachment = self._cluster_id = None
        if self._client:
            reason = "Ray was shut down in this kernel."
            self._client.notify("detached", attachment_id=attachment_id, reason=reason)


@contextmanager
def _without_widget_notices() -> Iterator[None]:
    """Imported in a kernel, Ray and tqdm each advise installing ipywidgets. RayLab needs none."""
    logger = logging.getLogger("ray.widgets.util")
    warnings.filterwarnings("ignore", "IProgress not found")
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = False


@contextmanager
def _without_collection() -> Iterator[None]:
    """Importing Ray makes many objects and no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def identity() -> dict[str, str]:
    """Jupyter names a kernel's connection file after the kernel's id."""
    shell = ipython()
    application = getattr(getattr(shell, "kernel", None), "parent", None)
    named = re.search(r"kernel-([\w-]+)\.json$", getattr(application, "connection_file", ""))
    name = os.environ.get("JPY_SESSION_NAME") if application else sys.argv[0]
    return {
        "kernel_id": named[1] if named else f"process-{os.getpid()}",
        "name": Path(name or "").name.lstrip("-") or ("a kernel" if application else "Python"),
    }
