"""The file of one saved result.

It holds, in order: the line `raylab-result 1`, a pickle, the pickle's buffers, each aligned to 64
bytes, a JSON object that says where these are, that object's size, and a CRC-32 of all before it.
The last two are little-endian numbers of four bytes.
"""

import json
import mmap
import os
import pickle
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import ray
from ray import cloudpickle

from ...ray_internals.exports import is_actor_handle

_FIRST_LINE = b"raylab-result 1\n"
_ALIGNMENT = 64
_LARGE = 2**24
"""A file of this size is mapped, so that its arrays go to the object store with no other copy."""


class HoldsRefs(pickle.PicklingError):
    """A ref or an actor ends with its kernel, so a value that holds one can't be kept."""


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ray.ObjectRef) or is_actor_handle(value):
            raise HoldsRefs
        # By value, it would be another class after a restart, and `==` and `isinstance` would fail.
        is_notebooks = isinstance(value, type) and value.__module__ == "__main__"
        if is_notebooks and getattr(sys.modules["__main__"], value.__qualname__, None) is value:
            return NotImplemented
        return super().reducer_override(value)


class _Checksummed:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.checksum, self.size = file, 0, 0

    def write(self, data: Any) -> None:
        self.checksum = zlib.crc32(data, self.checksum)
        self.size += self._file.write(data)


def write(file: IO[bytes], value: Any, facts: Mapping[str, Any]) -> None:
    output, buffers = _Checksummed(file), list[pickle.PickleBuffer]()
    output.write(_FIRST_LINE)
    _Pickler(output, protocol=5, buffer_callback=buffers.append).dump(value)
    spans = [(len(_FIRST_LINE), output.size)]
    for buffer in buffers:
        output.write(bytes(-output.size % _ALIGNMENT))
        start = output.size
        output.write(buffer.raw())
        spans.append((start, output.size))
    trailer = json.dumps({**facts, "spans": spans}).encode()
    output.write(trailer + len(trailer).to_bytes(4, "little"))
    file.write(output.checksum.to_bytes(4, "little"))


def read(path: str, key: str) -> Any:
    """Raises an exception of any kind if the file is damaged, or was not written for this key."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path would slow each hit
        is_large = os.fstat(file.fileno()).st_size >= _LARGE
        data = memoryview(
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()
        )
    is_whole = zlib.crc32(data[:-4]) == int.from_bytes(data[-4:], "little")
    if not is_whole or data[: len(_FIRST_LINE)] != _FIRST_LINE:
        raise ValueError("The file is damaged.")
    facts = json.loads(bytes(data[-8 - int.from_bytes(data[-8:-4], "little") : -8]))
    if facts["key"] != key:
        raise ValueError("The file belongs to another call.")
    pickled, *buffers = (data[start:end] for start, end in facts["spans"])
    return pickle.loads(pickled, buffers=buffers)


def read_facts(path: str) -> dict[str, Any]:
    """What `write` was given. The rest of the file is neither read nor checked."""
    with Path(path).open("rb") as file:
        file.seek(-8, os.SEEK_END)
        size = int.from_bytes(file.read(4), "little")
        file.seek(-8 - size, os.SEEK_END)
        return dict(json.loads(file.read(size)))
