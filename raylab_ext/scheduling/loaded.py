"""The driver's side of `setup`: describe the workers that a call needs to the broker."""

import hashlib
import inspect
import json
from collections.abc import Sequence
from typing import Any

import ray

from ..ray_internals.exports import is_actor_handle
from ..ray_internals.features import LOADED_WORKERS
from ..ray_internals.submissions import spec_of
from ..ray_internals.worker.slots import actor_id_of
from ..records.errors import refuse_if
from ..records.work import Demand
from ..waiting.feasibility import EPSILON, could_run
from .connection import Connection
from .fingerprints.walker import Context, Walker
from .options import Nodes, Options
from .shipped.pools import Recipe

IDLE_SECONDS = 600

_WORKER_OPTIONS = (
    "accelerator_type",
    "fallback_strategy",
    "label_selector",
    "memory",
    "num_cpus",
    "num_gpus",
    "resources",
    "runtime_env",
    "scheduling_strategy",
)


def worker_options(options: Options) -> Options:
    """A worker with a GPU takes no CPU unless it is told to, so that no CPU task evicts it."""
    kept = {name: options[name] for name in _WORKER_OPTIONS if options.get(name) is not None}
    return {"num_cpus": 0 if kept.get("num_gpus") else 1, **kept}


def recipe_for(job: Connection, options: Options, requests: Sequence[Options]) -> Recipe:
    """`requests` has the options of a worker for each alternative."""
    refuse_if(LOADED_WORKERS.problem)
    setup, max_calls = options["setup"], options.get("max_calls") or 0
    digest = _digest(setup)
    text = json.dumps([digest, max_calls, requests], sort_keys=True, default=_described)
    room, limits = zip(*(_room(request, job.nodes()[0]) for request in requests), strict=True)
    # Closures and partials of one function may be in use side by side. Its edited versions are not.
    is_plain = inspect.isfunction(setup) and "<" not in setup.__qualname__
    needs = [{**request, "runtime_env": None} for request in requests]
    family = [setup.__module__, setup.__qualname__, needs] if is_plain else None
    return Recipe(
        key=hashlib.sha256(text.encode()).hexdigest(),
        family=json.dumps(family, sort_keys=True, default=_described) if family else None,
        label=label_of(setup),
        setup=job.put_version(setup, digest),
        requests=requests,
        room=room,
        can_grow=all(limits),
        idle_seconds=IDLE_SECONDS,
        max_calls=max_calls,
    )


def label_of(setup: Any) -> str:
    function = getattr(setup, "func", setup)
    return str(getattr(function, "__name__", type(function).__name__))


class _SetupWalker(Walker):
    """Refs and actors count by their ids, since a worker is never shared with another driver."""

    def _compound(self, value: Any, kind: type) -> bytes:
        if is_actor_handle(value):
            return actor_id_of(value).encode()
        return value.binary() if issubclass(kind, ray.ObjectRef) else super()._compound(value, kind)


def _digest(setup: Any) -> str:
    walker = _SetupWalker()
    return walker.finish(walker.digest_of(setup, label_of(setup)), Context()).digest


def _room(request: Options, nodes: Nodes) -> tuple[int, bool]:
    """How many workers to allow, and whether Ray would grant no more than that anyway.

    Workers that need next to nothing get one process for each CPU or GPU of a node.
    """
    demand = Demand.of(spec_of("", "", request))
    room, is_limited = 0, bool(demand.resources)
    for node in nodes:
        if could_run(demand, node):
            most = int(max(1, node.total.get("CPU", 0), node.total.get("GPU", 0)))
            shares = (node.total[name] / need for name, need in demand.resources.items())
            fitting = int(min(shares, default=most + 1) + EPSILON)
            room, is_limited = room + min(fitting, most), is_limited and fitting <= most
    return max(1, room), is_limited


def _described(value: Any) -> Any:
    """Describes a scheduling strategy or its placement group in the same way each time."""
    if hasattr(value, "bundle_specs"):
        return value.id.hex()
    return vars(value) if type(value).__module__.startswith("ray.") else repr(value)
