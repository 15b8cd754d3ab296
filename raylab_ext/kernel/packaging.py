"""A job's working directory, as the zip file that Ray unpacks for it."""

import hashlib
import os
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from pathspec import GitIgnoreSpec

from ..model.errors import RayLabError
from ..model.units import format_size

LARGE = 10 * 2**20
LARGEST = 100 * 2**20
"""The most that Ray's dashboard accepts."""
_IGNORE_FILES = (".gitignore", ".rayignore")
_ALWAYS_IGNORED = (".git", ".venv", ".ipynb_checkpoints", "__pycache__")
_WAY_OUT = "List what the job doesn't need in .rayignore or .gitignore there."


def list_files(root: Path) -> dict[str, Path]:
    """The files to upload, by their names in the package."""
    rules = [(root, GitIgnoreSpec.from_lines(_ALWAYS_IGNORED))]
    return {path.relative_to(root).as_posix(): path for path in _walk(root, rules)}


def _walk(directory: Path, rules: list[tuple[Path, GitIgnoreSpec]]) -> Iterator[Path]:
    for name in _IGNORE_FILES:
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


def check_size(files: Mapping[str, Path]) -> str | None:
    """Return a warning if the files are large, and raise if they are too large."""
    sizes: Counter[str] = Counter()
    for name, path in files.items():
        top, slash, _ = name.partition("/")
        sizes[top + slash] += path.stat().st_size
    if (total := sizes.total()) <= LARGE:
        return None
    largest = [(name, size) for name, size in sizes.most_common(5) if size >= total / 50]
    named = ", ".join(
        f"{name} ({format_size(size)})" for name, size in largest or sizes.most_common(1)
    )
    text = f"The working directory has {format_size(total)} to upload. The largest: {named}."
    if total > LARGEST:
        raise RayLabError("too_large", f"{text} Ray takes {format_size(LARGEST)}.", _WAY_OUT)
    return f"{text} {_WAY_OUT}"


def write_package(files: Mapping[str, Path], directory: Path) -> Path:
    """Nodes keep packages by name, so the name is a digest of the content."""
    draft = directory / "package.zip"
    with zipfile.ZipFile(
        draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        for name, path in files.items():
            archive.write(path, os.fsencode(name).decode(errors="replace"))
    with draft.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return draft.rename(directory / f"_ray_pkg_{digest}.zip")
