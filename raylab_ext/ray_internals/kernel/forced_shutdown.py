"""Shut Ray down from one thread while the user's code is using it in others.

`ray.shutdown()` alone is not safe for that. It destroys the core worker under the calls that are in
progress, and the next use of that worker ends the process. It also leaves futures waiting for ever.
So new calls are refused first, blocked ones are woken, and Ray is shut down once all have returned.
Each of those calls raises an error that gives the cause.
"""

import gc
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any

import ray

from ...records.errors import RayLabError
from .. import client
from ..features import CLIENT_CONNECTION, FORCED_SHUTDOWN
from ..patches import Patches
from . import key_value_calls

_CALLERS_OF_THE_CORE = {
    str(Path(ray.__file__).parent / name)
    for name in (
        "_private/object_ref_generator.py",
        "_private/state.py",
        "_private/worker.py",
        "actor.py",
        "experimental/internal_kv.py",
        "remote_function.py",
        "runtime_context.py",
        "util/placement_group.py",
    )
}
_CHECK_INTERVAL = 0.05
_CHECKS_WITHOUT_A_CLUSTER = 100
"""A call may never return from a cluster that has died, so the wait for it is limited."""
_CLIENT_TIMEOUT = 10
"""Seconds in which a Ray Client may close in order. Ray would wait for a minute or more."""

_refusal = Patches()


class _NoCoreWorker(RayLabError, AttributeError):
    """Ray's finalizers ask for the core worker with `hasattr`, and must get False."""


_NoCoreWorker.__name__ = RayLabError.__name__  # A kernel reports an error under this name.


def refuse_calls(reason: str, hint: str) -> None:
    """Make calls to Ray raise until the next `ray.init`. Ray would silently start a new cluster."""
    allow_calls()
    if not FORCED_SHUTDOWN.is_available():
        return
    _refusal.set(ray._private.worker.Worker, "core_worker", _GuardedCoreWorker(reason, hint))

    def refuse() -> None:
        if not client.connection():
            raise RayLabError("detached", reason, hint)

    _refusal.set(ray._private.auto_init_hook, "auto_init_ray", refuse)


def allow_calls() -> None:
    _refusal.undo()


class _GuardedCoreWorker:
    """Stands in front of the attribute through which every call to Ray reaches the core worker."""

    def __init__(self, reason: str, hint: str) -> None:
        self._reason, self._hint = reason, hint
        self._allowed_threads = _threads_of_the_shutdown()

    def __get__(self, worker: Any, owner: type) -> Any:
        if worker is None:
            return self
        if "core_worker" in vars(worker) and threading.get_ident() in self._allowed_threads:
            return vars(worker)["core_worker"]
        raise _NoCoreWorker("detached", self._reason, self._hint)

    def __set__(self, worker: Any, core_worker: Any) -> None:
        """A plain `ray.init()` has connected this process again."""
        vars(worker)["core_worker"] = core_worker
        allow_calls()

    def __delete__(self, worker: Any) -> None:
        del vars(worker)["core_worker"]


