"""The layer that `cache=` puts around a function's ordinary submission."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import ray

from ... import masking
from ...ray_internals import exports, submissions
from ...ray_internals.features import FINGERPRINTS
from ...records.errors import RayLabError, refuse_if
from ..fingerprints.walker import Context, Unkeyable, Walker, digest_text
from .call import PYTHON, Call, Version
from .inputs import NotReady, Origin, Value
from .place import own_store
from .saver import Saver, saver, wait_for
from .store import Store

_INSTALLS = ("pip", "uv", "conda", "container", "image_uri", "py_executable")


def check_cache(target: Any, options: Mapping[str, Any]) -> None:
    mode, count = options.get("cache"), options.get("num_returns")
    if mode is None or mode is False:
        return
    if mode is not True and mode != "arguments":
        raise RayLabError("bad_request", f'cache is True, False or "arguments", not {mode!r}.')
    is_generator = inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target)
    if inspect.isclass(target):
        problem = "cache works on functions: what an actor returns depends on its state."
        hint = "To keep a model loaded, use a function with setup=."
    elif is_generator or not isinstance(count, int | None) or count == 0:
        problem, hint = "cache can't save a generator, or num_returns=0.", "Return a value."
    elif mode == "arguments" and target.__name__ == "<lambda>":
        problem = 'cache="arguments" knows a function by its name, and a lambda has none.'
        hint = "Define it with def."
    else:
        return
    raise RayLabError("unsupported", problem, hint)


def call_cached(
    target: Any,
    options: Mapping[str, Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    submit: Callable[[], Any],
    ray_remote: Any = None,
) -> Any:
    """Return what `submit` would, from the store if possible."""
    refuse_if(FINGERPRINTS.problem)
    name = target.__name__
    if exports.is_in_worker():
        message = (
            f"{name} is called in a task, where cache has no effect: the store is the driver's."
        )
        warnings.warn(message, stacklevel=3)
        return submit()
    current = saver()
    call = describe_call(current, own_store(), target, options, args, kwargs)
    return current.call(call, submit, filter(None, [target, ray_remote]))


def describe_call(
    current: Saver,
    store: Store,
    target: Any,
    options: Mapping[str, Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> Call:
    name, listener = target.__name__, submissions.current
    return Call(
        store,
        name,
        masking.mask(options["name"]) if options.get("name") else name,
        options,
        _version(current, target, options),
        _arguments(target, options, args, kwargs),
        listener and listener.execution(),
    )


def _arguments(
    target: Any, options: Mapping[str, Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> list[Value]:
    """An argument counts the same by position and by name. A default is part of the code."""
    signature, name = inspect.signature(target), target.__name__
    given = signature.bind(*([None] if options.get("setup") else []), *args, **kwargs)
    ranks = options.get("gpus") or options.get("cpus")
    shape = len(given.args), [*given.kwargs], options.get("num_returns") or 1, ranks
    identity = digest_text(target.__module__, target.__qualname__, shape)
    values = [Value(bytes.fromhex(identity), name)]
    for key, parameter in signature.parameters.items():
        where, value = f"the argument {key} of {name}", given.arguments.get(key)
        if key not in given.arguments:
            if isinstance(parameter.default, str | Path):
                values[0].walker.texts.add(str(parameter.default))
        elif parameter.kind == parameter.VAR_POSITIONAL:
            values += [Value(one, where) for one in given.arguments[key]]
        elif parameter.kind == parameter.VAR_KEYWORD:
            values += [Value(one, where) for one in given.arguments[key].values()]
        else:
            values.append(Value(value, where))
    return values


def _version(current: Saver, target: Any, options: Mapping[str, Any]) -> Version:
    origins: list[Origin] = []
    context, installs = _environment(current.runtime_env, options.get("runtime_env") or {})

    def name_ref(ref: Any) -> object:
        """A ref among the globals is waited for, since the function's version depends on it."""
        while True:
            try:
                with current.lock:
                    inputs = current.refs.resolve([Value(ref, "")], context)
            except NotReady as waiting:
                wait_for(waiting.refs)
            except ray.exceptions.RayError as error:
                raise Unkeyable(walker.where, "it holds a ref that has no value") from error
            else:
                origins.extend(inputs.origins)
                return inputs.digest, [code.digest for code in inputs.code], inputs.files

    walker, settings = Walker(name_ref), {}
    digest = walker.digest_of_function(target)
    if setup := options.get("setup"):
        settings["option setup"] = walker.digest_of(setup, "setup").hex()
    if inspect.isfunction(target):  # Two functions from one factory are not versions of each other.
        for name, cell in zip(target.__code__.co_freevars, target.__closure__ or (), strict=True):
            settings[f"value {name}"] = walker.digest_of(cell, name).hex()
    if any(installs):
        walker.parts["option runtime_env"] = Walker().digest_of(installs, "runtime_env").hex()
    walker.parts |= PYTHON
    walker.release()
    code = walker.finish(digest, context)
    context = context._replace(
        reads_variables=not code.names.isdisjoint(("environ", "getenv")),
        imports_by_name=walker.imports_by_name,
    )
    return Version(code, settings, origins, context)


def _environment(
    job: Mapping[str, Any], own: Mapping[str, Any]
) -> tuple[Context, list[dict[str, Any]]]:
    """Return where a task finds variables and modules, and the rest of what its job installs."""
    installs = {name: job[name] for name in _INSTALLS if job.get(name)}
    paths = []
    for name, entries in (
        ("working_dir", [job.get("working_dir")]),
        ("py_modules", job.get("py_modules")),
    ):
        for entry in filter(None, entries or ()):
            if "://" in str(entry):
                if not str(entry).startswith("gcs://"):  # An upload's name changes with any file.
                    installs[str(entry)] = name
            elif not isinstance(entry, ModuleType):
                path = Path(entry).absolute()
                paths.append(
                    str(path if name == "working_dir" or path.suffix == ".whl" else path.parent)
                )
    with suppress(OSError, TypeError):  # A file of requirements counts by what it lists.
        installs |= {n: Path(v).read_text() for n, v in installs.items() if n in _INSTALLS[:3]}
    variables = {**(job.get("env_vars") or {}), **(own.get("env_vars") or {})}
    return Context(variables, tuple(paths)), [installs, dict(own)]
