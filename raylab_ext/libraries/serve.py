"""Ray Serve: a workload for each application that a cell deploys.

This reports only the call that deploys. The service reads the application's status from Ray.
"""

import inspect
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ray.exceptions import TaskCancelledError

from .. import masking
from ..ray_internals.patches import Patches, optional
from ..records.wire import TaskState
from ..records.work import WorkloadReport
from .base import Host, Library, TrackedWorkload
from .errors import ErrorText, describe

_WAIT_SECONDS = 0.5

_current: ContextVar["_Call | None"] = ContextVar("raylab_serve_call", default=None)


class DeploymentCancelledError(TaskCancelledError):  # type: ignore[misc]
    """Raised by `serve.run`, which has no handle to return."""


class Serve(Library):
    module = "ray.serve"
    title = "Ray Serve"

    def install(self, patches: Patches) -> None:
        from ray.serve import api
        from ray.serve._private.client import ServeControllerClient as Client

        patches.wrap(api, "_run_many", self._wrap_run)
        patches.wrap(Client, "deploy_applications", self._wrap_deploy)
        patches.wrap(Client, "_wait_for_deployment_created", _wrap_wait)
        patches.wrap(Client, "_wait_for_application_running", _wrap_wait)

    def _wrap_run(self, original: Any) -> Any:
        """This shows the workload during the seconds that Serve itself takes to start."""

        def run_many(targets: Any, *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("_local_testing_mode"):
                return original(targets, *args, **kwargs)
            with self._showing(targets):
                return original(targets, *args, **kwargs)

        return run_many

    def _wrap_deploy(self, original: Any) -> Any:
        """If `serve.run` is what started Ray, this is the first hook that it meets."""

        def deploy(client: Any, applications: Any, *args: Any, **kwargs: Any) -> Any:
            with optional(self.feature()):
                for application in applications:
                    for deployment in application.deployments:
                        _learn_secrets(deployment)
            with self._showing(applications) as call:
                call.raise_if_cancelled()
                try:
                    handles = original(client, applications, *args, **kwargs)
                    call.raise_if_cancelled()
                except DeploymentCancelledError:
                    if call.cancelled.is_set():
                        client.delete_apps(call.names, blocking=False)
                    raise
                return handles

        return deploy

    @contextmanager
    def _showing(self, applications: Iterable[Any]) -> Iterator["_Call"]:
        if call := _current.get():
            yield call
            return
        call = _Call()
        with optional(self.feature()):
            call.begin(self.host, [application.name for application in applications])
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


def _wrap_wait(original: Any) -> Any:
    """Serve would wait for ever for an application that has been deleted."""

    def wait(client: Any, *names: Any, **options: Any) -> Any:
        call = _current.get()
        if not call or options or not names or names[-1] not in call.names:
            return original(client, *names, **options)
        while True:
            call.raise_if_cancelled()
            try:
                return original(client, *names, timeout_s=_WAIT_SECONDS)
            except TimeoutError:
                pass
            if _is_deleted(client, names[-1]):
                raise DeploymentCancelledError(error_message=f"{names[-1]!r} was deleted.")

    return wait


def _is_deleted(client: Any, name: str) -> bool:
    with optional(Serve.feature()):
        return bool(client.get_serve_status(name).app_status.status == "NOT_STARTED")
    return False


class _Call:
    """One call of `serve.run` or `serve.run_many`, whose applications share its outcome."""

    def __init__(self) -> None:
        self.cancelled = threading.Event()
        self._workloads: dict[str, TrackedWorkload] = {}

    @property
    def names(self) -> list[str]:
        return list(self._workloads)

    def begin(self, host: Host, names: Iterable[str]) -> None:
        for name in dict.fromkeys(names):
            self._workloads[name] = host.begin(_report(name, "waiting"), self.cancelled.set)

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
            with optional(Serve.feature()):
                text = describe(error)
        for name, workload in self._workloads.items():
            workload.update(_report(name, state).model_copy(update=text._asdict()))


def _report(name: str, state: TaskState) -> WorkloadReport:
    return WorkloadReport(kind="serve", name=name, state=state, unit="replicas")
