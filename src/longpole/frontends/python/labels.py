"""Tells a call from the others of its function by its arguments: briefly for people, and stably for history."""

import os
from enum import Enum
from itertools import islice
from typing import Any, Final

from xxhash import xxh3_64_hexdigest

from longpole.frontends.python.arguments import Shape
from longpole.frontends.python.nodes import Maker, Node
from longpole.model.functions import parameter_names
from longpole.secrets.variables import looks_secret

_LONGEST_LABEL: Final = 60
_LONGEST_VALUE: Final = 40
_MOST_MEMBERS: Final = 16
_ENDS_OF_TEXT: Final = 256
_DEEPEST: Final = 3
_NUMBERS: Final = frozenset({type(None), bool, float, complex, range})
_BRACKETS: Final[dict[type, str]] = {list: "[%s]", tuple: "(%s)", dict: "{%s}"}


class CallLabels:
    """A run with a store asks about every call, so this must stay cheap."""

    def __init__(self) -> None:
        self._known: dict[Node[Any], tuple[str, str]] = {}
        self._parameters: dict[Maker, tuple[str, ...]] = {}

    def of(self, node: Node[Any]) -> tuple[str, str]:
        """Its label, such as `lr=0.1, depth=3`, and its name in history.

        That name follows the function's name, the arguments and those of the needs, but not the code.
        """
        known, stack = self._known, [node]
        while node not in known:
            top = stack.pop()
            try:
                needs = [known[need][1] for need in top._inputs]
            except KeyError:
                stack += top, *(need for need in top._inputs if need not in known)
                continue
            label, sketch = self._arguments(top)
            digest = xxh3_64_hexdigest(" ".join([sketch, *needs]).encode(errors="replace"))
            known[top] = label, f"{top._task.family}@{digest}"
        return known[node]

    def _arguments(self, node: Node[Any]) -> tuple[str, str]:
        """A value is shown whole or not at all, since part of a secret would not be masked."""
        task, shown, sketch, room = node._task, [], "", _LONGEST_LABEL
        if (names := self._parameters.get(task)) is None:
            names = self._parameters[task] = parameter_names(task.fn)
        name: Any  # A position or a keyword.
        for name, value in (*enumerate(node._args), *node._kwargs.items()):
            if type(value) is Node:
                continue
            if not isinstance(name, str):
                name = names[name] if name < len(names) else ""
            if not looks_secret(name):
                text = _short(value, 0)
                sketch += f"{name}={text if type(value) in (int, float) else _sketch(value, 0)} "
                if text is not None and len(text) <= _LONGEST_VALUE and room >= 0:
                    text = f"{name}={text}" if name else text
                    room -= len(text)
                    shown.append(text if room >= 0 else "…")
        if command := task.settings.command:
            script = command.script
            return script if len(script) <= _LONGEST_LABEL and script.isprintable() else "", sketch + script
        return ", ".join(shown), sketch


def _short(value: Any, depth: int) -> str | None:
    """No `repr` of the user's is called, since it may be slow or tell too much."""
    kind = type(value)
    if kind in _NUMBERS or (kind is int and value.bit_length() < 128):
        return repr(value)
    if isinstance(value, Enum):
        return value.name
    if kind.__module__ in ("datetime", "decimal") or (kind.__module__ == "numpy" and _is_scalar(value)):
        return str(value)
    if kind is str or isinstance(value, os.PathLike):
        text = os.fsdecode(value)
        return f"'{text}'" if len(text) <= _LONGEST_VALUE and text.isprintable() else None
    if kind in (list, tuple, dict) and len(value) <= _MOST_MEMBERS and depth < _DEEPEST:
        members = [_short(member, depth + 1) for member in (value.values() if kind is dict else value)]
        if None in members or (kind is dict and not all(type(key) is str for key in value)):
            return None
        if kind is dict:
            members = [
                f"{key}={text}" for key, text in zip(value, members, strict=True) if not looks_secret(key)
            ]
        return _BRACKETS[kind] % ", ".join(map(str, members))
    return None


def _is_scalar(value: object) -> bool:
    return getattr(value, "shape", None) == ()


def _sketch(value: Any, depth: int) -> object:
    """Enough of a value to tell it from its fellows, at a cost that does not grow with its size."""
    kind = type(value)
    if kind is Node:
        return None
    if (text := _short(value, _DEEPEST)) is not None and not isinstance(value, os.PathLike):
        return text
    if kind is str or kind is bytes:
        return len(value), value[:_ENDS_OF_TEXT], value[-_ENDS_OF_TEXT:]
    if isinstance(value, os.PathLike):
        return os.path.relpath(os.fsdecode(value) or ".")
    if isinstance(value, list | tuple | dict) and depth < _DEEPEST:
        if kind is Shape:
            return _sketch(value[1:], depth)
        if isinstance(value, dict):
            pairs = islice(value.items(), _MOST_MEMBERS)
            return len(value), [_sketch(pair, depth) for pair in pairs if not _is_secret_key(pair[0])]
        return len(value), [_sketch(member, depth + 1) for member in value[:_MOST_MEMBERS]]
    if hasattr(kind, "shape"):  # An array or a data frame.
        return str(value.shape)
    if callable(value) or not kind.__dictoffset__:
        return getattr(value, "__name__", kind.__name__)
    return kind.__name__, _sketch(vars(value), depth) if depth < _DEEPEST else None


def _is_secret_key(key: object) -> bool:
    return type(key) is str and looks_secret(key)
