"""`raylab.distributed`: one rank per GPU, across nodes."""

import functools
import inspect
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import ray

from ..ray_internals.brokered import current_job
from ..ray_internals.submission_variables import for_broker
from ..ray_internals.submissions import spec_of
from ..records.errors import RayLabError
from ..records.spec import Spec
from ..records.work import Demand
from ..waiting import wording
from ..waiting.feasibility import why_gang_impossible
from .connection import Connection, arguments_of, connection
from .options import Nodes, Options, decide_with_nodes, is_set, take_retries, unsupported
from .saved.cached import call_cached, check_cache
from .shipped.serialization import Call

_PER_RANK = (
    "accelerator_type",
    "label_selector",
    "memory",
    "name",
    "num_cpus",
    "resources",
    "runtime_env",
)
_RETRIES = ("max_retries", "retry_exceptions")


class Distributed:
    """A function or class to call with `.remote()`, optionally after `.options()`."""

    def __init__(self, target: Any, options: Options) -> None:
        options = {name: value for name, value in options.items() if value is not None}
        _check(target, options)
        functools.update_wrapper(self, target, updated=())
        self._target = target
        self._options = options

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"Call {self._target.__name__}.remote(), not {self._target.__name__}().")

    def options(self, **options: Any) -> "Distributed":
        replaced = {"gpus": None, "cpus": None} if {"gpus", "cpus"} & options.keys() else {}
        return Distributed(self._target, {**self._options, **replaced, **options})

    def _raylab_definition(self) -> list[Any]:
        """What counts in the key of a cached function that uses this one."""
        options = self._options
        return [self._target, options.get("gpus") or options["cpus"], options.get("runtime_env")]

    def remote(self, *args: Any, **kwargs: Any) -> Any:
        if is_set(self._options, "cache"):
            submit = functools.partial(self._submit, args, kwargs)
            return call_cached(self._target, self._options, args, kwargs, submit)
        return self._submit(args, kwargs)

    def _submit(self, args: Any, kwargs: Any) -> Any:
        if inspect.isclass(self._target):
            return Group(self._target, self.start_group(args, kwargs))
        return self._place(args, kwargs, lambda job, *parts: job.broker.gang.remote(*parts))

    def start_group(self, args: Any, kwargs: Any, *, runs_cells: bool = False) -> "GroupCalls":
        group_id = uuid.uuid4().hex

        def create(job: Connection, call: Call, shape: Any, _: object) -> Any:
            return job.broker.create_group.remote(group_id, call, shape, runs_cells)

        return GroupCalls(connection(), group_id, self._place(args, kwargs, create))

    def _place(self, args: Any, kwargs: Any, submit: Callable[..., Any]) -> Any:
        target, options = self._target, dict(self._options)
        options.pop("cache", None)
        inspect.signature(target).bind(*args, **kwargs)
        function = f"{target.__name__}.__init__" if inspect.isclass(target) else target.__name__
        options.setdefault("name", function)
        options.setdefault("num_cpus", 1)
        options["num_gpus"] = 1 if "gpus" in options else 0
        size = options.pop("gpus", None) or options.pop("cpus")
        retries = take_retries(options, default=0)
        spec = spec_of(options["name"], function, options)._replace(kind="gang", ranks=size)

        def check_room(nodes: Nodes, addable: Nodes) -> None:
            if verdict := why_gang_impossible(Demand.of(spec), nodes, addable):
                raise RayLabError("infeasible", wording.impossible(verdict))

        decide_with_nodes(check_room)
        job, shape = connection(), (size, dict(spec.resources), for_broker(target, options))
        call, arguments = job.call(target, args, kwargs), arguments_of(target, args, kwargs)
        ref = submit(job, call, shape, retries)
        job.announce(spec, ref, call, arguments)
        return ref


