"""Follow the calls that deploy applications. The service reads what becomes of them later."""

import inspect
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from ray.exceptions import TaskCancelledError

from ... import masking
from ...ray_internals.libraries import serve
from ...ray_internals.libraries.places import wrap
from ...ray_internals.libraries.serve import FEATURE
from ...ray_internals.patches import Patches, optional
from ...records.wire import TaskState
from ...records.work import ApplicationReading
from ..errors import ErrorText, describe
from ..host import Host, TrackedWorkload
from . import SERVE

_WAIT_SECONDS = 0.5

_current: ContextVar["_Call | None"] = ContextVar("raylab_serve_call", default=None)


class DeploymentCancelledError(TaskCancelledError):  # type: ignore[misc]
    """Raised by `serve.run`, which has no handle to return."""


def install(host: Host, patches: Patches) -> None:
    wrap(patches, serve.RUN, partial(_run, host))
    wrap(patches, serve.DEPLOY, partial(_deploy, host))
    for place in serve.WAITS:
        wrap(patches, place, _wait)


def _run(host: Host, original: Any, targets: Any, *args: Any, **kwargs: Any) -> Any:
    """This shows the workload during the seconds that Serve itself takes to start."""
    if kwargs.get(serve.LOCAL_MODE_OPTION):
        return original(targets, *args, **kwargs)
    with _showing(host, targets):
        return original(targets, *args, **kwargs)


def _deploy(
    host: Host, original: Any, client: Any, applications: Any, *args: Any, **kwargs: Any
) -> Any:
    """If `serve.run` is what started Ray, this is the first hook that it meets."""
    with optional(FEATURE):
        for application in applications:
            for deployment in application.deployments:
                _learn_secrets(deployment)
    with _showing(host, applications) as call:
        call.raise_if_cancelled()
        try:
            handles = original(client, applications, *args, **kwargs)
            call.note_accepted(client)
            call.raise_if_cancelled()
        except DeploymentCancelledError:
            if call.cancelled.is_set():
                client.delete_apps(call.names, blocking=False)
            raise
        return handles


@contextmanager
def _showing(host: Host, applications: Iterable[Any]) -> Iterator["_Call"]:
    if call := _current.get():
        yield call
        return
    call = _Call()
    with optional(FEATURE):
        call.begin(host, [application.name for application in applications])
    token = _current.set(call)
    try:
        yield call
    except BaseException as error:
        call.end(error)
        raise
    else:
        call.end(None)
    finally:
        _current.reset(token)


def _learn_secrets(deployment: Any) -> None:
    """A replica's errors and logs may repeat what it was given."""
    names = inspect.signature(deployment.func_or_class).parameters
    masking.learn(zip(names, deployment.init_args, strict=False))
    given = deployment.init_kwargs, deployment.user_config, deployment.ray_actor_options
    masking.learn(enumerate(given))


def _wait(original: Any, client: Any, *names: Any, **options: Any) -> Any:
    """Serve would wait for ever for an application that has been deleted."""
    call = _current.get()
    if not call or options or not names or names[-1] not in call.names:
        return original(client, *names, **options)
    call.note_accepted(client)
    while True:
        call.raise_if_cancelled()
        try:
            return original(client, *names, timeout_s=_WAIT_SECONDS)
        except TimeoutError:
            pass
        if _is_deleted(client, names[-1]):
            raise DeploymentCancelledError(error_message=f"{names[-1]!r} was deleted.")


def _is_deleted(client: Any, name: str) -> bool:
    with optional(FEATURE):
        return bool(client.get_serve_status(name).app_status.status == "NOT_STARTED")
    return False


class _Call:
    """One call of `serve.run` or `serve.run_many`, whose applications share its outcome."""

    def __init__(self) -> None:
        self.cancelled = threading.Event()
        self._client: Any = None
        """Set once Serve has accepted the applications."""
        self._workloads: dict[str, TrackedWorkload] = {}

    @property
    def names(self) -> list[str]:
        return list(self._workloads)

    def begin(self, host: Host, names: Iterable[str]) -> None:
        for name in dict.fromkeys(names):
            self._workloads[name] = host.begin(SERVE.report(name, "waiting"), self.cancelled.set)

    def note_accepted(self, client: Any) -> None:
        """From now on, what Serve says of these applications is about this call's versions."""
        if not self._client:
            self._client, reading = client, ApplicationReading(read_at=time.time())
            for name, workload in self._workloads.items():
                workload.update(SERVE.report(name, "waiting", deployed=reading))

    def raise_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise DeploymentCancelledError(error_message="The deployment was cancelled.")

    def end(self, error: BaseException | None) -> None:
        state: TaskState = "finished"
        text = ErrorText()
        if isinstance(error, DeploymentCancelledError | KeyboardInterrupt):
            state = "cancelled"
        elif error:
            state = "failed"
            with optional(FEATURE):
                text = describe(error)
        reading = ApplicationReading(read_at=time.time()) if self._client else None
        if reading and state != "cancelled":
            with suppress(Exception):  # The service's next reading stands in for this one.
                found = SERVE.applications_in(serve.details_of(self._client))
                reading.by_name = {name: found[name] for name in self.names if name in found}
        for name, workload in self._workloads.items():
            own = reading and reading.by_name.get(name)
            # Serve knows the cause only until the application is deployed again.
            cause = ErrorText(own.error, own.traceback) if error and own and own.error else text
            workload.update(SERVE.report(name, state, deployed=reading, **cause._asdict()))
