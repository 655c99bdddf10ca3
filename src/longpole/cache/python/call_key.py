"""Keys a Python call on its arguments and on all of the project's code and data that it can reach.

A key is the same in every process of one Python version, under any hash seed, and ignores comments and line
numbers. It has labelled parts, so that a change can be named.
"""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from types import FunctionType
from typing import Any, Final, NamedTuple

from longpole.cache.python.definitions import Describer, Part
from longpole.cache.python.value_digest import (
    ATOMS,
    Definition,
    digest_value,
    encode_atom,
    name_of,
)
from longpole.executors.protocol import Remote
from longpole.files.packing import canonical
from longpole.model.reasons import NoKey

_CO_VARKEYWORDS: Final = 0x08
_PYTHON: Final = f"{sys.implementation.name} {sys.version_info[:3]}"


class Reach(NamedTuple):
    """All that one callable, class or module depends on."""

    origin: object  # Held so that no other object can take its id.
    parts: dict[str, str]
    digest: str


class CallKeys:
    """The keys of one run. Any thread may use it."""

    def __init__(self, root: str) -> None:
        self._describer = Describer(root)
        self._reaches: dict[int, Reach] = {}
        self._lock = threading.RLock()

    def reach(self, origin: object) -> Reach:
        """It is worked out once, so ask before tasks start and can change the variables that it reads."""
        if reach := self._reaches.get(id(origin)):
            return reach
        with self._lock:
            parts = self._follow(origin)
            return self._reaches.setdefault(id(origin), Reach(origin, parts, _digest(sorted(parts.items()))))

    def parts(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[str, str]:
        """A digest for each thing that the call depends on, by a label fit for a message."""
        labelled = [(f"argument {number}", value) for number, value in enumerate(args, 1)]
        labelled += [(f"argument {name!r}", value) for name, value in kwargs.items()]
        if len(kwargs) > 1 and (
            not isinstance(function, FunctionType) or function.__code__.co_flags & _CO_VARKEYWORDS
        ):
            labelled.append(("order of keyword arguments", list(kwargs)))
        return self.reach(function).parts | {label: self.of_value(value, label) for label, value in labelled}

    def of_value(self, value: Any, label: str = "the value") -> str:
        """The digest of a value, and of the code of the project's classes and functions in it."""
        if isinstance(value, Remote):
            value = value.identity()
        if type(value) in ATOMS:
            return sha256(encode_atom(value)).hexdigest()
        try:
            digest, definitions = digest_value(value, self._describer.is_library, lenient=False)
        except NoKey as error:
            raise NoKey(f"{label} {error}") from error.__cause__
        return _digest((digest, [self.reach(held).digest for held in sorted(definitions, key=name_of)]))

    def _follow(self, origin: object) -> dict[str, str]:
        """The parts of everything that can be reached from the origin, whose own name is left out."""
        parts = {"the Python version": _PYTHON}
        titles = {id(origin): ""}
        namesakes: dict[str, int] = {}
        queue: list[tuple[str, list[Part]]] = []

        def title_of(definition: Definition) -> str:
            if id(definition) not in titles:
                name = name_of(definition)
                count = namesakes[name] = namesakes.get(name, 0) + 1
                titles[id(definition)] = title = f" of {name}" if count == 1 else f" of {name} #{count}"
                queue.append((title, self._describer.parts(definition)))
            return titles[id(definition)]

        if isinstance(origin, Definition):
            queue.append(("", self._describer.parts(origin)))
        else:
            queue.append(("", [("callable", self._describer.variable(origin))]))
        for title, described in queue:
            for template, (digest, definitions) in described:
                # Titles tell apart definitions that share a name, such as two lambdas.
                part = _digest((digest, [title_of(held) for held in sorted(definitions, key=name_of)]))
                label = template.replace("{}", title)
                # Two functions may each read a variable of their own by one name.
                if parts.setdefault(label, part) != part:
                    parts[f"{label} (as seen by the code{title})"] = part
        return parts


def _digest(data: object) -> str:
    return sha256(canonical(data)).hexdigest()
