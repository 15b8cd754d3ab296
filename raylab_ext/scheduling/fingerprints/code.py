"""What a code object does and names, whatever its file, its line numbers and its comments."""

import dis
import hashlib
import re
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_VARIABLE = re.compile(r"\$\{?(\w+)")
_FUTURE_FLAGS = 0x1FE0000
"""IPython compiles a cell with the `__future__` imports of all the cells that ran before it."""


class Import(NamedTuple):
    name: str
    level: int = 0
    """How many dots a relative import begins with."""


class CodeFacts(NamedTuple):
    """The facts of a code object include those of the functions and classes nested in it."""

    digest: bytes
    globals: tuple[str, ...]
    imports: frozenset[Import]
    names: frozenset[str]
    """Every global, attribute and imported name."""
    strings: frozenset[str]
    """Its string constants, and each `$NAME` in them."""

    @property
    def imports_by_name(self) -> bool:
        return not self.names.isdisjoint(("import_module", "__import__"))

    @property
    def may_extend_path(self) -> bool:
        grows = not self.names.isdisjoint(("insert", "append", "extend"))
        return (grows and {"sys", "path"} <= self.names) or "addsitedir" in self.names


@lru_cache(maxsize=4096)
def facts_of(code: CodeType) -> CodeFacts:
    steps: list[tuple[str, object]] = []
    read: set[str] = set()
    imports: set[Import] = set()
    names, strings = set(code.co_names), set[str]()

    def constant(value: object) -> object:
        if isinstance(value, CodeType):
            nested = facts_of(value)
            read.update(nested.globals)
            imports.update(nested.imports)
            names.update(nested.names)
            strings.update(nested.strings)
            return nested.digest
        if isinstance(value, tuple):
            return tuple(map(constant, value))
        if isinstance(value, frozenset):  # Its order differs between processes.
            return sorted(repr(constant(member)) for member in value)
        if isinstance(value, str):
            strings.update([value, *_VARIABLE.findall(value)])
        return value

    for step in dis.get_instructions(code):
        if step.opname == "EXTENDED_ARG":
            continue
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            read.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            level = steps[-2][1]
            imports.add(Import(step.argval, level if isinstance(level, int) else 0))
        elif step.opname == "STORE_NAME" and step.argval == "__firstlineno__":
            steps.pop()  # Since Python 3.13, the body of a class records its line.
        is_constant = step.opcode in dis.hasconst and step.arg is not None
        steps.append(
            (step.opname, constant(code.co_consts[step.arg or 0]) if is_constant else step.arg)
        )
    shape = (
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        (code.co_name, code.co_flags & ~_FUTURE_FLAGS, code.co_exceptiontable),
    )
    return CodeFacts(
        hashlib.sha256(ascii((shape, steps)).encode()).digest(),
        tuple(sorted(read)),
        frozenset(imports),
        frozenset(names),
        frozenset(strings),
    )
