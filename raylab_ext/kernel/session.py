"""This process's link to the service, and its attachment if it has one."""

import concurrent.futures
import importlib
import logging
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..model.errors import RayLabError
from ..model.wire import Cluster, Update
from ..service.configuration import stored_profiles
from .client import Client
from .options import Options
from .origins import ipython

if TYPE_CHECKING:
    from .attachment import Attachment

_OPERATIONS = ("observe", "locate", "states", "correct", "cancel", "release", "tasks", "errors")


class Session:
    def __init__(self) -> None:
        self.attachment: Attachment | None = None
        self._client: Client | None = None
        self._progress = ""
        self._attaching = threading.Lock()
        self._initialising = threading.Lock()

    @property
    def has_server(self) -> bool:
        return not self._link().own_service

    def init(self, options: Options, restart: bool, show: Callable[[str], None]) -> Cluster:
        with self._initialising:
            self._check(options, restart)
            client = self._link()
            if client.own_service:
                client.own_service.manager.profiles = stored_profiles(options.settings.profile)
            self._progress = "Looking for the cluster"
            show(self._progress)
            answer = client.begin(
                "init",
                settings=options.settings,
                restart=restart,
                python=sys.executable,
                environ=options.environ,
                **_identity(),
            )
            try:
                # This imports Ray, while the head does the same.
                with _without_widget_notices():
                    attachments = importlib.import_module(".attachment", __package__)
                while not concurrent.futures.wait([answer], timeout=0.05).done:
                    show(self._progress)
                grant = answer.result()
                with self._attaching:
                    if not self.attachment:
                        show("Attaching")
                        self.attachment = attachments.Attachment(
                            client, grant, options.job, self._on_detached
                        )
            except BaseException:
                answer.cancel()
                if not self.attachment:
                    self._on_detached()
                raise
            return Cluster.model_validate(grant["cluster"])

    def status(self) -> Update:
        if self.attachment:
            self.attachment.flush()
        return Update.model_validate(self._link().call("status"))

    def shutdown(self, stop_cluster: bool) -> None:
        if self.attachment:
            sys.modules["ray"].shutdown()
        if stop_cluster:
            self._link().call("stop")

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
            }
            self._client = Client(handlers, lambda: self._evict("The Jupyter server stopped."))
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

    def _evict(self, reason: str) -> None:
        with self._attaching:
            if self.attachment:
                self.attachment.evict(reason)

    def _on_detached(self) -> None:
        self.attachment = None
        if self._client:
            self._client.notify("detached", reason="Ray was shut down in this kernel.")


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


def _identity() -> dict[str, str]:
    """Jupyter names a kernel's connection file after the kernel's id."""
    shell = ipython()
    application = getattr(getattr(shell, "kernel", None), "parent", None)
    named = re.search(r"kernel-([\w-]+)\.json$", getattr(application, "connection_file", ""))
    name = os.environ.get("JPY_SESSION_NAME") if application else sys.argv[0]
    return {
        "kernel_id": named[1] if named else f"process-{os.getpid()}",
        "name": Path(name or "").name.lstrip("-") or ("a kernel" if application else "Python"),
    }
