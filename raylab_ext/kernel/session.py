"""What `ray_init`, the magics and jobs ask of the service, on the thread of the user's code."""

import gc
import importlib
import logging
import os
import queue
import sys
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from ..link import messages
from ..link.messages import Message, Reply
from ..ray_internals.patches import Patches
from ..ray_internals.worker.forks import FOR_SERIALIZATION
from ..records.errors import RayLabError
from ..records.jobs import Submission
from ..records.wire import Cluster, HistoryPage, Job, ObjectStore, Task, Update
from .connection.attachment import Attachment, Phase
from .connection.handlers import Handlers
from .connection.identity import identity, interpreter
from .connection.link_client import LinkClient
from .connection.options import InitOptions, is_same_option, sort_options

if TYPE_CHECKING:
    from .connection.driver import RayDriver

    Connect = Callable[[RayDriver], None]

Show = Callable[[str], None]

_PROGRESS_INTERVAL = 0.05
_DEATH_INTERVAL, _DEATH_TIMEOUT = 0.3, 15


class Joined(NamedTuple):
    cluster: Cluster
    ray_context: Any
    """What `ray.init` returned, or None if the cluster has no address to attach to."""
    notes: list[str]


class Session:
    """Each process has one. It reads and changes the attachment through the link's thread."""

    def __init__(self) -> None:
        self._attachment = Attachment(lambda m: self._link.notify_now(m))
        self._handlers = Handlers(self._attachment)
        self._link = LinkClient(self._handlers.add_to, self._handlers.on_link_closed)
        self._init_lock = threading.Lock()
        self.pauses_at_failures = False
        self.cluster: Cluster | None = None
        """The one that this process joined last."""

    @property
    def has_server(self) -> bool:
        self._link.open()
        return not self._link.own_service

    def init(self, options: InitOptions, restart: bool, show: Show) -> Joined:
        with self._init_lock:
            phase, driver = self._state()
            ray = sys.modules.get("ray")
            has_own_ray = phase is Phase.DETACHED and ray is not None and ray.is_initialized()
            if not restart:
                _check_compatible(options, driver, has_own_ray)
            join = _join_message(options, restart=restart, has_own_ray=has_own_ray)
            return self._join(join, show, lambda driver: driver.connect(options.job))

    def serve(
        self, options: InitOptions, call: messages.RayInitCall, show: Show, init: Callable[..., Any]
    ) -> Joined:
        """Attach for a plain `ray.init()`. `init` is the function to connect with."""
        if not self.has_server:
            raise RayLabError("link_closed", "RayLab's server does not answer.")
        with self._init_lock:
            join = _join_message(options, ray_init=call)
            return self._join(join, show, lambda driver: driver.connect(options.job, init))

    def adopt(self, call: messages.RayInitCall, ray_context: Any) -> Joined:
        """Have the connection that Ray's own `ray.init` has just made be watched."""
        with self._init_lock:
            join = _join_message(sort_options(None, False, {}), ray_init=call)
            return self._join(join, lambda _: None, lambda driver: driver.adopt(ray_context))

    def wait_until_settled(self) -> None:
        """Wait while this process is leaving a cluster."""
        _wait_for(self._link.submit(self._attachment.until_settled()))

    def status(self) -> Update:
        if driver := self._state()[1]:
            driver.flush()
        return self._link.request(messages.GetStatus()).result()

    def history(self, limit: int, offset: int = 0, location: str | None = None) -> HistoryPage:
        self._read_own_config()
        if driver := self._state()[1]:
            driver.flush()
        message = messages.GetHistory(
            identity=identity(), limit=limit, offset=offset, location=location
        )
        return _wait_for(self._link.request(message))

    def saved_tasks(self, run_ids: list[str]) -> dict[str, list[Task]]:
        return _wait_for(self._link.request(messages.GetSavedTasks(ids=run_ids)))

    def objects(self) -> ObjectStore:
        if not (driver := self._state()[1]):
            message = "This kernel is not attached to a cluster of RayLab's."
            raise RayLabError("not_found", message, "Run %ray_init first.")
        driver.flush()
        return _wait_for(self._link.request(messages.GetObjects()))

    def explain_death(self, actor_id: str) -> str:
        """Returns nothing if Ray doesn't list how the actor's process ended within seconds."""
        deadline = time.monotonic() + _DEATH_TIMEOUT
        while (left := deadline - time.monotonic()) > 0:
            with suppress(RayLabError, TimeoutError):
                if text := self._link.ask(messages.ExplainDeath(actor_id=actor_id), left):
                    return text
            time.sleep(_DEATH_INTERVAL)
        return ""

    def set_pauses_at_failures(self, is_on: bool) -> None:
        """This also applies to later attachments."""
        driver = self._state()[1]
        if is_on and not (driver.can_debug if driver else self.has_server):
            raise RayLabError(
                "unsupported",
                "RayLab's debugger needs a Jupyter server with RayLab, and a connection that "
                "RayLab has made, as with %ray_init.",
                "Here, use Ray's own debugger: set RAY_DEBUG_POST_MORTEM=1 in the runtime_env.",
            )
        self.pauses_at_failures = is_on
        if driver:
            driver.set_pauses_at_failures(is_on)

    def detach(self) -> None:
        if self._state()[1]:
            sys.modules["ray"].shutdown()
        self._link.run(self._attachment.abandon)

    def stop_cluster(self) -> list[str]:
        """Stop the cluster that this kernel last used. If that has gone, name those that run."""
        return self._link.request(messages.StopCluster(kernel_id=identity().kernel_id)).result()

    def scale(self, nodes: int, force: bool, show: Show) -> Cluster:
        answer = self._request_cluster(messages.ScaleCluster(nodes=nodes, force=force), show)
        return _wait_for(answer, lambda: show(self._handlers.progress))

    def cluster_for_job(self, profile: str | None, show: Show) -> Cluster:
        message = messages.GetJobCluster(
            profile=profile, interpreter=interpreter(os.environ), kernel_id=identity().kernel_id
        )
        answer = self._request_cluster(message, show)
        return _wait_for(answer, lambda: show(self._handlers.progress))

    def submit_job(self, cluster: Cluster, submission: Submission) -> Job:
        message = messages.SubmitJob(cluster_id=cluster.id, submission=submission)
        return _wait_for(self._link.request(message))

    def follow_job(self, job: Job, show: Show) -> Job:
        """The log is shown from the calling thread, so that it lands in the calling cell."""
        self._handlers.job_output = output = queue.SimpleQueue[str]()

        def show_output() -> None:
            while not output.empty():
                show(output.get())

        message = messages.FollowJob(cluster_id=job.cluster_id, job_id=job.id)
        ended = _wait_for(self._link.request(message), show_output)
        show_output()
        return ended

    def _state(self) -> "tuple[Phase, RayDriver | None]":
        return self._link.run(lambda: (self._attachment.phase, self._attachment.driver))

    def _join(self, join: messages.Join, show: Show, connect: "Connect") -> Joined:
        try:
            reply = self._reserve(join, show)
            self.cluster = reply.cluster
            return self._attach(reply, show, connect)
        except BaseException:
            self._link.post(self._attachment.abandon)
            raise

    def _reserve(self, join: messages.Join, show: Show) -> messages.JoinReply:
        answer = self._request_cluster(join, show)
        try:
            with _importing_ray():  # The head process imports it at the same time.
                importlib.import_module(".connection.driver", __package__)
                for name in FOR_SERIALIZATION:  # The first task would otherwise wait for these.
                    if not answer.done():
                        with suppress(ImportError):
                            importlib.import_module(name)
            reply = _wait_for(answer, lambda: show(self._handlers.progress))
        finally:
            answer.cancel()
        if join.has_own_ray:
            sys.modules["ray"].shutdown()
        return reply

    def _attach(self, reply: messages.JoinReply, show: Show, connect: "Connect") -> Joined:
        from ..ray_internals.kernel.forced_shutdown import refuse_calls

        must_connect = _wait_for(self._link.submit(self._attachment.begin(reply.attachment_id)))
        if reply.attachment_id is None:
            reason = f"The profile {reply.cluster.profile} has no address to attach to."
            refuse_calls(reason, "Submit a job with %%ray_job.")
        elif must_connect:
            show("Attaching")
            self._connect(reply, reply.attachment_id, connect)
        if driver := self._state()[1]:
            return Joined(reply.cluster, driver.ray_context, [*driver.notes, *reply.notes])
        if reply.attachment_id:
            raise RayLabError("start_cancelled", "The cluster was stopped as this kernel attached.")
        return Joined(reply.cluster, None, reply.notes)

    def _connect(self, reply: messages.JoinReply, attachment_id: str, connect: "Connect") -> None:
        from .connection.driver import RayDriver

        link, attachment = self._link, self._attachment

        def on_shutdown() -> None:
            link.post(lambda: attachment.note_shutdown(attachment_id))

        def on_lost() -> None:
            reason = f"The connection to {reply.cluster.id} was lost."
            link.notify(messages.Detached(attachment_id=attachment_id, reason=reason))
            link.submit(attachment.leave(attachment_id, reason, is_cluster_alive=False))

        driver = RayDriver(link, reply, attachment_id, on_shutdown, on_lost)
        try:
            connect(driver)
            driver.set_pauses_at_failures(self.pauses_at_failures)
            link.run(lambda: attachment.finish(attachment_id, driver))
        except BaseException:
            driver.abort()
            raise

    def _request_cluster(self, message: Message[Reply], show: Show) -> Future[Reply]:
        """Send a request that may start a cluster."""
        self._read_own_config()
        self._handlers.progress = "Looking for the cluster"
        show(self._handlers.progress)
        return self._link.request(message)

    def _read_own_config(self) -> None:
        """With no server, this process reads Jupyter's config files itself."""
        self._link.open()
        if (service := self._link.own_service) and not self._state()[1]:
            from ..service.configuration import stored_options

            stored = stored_options()
            service.manager.policy, service.history.days = stored.policy(), stored.history_days
            for mistake in stored.mistakes.values():
                print(f"[RayLab] {mistake}", file=sys.stderr)


