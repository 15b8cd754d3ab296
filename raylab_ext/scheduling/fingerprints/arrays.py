"""The contents of arrays, tensors and tables, whose pickles differ even when they are equal."""

import sys
from typing import Any


def contents(value: Any) -> tuple[Any, ...] | None:
    """Return what stands for the value, or None if it is none of these. This imports nothing."""
    numpy, torch, pandas = map(sys.modules.get, ("numpy", "torch", "pandas"))
    if type(value) is getattr(numpy, "ndarray", None):
        kind = value.dtype
        is_plain = not kind.hasobject and kind.kind not in "UT"  # Text may name files.
        data = memoryview(value.ravel().view("u1")) if is_plain and value.size else value.tolist()
        return "ndarray", kind.str if kind.isbuiltin == 1 else kind, value.shape, data
    if type(value) is getattr(pandas, "DataFrame", None):
        columns = [column.array for _, column in value.items()]
        return "DataFrame", value.columns, value.index, value.attrs, columns
    if torch and type(value) in _tensor_types(torch):
        facts = str(value.dtype), str(value.layout), value.device.type, tuple(value.shape)
        data = None if value.is_meta else _tensor_data(torch, value.detach().cpu())
        return type(value).__name__, facts, value.requires_grad, vars(value), data
    return None


def _tensor_types(torch: Any) -> tuple[Any, ...]:
    """Another thread may be halfway through importing torch."""
    return getattr(torch, "Tensor", None), getattr(getattr(torch, "nn", None), "Parameter", None)


def _tensor_data(torch: Any, tensor: Any) -> Any:
    if tensor.is_quantized:
        return tensor.int_repr(), tensor.dequantize()
    if tensor.layout != torch.strided:
        sparse = tensor.to_sparse_coo().coalesce()
        return sparse.indices(), sparse.values()
    flat = tensor.resolve_conj().resolve_neg().contiguous().view(-1)
    flat = flat.as_strided(flat.shape, (1,))  # A single element may have any stride.
    return memoryview(flat.view(torch.uint8).numpy()) if flat.numel() else None
