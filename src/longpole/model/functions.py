"""Cheap questions about a user's function. Importing `inspect` for them would cost more than a small run."""

from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any, Final
from zlib import crc32

_CO_COROUTINE: Final = 0x80


def code_of(function: Callable[..., Any]) -> CodeType | None:
    """The code that a call enters first, through partials, methods and callable objects."""
    while isinstance(function, partial):
        function = function.func
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return code if isinstance(code, CodeType) else None


def is_async(function: Callable[..., Any]) -> bool:
    code = code_of(function)
    return code is not None and bool(code.co_flags & _CO_COROUTINE)


def version_of(function: Callable[..., Any]) -> str:
    """Text that changes when the function's own code is edited."""
    if (code := code_of(function)) is None:
        return ""
    constants = [constant for constant in code.co_consts if isinstance(constant, int | float | str)]
    return f"{crc32(code.co_code + ascii((code.co_names, constants)).encode()):08x}"
