"""This process's time as a driver of a RayLab cluster, from `ray.init` to `ray.shutdown`."""

import logging
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import ray

from ... import masking
from ...channel.encryption import KeyPair
from ...channel.events import START, Event
from ...channel.receiver import Channel
from ...debugging.kernel.pauses import Pauses
from ...fresh_code.driver_files import DriverFiles
from ...fresh_code.guard import FreshCodeGuard
from ...libraries.follow import follow_libraries
from ...libraries.host import Host
from ...link.messages import Attached, JoinReply, NoteGpus, ReportWork, SaveRuns
from ...output.infeasible import InfeasibleWarner
from ...output.prints import Prints
from ...output.transcripts import Transcripts
from ...progress.kernel.reports import ReportReader
from ...ray_internals import client, cluster_state, driver, features, prints, submissions
from ...ray_internals.kernel import forced_shutdown, init_hook
from ...ray_internals.patches import Patches, optional
from ...records.address import Address
from ...records.errors import RayLabError
from ...records.work import Report
from ...summary.summaries import Summaries
from ...tasks.execution import CellExecution
from ...tasks.kernel.executions import ipython
from ...tasks.kernel.tracker import Tracker
from ...tasks.kernel.worker_events import follow_workers
from ...usage.kernel.memory_kills import MemoryKills
from ...usage.kernel.profiles import Profiles
from ...usage.kernel.variables import complete_resets
from .controls import Controls
from .identity import identity
from .link_client import LinkClient
from .options import copy_options
from .preflight import plan_connection
from .shipping import add_setup_hook, add_to_runtime_env

_REATTACH = "Run %ray_init, or ray.init(), to attach again."
_SAVE_TIMEOUT = 4


