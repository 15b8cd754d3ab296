"""Find the names that a cell reads before it assigns them, which the notebook may have to send."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..fingerprints.code import facts_of

_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*")
_EXPANDED = re.compile(r"\{[^{}]*\}|\$\w+")
_MAGIC_CALLS = ("run_line_magic", "run_cell_magic")
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass
class Names:
    read: set[str] = field(default_factory=set)
    deferred: set[str] = field(default_factory=set)
    """The globals of the functions that it defines, which later cells may call."""
    guessed: set[str] = field(default_factory=set)
    """The words in the arguments of magics. Only the magic knows which of them are names."""
    stores: dict[str, int] = field(default_factory=dict)
    """The line on which each name is first assigned unconditionally."""
    attributes: frozenset[str] = frozenset()


def names_in(source: str, file: str) -> Names:
    """Raises `SyntaxError` if the source is not Python."""
    tree = ast.parse(source, file)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    facts = facts_of(compile(tree, file, "exec", flags, dont_inherit=True))
    names = Names(attributes=facts.names)
    for statement in tree.body:
        for name in _follow([statement], set(names.stores), names):
            names.stores.setdefault(name, statement.end_lineno or 0)
    names.deferred = names.deferred.intersection(facts.globals) - names.stores.keys()
    return names


def _follow(statements: Iterable[ast.stmt], bound: set[str], names: Names) -> set[str]:
    """Note what the statements read. Returns the names that are sure to be bound after them."""
    bound = set(bound)
    for statement in statements:
        match statement:
            case ast.For(target, source) | ast.AsyncFor(target, source):
                _read(source, bound, names)
                _follow(statement.body, bound | _stored(target), names)
                _follow(statement.orelse, bound, names)
            case ast.While(test, body, orelse):
                _read(test, bound, names)
                _follow([*body, *orelse], bound | _stored(test), names)
            case ast.If(test, body, orelse):
                _read(test, bound, names)
                bound |= _stored(test)
                bound = _follow(body, bound, names) & _follow(orelse, bound, names)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    _read(item, bound, names)
                    bound |= _stored(item)
                bound = _follow(body, bound, names)
            case ast.Try(body, handlers, orelse, last) | ast.TryStar(body, handlers, orelse, last):
                ends = [_follow([*body, *orelse], bound, names)]
                for handler in handlers:
                    _read(handler.type or ast.Pass(), bound, names)
                    ends.append(_follow(handler.body, bound | {handler.name or ""}, names))
                bound = _follow(last, bound, names) | (set.intersection(*ends) - {""})
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                bound |= {(alias.asname or alias.name).partition(".")[0] for alias in aliases}
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                _read(statement, bound, names)
                bound.add(name)
            case ast.Assign() | ast.AugAssign() | ast.AnnAssign(value=ast.expr()):
                _read(statement, bound, names)
                bound |= _stored(statement)
            case _:
                _read(statement, bound, names)
    return bound


def _read(node: ast.AST, bound: set[str], names: Names) -> None:
    match node:
        case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)) if name not in bound:
            names.read.add(name)
        case ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), method), arguments):
            texts = [str(one.value) for one in arguments if isinstance(one, ast.Constant)]
            texts = texts[1:] if method in _MAGIC_CALLS else _EXPANDED.findall(" ".join(texts))
            names.guessed |= set(_WORD.findall(" ".join(texts))) - bound
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, _FUNCTIONS):
        body = node.body if isinstance(node.body, list) else [node.body]
        names.deferred.update(_loaded(body, node))
        children = [child for child in children if child not in body]
    elif isinstance(node, _COMPREHENSIONS):
        _read(node.generators[0].iter, bound, names)
        bound = bound.union(*(_stored(loop.target) for loop in node.generators))
    for child in children:
        _read(child, bound, names)


def _loaded(body: Iterable[ast.AST], function: _FUNCTIONS) -> Iterator[str]:
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    for node in (node for part in body for node in ast.walk(part)):
        if isinstance(node, ast.Name) and node.id not in parameters:
            yield node.id


def _stored(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    is_scope = isinstance(node, _FUNCTIONS | _COMPREHENSIONS)
    return set() if is_scope else set().union(*map(_stored, ast.iter_child_nodes(node)))
