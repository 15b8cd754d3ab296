"""An ordinary user, who exists only in the tests' own mount namespace.

Slurm and sshd let root see and do more than any real user of theirs may.
"""

import compileall
import os
import pwd
import stat
import sys
from itertools import count
from pathlib import Path

import raylab_ext
from tests.support.lab import SCREENSHOTS

from .network import run

NAME = "raylab-tester"


class User:
    def __init__(self, directory):
        """`directory` takes the user's home, and all else that the user must be able to reach."""
        assert os.environ.get("RAYLAB_TEST_OWN_MOUNTS"), (
            "Run these tests with `make test-clusters`."
        )
        os.umask(0o022)
        directory.chmod(0o755)
        self._directory, self._numbers = directory, count()
        taken = {entry.pw_uid for entry in pwd.getpwall()}
        self.id = next(number for number in count(4000) if number not in taken)
        self.home = self.new_directory()
        self.own(self.home)
        entries = {
            "passwd": f"*:{self.id}:{self.id}::{self.home}:/bin/bash",
            "group": f"*:{self.id}:",
        }
        for name, entry in entries.items():
            (directory / name).write_text(f"{Path('/etc', name).read_text()}{NAME}:{entry}\n")
            run("mount", "--bind", directory / name, f"/etc/{name}")
        package = Path(raylab_ext.__file__).parent
        compileall.compile_dir(package, quiet=1)  # The user can't write Python's cache.
        SCREENSHOTS.mkdir(exist_ok=True)
        # The checkout and its Python may lie under a directory such as /root.
        needed = [package, *map(Path, (sys.executable, sys.prefix, sys.base_prefix))]
        for path in [*needed, *(path.resolve() for path in needed)]:
            for part in [*reversed(path.parents), path]:
                if part.is_dir() and not part.stat().st_mode & stat.S_IXOTH:
                    _cover(part)

    def new_directory(self):
        (path := self._directory / str(next(self._numbers))).mkdir()
        return path

    def own(self, path):
        os.chown(path, self.id, self.id)

    def wrapper(self, directory):
        """A prefix that gives the user a directory, and runs the command as that user."""
        give = ["sh", "-c", f'chown -R {self.id}:{self.id} "$0" && exec "$@"', str(directory)]
        become = ["setpriv", f"--reuid={self.id}", f"--regid={self.id}", "--clear-groups"]
        unset = [f"--unset={name}" for name in os.environ if name.startswith(("XDG_", "TMPDIR"))]
        own = [f"HOME={self.home}", f"USER={NAME}", f"LOGNAME={NAME}"]
        return [*give, *become, "env", *unset, *own]


def _cover(directory):
    """Mount an open directory with the same entries over one that others may not enter."""
    handle = os.open(directory, os.O_RDONLY)
    run("mount", "--types=tmpfs", "--options=mode=755", "cover", directory)
    for entry in Path(f"/proc/self/fd/{handle}").iterdir():
        copy = directory / entry.name
        if entry.is_symlink():
            copy.symlink_to(entry.readlink())
            continue
        (copy.mkdir if entry.is_dir() else copy.touch)()
        run("mount", "--no-canonicalize", "--rbind", entry, copy, pass_fds=[handle])
    os.close(handle)
