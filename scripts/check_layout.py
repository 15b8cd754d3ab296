"""Check the rules of the layout that import-linter and ESLint can't express."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

MOST_FILES = 18
_IMPORT = re.compile(r"(?:from|import) '(\.[^']*)'")
_LIBRARY = re.compile(
    r"""\bray\.(data|train|tune|serve)\b|["'](train|tune|serve)["']|== ["']data["']|Serve[A-Z]"""
)
_LISTS_OF_LIBRARIES = (
    "raylab_ext/records/spec.py",
    "raylab_ext/workers/warm/libraries.py",
    "ui/records/libraries.ts",
    "ui/records/wire.ts",
)


def large_folders(files: list[Path]) -> Iterator[str]:
    counts = Counter(path.parent for path in files if path.name != "__init__.py")
    for folder, count in counts.items():
        if count > MOST_FILES and not folder.is_relative_to("docs"):
            yield f"{folder} has {count} files. Give some of them a folder of their own."


def typescript_cycles(files: list[Path]) -> Iterator[str]:
    def module(path: Path) -> str:
        return re.sub(r"(/index)?(\.tsx?)?$", "", str(path.resolve().relative_to(Path.cwd())))

    imports = {
        module(path): [module(path.parent / name) for name in _IMPORT.findall(path.read_text())]
        for path in files
        if path.suffix in (".ts", ".tsx")
    }
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        yield f"These modules import each other: {' ← '.join(error.args[1])}"


def named_libraries(files: list[Path]) -> Iterator[str]:
    for path in files:
        is_source = path.parts[0] in ("raylab_ext", "src", "ui") and ".css" not in path.suffix
        if is_source and "libraries" not in path.parts and str(path) not in _LISTS_OF_LIBRARIES:
            for number, line in enumerate(path.read_text().splitlines(), 1):
                if found := _LIBRARY.search(line):
                    yield f"{path}:{number}: {found[0]} belongs in that library's folder."


if __name__ == "__main__":
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    paths = map(Path, subprocess.check_output(command, text=True).splitlines())
    found = [path for path in paths if path.is_file()]
    checks = large_folders, typescript_cycles, named_libraries
    sys.exit("\n".join(problem for check in checks for problem in check(found)) or 0)
