"""Send what a rank prints and displays during a cell to the kernel."""

import os
import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TextIO

_INTERVAL = 0.05


class Output:
    """Each item is a kind and its content. The kind of text is the name of its stream."""

    def __init__(self, post: Callable[[bytes, bool], None]) -> None:
        self.is_open = False
        """Between cells, and in a forked process, text goes to Ray's logs as usual."""
        self._post = post
        self._items: deque[tuple[str, Any]] = deque()
        self._wake, self._sending = threading.Event(), threading.Lock()
        for name in ("stdout", "stderr"):
            setattr(sys, name, _Stream(self, name, getattr(sys, name)))
        os.register_at_fork(after_in_child=lambda: setattr(self, "is_open", False))
        threading.Thread(target=self._run, name="raylab-output", daemon=True).start()

    def add(self, kind: str, content: Any) -> None:
        self._items.append((kind, content))
        if not self._wake.is_set():
            self._wake.set()

    def close(self, outcome: Any) -> None:
        self.is_open = False
        self._items.append(("outcome", outcome))
        self._send()

    def _send(self) -> None:
        with self._sending:
            if items := [self._items.popleft() for _ in range(len(self._items))]:
                self._post(pickle.dumps(items), any(kind == "outcome" for kind, _ in items))

    def _run(self) -> None:
        with suppress(Exception):  # The broker has died, and Ray is about to end this worker.
            while self._wake.wait():
                self._wake.clear()
                self._send()
                time.sleep(_INTERVAL)


class _Stream:
    def __init__(self, output: Output, name: str, original: TextIO) -> None:
        self._output, self._name, self._original = output, name, original

    def write(self, text: str) -> int:
        if not (self._output.is_open and isinstance(text, str)):
            return self._original.write(text)
        self._output.add(self._name, str(text))
        return len(text)

    def writelines(self, lines: Any) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)
