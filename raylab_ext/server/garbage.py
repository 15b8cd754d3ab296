"""Keep Python's garbage collector from stalling the server while a cluster runs.

A full collection visits every object. That takes 100 ms in a Jupyter server, and more with the
records of a large cluster, which also bring one on every few seconds. Objects that have survived
one are therefore frozen, so that the next skips them. They are still freed once nothing refers to
them. Frozen objects that refer only to each other are freed after they are unfrozen.
"""

import gc
import time

_OLDEST_GENERATION = 2
_UNFREEZE_INTERVAL = 3600


class Freezer:
    def __init__(self) -> None:
        self._unfreeze_at: float | None = None

    def set_active(self, is_active: bool) -> None:
        if is_active and self._unfreeze_at is None:
            self._unfreeze_at = time.monotonic() + _UNFREEZE_INTERVAL
            gc.freeze()
            gc.callbacks.append(self._on_collection)
        elif not is_active and self._unfreeze_at is not None:
            self._unfreeze_at = None
            gc.callbacks.remove(self._on_collection)
            gc.unfreeze()

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"] == _OLDEST_GENERATION and self._unfreeze_at:
            if time.monotonic() < self._unfreeze_at:
                gc.freeze()
            else:
                self._unfreeze_at = time.monotonic() + _UNFREEZE_INTERVAL
                gc.unfreeze()
