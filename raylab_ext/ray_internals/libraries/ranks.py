"""Tell whether this process is a rank that a library started. This is pickled by value."""

import sys
from contextlib import suppress
from typing import Any


def train_context() -> Any:
    return sys.modules["ray.train.v2._internal.execution.context"].get_train_context()


def current_rank() -> tuple[str, int] | None:
    """The id of this process's run and its rank."""
    with suppress(Exception):
        context = train_context()
        return context.train_run_context.run_id, context.get_world_rank()
    return None
