"""Make RayLab's magics known to IPython, and have a RayLab server's kernels serve `ray.init()`.

This is installed as a startup file of IPython, and so runs in the user's namespace. It imports
nothing of RayLab until a magic is used or Ray is imported.
"""


def _set_up_raylab() -> None:
    import importlib.util
    import os
    import runpy
    import sys
    from pathlib import Path
    from typing import Any

    from IPython.core.getipython import get_ipython

    shell: Any = get_ipython()
    if not shell or getattr(shell, "_has_raylab", False):
        return
    shell._has_raylab = True
    names = "init", "scale", "status", "shutdown", "job", "submit", "debug", "history", "cache"
    for name in ("ray", "ray_release", "ray_memory", *(f"ray_{name}" for name in names)):
        shell.magics_manager.register_lazy(name, "raylab_ext")

    def fill_empty_cell(lines: list[str]) -> list[str]:
        """IPython refuses a cell magic with no body, but `%%ray --gpus 2` is useful alone."""
        is_empty = len(lines) == 1 and lines[0].split()[:1] == ["%%ray"]
        return [*lines, "pass\n"] if is_empty else lines

    shell.input_transformers_cleanup.append(fill_empty_cell)

    # A traceback links to the cell that defined a function, which may run before Ray is imported.
    shell._raylab_cell_ids = {}

    def note_cell_id(info: Any) -> None:
        if info.store_history and getattr(info, "cell_id", None):
            shell._raylab_cell_ids[shell.displayhook.prompt_count] = info.cell_id

    shell.events.register("pre_run_cell", note_cell_id)

    # The variable holds the server's pid, which leaves out kernels that something else started.
    server = os.environ.get("RAYLAB_SERVE_RAY_INIT")
    if not (server and server == os.environ.get("JPY_PARENT_PID") and hasattr(shell, "kernel")):
        return

    def install_hook() -> None:
        try:
            importlib.import_module("raylab_ext.kernel.init_hook").install()
        except Exception as error:  # noqa: BLE001 - importing Ray must not fail because of RayLab
            print(
                f"[RayLab] ray.init() is left to Ray, since RayLab failed: {error!r}.",
                file=sys.stderr,
            )

    # Kernels of other environments, which may lack RayLab, read a system-wide startup file too.
    if (package := importlib.util.find_spec("raylab_ext")) and package.origin:
        patches = runpy.run_path(str(Path(package.origin).parent / "ray_internals" / "patches.py"))
        patches["Patches"]().after_import("ray", install_hook)


_set_up_raylab()
del _set_up_raylab
