"""Turn paths into the names by which a user knows them."""

from collections.abc import Iterable
from pathlib import Path

from ..records.old_code import Changes
from ..workers.generations import installed_part


def describe_files(paths: Iterable[str], directory: str) -> Changes:
    """An installed file is named by its package, and another by its path from `directory`."""
    files, packages = set(), set()
    for path in paths:
        if part := installed_part(path):
            packages.add(part.partition("/")[0].partition(".")[0].partition("-")[0])
        elif Path(path).is_relative_to(directory):
            files.add(str(Path(path).relative_to(directory)))
        else:
            files.add(path)
    return Changes(files=tuple(sorted(files)), packages=tuple(sorted(packages)))
