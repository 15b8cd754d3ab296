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
"""
