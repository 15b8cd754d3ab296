"""Tell a listener of each task, actor call, actor and placement group that this process submits.

Drivers and workers both use this. A fork server imports it before Ray, so Ray is imported late.
"""

import re
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from itertools import islice
from typing import Any, NamedTuple, Protocol, get_args

from .. import masking
from ..masking.names import level_of
from ..masking.short_form import Arguments, describe_arguments, keep_arguments, names_of
from ..records.spec import ACCELERATOR_PREFIX, NODE_ID_LABEL, Packages, Spec, WorkloadKind
from .libraries.actors import is_helper
from .patches import Patches, optional, warn_once

FEATURE = "follow tasks"
_PACKAGE = re.compile(r"(\w[\w.-]*)\s*(?:$|[<>=!~\[@;])")
_TASK_ID_SIZE = 24  # An object's id begins with the id of the task that returns it.
_LIBRARIES: dict[str, WorkloadKind] = {kind: kind for kind in get_args(WorkloadKind)}
_SIMPLE = (int, float, str, bool, type(None))
_latest: tuple[object, Spec] = None, Spec("", "")
_latest_names: tuple[object, tuple[str, ...] | None] = None, None


class Submission(NamedTuple):
    spec: Spec
    id: str
    """A task's id, or an actor's."""
    ref: Any = None
    arguments: Arguments = ""
    dependencies: Sequence[str] = ()
    """The tasks whose refs are among its arguments."""
    is_stream: bool = False
    options: Mapping[str, Any] = {}


class Listener(Protocol):
    """These methods are called in the thread that submits, so each must be quick."""

    def execution(self) -> Any:
        """Return what the calling code belongs to: a cell's execution, or in a worker a task."""

    def task(self, execution: Any, submitted: Submission) -> None: ...
    def actor(self, execution: Any, submitted: Submission) -> None: ...
    def placement_group(self, execution: Any, group_id: str) -> None: ...


current: Any = None
"""The tracker while this process is attached to a cluster, and otherwise None."""
job_packages: Packages | None = None
"""What the `runtime_env` of the job that is being watched installs."""


def watch(patches: Patches, listener: Listener) -> None:
    from ray import ObjectRef
    from ray.actor import ActorClass, ActorHandle
    from ray.remote_function import RemoteFunction
    from ray.util.placement_group import PlacementGroup

    def needs(options: Mapping[str, Any]) -> Sequence[str]:
        values = (*(options.get("args") or ()), *(options.get("kwargs") or {}).values())
        return [task_id(value) for value in values if type(value) is ObjectRef] or ()

    def task(spec: Spec, result: Any, target: Any, positional: Any, options: Any) -> None:
        is_machinery = spec.library or is_helper(spec.function)
        text = "" if is_machinery else _arguments(target, positional, options)
        if spec.name != spec.function:  # It may be made of the arguments.
            spec = spec._replace(name=masking.mask(spec.name))
        ref = result[0] if type(result) is list else result
        if is_stream := type(ref) is not ObjectRef:
            ref = ref.completed()
        needed = needs(options) if is_machinery or (text and type(text) is str) else ()
        submitted = Submission(spec, task_id(ref), ref, text, needed, is_stream, options)
        listener.task(listener.execution(), submitted)

    def wrap_submit(describe: Callable[..., Spec], original: Any) -> Any:
        def submit(self: Any, *positional: Any, **options: Any) -> Any:
            # Without a ref there is no way to learn that the task ended.
            if returns_nothing := options.get("num_returns") == 0:
                options["num_returns"] = 1
            result = original(self, *positional, **options)
            try:
                task(describe(self, positional, options), result, self, positional, options)
            except Exception as error:  # noqa: BLE001 - `optional` is too slow for this path
                warn_once(FEATURE, error)
            return None if returns_nothing else result

        return submit

    def actor(handle: Any, actor_class: Any, *positional: Any, **options: Any) -> None:
        if options.get("get_if_exists"):
            return  # Ray calls this method again if it does create an actor.
        name = actor_class.__ray_metadata__.class_name
        text = "" if is_helper(name) else _arguments(actor_class, positional, options)
        module = handle._ray_actor_creation_function_descriptor.module_name
        spec, actor_id = spec_of(name, name, options, library_of(module)), handle._actor_id.hex()
        submitted = Submission(spec, actor_id, None, text, needs(options), options=options)
        listener.actor(listener.execution(), submitted)

    def group(_: None, created: Any, *__: Any, **___: Any) -> None:
        if created.is_empty:  # Ray makes such an object for each task that is in no group.
            return
        # Other functions make such an object for a group that exists already.
        callers = islice(traceback.walk_stack(sys._getframe()), 4)
        if any(frame.f_code.co_name == "placement_group" for frame, _line in callers):
            listener.placement_group(listener.execution(), created.id.hex())

    with optional(FEATURE):
        patches.wrap(RemoteFunction, "_remote", partial(wrap_submit, _task_spec))
        patches.wrap(ActorHandle, "_actor_method_call", partial(wrap_submit, _call_spec))
        patches.after(ActorClass, "_remote", actor, FEATURE)
        patches.after(PlacementGroup, "__init__", group, FEATURE)
    with suppress(ImportError, AttributeError):  # A Ray without it only takes longer.
        patches.wrap(import_module("ray._common.signature"), "validate_args", _checking_once)


def task_id(ref: Any) -> str:
    return ref.binary()[:_TASK_ID_SIZE].hex()  # type: ignore[no-any-return]


@lru_cache(256)
def library_of(module: str) -> WorkloadKind | None:
    return _LIBRARIES.get(module.split(".", 2)[1]) if module.startswith("ray.") else None


