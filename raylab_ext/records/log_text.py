"""Make a log read as it would in a terminal, and say where all of it is."""

from collections.abc import Mapping
from urllib.parse import urlencode

MASKED = "masked"
"""With this parameter, which Ray ignores, the dashboard's proxy masks the log that it passes on."""


def download_path(query: Mapping[str, object]) -> str:
    return f"api/v0/logs/file?{urlencode({**query, 'lines': -1, MASKED: 1})}"


def drop_overwritten(text: str) -> str:
    """Keep each line's last update, with the carriage returns that the text around it needs."""
    lines = []
    for line in text.split("\n"):
        _, start, update = line.rstrip("\r").rpartition("\r")
        lines.append(start + update + ("\r" if line.endswith("\r") else ""))
    return "\n".join(lines)


def as_displayed(text: str) -> str:
    return drop_overwritten(text).replace("\r", "")
