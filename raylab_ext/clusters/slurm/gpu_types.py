"""Choose among the names that a site has given its GPUs."""

import re
from collections.abc import Set

from ...records.errors import RayLabError

# For example nvidia_a100_3g.20gb, a100_1g or a100-mig. A card has at most seven compute slices.
_SLICE_WORD = re.compile(r"mig|(\dc\.)?[1-7]g(\.?\d+gb.*)?")


def choose_type(asked: str | None, types: Set[str]) -> str:
    """Return the type to ask Slurm for, or an empty string if any of its GPUs will do.

    `types` has an empty string for GPUs without a type. A MIG slice is chosen only if it is asked
    for, or if there is nothing else and no model was named.
    """
    named, whole = types - {""}, {name for name in types if not _is_slice(name)}
    if not asked:
        if not whole or whole == types:
            return ""
        if len(whole) == 1 and "" not in whole:
            return min(whole)
        raise _refusal("Slurm may give this profile a MIG slice in place of a whole GPU.", named)
    if not named:
        return ""
    words = _words(asked)
    exact = {name for name in named if "".join(_words(name)) == "".join(words)}
    similar = {name for name in named if {*words} <= {*_words(name)}}
    found = exact or (similar if _is_slice(asked) else similar & whole)
    if len(found) == 1:
        return min(found)
    if found:
        raise _refusal(f"Slurm has several types of {asked}.", found)
    if similar:
        raise _refusal(f"Slurm has only MIG slices of {asked}.", similar)
    raise _refusal(f"Slurm has no GPU of type {asked}.", named)


def _words(name: str) -> list[str]:
    return re.split(r"[_-]", name.lower())


def _is_slice(name: str) -> bool:
    return any(map(_SLICE_WORD.fullmatch, _words(name)))


def _refusal(cause: str, names: Set[str]) -> RayLabError:
    message = f"{cause} It has {', '.join(sorted(names))}."
    return RayLabError("profile_unavailable", message, "Give one as the profile's gpu_type.")
