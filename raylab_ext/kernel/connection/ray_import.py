"""Import Ray quickly and quietly."""

import gc
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_ray() -> Iterator[None]:
    """In a kernel, Ray and tqdm each advise installing ipywidgets, which RayLab doesn't need.

    The import also makes many objects and no garbage, so collecting would only slow it down.
    """
    logger = logging.getLogger("ray.widgets.util")
    warnings.filterwarnings("ignore", "IProgress not found")
    was_collecting = gc.isenabled()
    logger.disabled = True
    gc.disable()
    try:
        yield
    finally:
        logger.disabled = False
        if was_collecting:
            gc.enable()
