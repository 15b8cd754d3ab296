"""Check that Ray's private names are used only in `ray_internals`, and that features declare them.

It finds private modules, in imports and in strings, Ray's core worker, and attributes that begin
with an underscore. Its argument is the package's directory.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_PRIVATE_PATH = re.compile(r"(?<![\w.])ray((\.\w+)*\._(?!_)\w+|\.core\.generated)[\w.]*")
_PRIVATE_OBJECTS = ("global_worker", "core_worker", "core", "_core()")
_OWN_OBJECTS = ("self", "cls", "super()")
_PATCHES = ("set", "wrap", "before", "after")
_NOT_RAYS = {
    # Python's
    *("_asdict", "_current_frames", "_data", "_Environ", "_fields", "_filters_mutated"),
    *("_find_spec", "_get_running_loop", "_getframe", "_handle_fromlist", "_load_unlocked"),
    *("_exit", "_make", "_name_", "_register_atexit", "_replace"),
    # IPython's and Jupyter's
    *("_filename_map", "_load_config", "_parent_header"),
    # Those of every message of protobuf
    *("FromString", "Name"),
    # torch's
    *("_C", "_distributed_c10d", "_dump_fr_trace_json", "_get_backend_name", "_world"),
    *("_device_types", "_get_backend", "_get_default_store", "_get_sequence_number_for_group"),
    *("_timeout", "_update_process_group"),
}


def problems(package: Path) -> Iterator[str]:
    trees = {path: ast.parse(path.read_text()) for path in sorted(package.rglob("*.py"))}
    inside = {path: tree for path, tree in trees.items() if "ray_internals" in path.parts}
    for path in trees.keys() - inside.keys():
        for line, name in _reaching_in(trees[path]):
            yield f"{path}:{line}: {name} is private to Ray. Use it in ray_internals."
    needs = [need for tree in inside.values() for need in _take_declarations(tree)]
    declared = set(re.findall(r"\w+", " ".join(needs)))
    for path, tree in inside.items():
        for line, name in sorted(set(_used(tree))):
            if name not in declared:
                yield f"{path}:{line}: no Feature declares {name}."
    words = {word for tree in inside.values() for word in re.findall(r"\w+", ast.unparse(tree))}
    for name in sorted({name for need in needs for name in need.partition(":")[2].split()}):
        if name.rpartition(".")[2].partition("|")[0] not in words:
            yield f"{package}/ray_internals: a Feature declares {name}, which nothing uses."


def _reaching_in(tree: ast.AST) -> Iterator[tuple[int, str]]:
    own = _defined(tree)
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr="core_worker" | "global_worker"):
                yield node.lineno, node.attr
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr"), [owner, ast.Constant(str(name)), *_]
            ):
                if (
                    name.startswith("_")
                    and name not in own
                    and _is_private(ast.unparse(owner), name)
                ):
                    yield node.lineno, name
            case ast.Constant(value=str(text)) if found := _PRIVATE_PATH.search(text):
                yield node.lineno, found[0]
            case ast.Constant(value=str(text)) if re.fullmatch(r"__?ray_\w+", text):
                yield node.lineno, text
            case ast.Call() if (name := _patched(node)).startswith("_") and _imports_ray(tree):
                yield node.lineno, name
            case ast.Import() | ast.ImportFrom():
                yield from ((node.lineno, path) for path in _private_imports(node))


def _defined(tree: ast.AST) -> set[str]:
    """The private names of a module's own classes."""
    return set(re.findall(r"(?:\bself\.|def )(_\w+)", ast.unparse(tree)))


def _used(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """The last part of each private name, with its line."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute() if _is_private(ast.unparse(node.value), node.attr):
                yield node.lineno, node.attr
            case ast.Call() if name := _patched(node):
                if _is_private(ast.unparse(node.args[0]), name):
                    yield node.lineno, name
            case ast.Import() | ast.ImportFrom():
                yield from ((node.lineno, p.rpartition(".")[2]) for p in _private_imports(node))


def _is_private(owner: str, name: str) -> bool:
    if name.startswith("__") or name in _NOT_RAYS or "_raylab" in name or owner in _OWN_OBJECTS:
        return False
    is_in_private_module = _PRIVATE_PATH.fullmatch(owner)
    is_on_private_object = owner.rpartition(".")[2] in _PRIVATE_OBJECTS
    return bool(name.startswith("_") or is_in_private_module or is_on_private_object)


def _patched(call: ast.Call) -> str:
    """The name that a call of a method of `Patches` replaces, if it is such a call."""
    match call:
        case ast.Call(ast.Attribute(attr=method), [_, ast.Constant(str(name)), _, *_]):
            return name if method in _PATCHES else ""
    return ""


def _private_imports(node: ast.Import | ast.ImportFrom) -> Iterator[str]:
    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    return filter(_PRIVATE_PATH.fullmatch, (prefix + alias.name for alias in node.names))


def _imports_ray(tree: ast.AST) -> bool:
    return bool(re.search(r"^\s*(import|from) ray\b", ast.unparse(tree), re.MULTILINE))


def _take_declarations(tree: ast.Module) -> Iterator[str]:
    """Yield each `module: names` of a `Feature`, and remove it, so that it is no use of a name."""
    constants: dict[str, str] = {}
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("Feature"), [_, *needs]) as call):
                yield from _text(ast.Tuple(needs), constants).splitlines()
                call.args = []
            case ast.Assign([ast.Name(name)], value):
                constants[name] = _text(value, constants)


def _text(node: ast.expr, constants: dict[str, str]) -> str:
    """The value of a string, which may be made of constants. A tuple's items get a line each."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Name(name) | ast.FormattedValue(ast.Name(name)):
            return constants.get(name, "")
        case ast.Starred(value):
            return _text(value, constants)
        case ast.Tuple(items):
            return "\n".join(_text(item, constants) for item in items)
        case ast.JoinedStr(parts):
            return "".join(_text(part, constants) for part in parts)
    return ""


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or 0)
