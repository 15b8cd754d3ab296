"""Cancel calls on the broker, whenever the request arrives.

Ray drops a cancel that reaches an async actor just as the call starts, and refuses `force=True` for
any call on an actor. So the driver also sends each cancel to the broker as a message.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

import ray

_MAX_REMEMBERED = 100_000


class Cancels:
    def __init__(self) -> None:
        self._calls: dict[str, asyncio.Task[Any]] = {}
        self._cancelled: OrderedDict[str, bool] = OrderedDict()
        """The latest calls that were cancelled, and whether by force. Some may not have started."""

    async def run(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Runs the work of the current call.

        The work is cancelled only once, because a second cancel would interrupt its clean-up.
        """
        task_id = ray.get_runtime_context().get_task_id()
        call = self._calls[task_id] = asyncio.create_task(work)
        call.add_done_callback(lambda _: self._calls.pop(task_id))
        if task_id in self._cancelled:
            call.cancel()
        try:
            return await asyncio.shield(call)
        except asyncio.CancelledError:
            self.cancel(task_id, force=False)
            raise

    def cancel(self, task_id: str, *, force: bool) -> None:
        if task_id in self._calls and task_id not in self._cancelled:
            self._calls[task_id].cancel()
        self._cancelled[task_id] = force or self.is_forced(task_id)
        if len(self._cancelled) > _MAX_REMEMBERED:
            self._cancelled.popitem(last=False)

    def is_forced(self, task_id: str) -> bool:
        return self._cancelled.get(task_id, False)


def as_no_child(submit: Callable[..., Any], *args: Any) -> Any:
    """Submit a task that Ray won't cancel along with whichever call is current in the broker."""
    return Context().run(submit, *args)
