"""Reads compiled code: what it does, whatever its position, and which outside names it uses."""

import dis
from collections import defaultdict
from functools import lru_cache
from hashlib import sha256
from types import CodeType
from typing import Final, NamedTuple

# The attributes that follow a name at one use: `config.db.host` is ("db", "host"), and a bare name is ().
Chain = tuple[str, ...]

_CO_NESTED: Final = 0x10
_POSITION_NAMES: Final = ("__firstlineno__", "__qualname__")
_GLOBAL_LOADS: Final = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_ATTRIBUTE_LOADS: Final = ("LOAD_ATTR", "LOAD_METHOD")


class Import(NamedTuple):
    """An import statement's binding of one variable."""

    module: str
    level: int
    names: tuple[str, ...] | None  # What follows `from module import`.
    attribute: str | None
    variable: str


class Reading(NamedTuple):
    """All of these cover nested code too."""

    digest: bytes
    globals: dict[str, set[Chain]]
    variables: dict[str, set[Chain]]  # Local and closure variables.
    imports: list[Import]


@lru_cache(maxsize=4096)
def read_code(code: CodeType) -> Reading:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    globals_, variables = _uses(steps)
    imports = _imports(steps)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = read_code(constant)
            imports += inner.imports
            for uses, inner_uses in ((globals_, inner.globals), (variables, inner.variables)):
                for name, chains in inner_uses.items():
                    uses[name] |= chains
    return Reading(_digest(code, steps), dict(globals_), dict(variables), imports)


def _digest(code: CodeType, steps: list[dis.Instruction]) -> bytes:
    # Constants are written in place of their indexes, which a class's line number would shift.
    body: list[tuple[str, object]] = []
    for step in steps:
        if step.opname == "STORE_NAME" and step.argval in _POSITION_NAMES:
            body.pop()
        elif step.opcode in dis.hasconst and step.arg is not None:
            body.append((step.opname, _constant(code.co_consts[step.arg])))
        else:
            body.append((step.opname, step.arg))
    signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & ~_CO_NESTED
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    docstring = [first for first in code.co_consts[:1] if isinstance(first, str)]  # No instruction loads it.
    return sha256(ascii((body, signature, names, docstring, code.co_exceptiontable)).encode()).digest()


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return ["code", read_code(value).digest]
    if isinstance(value, frozenset):
        return ["set", sorted(ascii(_constant(item)) for item in value)]
    if isinstance(value, tuple):
        return tuple(map(_constant, value))
    return ["int", hex(value)] if type(value) is int else value  # Decimal text has a length limit.


def _uses(steps: list[dis.Instruction]) -> tuple[defaultdict[str, set[Chain]], defaultdict[str, set[Chain]]]:
    globals_: defaultdict[str, set[Chain]] = defaultdict(set)
    variables: defaultdict[str, set[Chain]] = defaultdict(set)
    chain: Chain = ()
    for step in reversed(steps):
        operation = step.opname
        if operation in _ATTRIBUTE_LOADS:
            chain = (step.argval, *chain)
            continue
        if operation in _GLOBAL_LOADS:
            globals_[step.argval].add(chain)
        elif isinstance(step.argval, tuple) and "LOAD_FAST" in operation:  # Two instructions in one.
            variables[step.argval[1]].add(chain)
            if operation.startswith("LOAD"):
                variables[step.argval[0]].add(())
        elif operation.startswith("LOAD_FAST") or (operation.startswith("LOAD") and "DEREF" in operation):
            # Python 3.13 hands a cell to nested code with LOAD_FAST, which only costs precision here.
            variables[step.argval].add(chain)
        chain = ()
    return globals_, variables


def _imports(steps: list[dis.Instruction]) -> list[Import]:
    imports = []
    latest = Import("", 0, None, None, "")
    unbound = False
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            latest, unbound = (
                Import(step.argval, steps[index - 2].argval, steps[index - 1].argval, None, ""),
                True,
            )
        elif step.opname == "IMPORT_FROM":
            latest, unbound = latest._replace(attribute=step.argval), True
        elif unbound and step.opname.startswith("STORE_"):
            variable = step.argval[0] if isinstance(step.argval, tuple) else step.argval
            imports.append(latest._replace(variable=variable))
            unbound = False
    return imports
