"""Keep Ray Data's own progress reports out of the output."""

import logging
import os
from collections.abc import Callable
from typing import Any

from ..features import Feature
from ..patches import Patches, optional
from .places import find, wrap

_EXECUTOR = "ray.data._internal.execution.streaming_executor"
_GET_MANAGER, _LOGGER = f"{_EXECUTOR}: get_progress_manager", f"{_EXECUTOR}: logger"
_SILENT_MANAGER = "ray.data._internal.progress.base_progress: NoopExecutionProgressManager"
FEATURE = Feature("replace Ray Data's progress lines", _GET_MANAGER, _LOGGER, _SILENT_MANAGER)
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
    from ray.data import DataContext

    has_chosen = False

    def is_silent(context: Any) -> bool:
        return (
            has_panel()
            and not has_chosen
            and not any(name in os.environ for name in _VARIABLES)
            and all(getattr(context, name, value) == value for name, value in _DEFAULTS.items())
        )

    def manager(original: Any, *args: Any, **kwargs: Any) -> Any:
        with optional(FEATURE):
            context, dataset_id, topology, verbose = args
            if is_silent(context):
                return find(_SILENT_MANAGER)(dataset_id, topology, False, verbose)
        return original(*args, **kwargs)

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

    wrap(patches, _GET_MANAGER, manager)
    patches.set(DataContext, "enable_progress_bars", property(get_enabled, set_enabled))
    find(_LOGGER).addFilter(hide_from_console)
    patches.on_undo(lambda: find(_LOGGER).removeFilter(hide_from_console))