class ForcedShutdown:
    """Create this right after `ray.init`, so that later calls are prepared to be ended."""

    def __init__(self, patches: Patches) -> None:
        self._cause: tuple[str, str] | None = None
        self._own_threads: set[int | None] = set()
        self._is_connected = True
        self._client = client.connection()
        self._awaited_generators: set[object] = set()
        patches.on_undo(lambda: setattr(self, "_is_connected", False))
        if self._client and CLIENT_CONNECTION.is_available():
            self._explain_client_calls(patches)
        elif not self._client and FORCED_SHUTDOWN.is_available():
            self._explain_core_calls(patches)
            key_value_calls.wait_with(patches, self._wait_for_gcs)

    @contextmanager
    def time_limit(self, reason: str, hint: str) -> Iterator[None]:
        """Abort a Ray Client's connection if this block waits too long for its cluster."""

        def abort() -> None:
            self._cause = reason, hint
            client.abort(self._client)

        timer = threading.Timer(_CLIENT_TIMEOUT, abort)
        if self._client:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def run(self, reason: str, hint: str, *, is_cluster_alive: bool) -> None:
        """Shut Ray down, unless the user has done so already."""
        if not FORCED_SHUTDOWN.is_available():
            if self._is_connected:
                ray.shutdown()
            return
        with ray._private.worker._connect_or_shutdown_lock:
            if not self._is_connected:
                return
            self._own_threads = _threads_of_the_shutdown()
            self._cause = reason, hint
            refuse_calls(reason, hint)
            if not self._client:
                self._end_core_calls(None if is_cluster_alive else _CHECKS_WITHOUT_A_CLUSTER)
            ray.shutdown()

    def _explain(self, error: BaseException | None) -> None:
        """Replace the error of a call that the shutdown has ended."""
        if error is not None and self._cause:
            raise RayLabError("detached", *self._cause) from None

    def _wait_for_gcs(self, call: Future[Any]) -> Any:
        while not wait([call], _CHECK_INTERVAL).done:
            if self._cause and threading.get_ident() in self._own_threads:
                return None  # Ray's own threads only look up a setting, and must end quietly.
            if self._cause:
                raise RayLabError("detached", *self._cause)
        return call.result()

    def _explain_core_calls(self, patches: Patches) -> None:
        def wrap_profile(original: Any) -> Any:
            # Ray runs each call that can block inside a profiling span, such as "ray.get". Unlike a
            # wrapper of `ray.get`, this also covers code that has imported the function by name.
            def profile(event: str, *args: Any, **kwargs: Any) -> Any:
                span = original(event, *args, **kwargs)
                return _Span(span, self._explain) if event.startswith("ray.") else span

            return profile

        def wrap_next(original: Any) -> Any:
            # This coroutine keeps the core worker in a variable while it is suspended.
            async def next_async(*args: Any, **kwargs: Any) -> Any:
                self._awaited_generators.add(call := object())
                try:
                    return await original(*args, **kwargs)
                except Exception as error:
                    self._explain(error)
                    raise
                finally:
                    self._awaited_generators.discard(call)

            return next_async

        patches.wrap(ray._private.profiling, "profile", wrap_profile)
        patches.wrap(ray.ObjectRefGenerator, "_next_async", wrap_next)

    def _explain_client_calls(self, patches: Patches) -> None:
        """Closing a Ray Client is safe, and ends its calls with errors about gRPC."""

        def wrap_call(original: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                try:
                    return original(*args, **kwargs)
                except Exception as error:
                    self._explain(error)
                    raise

            return call

        def wrap_registration(original: Any) -> Any:
            def register_callback(ref: Any, callback: Callable[[Any], None]) -> None:
                def deliver(result: Any) -> None:
                    if isinstance(result, Exception) and self._cause:
                        result = RayLabError("detached", *self._cause)
                    callback(result)

                original(ref, deliver)

            return register_callback

        for name in ("get", "wait", "put", "call_remote"):
            patches.wrap(self._client, name, wrap_call)
        patches.wrap(self._client, "register_callback", wrap_registration)

    def _end_core_calls(self, most_checks: int | None) -> None:
        def wrap_is_finalizing(original: Callable[[], bool]) -> Callable[[], bool]:
            # A thread that is blocked in the core worker calls this once a second to check for
            # signals, and gives up on a KeyboardInterrupt. A real signal reaches the main thread
            # only, and could arrive after that thread has left Ray.
            def is_finalizing() -> bool:
                if sys._getframe(1).f_code.co_filename in _CALLERS_OF_THE_CORE:
                    raise KeyboardInterrupt
                return original()

            return is_finalizing

        with Patches() as patches:
            patches.wrap(sys, "is_finalizing", wrap_is_finalizing)
            self._fail_futures()
            # Checks are counted, and not seconds, since another thread may hold the GIL for long.
            for _ in itertools.islice(itertools.count(), most_checks):
                time.sleep(_CHECK_INTERVAL)
                if not (self._awaited_generators or _is_any_thread_in_ray()):
                    break
            self._fail_futures()

    def _fail_futures(self) -> None:
        """`await ref` and `ref.future()` both wait on a future, which only Ray's C++ code lists."""
        assert self._cause
        for future in gc.get_referrers(Future):
            if type(future) is Future and hasattr(future, "object_ref"):
                with suppress(InvalidStateError):
                    future.set_exception(RayLabError("detached", *self._cause))


class _Span:
    def __init__(self, span: Any, on_exit: Callable[[BaseException | None], None]) -> None:
        self._span, self._on_exit = span, on_exit

    def __enter__(self) -> Any:
        return self._span.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._span.__exit__(kind, error, traceback)
        self._on_exit(error)


def _threads_of_the_shutdown() -> set[int | None]:
    """The calling thread, and the two threads of Ray's that `ray.shutdown()` ends itself."""
    worker = ray._private.worker.global_worker
    threads = [getattr(worker, name, None) for name in ("listener_thread", "logger_thread")]
    return {threading.get_ident(), *(thread.ident for thread in threads if thread)}


def _is_any_thread_in_ray() -> bool:
    ignored = _threads_of_the_shutdown()
    frames = sys._current_frames()
    return any(_is_in_ray(frame) for ident, frame in frames.items() if ident not in ignored)


def _is_in_ray(innermost: FrameType) -> bool:
    if innermost.f_code.co_qualname.startswith("with_connect_or_shutdown_lock"):
        return False  # It has called `ray.shutdown()` too, and waits for this one to end.
    return any(
        frame.f_code.co_filename in _CALLERS_OF_THE_CORE for frame, _ in walk_stack(innermost)
    )
