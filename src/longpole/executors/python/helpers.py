"""Looks through a function and the project's functions that it calls, for what observing one call would miss."""

import dis
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from longpole.executors.python.libraries import is_project_file, is_project_module


class HelperFacts(NamedTuple):
    names: list[str | Path]  # Constants and variables that could name a file, for code in C to open.
    # Helpers that remember things, and so read a file for the first call but serve every call.
    memoisers: list[CodeType]


def survey(function: Callable[..., Any], root: str) -> HelperFacts:
    found = HelperFacts([], [])
    queue: list[Any] = [getattr(function, "__func__", None) or getattr(function, "func", function)]
    seen = {id(queue[0])}
    for value in queue:
        more: list[Any] = []
        if isinstance(value, str | Path):
            found.names.append(value)
        elif type(value) is FunctionType and is_project_file(value.__code__.co_filename, root):
            more = list(_used_by(value, root))
            if value is not queue[0] and _stores(value.__code__, any(type(each) is dict for each in more)):
                found.memoisers.append(value.__code__)
        elif callable(value) and not isinstance(value, type) and _is_wrapper(value):
            more = [value.__wrapped__]
            if hasattr(value, "cache_info") and type(more[0]) is FunctionType:
                found.memoisers.append(more[0].__code__)
        queue += [each for each in more if id(each) not in seen]
        seen.update(map(id, more))
    return found


def _is_wrapper(value: object) -> bool:
    """A task is not called by the function that names it, but returned from there."""
    return "__wrapped__" in getattr(value, "__dict__", ()) and not type(value).__module__.startswith(
        "longpole."
    )


def _used_by(function: FunctionType, root: str) -> Iterator[Any]:
    names, texts = _words(function.__code__)
    yield from texts
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            pass
    for value in map(function.__globals__.get, names):
        if isinstance(value, ModuleType) and is_project_module(value, root):
            yield from map(vars(value).get, names)
        yield value


@lru_cache(maxsize=4096)
def _words(code: CodeType) -> tuple[list[str], list[str]]:
    """The names that it uses, and its text constants that look like the name of a file with a suffix."""
    names = list(code.co_names)
    texts = [text for text in code.co_consts if isinstance(text, str) and "." in text[1:-1]]
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        names += _words(inner)[0]
        texts += _words(inner)[1]
    return names, texts


@lru_cache(maxsize=4096)
def _stores(code: CodeType, sees_a_dict: bool) -> bool:
    operations = {instruction.opname for instruction in dis.get_instructions(code)}
    return "STORE_GLOBAL" in operations or (sees_a_dict and "STORE_SUBSCR" in operations)