def _arguments(target: Any, positional: Sequence[Any], options: Mapping[str, Any]) -> Arguments:
    """The arguments in a call of `_remote` or of `ActorHandle._actor_method_call`."""
    if runtime_env := options.get("runtime_env"):
        masking.learn([("runtime_env", runtime_env)])
    args, kwargs = options.get("args") or (), options.get("kwargs") or {}
    if not (args or kwargs):
        return ""
    # An actor's handle makes up a method for any attribute that is asked of it.
    attributes = vars(target)
    parameters = attributes.get("_function_signature") or ()
    if methods := attributes.get("_ray_method_signatures"):
        parameters = methods.get(positional[0] if positional else options["method_name"], ())
    elif actor_class := attributes.get("__ray_metadata__"):
        parameters = actor_class.method_meta.signatures.get("__init__", ())
    names = _harmless_names(parameters)
    kept = None if names is None else keep_arguments(names, args, kwargs)
    return kept or describe_arguments(parameters, args, kwargs)


def _harmless_names(parameters: Sequence[Any]) -> tuple[str, ...] | None:
    """The parameters' names, unless one is that of a secret. Calls mostly repeat their function."""
    global _latest_names
    if parameters is not (latest := _latest_names)[0]:
        names = names_of(parameters)
        latest = _latest_names = parameters, None if any(map(level_of, names)) else names
    return latest[1]


def _task_spec(function: Any, _: Sequence[Any], options: Mapping[str, Any]) -> Spec:
    """Most calls have the options of the one before, and then share its spec."""
    global _latest
    key = function._function_name, job_packages, {**options, "args": None, "kwargs": None}
    if key != (latest := _latest)[0]:
        module, _, name = function._function_name.rpartition(".")
        spec = spec_of(options.get("name") or name, name, options, library_of(module))
        # A dict or a strategy can be changed in place, and may keep a placement group alive.
        is_simple = all(type(value) in _SIMPLE for value in key[2].values())
        latest = _latest = key if is_simple else None, spec
    return latest[1]


def _call_spec(handle: Any, positional: Sequence[Any], options: Mapping[str, Any]) -> Spec:
    method = positional[0] if positional else options["method_name"]
    descriptor = handle._ray_actor_creation_function_descriptor
    spec = _method_spec(handle._actor_id, descriptor.module_name, descriptor.class_name, method)
    # A compiled graph sets up its actors by such calls, which say nothing of how its own calls end.
    if method == "__ray_call__" and _is_rays(next(iter(options.get("args") or ()), None)):
        spec = spec._replace(is_hidden=True)
    return spec._replace(name=name) if (name := options.get("name")) else spec


@lru_cache(4096)
def _method_spec(actor_id: Any, module: str, actor_class: str, method: str) -> Spec:
    name = f"{actor_class.rpartition('<locals>.')[2]}.{method}"
    return Spec(name, name, actor_id=actor_id.hex(), library=library_of(module))


def _checking_once(validate: Any) -> Any:
    """Ray binds each call to its signature, which takes longer than noting the call does.

    Whether a call fits depends only on its shape, so the shape that fitted last is not tried again.
    """
    latest: tuple[object, object] = None, None

    def call(parameters: Any, args: Any, kwargs: Any) -> None:
        nonlocal latest
        shape, (fitted, fitted_shape) = (len(args), *kwargs), latest
        if parameters is not fitted or shape != fitted_shape:
            validate(parameters, args, kwargs)
            latest = parameters, shape

    return call


def _is_rays(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith(("ray.dag.", "ray.experimental."))


def packages_of(runtime_env: Mapping[str, Any] | None) -> Packages | None:
    for tool in ("pip", "uv", "conda") if runtime_env else ():
        if wanted := (runtime_env or {}).get(tool):
            listed = wanted.get("packages") if isinstance(wanted, dict) else wanted
            # Only names are kept, since a requirement's URL or option may hold a password.
            names = [_PACKAGE.match(item) for item in listed] if isinstance(listed, list) else []
            return Packages(tool, tuple(name[1] for name in names if name))
    return None


def spec_of(
    name: str, function: str, options: Mapping[str, Any], library: WorkloadKind | None = None
) -> Spec:
    cpus = options.get("num_cpus")
    resources = {
        "GPU": options.get("num_gpus"),
        "CPU": 1 if cpus is None else cpus,
        "memory": options.get("memory"),
        **(options.get("resources") or {}),
    }
    if accelerator := options.get("accelerator_type"):
        resources[ACCELERATOR_PREFIX + accelerator] = 0.001
    selectors = [options.get("label_selector") or {}]
    if fallbacks := options.get("fallback_strategy"):
        selectors += [fallback.get("label_selector") or {} for fallback in fallbacks]
    strategy: Any = options.get("scheduling_strategy")
    group: Any = getattr(strategy, "placement_group", None) or options.get("placement_group")
    in_group = not getattr(group, "is_empty", True)
    bundle_index = options.get("placement_group_bundle_index", -1)
    if getattr(strategy, "soft", None) is False:  # The task must run on one particular node.
        selectors = [{**selector, NODE_ID_LABEL: strategy.node_id} for selector in selectors]
    return Spec(
        name,
        function,
        tuple(item for item in resources.items() if item[1]),
        tuple(tuple(selector.items()) for selector in selectors) if all(selectors) else (),
        group.id.hex() if in_group else None,
        getattr(strategy, "placement_group_bundle_index", bundle_index),
        environment=packages_of(options.get("runtime_env")) or job_packages,
        library=library,
    )
