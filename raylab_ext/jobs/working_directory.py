"""A job's working directory, as the zip file that Ray unpacks for it."""

import hashlib
import io
import os
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from ..ray_internals.jobs import (
    DEFAULT_EXCLUDES,
    EXCLUDES_VARIABLE,
    PACKAGE_FILE,
    SKIP_GITIGNORE_VARIABLE,
    UPLOAD_LIMIT,
)
from ..records.errors import RayLabError
from ..records.units import format_size

_LARGE = 10 * 2**20
_WAY_OUT = "List what the job doesn't need in .rayignore or .gitignore there."


def list_files(root: Path) -> dict[str, Path]:
    """The files to upload, by their names in the package. Ray's own clients choose alike."""
    excludes = [
        name.strip() for name in os.environ.get(EXCLUDES_VARIABLE, DEFAULT_EXCLUDES).split(",")
    ]
    rules = [(root, GitIgnoreSpec.from_lines([*excludes, ".ipynb_checkpoints"]))]
    return {path.relative_to(root).as_posix(): path for path in _walk(root, rules)}


def _walk(directory: Path, rules: list[tuple[Path, GitIgnoreSpec]]) -> Iterator[Path]:
    skips_gitignore = os.environ.get(SKIP_GITIGNORE_VARIABLE) == "1"
    for name in [".rayignore"] if skips_gitignore else [".gitignore", ".rayignore"]:
        if (directory / name).is_file():
            lines = (directory / name).read_text("utf-8-sig", errors="replace").splitlines()
            rules = [*rules, (directory, GitIgnoreSpec.from_lines(lines))]
    for path in sorted(directory.iterdir()):
        slash = "/" if path.is_dir() else ""
        verdicts = [spec.check_file(f"{path.relative_to(at)}{slash}").include for at, spec in rules]
        if next((verdict for verdict in reversed(verdicts) if verdict is not None), False):
            continue
        if path.is_file():
            yield path
        # A link to one of its own ancestors would be followed for ever.
        elif slash and not any(map(path.samefile, path.parents)):
            yield from _walk(path, rules)


def write_package(files: Mapping[str, Path], directory: Path) -> Path:
    """Nodes keep packages by name, so the name is a digest of the content."""
    draft = directory / "package.zip"
    try:
        with (
            _LimitedFile(io.FileIO(draft, "w")) as limited,
            zipfile.ZipFile(
                limited, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
            ) as archive,
        ):
            for name, path in files.items():
                archive.write(path, os.fsencode(name).decode(errors="replace"))
    except _TooLargeError:
        limit = f"Ray takes {format_size(UPLOAD_LIMIT)}, and even zipped this is more."
        raise RayLabError("too_large", f"{_describe(_sizes(files))} {limit}", _WAY_OUT) from None
    with draft.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return draft.rename(directory / PACKAGE_FILE.format(digest=digest))


def size_warning(files: Mapping[str, Path], package: Path) -> str | None:
    """Large files are worth a warning even if they zip well, since each node unpacks them."""
    if (sizes := _sizes(files)).total() <= _LARGE:
        return None
    return f"{_describe(sizes)} Zipped, it is {format_size(package.stat().st_size)}. {_WAY_OUT}"


class _TooLargeError(Exception):
    pass


class _LimitedFile(io.BufferedWriter):
    """Raises at Ray's limit, so that a huge directory is refused before all of it is zipped."""

    def write(self, data: Any, /) -> int:
        if self.tell() + len(data) >= UPLOAD_LIMIT:
            raise _TooLargeError
        return super().write(data)


def _sizes(files: Mapping[str, Path]) -> Counter[str]:
    """The size of each entry at the top of the working directory."""
    sizes: Counter[str] = Counter()
    for name, path in files.items():
        top, slash, _ = name.partition("/")
        sizes[top + slash] += path.stat().st_size
    return sizes


def _describe(sizes: Counter[str]) -> str:
    total = sizes.total()
    largest = [(name, size) for name, size in sizes.most_common(5) if size >= total / 50]
    named = ", ".join(
        f"{name} ({format_size(size)})" for name, size in largest or sizes.most_common(1)
    )
    return f"The working directory has {format_size(total)} to upload. The largest: {named}."
