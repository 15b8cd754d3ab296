"""`raylab.remote`: `ray.remote` with `whole_node`, `any_of`, `gpu_memory` and `setup`."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

import ray

from ..ray_internals.brokered import actor_state
from ..ray_internals.submission_variables import for_broker
from ..ray_internals.submissions import spec_of
from ..ray_internals.worker.slots import actor_id_of
from ..records.spec import NODE_ID_LABEL, Kind, Spec
from ..records.units import to_bytes
from ..records.work import GPU_MEMORY_LABEL, Demand
from ..waiting.feasibility import EPSILON, could_run
from .cards import shares
from .connection import arguments_of, awaited_refs, connection
from .loaded import label_of, recipe_for, worker_options
from .options import (
    RAYLAB_OPTIONS,
    Nodes,
    Options,
    check_options,
    decide_with_nodes,
    feasible_requests,
    is_set,
    take_retries,
    unsupported,
    with_gpu_share,
    with_resources,
)
from .saved.cached import call_cached, check_cache


class Remote:
    """A function or class to call with `.remote()`, optionally after `.options()`."""

    def __init__(self, target: Any, options: Options, ray_remote: Any = None) -> None:
        check_options(options, inspect.isclass(target))
        check_cache(target, options)
        functools.update_wrapper(self, target, updated=())
        self._target = target
        self._options = options
        self._ray_options = {
            name: value for name, value in options.items() if name not in RAYLAB_OPTIONS
        }
        # Ray checks its own options here. It ends a worker after each GPU task only if the function
        # is defined with a GPU. The share of a GPU that `gpu_memory` amounts to is not known until
        # submission, so the function is defined with a whole one.
        gpu = {"num_gpus": 1} if is_set(options, "gpu_memory") else {}
        defining = {**self._ray_options, **gpu}
        if ray_remote is None:
            ray_remote = ray.remote(**defining)(target) if defining else ray.remote(target)
        self._ray_remote: Any = ray_remote
        self._cached_requests: tuple[Nodes, list[Options], Any] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"Call {self._target.__name__}.remote(), not {self._target.__name__}().")

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, (self._target, self._options)

    def options(self, **options: Any) -> "Remote":
        # This call only lets Ray check its own options.
        self._ray_remote.options(
            **{name: value for name, value in options.items() if name not in RAYLAB_OPTIONS}
        )
        return Remote(self._target, {**self._options, **options}, self._ray_remote)

    def _raylab_definition(self) -> list[Any]:
        """What counts in the key of a cached function that uses this one."""
        return [self._target, *map(self._options.get, ("setup", "num_returns", "runtime_env"))]

    def remote(self, *args: Any, **kwargs: Any) -> Any:
        if is_set(self._options, "cache"):
            submit = functools.partial(self._submit, args, kwargs)
            return call_cached(self._target, self._options, args, kwargs, submit, self._ray_remote)
        return self._submit(args, kwargs)

    def _submit(self, args: Any, kwargs: Any) -> Any:
        if inspect.isclass(self._target):
            return self._create_actor(args, kwargs)
        if is_set(self._options, "whole_node"):
            return self._submit_to_broker(
                "whole_node", decide_with_nodes(self._whole_node_requests), args, kwargs
            )
        requests, ray_remote = decide_with_nodes(self._requests)
        if is_set(self._options, "setup"):
            return self._submit_to_loaded_worker(requests, args, kwargs)
        if len(requests) == 1 and not awaited_refs.get():
            return ray_remote.remote(*args, **kwargs)
        return self._submit_to_broker("any_of", requests, args, kwargs)

    def _with_options(self, options: Options) -> Any:
        defining = ("max_calls", "concurrency_groups")
        changes = {name: value for name, value in options.items() if name not in defining}
        return self._ray_remote.options(**{"num_gpus": None, **changes})

    def _requests(self, nodes: Nodes, addable: Nodes) -> tuple[list[Options], Any]:
        """Returns Ray's options for each alternative, and Ray's function set to the first one."""
        if not self._cached_requests or self._cached_requests[0] is not nodes:
            requests = [self._ray_options]
            if is_set(self._options, "any_of"):
                requests = [
                    with_resources(self._ray_options, extra) for extra in self._options["any_of"]
                ]
            elif is_set(self._options, "gpu_memory"):
                cards = shares(to_bytes(self._options["gpu_memory"]), [*nodes, *addable])
                requests = [
                    with_gpu_share(self._ray_options, [label], share)
                    for label, share in cards.items()
                ]
            requests = feasible_requests(requests, nodes, addable)
            checked = [self._with_options(options) for options in requests]
            self._cached_requests = nodes, requests, checked[0]
        return self._cached_requests[1:]

    def _whole_node_requests(self, nodes: Nodes, addable: Nodes) -> list[Options]:
        """Returns one request for each size of node that could run the task.

        If such a node has yet to be added, the one request is the task's own.
        """
        feasible_requests([self._ray_options], nodes, addable)
        demand = Demand.of(spec_of("", "", self._ray_options))
        sizes: dict[int, list[str]] = {}
        for node in nodes:
            if could_run(demand, node):
                sizes.setdefault(int(node.total["CPU"]), []).append(node.id)
        if not sizes:
            return [self._ray_options]
        return [
            {
                **self._ray_options,
                "num_cpus": size,
                "label_selector": {NODE_ID_LABEL: f"in({','.join(ids)})"},
            }
            for size, ids in sizes.items()
        ]

    def _submit_to_broker(
        self, kind: Kind, requests: Sequence[Options], args: Any, kwargs: Any
    ) -> Any:
        target = self._target
        count = self._num_returns(
            "A generator can't use whole_node, any_of, or gpu_memory on unequal cards.",
            "Return a list, or pick one kind of card with accelerator_type.",
        )
        inspect.signature(target).bind(*args, **kwargs)
        name = self._options.get("name") or target.__name__
        requests = [
            for_broker(target, {**options, "name": name, "num_returns": 1}) for options in requests
        ]
        for options in requests:
            retries = take_retries(options, _default_retries())
        job = connection()
        call = job.call(target, args, kwargs, count)
        method = getattr(job.broker, kind).options(num_returns=max(1, count))
        result = method.remote(tuple(call), requests, tuple(retries))
        alternatives = tuple(spec_of(name, target.__name__, options) for options in requests)
        spec = Spec(name, target.__name__, kind=kind, alternatives=alternatives)
        job.announce(spec, result, call, arguments_of(target, args, kwargs))
        return result if count else None

    def _submit_to_loaded_worker(self, requests: Sequence[Options], args: Any, kwargs: Any) -> Any:
        target, setup = self._target, self._options["setup"]
        count = self._num_returns("A generator can't use setup.", "Return a list.")
        try:
            inspect.signature(target).bind(None, *args, **kwargs)
        except TypeError as error:
            error.add_note(f"The first argument of {target.__name__} is what setup returns.")
            raise
        name = self._options.get("name") or target.__name__
        requests = [for_broker(target, for_broker(setup, worker_options(one))) for one in requests]
        retries = take_retries(dict(self._options), _default_retries())
        job = connection()
        recipe, call = (
            recipe_for(job, self._options, requests),
            job.call(target, args, kwargs, count),
        )
        method = (
            job.broker.setup if count == 1 else job.broker.setup.options(num_returns=count or 1)
        )
        result = method.remote(tuple(call), tuple(recipe), tuple(retries), name)
        specs = tuple(spec_of(name, target.__name__, options) for options in requests)
        spec = Spec(name, target.__name__, kind="any_of", alternatives=specs)
        spec = (spec if specs[1:] else specs[0])._replace(setup=label_of(setup))
        job.announce(spec, result, call, arguments_of(target, args, kwargs, is_method=True))
        return result if count else None

    def _num_returns(self, refusal: str, hint: str) -> int:
        """The broker can't pass a generator's items on."""
        count = self._options.get("num_returns")
        if inspect.isgeneratorfunction(self._target) or not isinstance(count, int | None):
            raise unsupported(refusal, hint)
        return 1 if count is None else count

    def _create_actor(self, args: Any, kwargs: Any) -> Any:
        requests = decide_with_nodes(self._requests)[0]
        if not is_set(self._options, "gpu_memory"):
            return self._with_options(requests[0]).remote(*args, **kwargs)
        cards = {}
        for request in requests:
            selector = request["label_selector"][GPU_MEMORY_LABEL]
            cards[selector.removeprefix("in(").removesuffix(")")] = request
        label = _card_with_room({label: options["num_gpus"] for label, options in cards.items()})
        # If no kind of GPU has room, the actor waits for any kind, with the share that it needs on
        # the smallest.
        options = (
            cards[label]
            if label
            else with_gpu_share(self._ray_options, [*cards], requests[0]["num_gpus"])
        )
        handle = self._with_options(options).remote(*args, **kwargs)
        if label:
            connection().actor_gpu_shares[actor_id_of(handle)] = label, options["num_gpus"]
        return handle


def _default_retries() -> int:
    return int(os.environ.get("RAY_TASK_MAX_RETRIES", 3))


def _card_with_room(needs: dict[str, float]) -> str | None:
    """Returns the label of the smallest kind of GPU that is sure to have room for its share.

    If none is sure to, it returns one that may have room, or else None.
    """
    if len(needs) == 1:
        return None
    job = connection()
    job.actor_gpu_shares = {
        actor_id: held
        for actor_id, held in job.actor_gpu_shares.items()
        if actor_state(actor_id) != "DEAD"
    }
    nodes = job.nodes(refresh=True)[0]
    fallback = None
    for label, share in needs.items():
        kind = [node for node in nodes if node.labels.get(GPU_MEMORY_LABEL) in label.split(",")]
        cards = sum(node.total.get("GPU", 0) for node in kind)
        # Ray's figure for what is free misses the actors that were created a moment ago.
        ours = sum(held for theirs, held in job.actor_gpu_shares.values() if theirs == label)
        free = min(cards - ours, sum(node.free.get("GPU", 0) for node in kind))
        # At least one GPU has as much free as the average.
        if cards and free / cards >= share - EPSILON:
            return label
        if free >= share - EPSILON:
            fallback = fallback or label
    return fallback


def remote(target: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Like `ray.remote`, with more options. A request that can never fit raises.

    Args:
        whole_node: Reserve every CPU of whichever node the task lands on.
        any_of: Alternative resources, such as `[{"gpu12": 1}, {"gpu16": 0.5}]`. The task runs
            once, with whichever is free first added to its other needs.
        gpu_memory: A size such as `"8GB"`. Reserves that share of whichever GPU has room.
        setup: A function that each worker runs once, such as one that loads a model. Its result is
            the first argument of every call there.
        cache: Save each result, and reuse it while the code and the inputs are the same. With
            `"arguments"`, reuse it whatever version of the function made it.
    """
    if target is None:
        return lambda target: Remote(target, options)
    return Remote(target, options)
