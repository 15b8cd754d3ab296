"""Run a call once, with whichever of several resource requests Ray grants first.

Ray can't express "this or that", so one task is submitted for each request. The first task to start
claims the call from the broker and becomes the winner. The others are cancelled, or return at once
when their claim is refused.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import ray

from ...ray_internals.core_calls import cancel_soon
from .serialization import Call, fill_arguments, serialize_results

Options = dict[str, Any]
Reporter = Callable[[str, Any], None]
"""Reports the role and the subject of one fact about one call. See the broker's `news`."""

_brokers: dict[str, Any] = {}
"""A worker's handles of brokers, by name.

A handle that was passed as an argument would open a new connection for each task.
"""


def call_broker(broker: str, method: str, *args: Any) -> Any:
    """Calls a method of the broker from a worker, and waits for the result.

    Unlike `ray.get`, this doesn't lend the task's CPUs to other tasks while it waits.
    """
    if broker not in _brokers:
        _brokers[broker] = ray.get_actor(broker)
    return getattr(_brokers[broker], method).remote(*args).future().result()


def _raylab_run_if_first(
    broker: str,
    race_id: str,
    request: int,
    layout: Any,
    function: Any,
    arguments: Any,
    *values: Any,
) -> Any:
    if not call_broker(broker, "claim", race_id, request):
        return None
    keys, num_returns = layout
    args, kwargs = fill_arguments(arguments, keys, values)
    return serialize_results(function(*args, **kwargs), num_returns)


_remote_functions: dict[int | None, Any] = {}


def _remote_function(max_calls: int | None) -> Any:
    """Ray accepts `max_calls` only when a function is defined, so each value needs its own."""
    if max_calls not in _remote_functions:
        _remote_functions[max_calls] = ray.remote(max_calls=max_calls)(_raylab_run_if_first)
    return _remote_functions[max_calls]


class Race:
    """One attempt at a call. Its requests are numbered in the order of their submission."""

    def __init__(self, broker: str, race_id: str, call: Call, report: Reporter) -> None:
        self.id = race_id
        self.winner: int | None = None
        self.result: asyncio.Future[Any] = asyncio.Future()
        # Otherwise asyncio logs that the error of a cancelled call was never retrieved.
        self.result.add_done_callback(lambda ended: ended.exception())
        self.report = report
        self._broker = broker
        self._call = call
        self._refs: list[Any] = []
        self._dropped: set[int] = set()
        """The requests that can no longer win, because they ended, were cancelled or lost."""
        self._preparations: dict[int, Callable[[], Any]] = {}

    def submit(self, options: Options, prepare: Callable[[], Any] | None = None) -> int:
        """Submits a request and returns its number.

        If `prepare` is given, it is awaited after the request's task has started and before its
        claim is answered.
        """
        call, request, options = self._call, len(self._refs), dict(options)
        # As in Ray, a worker that was given a GPU exits after its task, to free the GPU's memory.
        max_calls = options.pop("max_calls", 1 if options.get("num_gpus") else 0)
        ref = (
            _remote_function(max_calls)
            .options(**options, max_retries=0)
            .remote(
                self._broker,
                self.id,
                request,
                (call.keys, call.num_returns),
                call.target,
                call.arguments,
                *call.dependencies,
            )
        )
        self._refs.append(ref)
        if prepare:
            self._preparations[request] = prepare
        self.report("support", ref.task_id().hex())
        asyncio.ensure_future(ref).add_done_callback(lambda ended: self._on_end(request, ended))
        return request

    def cancel_request(self, request: int) -> None:
        """Cancels a request that has not won. One whose claim was refused ends by itself."""
        if request not in self._dropped:
            self._dropped.add(request)
            cancel_soon(self._refs[request], recursive=False)

    async def claim(self, request: int) -> bool:
        if request in self._preparations and request not in self._dropped:
            await self._preparations[request]()
        if self.winner is not None or request in self._dropped:
            self._dropped.add(request)
            return False
        self.winner = request
        self.report("body", self._refs[request].task_id().hex())
        # The losers are cancelled after the answer is sent, so that the winner doesn't wait.
        asyncio.get_running_loop().call_later(0.001, self.cancel_losers)
        return True

    def cancel_losers(self) -> None:
        for request in range(len(self._refs)):
            if request != self.winner:
                self.cancel_request(request)

    async def cancel(self, is_forced: Callable[[], bool]) -> None:
        """Cancels every request and waits for the winner to end.

        In Ray, too, the ref of a cancelled task is not ready until the task has ended.
        """
        self.cancel_losers()
        if self.winner is not None and not self.result.done():
            cancel_soon(self._refs[self.winner])
            while not self.result.done():
                if is_forced():
                    cancel_soon(self._refs[self.winner], force=True)
                await asyncio.wait([self.result], timeout=0.1)

    def _on_end(self, request: int, ended: "asyncio.Future[Any]") -> None:
        error = ended.exception()
        was_dropped = request in self._dropped
        self._dropped.add(request)
        if self.result.done():
            return
        # A request that fails before any claim has a failed argument or a broken environment, so
        # its failure is that of the whole call.
        failed_to_start = error is not None and not was_dropped and self.winner is None
        if request == self.winner or failed_to_start:
            if error:
                self.result.set_exception(error)
            else:
                self.result.set_result(ended.result())


async def wait_until_ready(refs: Sequence[Any]) -> None:
    """Wait for objects without fetching them."""
    delay, pending = 0.002, list(set(refs))
    while pending:
        _, pending = ray.wait(pending, num_returns=len(pending), timeout=0, fetch_local=False)
        if pending:
            await asyncio.sleep(delay)
            delay = min(2 * delay, 0.1)
