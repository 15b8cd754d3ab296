"""Pass calls and results through the broker without unpickling them there.

The broker has no GPU and none of a task's packages, so there are values that it could not load.
"""

import io
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import ray
from ray import cloudpickle


class Call(NamedTuple):
    """A call whose parts stay in the object store until a worker needs them."""

    target: Any
    """A ref to the function or class, or the name of a method."""
    arguments: Any
    """The positional and keyword arguments, or a ref to them. None stands for each dependency."""
    keys: Sequence[int | str]
    """The positions and names of the arguments that are refs."""
    dependencies: Sequence[Any]
    """The refs among the arguments, in the order of `keys`."""
    num_returns: int = 1
    is_held: bool = False
    """Whether it must wait for the driver to find out if its result has been saved."""


def fill_arguments(
    arguments: Any, keys: Sequence[int | str], values: Sequence[Any]
) -> tuple[Any, Any]:
    """Returns the arguments with each dependency's value in its place."""
    args, kwargs = list(arguments[0]), dict(arguments[1])
    for key, value in zip(keys, values, strict=True):
        if isinstance(key, int):
            args[key] = value
        else:
            kwargs[key] = value
    return args, kwargs


class HandlePickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    handles: list[Any]

    def persistent_id(self, part: Any) -> int | None:
        if isinstance(part, ray.ObjectRef | ray.actor.ActorHandle):
            self.handles.append(part)
            return len(self.handles) - 1
        return None


class _HandleUnpickler(pickle.Unpickler):
    handles: Sequence[Any]

    def persistent_load(self, position: int) -> Any:
        return self.handles[position]


def serialize(value: Any) -> tuple[bytes, list[Any], list[Any]]:
    """Returns the pickle of a value, its buffers, and the refs and actor handles in it.

    Buffers stay outside the pickle so that Ray can share them without a copy. Refs and handles stay
    outside so that Ray can count the references to them.
    """
    file, buffers = io.BytesIO(), []  # type: ignore[var-annotated]
    pickler = HandlePickler(file, protocol=5, buffer_callback=buffers.append)
    pickler.handles = []
    pickler.dump(value)
    return file.getvalue(), buffers, pickler.handles


def serialize_results(result: Any, num_returns: int) -> list[Any]:
    """Serializes each of the values that a function has returned."""
    if num_returns == 0:
        results = [None]
    elif num_returns == 1:
        results = [result]
    else:
        results = list(result)
    if len(results) != max(1, num_returns):
        raise ValueError(f"Task returned {len(results)} objects, but num_returns={num_returns}.")
    return [serialize(value) for value in results]


def deserialize(data: bytes, buffers: Sequence[Any], handles: Sequence[Any]) -> Any:
    unpickler = _HandleUnpickler(io.BytesIO(data), buffers=buffers)
    unpickler.handles = handles
    return unpickler.load()


class SerializedValue:
    """Wraps what `serialize` returned. Pickling and unpickling this gives the original value."""

    def __init__(self, serialized: tuple[bytes, list[Any], list[Any]]) -> None:
        self._serialized = serialized

    @property
    def is_missing(self) -> bool:
        """Whether the code was stopped before it had a result."""
        return not self._serialized

    def __reduce__(self) -> tuple[Any, ...]:
        data, buffers, handles = self._serialized
        # Pickling `deserialize` by value takes a millisecond, so it is avoided where possible.
        if not (buffers or handles):
            return pickle.loads, (data,)
        return deserialize, (data, [pickle.PickleBuffer(buffer) for buffer in buffers], handles)
