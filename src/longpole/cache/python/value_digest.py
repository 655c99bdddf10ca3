"""Digests a Python value by what it holds, not by how it is laid out in memory.

A pickle will not do: it differs with the hash seed, with interning, and with which parts are shared. This walks
the same description of an object that pickle uses, and digests each container from its members' digests.
Functions, classes and modules are only named, and handed back for the caller to describe.
"""

import copyreg
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import Enum
from functools import cache, cached_property
from hashlib import sha256
from itertools import chain
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, Final, NamedTuple

from longpole.executors.protocol import Remote
from longpole.files.packing import canonical
from longpole.model.reasons import NoKey
from longpole.model.spec import Placeholder
from longpole.secrets.values import SECRETS

ATOMS: Final = frozenset({type(None), bool, int, float, complex, str})

Definition = FunctionType | type | ModuleType

_DICT_VIEWS: Final[tuple[type, ...]] = (type({}.keys()), type({}.values()), type({}.items()))
# Objects from these modules hold their user's data, so one bad member does not make the whole of one opaque.
_CONTAINER_MODULES: Final = frozenset({"argparse", "builtins", "collections", "functools", "types"})
_LIVE_MODULES: Final = frozenset({"os", "weakref", "_weakrefset"})
# Objects from these packages cannot be pickled, but hold nothing that a result could depend on unseen.
_HARMLESS_MODULES: Final = (*_LIVE_MODULES, "_thread", "threading", "asyncio.locks", "concurrent", "logging")
# Objects from `typing` that pickle by name alone, or hold a namespace, and the attributes that define them.
_TYPING_FIELDS: Final = {
    "ForwardRef": ("__forward_arg__",),
    "NewType": ("__name__", "__supertype__"),
    "TypeAliasType": ("__name__", "__value__", "__type_params__"),
    "TypeVar": ("__name__", "__bound__", "__constraints__", "__default__"),
}
_CO_STARRED: Final = 0x0C
_MEMOISED: Final = type(cache(print))
_DEEPEST: Final = 2_000_000
_END: Final = object()


class Digested(NamedTuple):
    digest: bytes
    definitions: list[Definition]  # Those that the value holds, once each.
    unkeyable: str | None = None  # What the digest leaves out, as the end of a sentence about the value.


def name_of(definition: Definition) -> str:
    if isinstance(definition, FunctionType):
        return definition.__code__.co_qualname.replace(".<locals>", "")
    return getattr(definition, "__qualname__", None) or definition.__name__


def digest_value(
    value: object, is_library: Callable[[type], bool], ignored: Collection[str], *, lenient: bool
) -> Digested:
    """With `lenient`, what cannot be pickled stands for its type. Without, it raises `NoKey`.

    Attributes with a name in `ignored` are left out of the project's own objects.
    """
    walk = _Walk(is_library, ignored, lenient)
    digest = walk.digest(value)
    return Digested(digest, [definition for definition, _ in walk.definitions.values()], walk.unkeyable)


def is_from_typing(value: object) -> bool:
    return type(value).__module__ in ("annotationlib", "typing", "typing_extensions")


def encode_atom(value: Any) -> bytes:
    kind = type(value)
    if kind is str and SECRETS.all.are_in(value):
        value = SECRETS.listed.mask(value)
        SECRETS.reached_call_key |= SECRETS.all.are_in(value)
    text = value if kind is str else hex(value) if kind is int else repr(value)  # Decimal text has a limit.
    return f"{kind.__name__} {text}".encode(errors="surrogatepass")


class _Open:
    """A container whose members are being digested."""

    __slots__ = ("definitions_before", "loop_mark", "members", "parts", "value")

    def __init__(self, value: object, members: Iterable[object], definitions_before: int) -> None:
        self.value = value
        self.members: Iterator[object] = iter(members)
        self.definitions_before = definitions_before
        self.parts: list[bytes] = []
        self.loop_mark = b""  # Set if something inside refers back to it.


class _Unordered(list[object]):
    """The members of a set."""


