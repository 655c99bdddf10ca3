"""Finds the nodes among arguments and results, and later puts values in their places."""

from collections import deque
from collections.abc import Callable, Iterable, MappingView
from copy import copy
from gc import get_referents
from types import GeneratorType, ModuleType
from typing import Any, Final, NamedTuple

from longpole.core.errors import GraphError
from longpole.frontends.python.nodes import Node

ATOMS: Final = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_ONLY_NODES: Final = frozenset({Node})
_DEEPEST: Final = 100
_LARGE: Final = 5000
_MOST_SHARED: Final = 8


class Shape(NamedTuple):
    """A container that holds nodes, as it was when the call was made."""

    empty: Any  # An empty one to copy, or the class of a tuple.
    keys: list[Any] | None
    members: list[Any]


class SharedData:
    """Large arguments that hold no node, so that one passed to many calls is not searched for each.

    A shallow copy shows at once if a member is replaced. A deeper change shows when the argument is let go.
    """

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, Any]] = {}
        self._trusted: set[int] = set()

    def has(self, value: Any) -> bool:
        try:
            is_same = id(value) in self._known and self._known[id(value)][1] == value
        except Exception:  # A member was replaced by something that cannot be compared.
            return False
        if is_same:
            self._trusted.add(id(value))
        return is_same

    def add(self, value: Any) -> None:
        if len(self._known) >= _MOST_SHARED:
            self.let_go()
        self._known[id(value)] = value, copy(value)

    def let_go(self) -> None:
        known, trusted, self._known, self._trusted = self._known, self._trusted, {}, set()
        for _, as_passed in (known[key] for key in trusted & known.keys()):
            if lift(as_passed, []) is not as_passed:
                raise GraphError(
                    f"a node was put inside a {type(as_passed).__name__} of {len(as_passed):,} items after that "
                    "had been passed to a task; pass a copy to each call"
                )


SHARED_DATA: Final = SharedData()


def lift_argument(value: Any, found: list[Node[Any]]) -> Any:
    if type(value) not in (list, tuple, dict) or len(value) < _LARGE:
        return lift(value, found)
    if SHARED_DATA.has(value):
        return value
    if (lifted := lift(value, found)) is value:
        SHARED_DATA.add(value)
    return lifted


def lift(value: Any, found: list[Node[Any]], searched: set[int] | None = None, depth: int = 0) -> Any:
    """The value itself, or a `Shape` if it is a container with nodes in it. Appends those to `found`."""
    kind = type(value)
    if kind is Node:
        found.append(value)
        return value
    if kind in ATOMS:
        return value
    if not isinstance(value, list | tuple | dict):
        _refuse_hidden_nodes(value)
        return value
    members = value.values() if isinstance(value, dict) else value
    kinds = set(map(type, members))
    if members is not value and Node in map(type, value):
        _refuse(value, "the keys of a dict")
    if kinds <= ATOMS:
        return value
    if kinds == _ONLY_NODES:
        found += members
        lifted = list(members)
    else:
        searched = searched or set()
        if id(value) in searched or depth > _DEEPEST:
            return value
        searched.add(id(value))
        before = len(found)
        lifted = [lift(member, found, searched, depth + 1) for member in members]
        if len(found) == before:
            return value
        searched.remove(id(value))
    if kind is list or isinstance(value, tuple):
        return Shape(kind, None, lifted)
    empty = copy(value)
    empty.clear()
    return Shape(empty, None if members is value else list(value), lifted)


def fill(value: Any, value_of: Callable[[Node[Any]], Any]) -> Any:
    """What `lift` returned, with each node replaced."""
    if type(value) is Node:
        return value_of(value)
    if type(value) is not Shape:
        return value
    empty, keys, lifted = value
    members = [value_of(member) if type(member) is Node else fill(member, value_of) for member in lifted]
    if empty is list:
        return members
    if isinstance(empty, type):
        return getattr(empty, "_make", empty)(members)
    container = copy(empty)
    if keys is None:
        container.extend(members)
    else:
        for key, member in zip(keys, members, strict=True):
            container[key] = member
    return container


def _refuse_hidden_nodes(value: Any) -> None:
    if isinstance(value, set | frozenset | deque | MappingView):
        members: Iterable[Any] = value  # type: ignore[assignment]
    elif callable(value) or isinstance(value, ModuleType):
        return
    elif hasattr(type(value), "__dataclass_fields__"):
        members = [getattr(value, field, None) for field in value.__dataclass_fields__]
    else:
        members = vars(value).values() if type(value).__dictoffset__ else ()
    for member in members:
        if type(member) is Node or (type(member) in (list, tuple) and Node in map(type, member[:8])):
            _refuse(value, f"a {type(value).__name__}")


def refuse_lazy_nodes(value: Any, is_task: Callable[[object], bool]) -> None:
    """A generator cannot be searched without being used up, so it is judged by the names that it uses."""
    if isinstance(value, GeneratorType) and (frame := value.gi_frame):
        used = [*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names)]
    else:
        used = get_referents(value) if type(value) is map else []
    if any(map(is_task, used)):
        raise GraphError(
            f"it returned a {type(value).__name__} of task calls, which would never run; return a list"
        )


def _refuse(value: Any, place: str) -> None:
    raise GraphError(
        f"a node is inside {place}, where it cannot be replaced by its value; "
        "pass it as an argument of its own, or in a list, a tuple or the values of a dict"
    )
