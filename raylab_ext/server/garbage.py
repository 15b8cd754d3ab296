"""Keep Python's garbage collector from stalling the server while a cluster runs.

A full collection visits every object. That takes 100 ms in a Jupyter server, and more with the
records of a large cluster, which also bring one on every few seconds. Objects that have survived
one are therefore frozen, so that the next skips them. They are still freed once nothing refers to
them. Frozen objects that refer only to each other are freed after they are unfrozen. Full
collections are also made more frequent, so that each has fewer new objects to visit.
"""

import gc
import time

_OLDEST_GENERATION = 2
_COLLECTIONS_BETWEEN_FULL = 1
_UNFREEZE_INTERVAL = 3600


class Freezer:
    def __init__(self) -> None:
        self._unfreeze_at: float | None = None
        self._thresholds = gc.get_threshold()

    def set_active(self, is_active: bool) -> None:
        if is_active and self._unfreeze_at is None:
            self._unfreeze_at = time.monotonic() + _UNFREEZE_INTERVAL
            gc.freeze()
            gc.set_threshold(self._thresholds[0], self._thresholds[1], _COLLECTIONS_BETWEEN_FULL)
            gc.callbacks.append(self._on_collection)
        elif not is_active and self._unfreeze_at is not None:
            self._unfreeze_at = None
            gc.callbacks.remove(self._on_collection)
            gc.set_threshold(*self._thresholds)
            gc.unfreeze()

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"] == _OLDEST_GENERATION and self._unfreeze_at:
            if time.monotonic() < self._unfreeze_at:
                gc.freeze()
            else:
                self._unfreeze_at = time.monotonic() + _UNFREEZE_INTERVAL
                gc.unfreeze()
