"""Prepare the workers of a cluster whose nodes RayLab has not started, through Ray's setup hook.

Ray has one such hook for a job. RayLab's sets secret variables, installs the probe, and then calls
the user's own.

Ray shows a `runtime_env` in its records of jobs, tasks and actors. So that holds a placeholder for
each secret, and the hook puts in the value. A task whose own
`runtime_env` sets the variable has no placeholder, and keeps its own value.

The cluster may not have RayLab, so this module imports none of it. A driver pickles it by value,
and a job carries it as a file.
"""

import base64
import hashlib
import importlib
import json
import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

HOOK_VARIABLE = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"
"""Names a worker's hook. Ray derives it from `worker_process_setup_hook`, and tasks inherit it."""
SETUP_VARIABLE = "RAYLAB_SETUP"
"""Names the entry of the key-value store that has the secrets and the probe."""
PLACEHOLDER = "(a secret that RayLab sets as the worker starts)"
VALUES_FILE = ".raylab-secrets.json"
_FUNCTION_TABLE = b"fun"
_OF_JOBS = b"FunctionsToRun:"
"""Ray deletes the keys that begin with this and a job's id once the job and its actors end."""
_PACKAGE = "_raylab_worker"

UsersHook = Callable[[], object] | str | None


def pickled_hook(users_hook: UsersHook) -> bytes:
    import ray

    return pickle.dumps({"function": ray.cloudpickle.dumps(partial(_prepare_worker, users_hook))})


def stored_hook(hook: bytes) -> str:
    """The value of `HOOK_VARIABLE` for a hook that `store` will put in place."""
    return f"ray_runtime_env_func::{base64.b64encode(_key_of(hook)).decode()}"


def store(hook: bytes, name: str, setup: dict[str, Any]) -> None:
    """Call this in the driver, before any task. Ray Client can't send a function as a hook.

    `setup` has the `secrets`, the probe's `code` as a zip file, and the `arguments` to install it.
    """
    import ray

    worker = ray._private.worker.global_worker
    key = _OF_JOBS + f"{worker.current_job_id.hex()}:{name}".encode()
    worker.gcs_client.internal_kv_put(key, pickle.dumps(setup), True, _FUNCTION_TABLE)
    worker.gcs_client.internal_kv_put(_key_of(hook), hook, True, _FUNCTION_TABLE)


def _key_of(hook: bytes) -> bytes:
    """A worker dies without its hook, and Serve's outlive the job. So equal hooks share one key."""
    return f"raylab-hook-{hashlib.sha256(hook).hexdigest()}".encode()


def _prepare_worker(users_hook: UsersHook) -> None:
    import ray

    client, name = ray._private.worker.global_worker.gcs_client, os.environ.get(SETUP_VARIABLE)
    keys = client.internal_kv_keys(_OF_JOBS, _FUNCTION_TABLE)
    key = next((key for key in keys if key.endswith(f":{name}".encode())), None)
    entry = key and client.internal_kv_get(key, _FUNCTION_TABLE)
    setup = pickle.loads(entry) if entry else {}
    _set(setup.get("secrets", {}))
    try:
        if setup:
            _load_probe(setup["code"]).from_setup_hook(*setup["arguments"])
    except Exception as error:  # noqa: BLE001 - watching must never break the user's code
        logging.getLogger(__name__).warning("RayLab can't follow this worker (%r).", error)
    _call(users_hook)


def _load_probe(code: bytes) -> Any:
    """Import it from a file with no name, which stays open for as long as this process lives."""
    with tempfile.TemporaryFile() as file:
        file.write(code)
        descriptor = os.dup(file.fileno())
    package = sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
    package.__path__ = [f"/proc/self/fd/{descriptor}/raylab_ext"]
    return importlib.import_module(f"{_PACKAGE}.probe.install")


def _call(users_hook: UsersHook) -> None:
    if isinstance(users_hook, str):
        module, _, name = users_hook.rpartition(".")
        getattr(importlib.import_module(module), name)()
    elif users_hook:
        users_hook()


def set_from_file() -> None:
    """The hook of a job. It runs in the job's supervisor too, whose variables the script gets."""
    _set(json.loads(Path(__file__).with_name(VALUES_FILE).read_text()))


def _set(values: Mapping[str, str]) -> None:
    for name in [name for name, value in os.environ.items() if value == PLACEHOLDER]:
        if name in values:
            os.environ[name] = values[name]
        else:
            del os.environ[name]
