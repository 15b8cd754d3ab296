"""The page that a browser gets in place of a dashboard that can't be shown."""

from html import escape

from ..records.errors import RayLabError
from .encoding import valid_text


def error_page(error: RayLabError, theme: str | None) -> str:
    """`theme` is the dashboard's own query parameter. Without it, the browser's theme applies."""
    scheme = theme if theme in ("light", "dark") else "light dark"
    return valid_text(
        f'<!doctype html><html lang="en"><meta name="color-scheme" content="{scheme}">'
        "<title>Ray</title>"
        '<body style="background:Canvas;color:CanvasText;font:13px/1.45 system-ui,sans-serif;'
        'text-align:center;margin:20vh 24px 0">'
        f'<h1 style="font-size:17px;font-weight:600">{escape(error.message)}</h1>'
        f"<p>{escape(error.hint)}</p>"
    )
