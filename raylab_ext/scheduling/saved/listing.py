"""`%ray_cache`: show and clear the saved results."""

import time
from html import escape

from ...records.errors import RayLabError, closest
from ...records.units import format_size, plural
from ...summary.display import card, table_html, table_text
from . import saver
from .store import Store, Usage, folder_name

_HEAD = ("Function", "Results", "Versions", "Size", "Last saved", "Used by")


def listing(store: Store) -> dict[str, str]:
    saver.flush()
    usage = store.usage()
    if not usage:
        text = f"No results are saved in {store.directory}."
        return {"text/plain": text, "text/html": card(escape(text))}
    rows, total = [_row(function) for function in usage], f"{_total(usage)} in {store.directory}"
    return {
        "text/plain": f"{table_text(_HEAD, rows)}\n{total}",
        "text/html": table_html(_HEAD, rows) + card(escape(total)),
    }


def clear(store: Store, function: str | None) -> str:
    """Clear one function's results, or all. Returns a sentence that says what has gone."""
    saver.flush()
    usage = store.usage()
    chosen = [one for one in usage if function is None or one.function == folder_name(function)]
    if function is not None and not chosen:
        guess = closest(function, (one.function for one in usage))
        return f"No results of {function} are saved.{f' Did you mean {guess}?' if guess else ''}"
    try:
        for one in chosen:
            store.clear(one.function)
    except OSError as error:
        message = f"{store.directory} can't be cleared: {error.strerror}."
        raise RayLabError("unsupported", message) from None
    return f"Cleared {_total(chosen)}." if chosen else f"No results are saved in {store.directory}."


def _total(usage: list[Usage]) -> str:
    count, size = sum(one.results for one in usage), sum(one.size for one in usage)
    return f"{plural(count, 'saved result')} ({format_size(size)})"


def _row(usage: Usage) -> tuple[str, ...]:
    return (
        usage.function,
        f"{usage.results:,}",
        f"{usage.versions:,}",
        format_size(usage.size),
        time.strftime("%Y-%m-%d %H:%M", time.localtime(usage.saved_at)),
        ", ".join(usage.notebooks),
    )
