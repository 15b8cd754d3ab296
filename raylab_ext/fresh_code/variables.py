"""The environment variables that new workers start with."""

import logging
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import lru_cache

import psutil

from .. import masking

# Shells, IPython and libraries set these for their own use, and set them again in a worker. Ray
# gives each task its own CUDA_VISIBLE_DEVICES.
IGNORED_VARIABLES = re.compile(
    r"_|__\w+|COLUMNS|LINES|PWD|OLDPWD|SHLVL|JPY_\w+|PYDEVD_\w+|DEBUGPY_\w+|PYTEST_CURRENT_TEST"
    r"|CUDA_VISIBLE_DEVICES|CUDA_MODULE_LOADING|KMP_DUPLICATE_LIB_OK|KMP_INIT_AT_FORK"
    r"|QT_QPA_\w+|TF2_BEHAVIOR|TPU_ML_PLATFORM\w*|ENABLE_RUNTIME_UPTIME_TELEMETRY"
    r"|TORCHINDUCTOR_CACHE_DIR|RAY_CLIENT_MODE|TUNE_ORIG_WORKING_DIR"
)
_NOT_SENT = re.compile(
    r"TERM|CLICOLOR\w*|FORCE_COLOR|(GIT_)?PAGER|MPLBACKEND|PYTHONBREAKPOINT|PATH|(?i:no_proxy)"
    r"|RAY_(\w*ADDRESS|AUTH_\w+|ENABLE_WINDOWS_OR_OSX_CLUSTER|[a-z]\w+)"
)
_READ_AS_PYTHON_STARTS = re.compile(r"PYTHON(?!BREAKPOINT)\w+|LD_\w+")
_LONG_VALUE = 30_000
"""Linux starts no program with a variable of over 128 KB, and a character can take four bytes."""
_OF_INSTALLERS = ("PIP_", "UV_", "CONDA_")


def worker_variables() -> dict[str, str]:
    """This process's variables, without any change that would keep Python from starting.

    `PYTHONHASHSEED=-1` does a running process no harm, but no worker could start with it.
    """
    initial, variables = psutil.Process().environ(), dict(os.environ)
    for name, value in variables.items() - initial.items():
        is_suspect = _READ_AS_PYTHON_STARTS.fullmatch(name) or len(value) > _LONG_VALUE
        if is_suspect and not _python_starts_with(name, value):
            del variables[name]
            if name in initial:
                variables[name] = initial[name]
    return variables


def changed_since_start(variables: dict[str, str]) -> dict[str, str | None]:
    """Those of `worker_variables` that were set or, with None, removed, for other machines.

    Those that it started with describe this machine, and Ray's own lead to this machine's files.
    """
    initial = psutil.Process().environ()
    return {
        name: variables.get(name)
        for name, _ in initial.items() ^ variables.items()
        if not (IGNORED_VARIABLES.fullmatch(name) or _NOT_SENT.fullmatch(name))
    }


def secret_variables(variables: Mapping[str, str], packages: object) -> dict[str, str]:
    """Those that must stay out of Ray's records. `packages` is what the `runtime_env` installs.

    Ray installs packages and expands `${NAME}` before any hook runs, so what those need is left.
    """
    masking.learn(variables.items())
    text = f"{packages} {list(variables.values())}"
    return {
        name: value
        for name, value in variables.items()
        if masking.has_secret(name, value)
        and not (packages and name.startswith(_OF_INSTALLERS))
        and not ("${" in value or f"${{{name}}}" in text)
    }


@lru_cache(maxsize=64)
def _python_starts_with(name: str, value: str) -> bool:
    try:
        subprocess.run(
            [sys.executable, "-S", "-c", ""],
            env={**psutil.Process().environ(), name: value},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError):
        message = "[RayLab] Python can't start with this value of %s, so tasks don't get it."
        logging.getLogger("raylab_ext").warning(message, name)
        return False
    return True
