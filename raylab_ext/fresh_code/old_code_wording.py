"""The sentences that users read about old code."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ..records.old_code import Changes, OldCode
from ..records.wire import Advice

_MAX_NAMES = 3
_REATTACH = "run ray.shutdown(), which ends this kernel's tasks and actors, and"


def advice(facts: Iterable[OldCode]) -> list[Advice]:
    """Actors of one class that miss the same changes share one sentence."""
    counts = Counter(fact._replace(holder_id=None) for fact in dict.fromkeys(facts))
    return [Advice(code="old_code", message=_message(*item)) for item in counts.items()]


def _message(fact: OldCode, count: int) -> str:
    changed, name = _changed(fact.changes), fact.name
    if fact.cause == "definition":
        return (
            f"Ray runs this kernel's copy of {name}, and {changed} changed after the kernel "
            f"imported it. To use the new code, run `import importlib, {fact.module}; "
            f"importlib.reload({fact.module})` and import {name} again."
        )
    if fact.cause == "upload":
        return (
            f"Tasks and actors use the files that Ray uploaded when this kernel attached, and "
            f"{changed} changed since. To upload again, {_REATTACH} repeat your ray_init() call."
        )
    if fact.cause == "cluster":
        return (
            f"RayLab can't refresh this cluster's workers, so tasks and actors may not see that "
            f"{changed} changed. To pass that on, {_REATTACH} call ray_init() again with "
            f"{_runtime_env(fact.changes)} in its runtime_env."
        )
    if fact.cause == "ranks":
        return (
            f"The ranks of %%ray started before {changed} changed, and keep the old version. "
            "Make the change in a %%ray cell too, as with `importlib.reload`, or use `%%ray --new`."
        )
    noun = "actor" if fact.cause == "actor" else "actor group"
    if count == 1:
        return (
            f"The {noun} {name} started before {changed} changed, and keeps the old version. "
            "To use the new one, create it again."
        )
    return (
        f"{count} {name} {noun}s started before {changed} changed, and keep the old version. "
        "To use the new one, create them again."
    )


def _changed(changes: Changes) -> str:
    parts = _some(changes.files, "file")
    for noun, names in (("package", changes.packages), ("variable", changes.variables)):
        if names:
            parts.append(f"the {noun}{'s' if len(names) > 1 else ''} {_and(_some(names, ''))}")
    if changes.directory:
        parts.append("the working directory")
    if changes.path:
        parts.append("sys.path")
    return _and(parts)


def _runtime_env(changes: Changes) -> str:
    """Returns the entries of a `runtime_env` that pass the changes on."""
    entries = []
    outside = any(file.startswith("/") for file in changes.files)
    if changes.directory or any(not file.startswith("/") for file in changes.files):
        entries.append('`"working_dir": "."`')
    if changes.path or outside:
        entries.append('your modules\' paths under `"py_modules"`')
    if changes.packages:
        entries.append('the new versions under `"pip"`')
    if changes.variables:
        entries.append('the new values under `"env_vars"`')
    return _and(entries)


def _some(names: Sequence[str], noun: str) -> list[str]:
    if len(names) <= _MAX_NAMES + 1:
        return list(names)
    others = f"other {noun}s" if noun else "others"
    return [*names[:_MAX_NAMES], f"{len(names) - _MAX_NAMES} {others}"]


def _and(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
