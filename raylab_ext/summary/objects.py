"""The object store by variable, as text and as HTML."""

from html import escape

from ..records.units import format_size
from ..records.wire import ObjectStore
from .display import card, table_html, table_text

_HEAD = ("Held by", "Size", "Content", "To free it")


def objects_bundle(store: ObjectStore) -> dict[str, str]:
    title = f"Object store: {format_size(store.used)} of {format_size(store.total)}"
    if store.spilled:
        title += f", and {format_size(store.spilled)} spilled to disk"
    rows = [(h.name, format_size(h.size), h.content, h.release) for h in store.holders]
    notes = [
        *([] if rows else ["No variable of this notebook holds anything there."]),
        *store.notes,
    ]
    return {
        "text/plain": "\n".join([title, *([table_text(_HEAD, rows)] if rows else []), *notes]),
        "text/html": card(f"<b>{escape(title)}</b>", notes)
        + (table_html(_HEAD, rows) if rows else ""),
    }
