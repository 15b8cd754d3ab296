"""The state that scheduling keeps for one Ray job: its broker, its functions and the nodes."""

import inspect
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import ray
from cachetools import LRUCache
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..masking.short_form import describe_arguments
from ..ray_internals import brokered, client
from ..ray_internals.cluster_state import addable_nodes, read_nodes
from ..ray_internals.features import BROKER
from ..records.errors import refuse_if
from ..records.spec import Spec
from ..records.work import Node
from .shipped.broker import Broker
from .shipped.serialization import Call

_NODES_MAX_AGE = 2
"""How many seconds a reading of the nodes is reused for further submissions."""
_BROKER_MAX_AGE = 1
"""Over `ray://`, how many seconds a broker that was alive is assumed to be so still."""
_KEPT_VERSIONS = 16
_SIMPLE_TYPES = (type(None), bool, int, float, str)
_lock = threading.Lock()
_current: "Connection | None" = None
awaited_refs: ContextVar[Sequence[Any]] = ContextVar("raylab_awaited_refs", default=())
"""Until these are ready, it is unknown whether the call being submitted has a saved result."""


class Connection:
    def __init__(self, job: object) -> None:
        self.job = job
        self.actor_gpu_shares: dict[str, tuple[str, float]] = {}
        """The GPU memory label and the share of each actor that was placed by `gpu_memory`."""
        self._broker: Any = None
        self._checked_at = 0.0
        self._targets: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._versions: LRUCache[str, Any] = LRUCache(_KEPT_VERSIONS)
        self._nodes: tuple[float, list[Node], list[Node]] | None = None

    @property
    def broker(self) -> Any:
        with _lock:
            if self._broker is not None and self._has_broker_died():
                brokered.clean_up_after(self._broker)
                self._broker = None
            if self._broker is None:
                # The broker runs on the driver's node, so that it survives the loss of any other
                # node. Unless the affinity is hard, Ray places an actor that needs no resources at
                # random.
                here = ray.get_runtime_context().get_node_id()
                affinity = NodeAffinitySchedulingStrategy(here, soft=False)
                name = f"raylab-broker-{uuid.uuid4().hex}"
                self._broker = Broker.options(name=name, scheduling_strategy=affinity).remote(name)
                brokered.forward_cancels(self._broker)
            return self._broker

    def _has_broker_died(self) -> bool:
        if client.connection():  # Asking then takes a round trip.
            if time.monotonic() - self._checked_at < _BROKER_MAX_AGE:
                return False
            self._checked_at = time.monotonic()
        return brokered.has_died(self._broker)

    def nodes(self, *, refresh: bool = False) -> tuple[list[Node], list[Node]]:
        """Returns the live nodes, and the kinds of node that an autoscaler may add."""
        if refresh or not self._nodes or time.monotonic() - self._nodes[0] > _NODES_MAX_AGE:
            self._nodes = time.monotonic(), read_nodes(), addable_nodes()
        return self._nodes[1:]

    def call(
        self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], num_returns: int = 1
    ) -> Call:
        """Packs a call for the broker. `target` is a function, a class, or a method's name."""
        if not isinstance(target, str):
            if target not in self._targets:
                self._targets[target] = ray.put(target)
            target = self._targets[target]
        given: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        refs = {key: value for key, value in given.items() if isinstance(value, ray.ObjectRef)}
        # A worker that unpickles a failed task's ref and never reads it reports an unhandled error.
        args = [None if position in refs else value for position, value in enumerate(args)]
        kwargs = {name: None if name in refs else value for name, value in kwargs.items()}
        # The broker can unpickle simple values, so they need not go through the object store.
        is_simple = all(type(value) in _SIMPLE_TYPES for value in [*args, *kwargs.values()])
        arguments = (args, kwargs) if is_simple else ray.put((args, kwargs))
        is_held = bool(awaited_refs.get())
        return Call(target, arguments, list(refs), list(refs.values()), num_returns, is_held)

    def forget(self, target: Any) -> None:
        """Have a function pickled again at its next call, with the globals that it has then."""
        self._targets.pop(target, None)

    def put_version(self, function: Any, digest: str) -> Any:
        """Returns a ref to a function as it is now. It is pickled once for each digest."""
        with _lock:
            ref = self._versions.get(digest)
        if ref is None:
            ref = ray.put(function)
            with _lock:
                self._versions[digest] = ref
        return ref

    def announce(self, spec: Spec, result: Any, call: Call, arguments: str) -> None:
        """Reports a call on the broker to the kernel's tracker as a task of the user's."""
        dependencies = [*{*call.dependencies, *awaited_refs.get()}]
        brokered.announce(spec, result, dependencies, arguments, self.broker)


@contextmanager
def holding(refs: Sequence[Any]) -> Iterator[None]:
    """If there are refs, the broker holds the call that this block submits until its `answer`."""
    token = awaited_refs.set(refs)
    try:
        yield
    finally:
        awaited_refs.reset(token)


def arguments_of(
    target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], *, is_method: bool = False
) -> str:
    """Describes a call's arguments. If `target` has no signature, they get no names."""
    parameters = []
    with suppress(ValueError, TypeError):
        parameters = list(inspect.signature(target).parameters.values())
    return describe_arguments(parameters[1:] if is_method else parameters, args, kwargs)


def connection() -> Connection:
    global _current
    refuse_if(BROKER.problem)
    job = brokered.current_job()
    with _lock:
        if _current is None or _current.job != job:
            _current = Connection(job)
        return _current
