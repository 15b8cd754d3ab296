"""Check RayLab's scheduling options, and turn them into Ray's."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..ray_internals.submissions import spec_of
from ..records.errors import RayLabError
from ..records.units import to_bytes
from ..records.work import GPU_MEMORY_LABEL, Demand, Node
from ..waiting import wording
from ..waiting.feasibility import could_run, why_impossible
from .connection import connection
from .shipped.broker import Retries

Options = dict[str, Any]
Nodes = Sequence[Node]

RAYLAB_OPTIONS = ("whole_node", "any_of", "gpu_memory", "setup", "cache")
_RESOURCE_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
_CONFLICTS = {
    "whole_node": ("any_of", "gpu_memory", "num_cpus", "scheduling_strategy", "fallback_strategy"),
    "setup": ("whole_node", "placement_group"),
    "any_of": ("gpu_memory",),
    "gpu_memory": ("num_gpus", "fallback_strategy"),
}


def unsupported(message: str, hint: str) -> RayLabError:
    return RayLabError("unsupported", message, hint)


def is_set(options: Mapping[str, Any], name: str) -> bool:
    return options.get(name) is not None and options[name] is not False


def check_options(options: Mapping[str, Any], is_class: bool) -> None:
    for name, others in _CONFLICTS.items():
        for other in others:
            if is_set(options, name) and is_set(options, other):
                raise unsupported(f"{name} can't be combined with {other}.", "Leave one out.")
    if is_class and (is_set(options, "whole_node") or is_set(options, "any_of")):
        raise unsupported(
            "whole_node and any_of work on functions: an actor's needs are fixed at its creation.",
            "For an actor, use gpu_memory or num_cpus; raylab.nodes() gives the nodes' sizes.",
        )
    if is_set(options, "setup"):
        _check_setup(options["setup"], is_class)
    if is_set(options, "gpu_memory"):
        try:
            to_bytes(options["gpu_memory"])
        except ValueError as error:
            raise RayLabError("bad_request", f"gpu_memory: {error}.") from None
        if getattr(options.get("scheduling_strategy"), "placement_group", None):
            hint = "Its bundles fix the cards already, so use num_gpus."
            raise unsupported("gpu_memory can't be used in a placement group.", hint)
    if is_set(options, "any_of") and not _is_alternatives(options["any_of"]):
        raise RayLabError(
            "bad_request",
            f"any_of is a list of resources with amounts above 0, not {options['any_of']!r}.",
            'For example: any_of=[{"gpu12": 1}, {"gpu16": 0.5}]',
        )


def _check_setup(setup: Any, is_class: bool) -> None:
    if is_class:
        raise unsupported("setup works on functions.", "An actor can load in its __init__.")
    hint = "For example: setup=load, or setup=functools.partial(load, name)"
    is_deferred = inspect.iscoroutinefunction(setup) or inspect.isgeneratorfunction(setup)
    if not callable(setup) or is_deferred or hasattr(setup, "remote"):
        kind = "an async function or a generator" if is_deferred else f"a {type(setup).__name__}"
        raise RayLabError("bad_request", f"setup is a plain function, not {kind}.", hint)
    try:
        inspect.signature(setup).bind()
    except (TypeError, ValueError) as error:
        # A `ValueError` with no such cause means that it is built in, and has no signature.
        if isinstance(cause := error.__cause__ or error, TypeError):
            message = f"setup is called with no arguments: {cause}."
            raise RayLabError("bad_request", message, hint) from None


def _is_alternatives(value: object) -> bool:
    return (
        isinstance(value, list | tuple)
        and bool(value)
        and all(isinstance(choice, Mapping) and choice for choice in value)
        and all(
            isinstance(name, str) and isinstance(amount, int | float) and 0 < amount < 2**60
            for choice in value
            for name, amount in choice.items()
        )
    )


def with_resources(options: Options, extra: Mapping[str, float]) -> Options:
    added = {**options, "resources": dict(options.get("resources") or {})}
    for name, amount in extra.items():
        if name in _RESOURCE_OPTIONS:
            added[_RESOURCE_OPTIONS[name]] = (added.get(_RESOURCE_OPTIONS[name]) or 0) + amount
        else:
            added["resources"][name] = added["resources"].get(name, 0) + amount
    return added


def with_gpu_share(options: Options, labels: Sequence[str], share: float) -> Options:
    selector = {
        **(options.get("label_selector") or {}),
        GPU_MEMORY_LABEL: f"in({','.join(labels)})",
    }
    return {**options, "num_gpus": share, "label_selector": selector}


def feasible_requests(requests: Sequence[Options], nodes: Nodes, addable: Nodes) -> list[Options]:
    """Returns the requests that could ever run. If none could, raises an error that says why."""
    demands = [Demand.of(spec_of("", "", options)) for options in requests]
    kept = [
        options
        for options, demand in zip(requests, demands, strict=True)
        if demand.placement_group or any(could_run(demand, node) for node in (*nodes, *addable))
    ]
    if not kept:
        # Alternatives that are impossible for the same reason share one line.
        verdicts = dict.fromkeys(why_impossible(demand, nodes) for demand in demands)
        lines = [wording.impossible(verdict) for verdict in verdicts if verdict]
        raise RayLabError("infeasible", "\n".join(lines))
    return kept


def decide_with_nodes(decide: Callable[[Nodes, Nodes], Any]) -> Any:
    """Calls `decide` with the live and the addable nodes.

    A recent reading of the nodes is tried first. If `decide` raises it is called again with a new
    reading, so that a request is never refused because of outdated information.
    """
    with suppress(RayLabError):
        return decide(*connection().nodes())
    return decide(*connection().nodes(refresh=True))


def take_retries(options: Options, default: int) -> Retries:
    count = options.pop("max_retries", None)
    return Retries(default if count is None else count, options.pop("retry_exceptions", False))
