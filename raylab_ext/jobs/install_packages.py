"""Install a job's packages in a virtual environment that also sees this Python's packages.

Ray's `pip` option can only build on the environment that the cluster was started from. A job from a
kernel with another environment therefore begins with this program, run by that kernel's Python.
Its arguments are the new environment's directory and the packages.
"""

import fcntl
import importlib.util
import site
import subprocess
import sys
import venv
from pathlib import Path

_PATH_FILE = "kernel.pth"


def main() -> None:
    directory, packages = Path(sys.argv[1]), sys.argv[2:]
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Jobs with the same packages share the directory.
        if not any(directory.glob(f"lib/*/site-packages/{_PATH_FILE}")):
            _create(directory)
        pip = [str(directory / "bin" / "python"), "-m", "pip", "--disable-pip-version-check"]
        sys.exit(subprocess.call([*pip, "install", "--quiet", *packages]))


def _create(directory: Path) -> None:
    venv.create(directory, symlinks=True, with_pip=not importlib.util.find_spec("pip"))
    sites = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    lines = [f"import site; site.addsitedir({path!a})" for path in sites + site.getsitepackages()]
    (next(directory.glob("lib/*/site-packages")) / _PATH_FILE).write_text("\n".join(lines))


if __name__ == "__main__":
    main()
