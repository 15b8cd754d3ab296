"""Find the changes that new workers would not pick up, or that RayLab can't start workers for."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ..records.old_code import Changes, OldCode
from ..workers.generations import is_installed
from ..workers.modules import find_modules
from .files import WatchedFiles, describe_files
from .state import ProcessState


class Uploads:
    """The modules in the job's `working_dir` and `py_modules`, which Ray uploads only once."""

    def __init__(
        self, runtime_env: Mapping[str, Any], files: WatchedFiles, *, is_local: bool
    ) -> None:
        self.has_working_dir = bool(runtime_env.get("working_dir"))
        roots = list(_local_paths(runtime_env.get("py_modules") or ()))
        if self.has_working_dir:
            roots += _local_paths([runtime_env["working_dir"]])
        elif is_local:  # Workers look in the driver's directory first, and find the original.
            roots = [root for root in roots if root.parent != Path.cwd()]
        self._files = files
        self.versions = {path: files.add(path) for root in roots for path in find_modules(root)}

    def find(self, state: ProcessState) -> list[OldCode]:
        changes = describe_files(_changed(self.versions, self._files), state.directory)
        return [OldCode("upload", changes)] if any(changes) else []


class ForeignWorkers:
    """The workers of a cluster that doesn't start them through RayLab's launcher.

    What they import is unknown. The candidates are the modules that this process has imported, and
    those in its directory.
    """

    def __init__(self, files: WatchedFiles, state: ProcessState, uploads: Uploads) -> None:
        self._files, self._uploads = files, uploads
        self._state, self._installed = state, files.installed
        self._versions: dict[str, str] = {}
        self._module_names: set[str] = set()
        self._module_count = 0

    def note_submission(self) -> None:
        """Watch the modules that workers may import from now on."""
        if len(sys.modules) == self._module_count:
            return
        directory = Path(self._state.directory)
        paths = [] if self._module_count else list(find_modules(directory, only_packages=True))
        modules = sys.modules.copy()
        for name in modules.keys() - self._module_names - {"__main__"}:
            if issubclass(type(modules[name]), ModuleType):  # cffi's libraries only claim to be.
                # An attribute's lookup would make a lazy module load.
                paths.append(object.__getattribute__(modules[name], "__dict__").get("__file__"))
        self._module_names, self._module_count = set(modules), len(modules)
        for path in paths:
            if isinstance(path, str) and not (is_installed(path) or path in self._uploads.versions):
                self._versions.setdefault(path, self._files.add(path))

    def find(self, state: ProcessState) -> list[OldCode]:
        installed = {path for path, _ in self._files.installed.items() - self._installed.items()}
        packages = [path for path in installed if path.endswith("-info")]
        code = describe_files([*_changed(self._versions, self._files), *packages], state.directory)
        kinds = (
            Changes(files=code.files),
            Changes(
                packages=code.packages,
                variables=tuple(state.changed_variables(self._state)),
                directory=state.directory != self._state.directory,
                path=state.path != self._state.path,
            ),
        )
        return [OldCode("cluster", changes) for changes in kinds if any(changes)]


def _local_paths(entries: Iterable[Any]) -> Iterator[Path]:
    """An entry is a module, a path, or the URI of something that is not on this machine."""
    for entry in entries:
        if isinstance(entry, ModuleType):
            entry = next(iter(getattr(entry, "__path__", ())), entry.__file__)
        if "://" not in str(entry):
            yield Path(entry).resolve()


def _changed(versions: Mapping[str, str], files: WatchedFiles) -> list[str]:
    return [path for path, version in versions.items() if files.versions[path] != version]
