"""`raylab.remote`: `ray.remote` with `whole_node`, `any_of` and `gpu_memory`."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

import ray

from ..compat.brokered import actor_state
from ..compat.submissions import spec_of
from ..model.cards import shares
from ..model.feasibility import EPSILON, could_run
from ..model.units import to_bytes
from ..model.work import GPU_MEMORY_LABEL, NODE_ID_LABEL, Kind, Spec
from .connection import connection
from .options import (
    OWN,
    Nodes,
    Options,
    against_nodes,
    check,
    is_set,
    on_cards,
    possible,
    take_retries,
    unsupported,
    with_resources,
)


class Remote:
    """A function or class to call with `.remote()`, optionally after `.options()`."""

    def __init__(self, target: Any, options: Options, plain: Any = None) -> None:
        check(options, inspect.isclass(target))
        functools.update_wrapper(self, target, updated=())
        self._target = target
        self._options = options
        self._rays = {name: value for name, value in options.items() if name not in OWN}
        # Ray checks its own options here. It ends a worker after each task that has a GPU only if
        # the function is defined with one, and a share of a card is not known until submission.
        gpu = {"num_gpus": 1} if is_set(options, "gpu_memory") else {}
        defining = {**self._rays, **gpu}
        self._plain = plain or (ray.remote(**defining) if defining else ray.remote)(target)
        self._choice: tuple[Nodes, list[Options], Any] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"Call {self._target.__name__}.remote(), not {self._target.__name__}().")

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, (self._target, self._options)

    def options(self, **options: Any) -> "Remote":
        self._plain.options(**{name: value for name, value in options.items() if name not in OWN})
        return Remote(self._target, {**self._options, **options}, self._plain)

    def remote(self, *args: Any, **kwargs: Any) -> Any:
        if inspect.isclass(self._target):
            return self._create(args, kwargs)
        if is_set(self._options, "whole_node"):
            return self._broker("whole_node", against_nodes(self._whole_nodes), args, kwargs)
        entries, plain = against_nodes(self._entries)
        if len(entries) == 1:
            return plain.remote(*args, **kwargs)
        return self._broker("any_of", entries, args, kwargs)

    def _with(self, options: Options) -> Any:
        defining = ("max_calls", "concurrency_groups")
        changes = {name: value for name, value in options.items() if name not in defining}
        return self._plain.options(**{"num_gpus": None, **changes})

    def _entries(self, nodes: Nodes, addable: Nodes) -> tuple[list[Options], Any]:
        """Ray's options for each alternative, and the plain function with the first of them."""
        if not self._choice or self._choice[0] is not nodes:
            entries = [self._rays]
            if is_set(self._options, "any_of"):
                entries = [with_resources(self._rays, extra) for extra in self._options["any_of"]]
            elif is_set(self._options, "gpu_memory"):
                cards = shares(to_bytes(self._options["gpu_memory"]), [*nodes, *addable])
                entries = [on_cards(self._rays, [label], share) for label, share in cards.items()]
            entries = possible(entries, nodes, addable)
            checked = [self._with(options) for options in entries]
            self._choice = nodes, entries, checked[0]
        return self._choice[1:]

    def _whole_nodes(self, nodes: Nodes, addable: Nodes) -> list[Options]:
        """One entry for each size of node that could run it."""
        possible([self._rays], nodes, ())
        demand = spec_of("", "", self._rays).demand()
        sizes: dict[int, list[str]] = {}
        for node in nodes:
            if could_run(demand, node):
                sizes.setdefault(int(node.total["CPU"]), []).append(node.id)
        return [
            {
                **self._rays,
                "num_cpus": size,
                "label_selector": {NODE_ID_LABEL: f"in({','.join(ids)})"},
            }
            for size, ids in sizes.items()
        ]

    def _broker(self, kind: Kind, entries: Sequence[Options], args: Any, kwargs: Any) -> Any:
        target, count = self._target, self._options.get("num_returns")
        if inspect.isgeneratorfunction(target) or not isinstance(count, int | None):
            raise unsupported(
                "A generator can't use whole_node, any_of, or gpu_memory on unequal cards.",
                "Return a list, or pick one kind of card with accelerator_type.",
            )
        inspect.signature(target).bind(*args, **kwargs)
        count, name = 1 if count is None else count, self._options.get("name") or target.__name__
        entries = [{**options, "name": name, "num_returns": 1} for options in entries]
        default = int(os.environ.get("RAY_TASK_MAX_RETRIES", 3))
        for options in entries:
            retries = take_retries(options, default)
        job = connection()
        call = job.call(target, args, kwargs, count)
        method = getattr(job.broker, kind).options(num_returns=max(1, count))
        result = method.remote(tuple(call), entries, tuple(retries))
        alternatives = tuple(spec_of(name, target.__name__, options) for options in entries)
        job.announce(
            Spec(name, target.__name__, kind=kind, alternatives=alternatives), result, call
        )
        return result if count else None

    def _create(self, args: Any, kwargs: Any) -> Any:
        entries = against_nodes(self._entries)[0]
        if not is_set(self._options, "gpu_memory"):
            return self._with(entries[0]).remote(*args, **kwargs)
        cards = {options["label_selector"][GPU_MEMORY_LABEL][3:-1]: options for options in entries}
        label = _card_with_room({label: options["num_gpus"] for label, options in cards.items()})
        # With no room in sight it waits for any card, at a share that is enough on the smallest.
        options = cards[label] if label else on_cards(self._rays, [*cards], entries[0]["num_gpus"])
        handle = self._with(options).remote(*args, **kwargs)
        if label:
            connection().card_users[handle._actor_id.hex()] = label, options["num_gpus"]
        return handle


def _card_with_room(needs: dict[str, float]) -> str | None:
    """The smallest kind of card that surely has room for its share, else one that may have."""
    if len(needs) == 1:
        return None
    job = connection()
    users = job.card_users = {a: u for a, u in job.card_users.items() if actor_state(a) != "DEAD"}
    nodes = job.nodes(afresh=True)[0]
    perhaps = None
    for label, share in needs.items():
        kind = [node for node in nodes if node.labels.get(GPU_MEMORY_LABEL) == label]
        cards = sum(node.total.get("GPU", 0) for node in kind)
        # Ray's figure doesn't have the actors that were created a moment ago.
        ours = sum(held for theirs, held in users.values() if theirs == label)
        free = min(cards - ours, sum(node.free.get("GPU", 0) for node in kind))
        if cards and free / cards >= share - EPSILON:  # Some card has at least the mean.
            return label
        if free >= share - EPSILON:
            perhaps = perhaps or label
    return perhaps


def remote(target: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Like `ray.remote`, with three more options. A request that can never fit raises.

    Args:
        whole_node: Reserve every CPU of whichever node the task lands on.
        any_of: Alternative resources, such as `[{"gpu12": 1}, {"gpu16": 0.5}]`. The task runs
            once, with whichever is free first added to its other needs.
        gpu_memory: A size such as `"8GB"`. Reserves that share of whichever GPU has room.
    """
    if target is None:
        return lambda target: Remote(target, options)
    return Remote(target, options)
