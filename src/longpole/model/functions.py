"""Cheap questions about a user's function. Importing `inspect` for them would cost more than a small run."""

from binascii import crc32
from collections.abc import Callable
from functools import partial
from time import time_ns
from types import CodeType, MethodType
from typing import Any, Final

# About when the program made its first task. A module that has been edited since may be running old code.
LOADED_AT: Final = time_ns()

_CO_COROUTINE: Final = 0x80


def code_of(function: Callable[..., Any]) -> CodeType | None:
    """The code that a call enters first, through partials, methods and callable objects."""
    while isinstance(function, partial):
        function = function.func
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return code if isinstance(code, CodeType) else None


def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The names that positional arguments get, as far as they are known."""
    if isinstance(function, partial):
        return parameter_names(function.func)[len(function.args) :]
    if isinstance(function, MethodType):
        return parameter_names(function.__func__)[1:]
    code = code_of(function)
    if not (code and code.co_argcount) and hasattr(function, "__wrapped__"):
        return parameter_names(function.__wrapped__)
    return code.co_varnames[not hasattr(function, "__code__") : code.co_argcount] if code else ()


def is_async(function: Callable[..., Any]) -> bool:
    code = code_of(function)
    return code is not None and bool(code.co_flags & _CO_COROUTINE)


def version_of(function: Callable[..., Any]) -> str:
    """Text that changes when the function's own code is edited."""
    if (code := code_of(function)) is None:
        return ""
    constants = [constant for constant in code.co_consts if isinstance(constant, int | float | str)]
    return f"{crc32(code.co_code + ascii((code.co_names, constants)).encode()):08x}"
