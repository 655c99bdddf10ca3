"""Carries an exception to another process with its class, attributes, causes and frames.

Left to itself, pickle drops tracebacks and causes, and calls `__init__` again with the wrong arguments.
"""

from collections.abc import Callable, Iterator
from types import FunctionType, TracebackType
from typing import Any

_Frames = list[tuple[str, str, int]]  # File, function and line, outermost first.


def reduce_error(error: BaseException, keep: Callable[[Any], Any]) -> tuple[Any, ...]:
    """A recipe for pickle. `keep` may replace each argument and attribute."""
    kind: Any = type(error)
    base = next(ancestor for ancestor in kind.__mro__ if ancestor.__module__ == "builtins")
    recipe: Any = error.__reduce__()
    build, arguments = recipe[0], tuple(map(keep, recipe[1]))
    attributes = recipe[2] if len(recipe) > 2 else None
    if kind.__reduce__ is base.__reduce__:
        build, arguments = _rebuild, (kind, base, arguments)
    if type(attributes) is dict:
        attributes = {name: keep(value) for name, value in attributes.items()}
    history = _frames(error.__traceback__), error.__cause__, error.__context__, error.__suppress_context__
    return build, arguments, (attributes, *history), None, None, _restore


def _rebuild(kind: type, base: Any, arguments: tuple[Any, ...]) -> Any:
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error


def _restore(error: BaseException, state: tuple[Any, ...]) -> None:
    attributes, frames, error.__cause__, error.__context__, error.__suppress_context__ = state
    if attributes:
        error.__setstate__(attributes)
    error.__traceback__ = _traceback(frames)


def _frames(traceback: TracebackType | None) -> _Frames:
    frames: _Frames = []
    while traceback:
        frame = traceback.tb_frame
        if frames or not frame.f_globals.get("__name__", "").startswith("longpole.executors."):
            frames.append((frame.f_code.co_filename, frame.f_code.co_name, traceback.tb_lineno or 0))
        traceback = traceback.tb_next
    return frames


def _blank() -> Iterator[None]:
    yield


def _traceback(frames: _Frames) -> TracebackType | None:
    """A real traceback, which every tool can show. An unstarted generator lends each frame."""
    traceback = None
    for file, function, line in reversed(frames):
        code = _blank.__code__.replace(co_filename=file, co_name=function, co_firstlineno=line)
        traceback = TracebackType(traceback, FunctionType(code, {})().gi_frame, -1, line)
    return traceback