def _join_message(options: InitOptions, *, restart: bool = False, **fields: Any) -> messages.Join:
    return messages.Join(
        settings=options.settings,
        restart=restart,
        interpreter=interpreter(options.environ),
        identity=identity(),
        **fields,
    )


def _importing_ray() -> Patches:
    """In a kernel, Ray and tqdm each advise installing ipywidgets, which RayLab doesn't need."""
    warnings.filterwarnings("ignore", "IProgress not found")
    (patches := Patches()).set(logging.getLogger("ray.widgets.util"), "disabled", True)
    if gc.isenabled():  # The import makes many objects and no garbage.
        patches.on_undo(gc.enable)
        gc.disable()
    return patches


def _wait_for(answer: Future[Reply], on_tick: Callable[[], None] = lambda: None) -> Reply:
    """Wait for a result. An interrupt cancels the work behind it."""
    try:
        while not wait([answer], timeout=_PROGRESS_INTERVAL).done:
            on_tick()
        return answer.result()
    finally:
        answer.cancel()


def _check_compatible(options: InitOptions, driver: "RayDriver | None", has_own_ray: bool) -> None:
    """Raise if attaching with these options would end what this process has in Ray."""
    if has_own_ray:
        raise RayLabError(
            "conflict",
            "A plain ray.init() is already active here, perhaps started by a first call to Ray. "
            "Nothing was changed.",
            "To replace it, which ends its tasks and actors, run %ray_init --restart or pass "
            "restart=True.",
        )
    current = driver.options if driver else options.job
    lines = [
        f"  {name}: now {current.get(name)!r}; asked for {value!r}"
        for name, value in options.job.items()
        if not is_same_option(value, current.get(name))
    ]
    if lines:
        raise RayLabError(
            "conflict",
            "\n".join(["This kernel is already attached, with other options.", *lines]),
            "Call ray_shutdown() first, which ends only this kernel's tasks and actors, or pass "
            "restart=True (--restart) to replace the cluster too.",
        )
