"""The actor that is one rank of a group.

Calls run in its main thread. Ray can't interrupt a call on an actor, so a second thread takes
orders from the broker.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray

from ....ray_internals.worker.reporting import process_state
from ..race import call_broker
from ..ranks import invoke, join_gang
from ..serialization import Call, serialize
from .collectives import Collectives
from .readings import Plan
from .stopper import Stopper

_ATTRIBUTE = "_raylab_rank"
_ABANDONED = "This rank waited in a collective that another rank never entered."


class _raylab_Rank:
    def create(self, address: tuple[str, str, int], call: Call, name: str) -> Any:
        join_gang(*address)
        self._address, self._number, self._collectives = address, 0, Collectives()
        self.stopper = Stopper(self._collectives)
        process_state()[_ATTRIBUTE] = self
        self._instance = invoke(lambda: ray.get(call.target), call, name)
        threading.Thread(target=self._take_orders, name="raylab-orders", daemon=True).start()
        return serialize(None)

    def call(self, number: int, call_fields: Any, name: str) -> Any:
        """Returns None if it was stopped."""
        call, stopper = Call(*call_fields), Stopper(self._collectives)
        self.stopper, self._number = stopper, number

        def method(*args: Any, **kwargs: Any) -> Any:
            try:
                return stopper.run(lambda: getattr(self._instance, call.target)(*args, **kwargs))
            except BaseException as error:
                # A library may turn the interrupt into another error, or into `SystemExit`.
                if stopper.verdict == "abandoned":
                    raise RuntimeError(_ABANDONED).with_traceback(error.__traceback__) from None
                if not stopper.verdict:
                    raise

        try:
            result = invoke(lambda: method, call, name)
        finally:
            stopper.has_ended = True
        return None if stopper.verdict else serialize(result)

    def post(self, letter: bytes, is_last: bool) -> None:
        """Leave a letter with the broker, for the driver to read."""
        broker, gang_id, position = self._address
        last = tuple(self.stopper.read()._replace(is_running=False)) if is_last else None
        call_broker(broker, "post", gang_id, position, letter, last)

    def _take_orders(self) -> None:
        (broker, gang_id, position), reply = self._address, None
        orders: dict[str, Callable[..., Any]] = {
            "read": self._read,
            "follow": self._follow,
            "sever": self._collectives.sever,
            "renew": self._collectives.renew,
            "complete": lambda *args: self._instance.complete(*args),
        }
        with suppress(Exception):  # The broker has died, and Ray is about to end this worker.
            while order := call_broker(broker, "rank_order", gang_id, position, reply):
                try:
                    reply = True, orders[order[0]](*order[1:])
                except Exception as error:  # noqa: BLE001 - the broker passes it on
                    reply = False, f"{type(error).__name__}: {error}"

    def _read(self, number: int, must_hold: bool) -> Any:
        """Returns None if that call has yet to begin."""
        if number != self._number:
            return None
        if must_hold:
            self.stopper.hold()
        return tuple(self.stopper.read())

    def _follow(self, number: int, plan: Any) -> None:
        if number == self._number:
            self.stopper.follow(plan and Plan(*plan))


def this_rank() -> Any:
    return process_state()[_ATTRIBUTE]


rank_actor = ray.remote(_raylab_Rank)
