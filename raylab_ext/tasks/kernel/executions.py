"""Find the cell execution that the current code belongs to."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ... import masking
from ...ray_internals.patches import Patches
from ..execution import MAX_SOURCE, CellExecution


def ipython() -> Any:
    """Return the running IPython shell, or None."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def cell_number() -> int | None:
    """The number in the running cell's prompt, or None outside IPython.

    The shell's `execution_count` is that number up to IPython 9.7, and the next cell's after it.
    """
    return int(shell.displayhook.prompt_count) if (shell := ipython()) else None


def cell_source() -> str:
    """The start of the running cell's code, or nothing outside a kernel. Its secrets are noted."""
    kernel = getattr(ipython(), "kernel", None)
    request = kernel.get_parent() if kernel else {}
    code = str(request.get("content", {}).get("code", ""))[: 2 * MAX_SOURCE]
    masking.learn_top_level()
    masking.learn_code(code)
    return code


class CellExecutions:
    """Keeps the current execution in a context variable, which asyncio tasks inherit.

    Threads and thread pools don't inherit it, so their `start` and `submit` are wrapped to pass it.
    """

    def __init__(self, patches: Patches, on_cell: Callable[[CellExecution], None]) -> None:
        self._shell = ipython()
        self._on_cell = on_cell
        self._context: ContextVar[CellExecution | None] = ContextVar(
            "raylab_execution", default=None
        )
        self.latest = CellExecution("main")
        if self._shell:
            self._begin_execution(None)  # The cell that attaches is already running.
            self._shell.events.register("pre_run_cell", self._before_cell)
        patches.wrap(threading.Thread, "start", self._wrap_thread_start)
        patches.wrap(ThreadPoolExecutor, "submit", self._wrap_pool_submit)

    def current(self) -> CellExecution:
        return (
            self._context.get()
            or getattr(threading.current_thread(), "_raylab_execution", None)
            or self.latest
        )

    @contextmanager
    def entered(self, execution: CellExecution) -> Iterator[None]:
        """Make an execution the current one for a block, and for the threads that it starts."""
        token = self._context.set(execution)
        try:
            yield
        finally:
            self._context.reset(token)

    def close(self) -> None:
        if self._shell:
            self._shell.events.unregister("pre_run_cell", self._before_cell)

    def _before_cell(self, info: Any) -> None:
        # Code that a magic such as `%%capture` runs within a cell stores no history.
        if info.store_history:
            self._begin_execution(getattr(info, "cell_id", None))
            self._on_cell(self.latest)

    def _begin_execution(self, cell_id: str | None) -> None:
        count = cell_number()
        kernel = getattr(self._shell, "kernel", None)
        request = kernel.get_parent() if kernel else {}
        cell_id = cell_id or request.get("metadata", {}).get("cellId")
        header = request.get("header") if cell_id else None
        self.latest = CellExecution(cell_id or f"cell-{count}", count, header, cell_source())
        self._context.set(self.latest)

    def _wrap_thread_start(self, original: Any) -> Any:
        def start(thread: Any) -> Any:
            # A multiprocessing pool's threads also serve later cells, so they get no execution.
            if not type(thread).__module__.startswith("multiprocessing"):
                thread._raylab_execution = self.current()
            return original(thread)

        return start

    def _wrap_pool_submit(self, original: Any) -> Any:
        def submit(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            execution = self.current()

            def run(*args: Any, **kwargs: Any) -> Any:
                with self.entered(execution):
                    return function(*args, **kwargs)

            return original(pool, run, *args, **kwargs)

        return submit