class RayDriver:
    """Connects to Ray, tracks what is submitted, and undoes every patch when Ray is shut down."""

    def __init__(
        self,
        link: LinkClient,
        reply: JoinReply,
        attachment_id: str,
        on_shutdown: Callable[[], None],
        on_lost: Callable[[], None],
    ) -> None:
        """Call `connect` or `adopt` next, and `abort` if that raises.

        Args:
            on_shutdown: Called at the end of `ray.shutdown()`, whoever calls that.
            on_lost: Called if the connection to Ray ends by itself.
        """
        self.options: dict[str, Any] = {}
        """The options that were passed to `ray.init`."""
        self.notes: list[str] = []
        self.ray_context: Any = None
        self.controls: Controls | None = None
        """None if this version of Ray's tasks can't be tracked."""
        self._link = link
        self._reply = reply
        self._attachment_id = attachment_id
        self._on_shutdown, self._on_lost = on_shutdown, on_lost
        self._is_adopted = self._has_finished = False
        self._pid = os.getpid()
        self._patches = Patches()
        self._tracker: Tracker | None = None
        self._summaries: Summaries | None = None
        self._pauses: Pauses | None = None
        self._channel: Channel | None = None
        self._keys: KeyPair | None = None
        """Set if the probe reaches workers through the setup hook."""
        self._is_panel_open = reply.has_panel

    def connect(
        self, options: dict[str, Any], served_init: Callable[..., Any] | None = None
    ) -> None:
        """Become a driver. For a plain `ray.init()`, `served_init` is the function to call."""
        self.options, connection = options, self._reply.connection
        address, variables, self.notes = plan_connection(self._reply.cluster, connection)
        if served_init:
            # With this set, a subprocess's `ray.init()` would join, and not start its own cluster.
            variables["RAY_ADDRESS"] = os.environ.get("RAY_ADDRESS")
        forced_shutdown.allow_calls()
        driver.apply_settings(self._patches, variables, is_loopback=connection.is_loopback)
        with _without_greeting(), _explaining_failure(address), ExitStack() as connecting:
            connecting.enter_context(driver.outliving_the_gcs())
            if ipython():
                connecting.enter_context(init_hook.named_entrypoint(identity().name))
            init = served_init or init_hook.init_without_hook
            given = copy_options(options)
            if connection.node_address:
                given["_node_ip_address"] = connection.node_address
            if connection.needs_uploads and "job_config" not in given:
                scratch = Path(connecting.enter_context(tempfile.TemporaryDirectory()))
                self.notes.append(add_to_runtime_env(given, scratch))
            store_hook = None if connection.worker_directory else add_setup_hook(given)
            call = partial(init, str(address), **given)
            self.ray_context = client.connect_with_retries(call) if address.is_client else call()
            if store_hook:
                self._keys = KeyPair()
                store_hook(driver.job_id(), self._keys.public)
        self._begin_watching()

    def adopt(self, ray_context: Any) -> None:
        """Take up a connection that Ray's own `ray.init` has made."""
        self.ray_context, self._is_adopted = ray_context, True
        self._begin_watching()

    def abort(self) -> None:
        """Undo a `connect` or an `adopt` that failed or was interrupted."""
        self._stop_tracking()
        if not self._is_adopted:
            ray.shutdown()
        self._patches.undo()

    def leave(self, reason: str, *, is_cluster_alive: bool) -> None:
        """Leave a cluster that is about to go. The user's calls to Ray raise with the reason."""
        with self._forced_shutdown.time_limit(reason, _REATTACH):
            self._stop_tracking(reason)
            self._forced_shutdown.run(reason, _REATTACH, is_cluster_alive=is_cluster_alive)

    def flush(self) -> None:
        """Report the latest counts to the service."""
        if self._channel:
            self._channel.read()
        if tracker := self._tracker:
            tracker.sweep_unless_stuck()

    @property
    def can_debug(self) -> bool:
        return self._pauses is not None

    def set_pauses_at_failures(self, is_on: bool) -> None:
        if self._pauses is not None:
            with optional("pause tasks for its debugger"):
                self._pauses.enable(at_failures=is_on)

    def note_pages(self, *, has_panel: bool, has_closed: bool) -> None:
        self._is_panel_open = has_panel
        if self.controls:
            self.controls.transcripts.note_pages(has_panel=has_panel, has_closed=has_closed)

    def _has_strip(self, execution: CellExecution) -> bool:
        """An open panel says nothing about a script, or a notebook in another front end."""
        is_of_vs_code = execution.cell_id.startswith("vscode-")
        return self._is_panel_open and bool(execution.request) and not is_of_vs_code

    def _has_panel(self) -> bool:
        return bool(self._tracker and self._has_strip(self._tracker.executions.latest))

    def _begin_watching(self) -> None:
        patches, cluster, connection = self._patches, self._reply.cluster, self._reply.connection
        masking.learn(self.options.items())
        patches.set(cluster_state, "declared", connection.addable)
        self._forced_shutdown = forced_shutdown.ForcedShutdown(patches)
        init_hook.link_dashboard(patches, cluster.dashboard_url or "")
        if shell := ipython():
            complete_resets(patches, shell)
        marks_output, driver_files = False, None
        if _can_follow_tasks():
            with optional(features.FOLLOW_TASKS):
                marks_output = self._start_tracking()
        runtime_env = dict(self.options.get("runtime_env") or {})
        if connection.worker_directory:
            driver_files = DriverFiles(
                connection.worker_directory,
                driver.job_id(),
                has_working_dir=bool(runtime_env.get("working_dir")),
                has_remote_workers=bool(connection.node_address),
                marks_output=marks_output,
            )
        if self._tracker and self._channel:
            if features.FRESH_CODE.is_available():
                with optional(features.FRESH_CODE):
                    FreshCodeGuard(
                        patches,
                        self._tracker,
                        runtime_env=runtime_env,
                        driver_files=driver_files,
                        has_panel=self._has_panel,
                    )
            if features.REPORTS.is_available():
                with optional(features.REPORTS):
                    ReportReader(self._tracker, self._channel)
            follow_libraries(patches, Host(self._tracker, self._channel, self._has_panel))

        def after_shutdown() -> None:
            patches.undo()
            self._on_shutdown()

        def before_shutdown() -> None:
            self._finish()
            self._stop_tracking()

        driver.on_shutdown(patches, before_shutdown, after_shutdown)
        with optional("save the last runs as this process exits"):
            # Unlike those of `atexit`, these functions run while thread pools still take work.
            threading._register_atexit(_call_if_alive, weakref.WeakMethod(self._finish))  # type: ignore[attr-defined]
        client.on_lost(patches, self._on_lost)
        addable = cluster_state.addable_nodes() if cluster.remote else []
        self._link.notify(
            Attached(
                attachment_id=self._attachment_id,
                job_id=driver.job_id(),
                addable=addable,
                has_probe=bool(self._channel and self._channel.has_probe),
            )
        )

    def _start_tracking(self) -> bool:
        """Returns whether workers should mark what they print with its task's id."""
        link, attachment_id = self._link, self._attachment_id
        packages = submissions.packages_of(self.options.get("runtime_env"))
        self._patches.set(submissions, "job_packages", packages)

        def publish(report: Report) -> None:
            link.notify(ReportWork(attachment_id=attachment_id, report=report))
            if self._summaries:
                self._summaries.note_report(report)

        warner = InfeasibleWarner(lambda: tracker.executions.latest, self._has_strip)
        self._tracker = tracker = Tracker(self._patches, publish, warner.inspect)
        self._summaries = Summaries(tracker.executions, link.ask, self.flush, self._has_strip)
        has_launcher = bool(self._reply.connection.worker_directory)
        has_probe = bool(has_launcher or self._keys) and _can_probe_workers()
        self._channel = channel = Channel(driver.job_id(), has_probe=has_probe, keys=self._keys)
        masking.receive_from(channel.read)
        channel.subscribe(START, self._send_gpus)
        follow_workers(tracker, channel)
        pauses = Pauses(channel, tracker.wake)
        tracker.inspectors.append(pauses.update)
        # With no server there is no strip, and so no prompt.
        self._pauses = pauses if has_probe and not link.own_service else None
        transcripts = Transcripts(self._patches, tracker, has_panel=self._is_panel_open)
        parts = pauses, Profiles(tracker, channel), transcripts
        self.controls = Controls(tracker, driver.job_id(), *parts, has_probe=has_probe)
        router = Prints(
            tracker,
            channel,
            self._has_panel,
            is_capped=not link.own_service,
            has_line_endings=has_launcher,
        )
        self._patches.on_undo(router.close)
        on_notice = MemoryKills(tracker).read_notice
        return prints.reroute(self._patches, router, warner.has_verdict, on_notice) and has_probe

    def _send_gpus(self, starts: list[Event]) -> None:
        if gpus := {start["task_id"]: start["gpus"] for start in starts if start["gpus"]}:
            self._link.notify(NoteGpus(attachment_id=self._attachment_id, gpus=gpus))

    def _finish(self) -> None:
        """Give the summaries and the history their last state, while the table still exists."""
        summaries, is_first = self._summaries, not self._has_finished
        self._has_finished = True
        if self._tracker and summaries and is_first and os.getpid() == self._pid:
            summaries.finish()
            with suppress(RayLabError, TimeoutError):
                self._link.ask(SaveRuns(), _SAVE_TIMEOUT)

    def _stop_tracking(self, reason: str = "Ray was shut down.") -> None:
        tracker, self._tracker = self._tracker, None
        channel, self._channel = self._channel, None
        if self._summaries:
            self._summaries.close(reason)
        if tracker:
            with optional(features.FOLLOW_TASKS):
                tracker.stop()
        if channel:
            channel.close()


