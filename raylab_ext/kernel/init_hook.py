"""Turn on the serving of `ray.init()` in a kernel. This loads little until the first call."""

import sys
from typing import Any

from ..ray_internals.kernel import init_hook


def install() -> None:
    """Call this once Ray is imported."""
    init_hook.install(_serve)


def _serve(original: init_hook.Init, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        from .served_init import ServedInit
    except Exception as error:  # noqa: BLE001 - the notebook must work without RayLab
        print(
            f"[RayLab] Ray's own ray.init() runs, since RayLab failed: {error!r}.", file=sys.stderr
        )
        return original(*args, **kwargs)
    return ServedInit(original, args, kwargs).run()
