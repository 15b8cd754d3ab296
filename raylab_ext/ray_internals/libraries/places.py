"""Find a private name of a library from its place, which is written `module: Class.name`."""

import pkgutil
from collections.abc import Callable
from typing import Any

from ..patches import Patches


def find(place: str) -> Any:
    return pkgutil.resolve_name(place.replace(" ", ""))


def at(place: str) -> tuple[object, str]:
    """The owner and the name of a function, as the methods of `Patches` take them."""
    module, _, path = place.partition(": ")
    owner, _, name = path.rpartition(".")
    return find(f"{module}:{owner}"), name


def wrap(patches: Patches, place: str, hook: Callable[..., Any]) -> None:
    """Have `hook` called in place of a function. It gets that function, and then the arguments."""
    patches.wrap(*at(place), lambda original: lambda *args, **kw: hook(original, *args, **kw))
