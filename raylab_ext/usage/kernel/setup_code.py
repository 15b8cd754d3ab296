"""Rewrite a remote function so that a `setup` function does its loading.

A loaded model is shared by later calls. So there is no rewrite if the loading depends on the
function's arguments, or if the function seems to change the model.
"""

import ast
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

_LOADS = re.compile(r"(?i)load|pretrained|pipeline|model|checkpoint|weights|transformer|llm")
_CHANGES = re.compile(
    r"(?i)^(backward|train|fit|partial_fit|zero_grad|optim|load_state_dict)$|trainer"
)
_PREPARES = {"eval", "cuda", "to", "half", "bfloat16", "requires_grad_", "compile"}


class Rewrite(NamedTuple):
    code: str
    names: list[str]
    """The variables that the `setup` function loads."""
    lines: set[int]
    """The lines whose time it saves."""


def rewrite(source: str, name: str, slow_lines: Collection[int]) -> Rewrite | None:
    with suppress(SyntaxError):
        for node in ast.parse(source).body:
            if (
                isinstance(node, ast.FunctionDef)
                and node.name == name
                and _has_any(node, slow_lines)
            ):
                return _rewrite(source, node, slow_lines)
    return None


def _rewrite(source: str, function: ast.FunctionDef, slow_lines: Collection[int]) -> Rewrite | None:
    body, varying = function.body, {n.arg for n in ast.walk(function.args) if type(n) is ast.arg}
    fixed = []
    for statement in body:
        if _is_simple(statement) and varying.isdisjoint(_names([statement])):
            fixed.append(statement)
        else:
            varying |= _changed([statement])
    slow = [s for s in fixed if _has_any(s, slow_lines) and _is_load(s)]
    loaded = _changed(slow)
    if not loaded or not (options := _options_of(source, function)):
        return None
    moved = _loading(body, fixed, slow[-1], loaded)
    rest = [statement for statement in body if statement not in moved]
    earlier = [statement for statement in rest if statement.lineno < moved[-1].lineno]
    needed = _needed(moved, [statement for statement in fixed if statement in earlier])
    names = sorted(_changed(moved) & _names(rest))
    if not names or _changed(moved) & _names(earlier) or _may_change(rest, names):
        return None
    if set(names) - {n for s in moved if type(s) is not ast.Expr for n in _changed([s])}:
        return None  # It loads into something that the function did not create.

    source_lines, ends = source.split("\n"), [statement.end_lineno or 0 for statement in body]
    starts = dict(zip(body, [body[0].lineno - 1, *ends], strict=False))
    indent = source_lines[body[0].lineno - 1][: body[0].col_offset]
    if indent.strip() or any(statement.lineno <= starts[statement] for statement in body):
        return None  # Several statements share a line.

    def text(statements: Iterable[ast.stmt]) -> list[str]:
        """Each comes with the comments above it."""
        return [line for s in statements for line in source_lines[starts[s] : s.end_lineno]]

    loader, parameter = f"load_for_{function.name}", names[0] if len(names) == 1 else "loaded"
    parameters = ", ".join(filter(None, [parameter, ast.unparse(function.args)]))
    lines = [
        "import raylab_ext as raylab\n",
        f"def {loader}():",
        *text(statement for statement in body if statement in (*needed, *moved)),
        f"{indent}return {', '.join(names)}\n",
        f"@raylab.remote({', '.join([*options[1:], f'setup={loader}'])})",
        f"def {function.name}({parameters}):",
        *([f"{indent}{', '.join(names)} = loaded"] if len(names) > 1 else []),
        *text(rest),
    ]
    imports = [s for s in earlier if isinstance(s, ast.Import | ast.ImportFrom)]
    saved = {n for s in (*moved, *imports) for n in range(s.lineno, (s.end_lineno or 0) + 1)}
    return Rewrite("\n".join(lines), names, saved)


def _options_of(source: str, function: ast.FunctionDef) -> list[str]:
    """The decorator's name and its options, or nothing unless `remote` is its only decorator."""
    if len(function.decorator_list) != 1:
        return []
    decorator = function.decorator_list[0]
    keywords = decorator.keywords if isinstance(decorator, ast.Call) else []
    name = ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)
    # Ray's `max_calls` would end the worker that has the model.
    kept = [ast.get_source_segment(source, k) or "" for k in keywords if k.arg != "max_calls"]
    return [name, *kept] if name.rpartition(".")[2] == "remote" else []


def _loading(
    body: list[ast.stmt], fixed: list[ast.stmt], last: ast.stmt, loaded: set[str]
) -> list[ast.stmt]:
    """The statements that make those variables, with such as `model.eval()` after the last."""
    position = body.index(last)
    moved = [s for s in body[: position + 1] if s in fixed and _changed([s]) & loaded]
    for statement in body[position + 1 :]:
        if _names([statement]) & loaded:
            called = {n.attr for n in _nodes([statement]) if isinstance(n, ast.Attribute)}
            is_own = statement in fixed and _changed([statement]) <= loaded
            if not (is_own and called & _PREPARES):
                break
            moved.append(statement)
    return moved


def _needed(moved: list[ast.stmt], candidates: list[ast.stmt]) -> list[ast.stmt]:
    """Those of the candidates that set what the moved statements read."""
    wanted, needed = _names(moved), []
    for statement in reversed(candidates):
        if _changed([statement]) & wanted:
            needed.append(statement)
            wanted |= _names([statement])
    return needed


def _may_change(statements: list[ast.stmt], names: list[str]) -> bool:
    for node in _nodes(statements):
        word = getattr(node, "attr", None) or getattr(node, "id", "")
        is_stored = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if _CHANGES.search(word) or isinstance(node, ast.Yield | ast.YieldFrom | ast.Global):
            return True
        if is_stored and not isinstance(node, ast.Name) and _root(node) in names:
            return True
        if isinstance(node, ast.AugAssign) and _root(node.target) in names:
            return True
    return False


def _is_simple(statement: ast.stmt) -> bool:
    return isinstance(
        statement, ast.Assign | ast.AnnAssign | ast.Expr | ast.Import | ast.ImportFrom
    )


def _is_load(statement: ast.stmt) -> bool:
    is_import = isinstance(statement, ast.Import | ast.ImportFrom)
    return not is_import and bool(_LOADS.search(ast.unparse(statement)))


def _has_any(node: ast.stmt, lines: Collection[int]) -> bool:
    return any(node.lineno <= line <= (node.end_lineno or 0) for line in lines)


def _nodes(statements: Iterable[ast.stmt]) -> Iterable[ast.AST]:
    return (node for statement in statements for node in ast.walk(statement))


def _names(statements: Iterable[ast.stmt]) -> set[str]:
    return {node.id for node in _nodes(statements) if isinstance(node, ast.Name)}


def _changed(statements: Iterable[ast.stmt]) -> set[str]:
    """The names that they assign or import, and those whose methods they call for the effect."""
    names = set()
    for node in _nodes(statements):
        if isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            names.add(_root(node))
        elif (
            isinstance(node, ast.Expr) and type(getattr(node.value, "func", None)) is ast.Attribute
        ):
            names.add(_root(node.value))
    return names - {""}


def _root(node: object) -> str:
    """The variable that an expression such as `model.layers[0].eval()` begins with."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
