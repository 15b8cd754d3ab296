"""Provide `raylab_ext` to a pickled function, even in a worker that doesn't have it installed."""

import importlib
from collections.abc import Callable
from types import SimpleNamespace


def package_or_stand_in(
    assigned: Callable[[str], list[int]], report: Callable[..., None]
) -> object:
    try:
        package = importlib.import_module("raylab_ext")
        package.report  # noqa: B018 - a bare directory or a partial copy may have that name
    except (ImportError, AttributeError):
        return SimpleNamespace(assigned=assigned, report=report)
    return package
