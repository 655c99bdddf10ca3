"""Keys a Python call on its arguments and on all of the project's code and data that it can reach.

A key is the same in every process of one Python version, under any hash seed, and ignores comments and line
numbers. It has labelled parts, so that a change can be named.
"""

import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from hashlib import sha256
from itertools import chain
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
from longpole.model.functions import parameter_names
from longpole.model.reasons import NoKey
from longpole.model.spec import Placeholder

_CO_VARKEYWORDS: Final = 0x08
_PYTHON: Final = f"{sys.implementation.name} {sys.version_info[:3]}"
_LONG_TEXT: Final = 4096
_SMALL_CONTAINER: Final = 32
_SMALL_DEPTH: Final = 3

# Digested arguments, by their id and that of the `CallKeys`. Each holds its object, so no other can take the id.
Seen = dict[tuple[int, int], tuple[object, "Keyed"]]


class Keyed(NamedTuple):
    """The digest of a value, or of all that a callable, class or module depends on."""

    digest: str
    # Tells of a variable in it that cannot be keyed. A resumed run may overlook that, but the cache may not.
    unkeyable: str | None = None
    parts: Mapping[str, str] = {}

    def checked(self) -> "Keyed":
        if self.unkeyable:
            raise NoKey(self.unkeyable)
        return self


class CallKeys:
    """The keys of one run, without the variables and parameters in `ignored`. Any thread may use it."""

    def __init__(self, root: str, ignored: Collection[str] = ()) -> None:
        self._ignored = ignored
        self._describer = Describer(root, ignored)
        self._reaches: dict[
            int, tuple[object, Keyed]
        ] = {}  # Each holds its object, so no other can take the id.
        self._lock = threading.RLock()

    def reach(self, origin: object) -> Keyed:
        """It is worked out once, so ask before tasks start and can change the variables that it reads."""
        if id(origin) not in self._reaches:
            with self._lock:
                self._reaches.setdefault(id(origin), (origin, self._follow(origin)))
        return self._reaches[id(origin)][1]

    def parts(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], seen: Seen
    ) -> dict[str, str]:
        """A digest for each thing that the call depends on, by a label fit for a message."""
        parts = dict(self.reach(function).checked().parts)
        for label, value in self.arguments(function, args, kwargs):
            parts[label] = self.of_argument(value, label, seen).checked().digest
        return parts

    def arguments(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[tuple[str, Any]]:
        """Those that count, each with its label."""
        names = parameter_names(function) if self._ignored else ()
        ignored = [number for number, name in enumerate(names, 1) if name in self._ignored]
        labelled = [
            (f"argument {number}", value) for number, value in enumerate(args, 1) if number not in ignored
        ]
        labelled += [
            (f"argument {name!r}", kwargs[name]) for name in sorted(kwargs) if name not in self._ignored
        ]
        if len(kwargs) > 1 and (
            not isinstance(function, FunctionType) or function.__code__.co_flags & _CO_VARKEYWORDS
        ):
            labelled.append(("order of keyword arguments", " ".join(kwargs)))
        return labelled

    def of_argument(self, value: Any, label: str, seen: Seen, depth: int = 0) -> Keyed:
        """Calls often share a large value, bare or in a small container of their own. It is digested once."""
        kind = type(value)
        if kind is Placeholder or (kind in ATOMS and (kind is not str or len(value) < _LONG_TEXT)):
            return self.of_value(value)
        if kind in (list, tuple, dict) and len(value) <= _SMALL_CONTAINER and depth < _SMALL_DEPTH:
            members = chain.from_iterable(value.items()) if kind is dict else value
            return _joined(
                kind.__name__, [self.of_argument(each, label, seen, depth + 1) for each in members]
            )
        if (key := (id(value), id(self))) not in seen:
            seen[key] = value, self.of_value(value, f"something in {label}" if depth else label)
        return seen[key][1]

    def of_value(self, value: Any, label: str = "the value") -> Keyed:
        """It covers the code of the project's classes and functions in the value. Raises `NoKey`."""
        if isinstance(value, Remote):
            value = value.identity()
        if type(value) in ATOMS:
            return Keyed(sha256(encode_atom(value)).hexdigest())
        try:
            digested = digest_value(value, self._describer.is_library, self._ignored, lenient=False)
        except NoKey as error:
            raise NoKey(f"{label} {error}") from error.__cause__
        return _joined(digested.digest, list(map(self.reach, sorted(digested.definitions, key=name_of))))

    def _follow(self, origin: object) -> Keyed:
        """Everything that can be reached from the origin, whose own name is left out."""
        parts = {"the Python version": _PYTHON}
        unkeyable = None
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
            queue.append(("", [Part("the callable", self._describer.variable(origin), "ATTRIBUTE")]))
        for title, described in queue:
            for template, (digest, definitions, fault), variable in described:
                # Titles tell apart definitions that share a name, such as two lambdas.
                part = _digest((digest, [title_of(held) for held in sorted(definitions, key=name_of)]))
                label = template.replace("{}", title)
                # Two functions may each read a variable of their own by one name.
                if parts.setdefault(label, part) != part:
                    parts[f"{label} (as seen by the code{title})"] = part
                if fault and variable and not unkeyable:
                    unkeyable = f'{label} {fault}; if results do not depend on it, say ignore=["{variable}"]'
        return Keyed(_digest(sorted(parts.items())), unkeyable, parts)


def _joined(head: object, members: Sequence[Keyed]) -> Keyed:
    unkeyable = next((member.unkeyable for member in members if member.unkeyable), None)
    return Keyed(_digest((head, [member.digest for member in members])), unkeyable)


def _digest(data: object) -> str:
    return sha256(canonical(data)).hexdigest()
