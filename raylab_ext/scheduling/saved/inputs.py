"""What a call's arguments count as: their values, the files that they name, and their refs."""

import os
import stat
from collections.abc import Iterable, Sequence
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


class Value:
    """A value as it was when this was made, with a gap for each ref in it."""

    def __init__(self, value: Any, where: str) -> None:
        """`where` names the value in an error."""
        self.refs: list[Any] = []
        self.is_ref = isinstance(value, ray.ObjectRef)
        self.walker = Walker(self._leave_gap)
        self.digest = self.walker.digest_of(value, where)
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
        self._values = LRUCache[bytes, Value](_KEPT_VALUES)

    def add(self, refs: list[Any], origin: Origin) -> None:
        for position, ref in enumerate(refs):
            self._origins[ref.binary()] = origin, position

    def resolve(self, values: Sequence[Value], context: Context) -> Inputs:
        """Raises `NotReady`, `Unkeyable`, or the error of a ref whose task has failed."""
        inputs = Inputs()
        inputs.digest = digest_text(self._fill(values, context, inputs))
        return inputs

    def _fill(self, values: Sequence[Value], context: Context, inputs: Inputs) -> list[object]:
        if waiting := unready(r for value in values for r in value.refs if not self._is_known(r)):
            raise NotReady(waiting)
        filled = []
        for value in values:
            names = [self._name(ref, context, inputs) for ref in value.refs]
            # Ray gives a task the value in place of such a ref, but not of one in a container.
            filled.append(names[0] if value.is_ref else (value.digest, names))
            if (code := value.walker.finish(b"", context)).parts:
                inputs.code.append(code)
            inputs.files.update(files_among(value.walker.texts))
        return filled

    def _is_known(self, ref: Any) -> bool:
        return bool(self._origin(ref)) or ref.binary() in self._values

    def _origin(self, ref: Any) -> tuple[Origin, int] | None:
        made = self._origins.get(ref.binary())
        return made if made and made[0].identity and made[0].is_sound else None

    def _name(self, ref: Any, context: Context, inputs: Inputs) -> object:
        if made := self._origin(ref):
            inputs.origins.append(made[0])
            return made[0].identity, made[1]
        if (value := self._values.get(ref.binary())) is None:
            value = Value(ray.get(ref), "the value of a ref among the arguments")
            if len(texts := value.walker.texts) > _KEPT_TEXTS:
                value.walker.texts = {*files_among(texts), *texts.intersection(os.environ)}
            if not value.refs:  # Remembering those would keep their objects in the store.
                self._values[ref.binary()] = value
        return self._fill([value], context, inputs)[0]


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