class _Walk:
    def __init__(self, is_library: Callable[[type], bool], ignored: Collection[str], lenient: bool) -> None:
        self.unkeyable: str | None = None
        self._is_library = is_library
        self._ignored = ignored
        self._lenient = lenient
        self._stack = [_Open(None, (), 0)]
        self._open: dict[int, _Open] = {}
        # Each entry holds its object, so that no other can take the id.
        self._done: dict[int, tuple[object, bytes]] = {}
        self.definitions: dict[int, tuple[Definition, bytes]] = {}
        self._namesakes: dict[str, int] = {}
        self._loops = 0

    def digest(self, value: object) -> bytes:
        stack = self._stack
        self._visit(value)
        while len(stack) > 1:
            top = stack[-1]
            if (member := next(top.members, _END)) is not _END:
                self._visit(member)
                continue
            stack.pop()
            del self._open[id(top.value)]
            if type(top.value) is _Unordered:
                top.parts.sort()
            digest = sha256(canonical((type(top.value).__name__, top.loop_mark, top.parts))).digest()
            self._done[id(top.value)] = top.value, digest
            stack[-1].parts.append(digest)
        return sha256(stack[0].parts[0]).digest()

    def _visit(self, value: Any) -> None:
        """Gives the value's digest to the innermost open container, or opens the value."""
        if Remote in type(value).__mro__:
            value = value.identity()
        kind, parts = type(value), self._stack[-1].parts
        if kind in ATOMS:
            parts.append(encode_atom(value))
        elif known := self._done.get(id(value)) or self.definitions.get(id(value)):
            parts.append(known[1])
        elif (leaf := _leaf_digest(value)) is not None:
            self._done[id(value)] = value, leaf
            parts.append(leaf)
        elif issubclass(kind, FunctionType | type | ModuleType):
            name = name_of(value)
            count = self._namesakes[name] = self._namesakes.get(name, 0) + 1
            parts.append(ascii((name, count)).encode())
            self.definitions[id(value)] = value, parts[-1]
        elif enclosing := self._open.get(id(value)):
            if not enclosing.loop_mark:
                self._loops += 1
                enclosing.loop_mark = b"loop %d" % self._loops
            parts.append(enclosing.loop_mark)
        elif len(self._stack) > _DEEPEST:
            raise NoKey(f"is nested more than {_DEEPEST:,} deep")
        else:
            try:
                ignored = () if not self._ignored or self._is_library(kind) else self._ignored
                self._enter(value, _members(value, ignored))
            except Exception as error:
                if not self._lenient:
                    raise NoKey(self._refusal(value)) from error
                self._enter_as_type(value)

    def _refusal(self, value: object) -> str:
        verb = "is" if len(self._stack) == 1 else "holds"
        return f"{verb} a {type(value).__qualname__} object, which cannot be pickled"

    def _enter(self, value: object, members: Iterable[object]) -> None:
        self._open[id(value)] = opened = _Open(value, members, len(self.definitions))
        self._stack.append(opened)

    def _enter_as_type(self, value: object) -> None:
        """Gives up on the value, and on the library object around it: a client's insides differ on every run."""
        stack = self._stack
        outermost = len(stack)
        for depth in range(len(stack) - 1, 0, -1):
            kind = type(stack[depth].value)
            if not self._is_library(kind):
                break
            if kind.__module__ not in _CONTAINER_MODULES and kind is not _Unordered:
                outermost = depth
        if outermost < len(stack):
            value = stack[outermost].value
            while len(self.definitions) > stack[outermost].definitions_before:
                self._namesakes[name_of(self.definitions.popitem()[1][0])] -= 1
            self._done.clear()
            while len(stack) > outermost:
                del self._open[id(stack.pop().value)]
        if not _is_harmless(value):
            self.unkeyable = self.unkeyable or self._refusal(value)
        self._enter(value, ("opaque", type(value), _wrapped(value)))


def _is_harmless(value: object) -> bool:
    """A lock, a thread pool, a logger, a standard stream, `os.environ` or a decorator's object."""
    module = type(value).__module__
    if module in _HARMLESS_MODULES or module.partition(".")[0] in _HARMLESS_MODULES:
        return type(value).__name__ != "_local"
    streams = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    return any(value is stream for stream in streams) or _wrapped(value) is not None


def _leaf_digest(value: Any) -> bytes | None:
    kind = type(value)
    if kind is bytes or kind is bytearray or kind is memoryview:
        data = value if memoryview(value).c_contiguous else value.tobytes()
    elif kind is Placeholder or (kind is list and value and {Placeholder}.issuperset(map(type, value))):
        return b"needs " + sha256(canonical(value)).digest()
    elif kind in (list, tuple, dict) and ATOMS.issuperset(
        map(type, chain(value, value.values()) if kind is dict else value)
    ):
        try:
            data = canonical(value)
        except (OverflowError, TypeError, ValueError):  # Such as a complex number, or a very large integer.
            return None
        if SECRETS.all.are_in(data):
            return None
    else:
        return None
    return kind.__name__.encode() + b":" + sha256(data).digest()


