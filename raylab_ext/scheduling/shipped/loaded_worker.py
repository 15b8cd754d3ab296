"""The actor that runs a `setup` function once, and then one call after another with its result.

The calls run in the main thread, as tasks do. Ray can't interrupt a call on an actor, so a second
thread takes orders from the broker.
"""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import ray

from ...progress.worker.reporter import process_reporter
from ...ray_internals.worker.departure import relay_farewell
from ...ray_internals.worker.slots import held_units
from .race import call_broker
from .serialization import fill_arguments, serialize_results

END = -1
"""The order to exit. Any other order is the number of a call to interrupt."""
_KEPT_FUNCTIONS = 8


class _raylab_Loaded:
    def __init__(self, broker: str, worker_id: str) -> None:
        self._running: int | None = None
        self._interrupted: int | None = None
        # As in Ray, a worker unpickles a function only once.
        self._fetch: Callable[[Any], Any] = lru_cache(_KEPT_FUNCTIONS)(ray.get)
        threading.Thread(
            target=self._take_orders, args=(broker, worker_id), name="raylab-orders", daemon=True
        ).start()

    def locate(self) -> tuple[str, dict[str, float], list[int]]:
        """Returns the fields of a `Place`."""
        units = held_units()
        resources = {name: sum(shares.values()) for name, shares in units.items()}
        gpus = [slot for name in units if name.startswith("GPU") for slot in units[name]]
        return ray.get_runtime_context().get_node_id(), resources, gpus

    def load(self, setup: Callable[[], Any]) -> None:
        process_reporter().begin_rank()
        self._loaded = setup()

    def run(
        self, number: int, layout: Any, function: Sequence[Any], arguments: Any, *values: Any
    ) -> Any:
        """Returns two values. The first tells of the call's end without moving its results."""
        keys, num_returns = layout
        args, kwargs = fill_arguments(arguments, keys, values)
        process_reporter().begin_rank()
        try:
            with self._interruptible(number):
                result = self._fetch(function[0])(self._loaded, *args, **kwargs)
        except KeyboardInterrupt:  # If it escaped, Ray would end the actor.
            raise ray.exceptions.TaskCancelledError() from None
        return None, serialize_results(result, num_returns)

    @contextmanager
    def _interruptible(self, number: int) -> Iterator[None]:
        signal.signal(signal.SIGINT, self._on_signal)  # An earlier call may have set its own.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # Ray blocks it in actors.
        try:
            self._running = number
            self._on_signal()  # The order may have overtaken the call.
            yield
        finally:
            self._running = None

    def _on_signal(self, *_: object) -> None:
        if self._running is not None and self._running == self._interrupted:
            self._running = None
            raise KeyboardInterrupt

    def _take_orders(self, broker: str, worker_id: str) -> None:
        with suppress(Exception):  # The broker has died, and Ray is about to end this worker.
            while (order := call_broker(broker, "next_order", worker_id)) != END:
                self._interrupted = order
                if self._running == order:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            try:
                relay_farewell()
            finally:
                call_broker(broker, "kill_loaded", worker_id)


loaded_actor = ray.remote(max_restarts=0)(_raylab_Loaded)
