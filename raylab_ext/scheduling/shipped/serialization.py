"""Carry calls and results through the broker without it unpickling them.

The broker has no GPU and none of a task's packages, so it could not load every value.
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
    """The positional and keyword arguments, or a ref to them."""
    keys: Sequence[int | str]
    """Which arguments are refs."""
    dependencies: Sequence[Any]
    """Those refs."""
    num_returns: int = 1


def fill(arguments: Any, keys: Sequence[int | str], values: Sequence[Any]) -> tuple[Any, Any]:
    args, kwargs = list(arguments[0]), dict(arguments[1])
    for key, value in zip(keys, values, strict=True):
        if isinstance(key, int):
            args[key] = value
        else:
            kwargs[key] = value
    return args, kwargs


class _Sealer(cloudpickle.CloudPickler):  # type: ignore[misc]
    handles: list[Any]

    def persistent_id(self, part: Any) -> int | None:
        if isinstance(part, ray.ObjectRef | ray.actor.ActorHandle):
            self.handles.append(part)
            return len(self.handles) - 1
        return None


class _Opener(pickle.Unpickler):
    handles: Sequence[Any]

    def persistent_load(self, position: int) -> Any:
        return self.handles[position]


def seal(value: Any) -> tuple[bytes, list[Any], list[Any]]:
    """Buffers and refs stay outside the pickle, so Ray can share the first and count the second."""
    file, buffers = io.BytesIO(), []  # type: ignore[var-annotated]
    sealer = _Sealer(file, protocol=5, buffer_callback=buffers.append)
    sealer.handles = []
    sealer.dump(value)
    return file.getvalue(), buffers, sealer.handles


def unseal(data: bytes, buffers: Sequence[Any], handles: Sequence[Any]) -> Any:
    opener = _Opener(io.BytesIO(data), buffers=buffers)
    opener.handles = handles
    return opener.load()


class Opening:
    """Pickles as a sealed value, and unpickles as the value itself."""

    def __init__(self, sealed: tuple[bytes, list[Any], list[Any]]) -> None:
        self._sealed = sealed

    def __reduce__(self) -> tuple[Any, ...]:
        data, buffers, handles = self._sealed
        if not (buffers or handles):  # Pickling `unseal` by value takes a millisecond.
            return pickle.loads, (data,)
        return unseal, (data, [pickle.PickleBuffer(buffer) for buffer in buffers], handles)
