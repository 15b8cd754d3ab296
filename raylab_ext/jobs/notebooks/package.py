"""What a job needs in order to run a notebook."""

import uuid
from pathlib import Path
from typing import Any, NamedTuple

from ...records.errors import RayLabError
from ...records.jobs import NotebookRun
from . import runner

_RUNNER, _NOTEBOOK = "raylab_run_notebook.py", "raylab_notebook.ipynb"


class Packed(NamedTuple):
    files: dict[str, Path]
    arguments: list[str]
    run: NotebookRun


def pack(original: Path, scratch: Path, *, is_in_place: bool) -> Packed:
    """The job gets the notebook as it is saved now, whatever happens to it later."""
    (packed := scratch / _NOTEBOOK).write_text(blank_copy(original), encoding="utf-8")
    run = NotebookRun(original=str(original), relay=f"raylab-notebook-{uuid.uuid4().hex}")
    arguments = [
        _RUNNER,
        _NOTEBOOK,
        run.relay,
        run.original,
        "in-place" if is_in_place else "upload",
    ]
    return Packed({_RUNNER: Path(runner.__file__), _NOTEBOOK: packed}, arguments, run)


def blank_copy(original: Path) -> str:
    """The notebook without outputs, which could otherwise pass for the job's own."""
    import nbformat  # It is slow to import, and few kernels need it.

    try:
        notebook: Any = nbformat.reads(original.read_text("utf-8-sig"), 4)  # type: ignore[no-untyped-call]
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.outputs, cell.execution_count = [], None
    except OSError as error:
        raise RayLabError(
            "not_found", f"{original.name} can't be read: {error.strerror}."
        ) from None
    except Exception:  # noqa: BLE001 - nbformat raises many kinds
        message = f"{original.name} is not a valid notebook."
        raise RayLabError("bad_request", message, "Open it, and save it again.") from None
    language = notebook.metadata.get("kernelspec", {}).get("language", "python")
    if language.lower() != "python":
        message = f"{original.name} is in {language}, and a job runs only Python."
        raise RayLabError("bad_request", message)
    return str(nbformat.writes(notebook))  # type: ignore[no-untyped-call]
