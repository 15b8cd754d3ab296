"""The script of a job that runs a notebook. The node may lack RayLab, so this imports none of it.

The node may not share the server's files either. So the executed notebook and its progress are
written beside the job's log, and the server reads them through the dashboard.

The arguments are the packed notebook, the name for those two files, the original's path, and
`in-place` if the notebook should run in the original's directory.
"""

import asyncio
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

JOB_VARIABLE = "RAYLAB_NOTEBOOK_JOB"
"""Tells the job's kernel which notebook it runs."""
_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_LEAST_PAUSE, _PAUSE_WITHIN_CELL = 0.5, 10
_WITHOUT_RAYLAB = """
if not getattr(__import__("importlib.util").util.find_spec("raylab_ext"), "origin", None):
    get_ipython().register_magic_function(
        lambda line: __import__("ray").init(ignore_reinit_error=True), magic_name="ray_init"
    )
"""


class Relay:
    """Writes the two files."""

    def __init__(self, notebook: Any, name: str) -> None:
        import psutil  # ipykernel needs it too.

        log = next(file.path for file in psutil.Process().open_files() if file.fd == 1)
        self._notebook, self._path = notebook, Path(log).with_name(name)
        self._cells = [c for c in notebook.cells if c.cell_type == "code" and c.source.strip()]
        self._progress = {"cell": 0, "cells": len(self._cells), "source": "", "version": 0}
        self._text, self._has_news = "", False

    def begin(self, cell: Any, **_: object) -> None:
        number = next(n for n, other in enumerate(self._cells, 1) if other is cell)
        self._progress |= {"cell": number, "source": cell.source.strip().partition("\n")[0]}
        self._has_news = True
        print(f"[Cell {number} of {len(self._cells)}]")

    async def save_in_time(self) -> None:
        """A long cell is saved as it goes, so that a time limit loses little of its output."""
        saved_at = time.monotonic()
        while True:
            began = time.monotonic()
            if self._has_news or began > saved_at + _PAUSE_WITHIN_CELL:
                saved_at, self._has_news = began, False
                self.save()
            await asyncio.sleep(max(_LEAST_PAUSE, 10 * (time.monotonic() - began)))

    def save(self) -> None:
        if (text := json.dumps(self._notebook)) != self._text:
            self._write(".notebook", text)
            self._text, self._progress["version"] = text, time.time()
        self._write(".progress", json.dumps(self._progress))

    def _write(self, suffix: str, text: str) -> None:
        (draft := self._path.with_suffix(".draft")).touch(0o600)
        draft.write_text(text)
        draft.replace(self._path.with_suffix(suffix))


def _enter(original: Path, *, is_in_place: bool) -> None:
    """Have the kernel start as the notebook's own would."""
    os.environ[JOB_VARIABLE] = os.environ["JPY_SESSION_NAME"] = str(original)
    if "RAYLAB_SERVE_RAY_INIT" in os.environ:
        os.environ["RAYLAB_SERVE_RAY_INIT"] = str(os.getpid())
    if is_in_place and original.is_file():
        os.chdir(original.parent)
        # Otherwise tasks would run in the upload, where what they write is deleted with it.
        config = json.loads(os.environ.get(_JOB_CONFIG, "{}"))
        config.get("runtime_env", {}).pop("working_dir", None)
        os.environ[_JOB_CONFIG] = json.dumps(config)


async def _execute(notebook: Any, relay: Relay) -> None:
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient

    class Client(NotebookClient):
        def output(self, outs: Any, msg: Any, *others: Any) -> Any:
            print(msg["content"].get("text", ""), end="")
            return super().output(outs, msg, *others)

    # With no directories to search, the only kernel is that of this Python.
    specs = KernelSpecManager(kernel_dirs=[])
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=specs)
    client = Client(notebook, manager, on_cell_execute=relay.begin, coalesce_streams=True)
    client.extra_arguments = [f"--IPKernelApp.code_to_run={_WITHOUT_RAYLAB}"]
    saving = asyncio.create_task(relay.save_in_time())
    try:
        await client.async_execute(cleanup_kc=True)
    finally:
        saving.cancel()
        relay.save()


def main(packed: str, name: str, original: str, place: str) -> None:
    try:
        import ipykernel  # noqa: F401
        import nbformat
        from nbclient.exceptions import CellExecutionError, DeadKernelError
    except ImportError as error:
        sys.exit(f"This node lacks {error.name}. Submit with: --pip nbclient --pip ipykernel")
    notebook = nbformat.read(packed, 4)  # type: ignore[no-untyped-call]
    _enter(Path(original), is_in_place=place == "in-place")
    try:
        with suppress(asyncio.CancelledError):  # The job was stopped.
            asyncio.run(_execute(notebook, Relay(notebook, name)))
            return
    except CellExecutionError as error:
        print(error, file=sys.stderr)
    except DeadKernelError:
        print("The kernel died, perhaps for lack of memory.", file=sys.stderr)
    sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
