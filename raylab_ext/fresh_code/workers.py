"""Begin a new generation of workers when the existing ones would run old code."""

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from ..ray_internals.submission_variables import Choice
from ..records.old_code import Changes
from ..workers.generations import MISSING, AppendedLines, Generation, JobFiles, write_generation
from .carrying import Carrying
from .driver_files import DriverFiles
from .files import WatchedFiles, describe_files
from .state import ProcessState


@dataclass
class _Actor:
    generation: Generation
    pid: int
    files: dict[str, str] = field(default_factory=dict)
    variables: set[str] = field(default_factory=set)
    has_drivers_directory: bool = False


class Workers:
    """What a job's workers were started with and have imported. It is not thread-safe."""

    def __init__(
        self, driver: DriverFiles, files: WatchedFiles, state: ProcessState, *, can_carry: bool
    ) -> None:
        self.generation = self._base = Generation()
        self.choice: Choice | None = None
        """How to submit work now. It is None while the first workers are the right ones."""
        self._driver, self._files = driver, files
        self._job = job = JobFiles(driver.directory, driver.job_id)
        self.carrying = Carrying(job) if can_carry else None
        self._states = [state]
        self._installed = files.installed
        self._imported: set[tuple[str, str]] = set()
        """The path and version of each file that a worker of the latest code has imported."""
        self._sent: set[tuple[str, str]] | None = None
        self._actors: dict[str, _Actor] = {}
        self._beginnings: deque[tuple[float, Generation]] = deque()
        self._imports_log, self._actors_log = map(AppendedLines, (job.imports, job.actors))
        for log in (job.imports, job.actors):
            Path(log).touch()
            files.add_log(log)
        for link in (job.latest, job.base, job.oldest_needed):
            write_generation(link, self.generation)

    def set_state(self, state: ProcessState) -> None:
        if state != self._states[-1]:
            self._driver.write(len(self._states), state)
            self._states.append(state)
            base, carrying = self._base, self.carrying
            is_carried = bool(carrying and carrying.carry(base, self._states[base.state], state))
            self._begin(self.generation._replace(state=len(self._states) - 1), is_carried)

    def check_code(self, *, files_have_changed: bool) -> bool:
        """Call this after a scan. Returns whether anything about an actor has changed."""
        imported = set()
        for code, path, version in self._imports_log.read_new():
            self._files.add(path)
            if code == self.generation.code:
                imported.add((path, version))
        self._imported |= imported
        suspects = self._imported if files_have_changed else imported
        if self._files.installed != self._installed or any(self._is_old(*s) for s in suspects):
            self._installed, self._imported = self._files.installed, set()
            self.replace()
        return self._read_actors()

    def assume_imported(self, paths: Iterable[str]) -> None:
        """Workers on other machines log no imports here, so a change to any of these counts."""
        sent = {(path, self._files.add(path)) for path in paths}
        if self._sent not in (None, sent):
            self.replace()
        self._sent = sent

    def replace(self) -> None:
        """Have the tasks that are submitted from now on run in new workers."""
        self._begin(self.generation._replace(code=self.generation.code + 1), is_carried=False)

    def old_actors(self, state: ProcessState) -> dict[str, Changes]:
        """Return what has changed of all that each live actor has used, by the actor's id."""
        self._actors = {id_: a for id_, a in self._actors.items() if psutil.pid_exists(a.pid)}
        found = {}
        for id_, actor in self._actors.items():
            began_with = self._states[actor.generation.state]
            paths = [path for path, version in actor.files.items() if self._is_old(path, version)]
            changes = describe_files(paths, state.directory)._replace(
                variables=tuple(sorted(actor.variables & {*state.changed_variables(began_with)})),
                directory=actor.has_drivers_directory and state.directory != began_with.directory,
            )
            if any(changes):
                found[id_] = changes
        return found

    def retire(self, oldest_unfinished: float) -> None:
        """Let idle workers exit whose generation ended before any unfinished task was submitted."""
        needed = None
        while self._beginnings and self._beginnings[0][0] < oldest_unfinished:
            needed = self._beginnings.popleft()[1]
        if needed:
            write_generation(self._job.oldest_needed, needed)

    def _begin(self, generation: Generation, is_carried: bool) -> None:
        self.generation, self.choice = generation, Choice(generation.variable)
        if is_carried:
            variable = None if self._base == Generation() else self._base.variable
            self.choice = Choice(generation.variable, (variable, generation.state))
        else:
            self._base = generation
            write_generation(self._job.base, generation)
        self._beginnings.append((time.time(), generation))
        write_generation(self._job.latest, generation)

    def _is_old(self, path: str, version: str) -> bool:
        current = self._files.add(path)
        if current == MISSING != version:
            # Libraries generate modules in temporary directories, import them and delete them.
            state = self._states[-1]
            return any(Path(path).is_relative_to(Path(state.directory, e)) for e in state.path)
        return current != version

    def _read_actors(self) -> bool:
        has_changed = False
        for id_, kind, name, value in self._actors_log.read_new():
            if kind == "start":  # An actor that Ray restarts begins again.
                has_changed |= id_ in self._actors
                self._actors[id_] = _Actor(Generation.parse(name), int(value))
            elif actor := self._actors.get(id_):
                if kind == "file":
                    actor.files[name] = value
                elif kind == "variable":
                    actor.variables.add(name)
                else:
                    actor.has_drivers_directory = True
                has_changed |= actor.generation != self.generation
        return has_changed
