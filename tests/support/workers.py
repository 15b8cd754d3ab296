"""Code for a kernel that compares warm and cold workers."""

WARM_OR_COLD = """
import ray

def run(function, *args, cold=False, env=None, **options):
    variables = {**(env or {}), **({"RAYLAB_WARM_WORKERS": "0"} if cold else {})}
    if variables:
        options["runtime_env"] = {**options.get("runtime_env", {}), "env_vars": variables}
    return ray.get(ray.remote(max_calls=1, max_retries=0, **options)(function).remote(*args))

def is_forked():
    import psutil
    return psutil.Process().parent().name() != "raylet"

def preloaded(name="torch"):
    # Whether this worker's copy of a module, imported yet or not, is the fork server's.
    import sys
    finders = [finder for finder in sys.meta_path if type(finder).__name__ == "HiddenModules"]
    return any(name in f._imports.records and name not in f._discarded for f in finders)
"""

THREAD_COUNTS = """
def thread_counts():
    # The threads that each library would use, if it were called from this thread.
    import torch
    import lightgbm, os, pyarrow, threadpoolctl, xgboost
    from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
    # LightGBM takes the libgomp that is loaded already, and the copies' versions may differ.
    name = lambda pool: os.path.basename(pool["filepath"]).partition(".")[0]
    return {
        "pools": sorted([name(p), p["num_threads"]] for p in threadpoolctl.threadpool_info()),
        "scikit-learn": _openmp_effective_n_threads(),
        "XGBoost": xgboost.core._LIB.omp_get_max_threads(),
        "LightGBM": lightgbm.basic._LIB.omp_get_max_threads(),
        "Arrow": pyarrow.cpu_count(),
        "torch": torch.get_num_threads(),
    }
"""
