"""Run a cell's code in a rank's namespace: with IPython if it is installed, or else plainly."""

# A function that is pickled by value lacks the globals that only its inner classes name.
from __future__ import annotations

import ast
import importlib.util
import os
import re
import rlcompleter
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

Emit = Callable[[str, Any], None]


class Plain:
    def __init__(self, module: ModuleType, emit: Emit, cells: Mapping[str, int]) -> None:
        """`cells` has the number of each of the notebook's cells, by its file name."""
        self._namespace, self._emit, self._cells = vars(module), emit, cells
        sys.modules["__main__"] = module  # pickle looks there for the classes that cells define.

    def run(self, source: str, file: str) -> None:
        if "get_ipython()" in source:
            raise ModuleNotFoundError(
                "Magics and ! need IPython, which the ranks' Python lacks. Install it there."
            )
        tree = ast.parse(source, file)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, file, "exec", dont_inherit=True), self._namespace)
        if isinstance(last, ast.Expr):
            code = compile(ast.Expression(last.value), file, "eval", dont_inherit=True)
            if (value := eval(code, self._namespace)) is not None:
                self._emit("result", ({"text/plain": repr(value)}, {}))

    def format_error(self, error: BaseException) -> list[str]:
        text = "".join(traceback.format_exception(error))
        for file, number in self._cells.items():
            text = text.replace(f'File "{file}"', f"Cell In[{number}]")
        return [text.rstrip()]

    def complete(self, line: str) -> tuple[str, list[str]]:
        """Returns the end of the line, and what could replace that."""
        word, completer = re.split(r"[^\w.]", line)[-1], rlcompleter.Completer(self._namespace)
        find = completer.attr_matches if "." in word else completer.global_matches
        return word, [match.rstrip("(): ") for match in find(word)]


class WithIPython(Plain):
    def __init__(self, module: ModuleType, emit: Emit, cells: Mapping[str, int]) -> None:
        from traitlets.config import Config

        config = Config()
        config.HistoryManager.enabled = False
        config.IPCompleter.use_jedi = False
        # `Out` and `_` would keep tensors on the GPU.
        config.InteractiveShell.update(cache_size=0, warn_venv=False)
        os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        warnings.filterwarnings("ignore", "To exit: use")
        self._files: dict[str, str] = {}
        self._errors: list[BaseException] = []
        shell_class = _shell_class(emit, cells, self._files, self._errors)
        self._shell = shell_class.instance(config=config, user_module=module)

    def run(self, source: str, file: str) -> None:
        self._files[source] = file
        try:
            self._shell.run_cell(source)
            if self._errors:
                raise self._errors[0]
        finally:
            self._files.clear()
            self._errors.clear()
            getattr(self._shell.history_manager, "outputs", {}).clear()

    def format_error(self, error: BaseException) -> list[str]:
        render = self._shell.InteractiveTB.structured_traceback
        return list(render(type(error), error, error.__traceback__, tb_offset=0))

    def complete(self, line: str) -> tuple[str, list[str]]:
        word, matches = self._shell.complete("", line, len(line))
        return word, matches


def interpreter(module: ModuleType, emit: Emit, cells: Mapping[str, int]) -> Plain:
    return (WithIPython if importlib.util.find_spec("IPython") else Plain)(module, emit, cells)


def _shell_class(
    emit: Emit, cells: Mapping[str, int], files: Mapping[str, str], errors: list[BaseException]
) -> Any:
    """Returns a shell that emits its displays, and that adds its errors to a list."""
    from IPython.core.compilerop import CachingCompiler
    from IPython.core.displayhook import DisplayHook
    from IPython.core.displaypub import DisplayPublisher
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets import Type

    class Compiler(CachingCompiler):
        def get_code_name(self, raw_code: str, *rest: Any) -> str:
            return files.get(raw_code) or super().get_code_name(raw_code, *rest)

        def format_code_name(self, name: str) -> Any:
            return ("Cell", f"In[{cells[name]}]") if name in cells else None

    class Publisher(DisplayPublisher):
        def publish(self, data: Any, metadata: Any = None, *_: Any, **options: Any) -> None:
            options = {name: options[name] for name in ("transient", "update") if name in options}
            emit("display", (data, metadata or {}, options))

        def clear_output(self, wait: bool = False) -> None:
            emit("clear", wait)

    class Hook(DisplayHook):
        def __call__(self, result: object = None) -> None:
            if result is not None and (bundle := self.compute_format_data(result))[0]:  # type: ignore[no-untyped-call]
                emit("result", bundle)

    class Shell(InteractiveShell):
        compiler_class = Type(Compiler)
        display_pub_class = Type(Publisher)
        displayhook_class = Type(Hook)

        def showtraceback(self, *_: Any, **__: Any) -> None:
            errors.extend(filter(None, [sys.exception()]))

        def ask_exit(self) -> None:
            raise SystemExit("To end the ranks, use %ray_release.")

        def init_prompts(self) -> None:
            """With `sys.ps1` set, Lightning would refuse DDP here."""

        def enable_gui(self, gui: object = None) -> None:
            """matplotlib calls this, and a rank has no windows."""

    return Shell