def _can_follow_tasks() -> bool:
    is_client = client.connection()
    return features.FOLLOW_TASKS.is_available() and (
        not is_client or features.CLIENT_TASKS.is_available()
    )


def _can_probe_workers() -> bool:
    """Workers have the same Ray as their driver, so this warns of what any of them would lack."""
    if not features.WORKER_TASKS.is_available():
        return False
    for feature in (features.WORKER_OUTPUT, features.CHILDREN, features.BREAKPOINTS):
        feature.is_available()
    return True


def _call_if_alive(reference: "weakref.WeakMethod[Callable[[], None]]") -> None:
    if method := reference():
        method()


@contextmanager
def _explaining_failure(address: Address) -> Iterator[None]:
    try:
        yield
    except ConnectionError as error:
        message = f"Ray could not connect to {address}: {str(error).strip()[-1500:]}"
        raise RayLabError(
            "cluster_unreachable", message, "Try again, or ask its operator."
        ) from error


@contextmanager
def _without_greeting() -> Iterator[None]:
    """Hide what Ray logs as it connects, except for warnings and errors.

    Its greeting has a dashboard link that a browser on another machine can't open, and Ray Client
    lists its options again for each attempt.
    """

    def is_serious(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    with ExitStack() as filters:
        for logger in map(logging.getLogger, (ray.init.__module__, "ray.client_builder")):
            logger.addFilter(is_serious)
            filters.callback(logger.removeFilter, is_serious)
        yield