def _members(value: Any, ignored: Collection[str]) -> Iterable[object]:
    """What decides the value. Containers are copied, since a running task may be changing them."""
    kind = type(value)
    if kind is list or kind is tuple or kind is _Unordered or kind in _DICT_VIEWS:
        return tuple(value)
    if kind is dict or kind is MappingProxyType:  # In order, which a function can see.
        return tuple(chain.from_iterable(value.copy().items()))
    if isinstance(value, set | frozenset):
        return kind, _Unordered(value), getattr(value, "__dict__", None)
    if kind is MethodType or kind is BuiltinMethodType:
        return _method_members(value)
    if isinstance(value, property):
        return value.fget, value.fset, value.fdel
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, cached_property):
        return (value.func,)
    if isinstance(value, Enum):
        return kind, value.name, value.value
    package = kind.__module__.partition(".")[0]
    if package == "longpole" and hasattr(kind, "options") and hasattr(value, "fn"):
        return (value.fn,)  # A task's options do not change what it returns.
    if kind.__name__ in _TYPING_FIELDS and is_from_typing(value):
        return [_evaluated(value, field) for field in _TYPING_FIELDS[kind.__name__]]
    if kind is _MEMOISED and _is_singleton(value):
        return (
            value.__wrapped__,
            value(),
        )  # It has been called already, so this is a variable by another name.
    if package == "pathlib":
        return kind, os.fspath(value)
    if package in _LIVE_MODULES and not isinstance(value, tuple):
        raise TypeError("it mirrors the state of this process")
    if package in ("numpy", "pandas") and (members := _array_members(value)):
        return members
    return _pickled_members(value, ignored)


def _is_singleton(memoised: Any) -> bool:
    code = getattr(memoised.__wrapped__, "__code__", None)
    takes_nothing = code and not (code.co_argcount or code.co_kwonlyargcount or code.co_flags & _CO_STARRED)
    return bool(takes_nothing and memoised.cache_info().currsize)


def _evaluated(value: object, attribute: str) -> object:
    try:
        return getattr(value, attribute, None)
    except NameError as error:  # It names something that is imported only for type checkers.
        return str(error)


def _method_members(method: Any) -> Iterable[object]:
    owner, name = method.__self__, getattr(method, "__name__", "")
    if owner is None or isinstance(owner, ModuleType):
        return owner, method.__qualname__
    if type(owner).__module__ == "random" and getattr(sys.modules["random"], name, None) == method:
        return "random", name  # `from random import choice` is keyed as `random.choice` is.
    return owner, getattr(method, "__func__", name)


def _array_members(value: Any) -> tuple[object, ...]:
    """Arrays and frames by content, since their pickles show strides and block layout."""
    numpy, pandas = sys.modules["numpy"], sys.modules.get("pandas")
    if type(value) is numpy.ndarray:
        if value.dtype.hasobject:
            return str(value.dtype), value.shape, value.tolist()
        return str(value.dtype), value.shape, numpy.ascontiguousarray(value).reshape(-1).view("u1").data
    if pandas and type(value) is pandas.DataFrame:
        return value.columns, value.index, value.attrs, *(_column(column) for _, column in value.items())
    if pandas and type(value) is pandas.Series:
        return value.name, value.index, value.attrs, _column(value)
    return ()


def _column(series: Any) -> object:
    return series.to_numpy() if isinstance(series.dtype, sys.modules["numpy"].dtype) else series.array


def _pickled_members(value: Any, ignored: Collection[str]) -> Iterable[object]:
    reducer = copyreg.dispatch_table.get(type(value))
    recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return type(value), getattr(value, "__module__", None), recipe, _wrapped(value)
    build, arguments, state, items, entries = (*recipe, None, None, None)[:5]
    if type(state) is dict and all(type(name) is str for name in state):
        # The order in which attributes were set means nothing.
        state = {name: state[name] for name in sorted(state) if name not in ignored}
    return type(value), build, arguments, state, items and list(items), entries and list(entries)


def _wrapped(value: object) -> object:
    """The function inside a decorator's object, such as `lru_cache` makes."""
    try:
        return vars(value).get("__wrapped__")
    except TypeError:
        return None
