"""What a call's arguments count as: their values, the files that they name, and their refs."""

import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import ray
from cachetools import LRUCache

from ..fingerprints.walker import Context, Fingerprint, Walker, digest_text

_KEPT_CALLS = 200_000
_KEPT_VALUES = 10_000
_KEPT_TEXTS = 1000
"""Of a ref's value with more strings than this, only those that name files are remembered."""


class NotReady(Exception):
    """A key can't be known until these refs have their values."""

    def __init__(self, refs: list[Any]) -> None:
        self.refs = refs


@dataclass(slots=True, eq=False)
class Origin:
    """The cached call that made a ref."""

    identity: str | None = None
    """None until its key is known."""
    is_sound: bool = True
    """False if its result may not be the one that its key stands for."""
    call: Any = None
    """The call, until it has ended and has been checked."""


class Values:
    """Some values as they were when this was made, with a gap for each ref among them."""

    def __init__(self, named: Mapping[str, Any]) -> None:
        """`named` has each value under the words that name it in an error."""
        self.refs: list[Any] = []
        self.walker = Walker(self._leave_gap)
        self.digest = b"".join(self.walker.digest_of(v, where) for where, v in named.items())
        self.walker.release()

    def _leave_gap(self, ref: Any) -> int:
        self.refs.append(ref)
        return len(self.refs)


@dataclass
class Inputs:
    """Values whose gaps have been filled."""

    digest: str = ""
    code: list[Fingerprint] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    origins: list[Origin] = field(default_factory=list)


class Refs:
    """What the refs of one Ray job count as. The next job uses the same ids again."""

    def __init__(self) -> None:
        self._origins = LRUCache[bytes, tuple[Origin, int]](_KEPT_CALLS)
        self._values = LRUCache[bytes, Values](_KEPT_VALUES)

    def add(self, refs: list[Any], origin: Origin) -> None:
        for position, ref in enumerate(refs):
            self._origins[ref.binary()] = origin, position

    def resolve(self, values: Values, context: Context) -> Inputs:
        """Raises `NotReady`, `Unkeyable`, or the error of a ref whose task has failed."""
        inputs = Inputs()
        inputs.digest = self._fill(values, context, inputs)
        return inputs

    def _fill(self, values: Values, context: Context, inputs: Inputs) -> str:
        unread = {ref for ref in values.refs if not self._is_known(ref)}
        if waiting := unready(unread):
            raise NotReady(waiting)
        inputs.code.append(values.walker.finish(b"", context))
        inputs.files.update(files_among(values.walker.texts))
        return digest_text(values.digest, [self._name(r, context, inputs) for r in values.refs])

    def _is_known(self, ref: Any) -> bool:
        return bool(self._origin(ref)) or ref.binary() in self._values

    def _origin(self, ref: Any) -> tuple[Origin, int] | None:
        made = self._origins.get(ref.binary())
        return made if made and made[0].identity and made[0].is_sound else None

    def _name(self, ref: Any, context: Context, inputs: Inputs) -> object:
        if made := self._origin(ref):
            inputs.origins.append(made[0])
            return made[0].identity, made[1]
        if (values := self._values.get(ref.binary())) is None:
            values = Values({"the value of a ref among the arguments": ray.get(ref)})
            if len(texts := values.walker.texts) > _KEPT_TEXTS:
                values.walker.texts = {*files_among(texts), *texts.intersection(os.environ)}
            if not values.refs:  # Remembering those would keep their objects in the store.
                self._values[ref.binary()] = values
        return self._fill(values, context, inputs)


def unready(refs: Iterable[Any]) -> list[Any]:
    if not (distinct := list(set(refs))):
        return []
    return list(ray.wait(distinct, num_returns=len(distinct), timeout=0, fetch_local=False)[1])


def files_among(texts: Iterable[str]) -> dict[str, str]:
    """The size and time of each file that one of the texts names."""
    files = {}
    for text in texts:
        try:
            status = os.stat(os.path.expanduser(text) if text[:1] == "~" else text)  # noqa: PTH111, PTH116
        except (OSError, ValueError):
            continue
        if stat.S_ISREG(status.st_mode):
            files[text] = f"{status.st_size} {status.st_mtime_ns}"
    return files
