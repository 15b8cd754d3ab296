"""Run a call once, under whichever of several requests Ray grants first.

Ray can't express "this or that", so one task is submitted for each request. The first to start
claims the call, and the others are cancelled or return at once.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import ray

from .serialization import Call, fill, seal

Options = dict[str, Any]


_brokers: dict[str, Any] = {}
"""In a worker, by name. A handle as an argument would connect anew for each task."""


def ask(broker: str, method: str, *args: Any) -> Any:
    """Unlike `ray.get`, this doesn't lend the task's CPUs to others while it waits."""
    if broker not in _brokers:
        _brokers[broker] = ray.get_actor(broker)
    return getattr(_brokers[broker], method).remote(*args).future().result()


def _raylab_contend(
    broker: str, race_id: str, entry: int, shape: Any, function: Any, arguments: Any, *values: Any
) -> Any:
    if not ask(broker, "claim", race_id, entry):
        return None
    keys, num_returns = shape
    args, kwargs = fill(arguments, keys, values)
    result = function(*args, **kwargs)
    results = [result] if num_returns == 1 else list(result) if num_returns else [None]
    if len(results) != max(1, num_returns):
        raise ValueError(f"Task returned {len(results)} objects, but num_returns={num_returns}.")
    return [seal(value) for value in results]


_contenders: dict[int | None, Any] = {}


def _contender(max_calls: int | None) -> Any:
    """Ray takes `max_calls` only when a function is defined."""
    if max_calls not in _contenders:
        _contenders[max_calls] = ray.remote(max_calls=max_calls)(_raylab_contend)
    return _contenders[max_calls]


class Race:
    """One attempt at a call."""

    def __init__(self, broker: str, race_id: str, call: Call, tell: Callable[..., None]) -> None:
        self.id = race_id
        self.winner: int | None = None
        self.result: asyncio.Future[Any] = asyncio.Future()
        self.tell = tell
        self._broker = broker
        self._call = call
        self._refs: list[Any] = []
        self._out: set[int] = set()
        self._gates: dict[int, Callable[[], Any]] = {}

    def enter(self, options: Options, gate: Callable[[], Any] | None = None) -> int:
        """Submit a request. If it has a `gate`, that is awaited between its start and its claim."""
        call, entry, options = self._call, len(self._refs), dict(options)
        # As in Ray, a worker that was given a GPU ends with its task, which frees the GPU's memory.
        max_calls = options.pop("max_calls", 1 if options.get("num_gpus") else 0)
        ref = (
            _contender(max_calls)
            .options(**options, max_retries=0)
            .remote(
                self._broker,
                self.id,
                entry,
                (call.keys, call.num_returns),
                call.target,
                call.arguments,
                *call.dependencies,
            )
        )
        self._refs.append(ref)
        if gate:
            self._gates[entry] = gate
        self.tell("support", ref.task_id().hex())
        asyncio.ensure_future(ref).add_done_callback(lambda ended: self._on_end(entry, ended))
        return entry

    def withdraw(self, entry: int) -> None:
        """Ray may crash the owner of a task that is cancelled just as it ends.

        So only a request that has had no answer to its claim is cancelled. It can't be ending.
        """
        if entry not in self._out:
            self._out.add(entry)
            ray.cancel(self._refs[entry], recursive=False)

    async def claim(self, entry: int) -> bool:
        if entry in self._gates and entry not in self._out:
            await self._gates[entry]()
        if self.winner is not None or entry in self._out:
            self._out.add(entry)
            return False
        self.winner = entry
        self.tell("body", self._refs[entry].task_id().hex())
        # After the answer has gone, so that the winner doesn't wait for this.
        asyncio.get_running_loop().call_later(0.001, self.withdraw_losers)
        return True

    def withdraw_losers(self) -> None:
        for entry in range(len(self._refs)):
            if entry != self.winner:
                self.withdraw(entry)

    async def abandon(self, is_forced: Callable[[], bool]) -> None:
        """Cancel, and wait for the winner to end, as a cancelled task's ref does in Ray."""
        self.withdraw_losers()
        if self.winner is not None and not self.result.done():
            ray.cancel(self._refs[self.winner])
            while not self.result.done():
                if is_forced():
                    ray.cancel(self._refs[self.winner], force=True)
                await asyncio.wait([self.result], timeout=0.1)
            self.result.exception()

    def _on_end(self, entry: int, ended: "asyncio.Future[Any]") -> None:
        error = ended.exception()
        was_in = entry not in self._out
        self._out.add(entry)
        # Before a claim, a failure is the call's: a failed argument, or a broken environment.
        if not self.result.done() and (
            entry == self.winner or (error and was_in and self.winner is None)
        ):
            if error:
                self.result.set_exception(error)
            else:
                self.result.set_result(ended.result())


async def until_ready(refs: Sequence[Any]) -> None:
    """Wait for objects without fetching them."""
    delay, refs = 0.002, list(set(refs))
    while refs and (refs := ray.wait(refs, num_returns=len(refs), timeout=0, fetch_local=False)[1]):
        await asyncio.sleep(delay)
        delay = min(2 * delay, 0.1)
