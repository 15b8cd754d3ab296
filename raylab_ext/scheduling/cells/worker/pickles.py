"""Pickle variables on their way between the notebook and a rank."""

import io
import pickle
import sys
from collections.abc import Mapping
from typing import Any

from ...shipped.serialization import HandlePickler


class VariablePickler(HandlePickler):
    """The objects in `shared` are pickled as their keys, for which the other side has its own."""

    def __init__(self, file: Any, shared: Mapping[str, Any]) -> None:
        super().__init__(file, protocol=5)
        self.handles = []
        self._keys = {id(value): key for key, value in shared.items()}

    def persistent_id(self, part: Any) -> Any:
        return self._keys.get(id(part)) or super().persistent_id(part)


class VariableUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, handles: list[Any], shared: Mapping[str, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._handles, self._shared = handles, shared

    def persistent_load(self, key: Any) -> Any:
        return self._handles[key] if isinstance(key, int) else self._shared[key]


class _CpuPickler(VariablePickler):
    def reducer_override(self, part: Any) -> Any:
        torch = sys.modules.get("torch")
        if not (torch and issubclass(type(part), torch.Tensor)):
            return super().reducer_override(part)
        if hasattr(part, "full_tensor"):
            raise TypeError(
                "it holds a sharded tensor. Gather that in a %%ray cell, with .full_tensor()"
            )
        copy = part.detach().to("cpu", copy=True)  # A view would take its whole storage along.
        if isinstance(part, torch.nn.Parameter):
            copy = torch.nn.Parameter(copy, part.requires_grad)
        return copy.__reduce_ex__(5)


def pickle_for_notebook(value: Any, shared: Mapping[str, Any]) -> tuple[bytes, list[Any]]:
    (pickler := _CpuPickler(file := io.BytesIO(), shared)).dump(value)
    return file.getvalue(), pickler.handles


def earlier_or_new(known: Any, key: str, make: Any, arguments: Any) -> Any:
    """An optimizer that is sent after its model must get the parameters which the rank has."""
    if (parameter := known.get(key)) is None:
        parameter = known[key] = make(*arguments)
    return parameter