class GroupCalls:
    """Submits the calls of one group, and keeps them in order."""

    def __init__(self, job: Connection, group_id: str, created: Any) -> None:
        self.job, self.broker, self.id, self.created = job, job.broker, group_id, created
        self._latest = created

    def submit(self, method: str, name: str, args: Any, kwargs: Any, arguments: str = "") -> Any:
        if connection() is not self.job:
            raise RayLabError("detached", "This group ended with its cluster.", "Create it again.")
        call, after = self.job.call(method, args, kwargs), [self.created, self._latest]
        self._latest = ref = self.job.broker.call_group.remote(self.id, tuple(call), name, after)
        self.job.announce(Spec(name, name, actor_id=self.id, kind="gang"), ref, call, arguments)
        return ref

    def end(self, *, at_once: bool = False) -> None:
        """As with Ray's actors, the calls that were already made usually finish first."""
        with suppress(RayLabError):
            if ray.is_initialized() and current_job() == self.job.job:
                if self._latest is self.created:  # Its creation need not finish.
                    ray.cancel(self.created)
                after = [] if at_once else [self.created, self._latest]
                self.broker.end_group.remote(self.id, after)


class Group:
    """One actor per rank. `group.method.remote(...)` calls them all. They end with this handle.

    A notebook keeps its latest exception. So no exception that is raised here refers to the handle,
    which would keep a replaced group on its GPUs.
    """

    def __init__(self, cls: type, calls: GroupCalls) -> None:
        self._class, self._calls = cls, calls
        weakref.finalize(self, calls.end).atexit = False

    def __repr__(self) -> str:
        return f"<group of {self._class.__name__} actors>"

    def __reduce__(self) -> Any:
        raise unsupported(
            "A group of actors can't be passed to a task.", "Pass the ref that its method returns."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(self._class, name, None)):
            del self
            # Given no name, Python would add the object to the exception.
            raise AttributeError(f"The group has no public method {name!r}.", name=name)
        remote = functools.partial(_call_method, self._class, self._calls, name)
        vars(remote)["group"] = self  # The group lives until the call has been made.
        return SimpleNamespace(remote=remote)


def _call_method(cls: type, calls: GroupCalls, method: str, /, *args: Any, **kwargs: Any) -> Any:
    is_method = inspect.isfunction(inspect.getattr_static(cls, method, None))
    arguments = arguments_of(getattr(cls, method), args, kwargs, is_method=is_method)
    return calls.submit(method, f"{cls.__name__}.{method}", args, kwargs, arguments)


def _check(target: Any, options: Options) -> None:
    sizes = [options[name] for name in ("gpus", "cpus") if name in options]
    if len(sizes) != 1 or type(sizes[0]) is not int or sizes[0] < 1:
        raise RayLabError(
            "bad_request",
            "distributed takes either gpus or cpus, as a whole number of ranks.",
            "For example: @raylab.distributed(gpus=16). For more CPUs a rank, add num_cpus.",
        )
    check_cache(target, options)
    allowed = _PER_RANK + (() if inspect.isclass(target) else _RETRIES)
    if unknown := sorted(options.keys() - {"gpus", "cpus", "cache", *allowed}):
        raise unsupported(
            f"distributed doesn't take {unknown[0]}.", f"It takes {', '.join(allowed)}."
        )
    if inspect.isgeneratorfunction(target) or inspect.iscoroutinefunction(target):
        raise unsupported("distributed takes an ordinary function or class.", "Return a value.")
    ray_options = {name: value for name, value in options.items() if name in allowed}
    ray.remote(**{"num_cpus": 1, **ray_options})(lambda: None)  # Ray checks the values.


def distributed(
    target: None = None, /, *, gpus: int | None = None, cpus: int | None = None, **options: Any
) -> Callable[[Any], Distributed]:
    """Run a function or class as one rank per GPU, or per CPU, reserved all or nothing.

    Each rank has torchrun's environment variables. `.remote()` on a function gives one ref, of the
    results in rank order; on a class, a group of actors. `options` are Ray's, for each rank,
    and for a function also `cache`, as for `raylab.remote`.
    """
    if target is not None:
        _check(target, {})
    return lambda target: Distributed(target, {"gpus": gpus, "cpus": cpus, **options})
