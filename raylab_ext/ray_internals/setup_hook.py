"""Give variables to a cluster's workers without Ray listing their values.

Ray shows a `runtime_env` in its records of jobs, tasks and actors. So that holds a placeholder for
each secret, and a hook that runs as each worker starts puts in the value. A task whose own
`runtime_env` sets the variable has no placeholder, and keeps its own value.

The cluster may not have RayLab, so this module imports none of it. A driver pickles it by value,
and a job carries it as a file.
"""

import base64
import json
import os
import pickle
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

HOOK_VARIABLE = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"
"""Names a worker's hook. Ray derives it from `worker_process_setup_hook`, and tasks inherit it."""
PLACEHOLDER = "(a secret that RayLab sets as the worker starts)"
VALUES_FILE = ".raylab-secrets.json"
_FUNCTION_TABLE = b"fun"


def stored_hook(key: bytes) -> str:
    """The value of `HOOK_VARIABLE` for the hook that `store` will put under this key."""
    return f"ray_runtime_env_func::{base64.b64encode(key).decode()}"


def store(key: bytes, values: Mapping[str, str], users_hook: Callable[[], object] | str) -> None:
    """Call this in the driver, before any task. Ray Client can't send a function as a hook."""
    import ray

    worker = ray._private.worker.global_worker
    # Ray deletes the keys that begin like this once the job and its actors have ended.
    values_key = b"FunctionsToRun:%b:%b" % (worker.current_job_id.hex().encode(), key)
    hook = ray.cloudpickle.dumps(partial(_set_from_store, values_key, users_hook))
    entries = {values_key: json.dumps(values).encode(), key: pickle.dumps({"function": hook})}
    for name, entry in entries.items():
        worker.gcs_client.internal_kv_put(name, entry, True, _FUNCTION_TABLE)


def _set_from_store(values_key: bytes, users_hook: Callable[[], object] | str) -> None:
    import ray

    store = ray._private.worker.global_worker.gcs_client
    _set(json.loads(store.internal_kv_get(values_key, _FUNCTION_TABLE) or "{}"))
    if isinstance(users_hook, str) and users_hook:
        ray._common.utils.load_class(users_hook)()
    elif callable(users_hook):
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
