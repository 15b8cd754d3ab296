"""Make a log read as it would in a terminal."""


def drop_overwritten(text: str) -> str:
    """Keep each line's last update, with the carriage returns that the text around it needs."""
    lines = []
    for line in text.split("\n"):
        _, start, update = line.rstrip("\r").rpartition("\r")
        lines.append(start + update + ("\r" if line.endswith("\r") else ""))
    return "\n".join(lines)


def as_displayed(text: str) -> str:
    return drop_overwritten(text).replace("\r", "")
