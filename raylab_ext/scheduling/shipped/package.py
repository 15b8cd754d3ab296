"""Provide `raylab_ext` to a pickled function, even in a worker that doesn't have it installed."""

import importlib
from collections.abc import Callable
from types import SimpleNamespace


def package_or_stand_in(
    assigned: Callable[[str], list[int]], report: Callable[..., None]
) -> object:
    try:
        return importlib.import_module("raylab_ext")
    except ImportError:
        return SimpleNamespace(assigned=assigned, report=report)
