"""Keep Ray Data's own progress reports out of the output. Importing this imports Ray Data."""

import logging
import os
from collections.abc import Callable
from typing import Any

from ray.data import DataContext
from ray.data._internal.execution import streaming_executor
from ray.data._internal.progress.base_progress import NoopExecutionProgressManager

from .patches import Patches, optional

FEATURE = "replace Ray Data's progress lines"
_DEFAULTS = {
    "enable_progress_bars": True,
    "enable_operator_progress_bars": True,
    "enable_progress_bar_name_truncation": True,
    "enable_rich_progress_bars": False,
    "print_on_execution_start": True,
    "use_ray_tqdm": True,
}
_VARIABLES = (
    "RAY_DATA_DISABLE_PROGRESS_BARS",
    "RAY_DATA_NON_TTY_PROGRESS_LOG_INTERVAL",
    "RAY_DATA_VERBOSE_PROGRESS",
)
_LINES = ("Starting execution of Dataset ", "Execution plan of Dataset ", "✔️  Dataset ")


def silence(patches: Patches, has_panel: Callable[[], bool]) -> None:
    """While there is a panel, and the user has left the progress settings alone."""
    has_chosen = False

    def is_silent(context: Any) -> bool:
        return (
            has_panel()
            and not has_chosen
            and not any(name in os.environ for name in _VARIABLES)
            and all(getattr(context, name, value) == value for name, value in _DEFAULTS.items())
        )

    def wrap_manager(original: Any) -> Any:
        def get_progress_manager(*args: Any, **kwargs: Any) -> Any:
            with optional(FEATURE):
                context, dataset_id, topology, verbose = args
                if is_silent(context):
                    return NoopExecutionProgressManager(dataset_id, topology, False, verbose)
            return original(*args, **kwargs)

        return get_progress_manager

    def hide_from_console(record: logging.LogRecord) -> bool:
        with optional(FEATURE):
            if str(record.msg).startswith(_LINES) and is_silent(DataContext.get_current()):
                record.hide = True  # Ray Data's log file still gets it.
        return True

    def get_enabled(context: Any) -> Any:
        return vars(context)["enable_progress_bars"]

    def set_enabled(context: Any, value: Any) -> None:
        # Turning them on is a choice too, although it leaves the default value.
        nonlocal has_chosen
        has_chosen = has_chosen or "enable_progress_bars" in vars(context)
        vars(context)["enable_progress_bars"] = value

    patches.wrap(streaming_executor, "get_progress_manager", wrap_manager)
    patches.set(DataContext, "enable_progress_bars", property(get_enabled, set_enabled))
    streaming_executor.logger.addFilter(hide_from_console)
    patches.on_undo(lambda: streaming_executor.logger.removeFilter(hide_from_console))
