"""Find a private name of a library from its place, which is written `module: Class.name`."""

import pkgutil
from collections.abc import Callable
from typing import Any

from ..patches import Patches


def find(place: str) -> Any:
    return pkgutil.resolve_name(place.replace(" ", ""))


def wrap(patches: Patches, place: str, make: Callable[[Any], Any]) -> None:
    module, _, path = place.partition(": ")
    owner, _, name = path.rpartition(".")
    patches.wrap(find(f"{module}:{owner}"), name, make)
