"""Keys a Python call on its arguments and on all of the project's code and data that it can reach.

A key is the same in every process and under any hash seed, and ignores comments, docstrings and line numbers.
It has labelled parts, so that a change can be named.
"""

import marshal
import threading
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, Final, NamedTuple

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from longpole.cache.python.definitions import Definitions, Part
from longpole.cache.python.value_digest import (
    ATOMS,
    MARSHAL_VERSION,
    Definition,
    Unkeyable,
    digest_value,
    name_of,
)
from longpole.executors.protocol import Remote

__all__ = ["CallKeys", "Unkeyable", "call_key"]

_CO_VARKEYWORDS: Final = 0x08


class _Reach(NamedTuple):
    """All that one callable, class or module depends on."""

    origin: object  # Held so that no other object can take its id.
    parts: dict[str, str]
    digest: bytes


class CallKeys:
    """The keys of one run. A function's part is worked out once. Any thread may use it."""

    def __init__(self, root: str) -> None:
        self._definitions = Definitions(root)
        self._reaches: dict[int, _Reach] = {}
        self._lock = threading.RLock()

    def prepare(self, function: Callable[..., Any]) -> None:
        """Fixes the function's part now, before tasks start and can change the variables that it reads."""
        self._reach(function)

    def parts(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[str, str]:
        """A digest for each thing that the call depends on, by a label fit for a message."""
        return {**self._reach(function).parts, **self._argument_parts(function, args, kwargs)}

    def digest(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """One digest that changes exactly when `parts` does."""
        reach = self._reaches.get(id(function)) or self._reach(function)
        arguments: Any
        if not kwargs and ATOMS.issuperset(map(type, args)):
            arguments = tuple(args)
        else:
            arguments = sorted(self._argument_parts(function, args, kwargs).items())
        return xxh3_128_hexdigest(reach.digest + marshal.dumps(arguments, MARSHAL_VERSION))

    def of_value(self, value: Any, label: str = "the value") -> str:
        """The digest of a value, and of the code of the project's classes and functions in it."""
        if isinstance(value, Remote):
            value = value.identity()
        if type(value) in ATOMS:
            return xxh3_128_hexdigest(marshal.dumps(value, MARSHAL_VERSION))
        try:
            digest, definitions = digest_value(value, self._definitions.is_library, lenient=False)
        except Unkeyable as error:
            raise Unkeyable(f"{label} {error}") from error.__cause__
        reached = [(name_of(held), self._reach(held).digest) for held in sorted(definitions, key=name_of)]
        return xxh3_128_hexdigest(digest + marshal.dumps(reached, MARSHAL_VERSION))

    def _argument_parts(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[str, str]:
        labelled = [(f"argument {number}", value) for number, value in enumerate(args, 1)]
        labelled += [(f"argument {name!r}", value) for name, value in kwargs.items()]
        if len(kwargs) > 1 and (
            not isinstance(function, FunctionType) or function.__code__.co_flags & _CO_VARKEYWORDS
        ):
            labelled.append(("order of keyword arguments", list(kwargs)))
        return {label: self.of_value(value, label) for label, value in labelled}

    def _reach(self, origin: object) -> _Reach:
        if reach := self._reaches.get(id(origin)):
            return reach
        with self._lock:
            parts = self._follow(origin)
            digest = xxh3_128_digest(marshal.dumps(sorted(parts.items()), MARSHAL_VERSION))
            return self._reaches.setdefault(id(origin), _Reach(origin, parts, digest))

    def _follow(self, origin: object) -> dict[str, str]:
        """The parts of everything that can be reached from the origin, whose own name is left out."""
        parts: dict[str, str] = {}
        titles = {id(origin): ""}
        namesakes: dict[str, int] = {}
        queue: list[tuple[str, list[Part]]] = []

        def title_of(definition: Definition) -> str:
            if id(definition) not in titles:
                name = name_of(definition)
                count = namesakes[name] = namesakes.get(name, 0) + 1
                titles[id(definition)] = title = f" of {name}" if count == 1 else f" of {name} #{count}"
                queue.append((title, self._definitions.parts(definition)))
            return titles[id(definition)]

        if isinstance(origin, Definition):
            queue.append(("", self._definitions.parts(origin)))
        else:
            queue.append(("", [("callable", self._definitions.variable(origin))]))
        for title, described in queue:
            for template, (digest, definitions) in described:
                # Titles tell apart definitions that share a name, such as two lambdas.
                referred = [title_of(definition) for definition in sorted(definitions, key=name_of)]
                part = xxh3_128_hexdigest(digest + ascii(referred).encode())
                label = template.replace("{}", title)
                # Two functions may each read a variable of their own by one name.
                if parts.setdefault(label, part) != part:
                    parts[f"{label} (as seen by the code{title})"] = part
        return parts


def call_key(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], root: str
) -> dict[str, str]:
    """The parts of one call's key. Raises `Unkeyable` for an argument that cannot be pickled."""
    return CallKeys(root).parts(function, args, kwargs)
