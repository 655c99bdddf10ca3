"""A node is a call that has not happened yet."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, Final, Generic, Literal, NamedTuple, NoReturn, TypeVar, overload

from longpole.core.errors import GraphError, some_names, suggest
from longpole.core.traits import FAILED_BRANCH, Traits
from longpole.model.options import TaskOptions
from longpole.model.spec import Command

T_co = TypeVar("T_co", covariant=True)
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")

_SERIALS: Final = count(1)
# The serial of the latest node. While it stands still, no result can hold a new node, so none is searched.
LATEST_SERIAL: Final = [0]


class Settled(TaskOptions):
    name: str | None = None
    executor: str  # For a call.
    command: Command | None = None  # Without its variables, which may be nodes.
    traits: Traits
    needs: Sequence["Node[Any] | Branch"] = ()
    after: Sequence["Node[Any]"] = ()
    when: Sequence["Branch"] = ()
    ignore: Sequence[str] = ()
    is_plain: bool  # Its arguments say all that the graph needs to know.


class Maker:
    """What a node knows of the task that made it."""

    fn: Callable[..., Any]
    family: str
    settings: Settled

    def part(self, whole: "Node[Any]", key: object) -> "Node[Any]":
        raise NotImplementedError

    def unpacked(self, whole: "Node[Any]", count: int) -> "Node[Any]":
        raise NotImplementedError


class Node(Generic[T_co]):
    """Pass it to other tasks, whose need it becomes, or to `run`; then `result[node]` is its value."""

    __slots__ = ("__weakref__", "_args", "_handlers", "_inputs", "_kwargs", "_serial", "_task")

    def __init__(
        self,
        task: Maker,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: list["Node[Any]"],
    ) -> None:
        self._task = task
        self._args = args
        self._kwargs = kwargs
        self._inputs = inputs  # The nodes among the arguments, in order.
        self._handlers: tuple[Node[Any], ...] = ()  # They run whenever this node is asked for, if it fails.
        self._serial = LATEST_SERIAL[0] = next(_SERIALS)

    def branch(self, name: str) -> "Branch":
        """The condition that this decider chose `name`."""
        known = self._task.settings.traits.branches
        if name != FAILED_BRANCH and name not in known:
            hint = suggest(name, known) or (
                f"; it has {some_names(known)}" if known else "; give it branches=[…]"
            )
            raise GraphError(f"{self!r} has no branch '{name}'{hint}")
        return Branch(self, name)

    @property
    def failed(self) -> "Branch":
        """The condition that this node failed. A node with it in `when=` is a failure handler."""
        return Branch(self, FAILED_BRANCH)

    @overload
    def __getitem__(self: "Node[tuple[A, *tuple[Any, ...]]]", key: Literal[0]) -> "Node[A]": ...
    @overload
    def __getitem__(self: "Node[tuple[Any, B, *tuple[Any, ...]]]", key: Literal[1]) -> "Node[B]": ...
    @overload
    def __getitem__(self: "Node[tuple[Any, Any, C, *tuple[Any, ...]]]", key: Literal[2]) -> "Node[C]": ...
    @overload
    def __getitem__(self: "Node[Sequence[A]]", key: "int | Node[int]") -> "Node[A]": ...
    @overload
    def __getitem__(self: "Node[Sequence[A]]", key: slice) -> "Node[Sequence[A]]": ...
    @overload
    def __getitem__(self: "Node[Mapping[A, B]]", key: "A | Node[A]") -> "Node[B]": ...
    @overload
    def __getitem__(self, key: object) -> "Node[Any]": ...
    def __getitem__(self, key: object) -> "Node[Any]":
        """A node for `value[key]`. The key may be a node too."""
        return self._task.part(self, key)

    @overload
    def unpack(self: "Node[tuple[A, B]]", count: Literal[2]) -> "tuple[Node[A], Node[B]]": ...
    @overload
    def unpack(self: "Node[tuple[A, B, C]]", count: Literal[3]) -> "tuple[Node[A], Node[B], Node[C]]": ...
    @overload
    def unpack(
        self: "Node[tuple[A, B, C, D]]", count: Literal[4]
    ) -> "tuple[Node[A], Node[B], Node[C], Node[D]]": ...
    @overload
    def unpack(self: "Node[Iterable[A]]", count: int) -> "tuple[Node[A], ...]": ...
    def unpack(self, count: int) -> "tuple[Node[Any], ...]":
        """A node for each item of the value, as in `a, b = value`. They fail unless it has `count` items."""
        if type(count) is not int or count < 1:
            raise TypeError(f"unpack takes the number of items, 1 or more, not {count!r}")
        items = self._task.unpacked(self, count)
        return tuple([items[position] for position in range(count)])

    def __repr__(self) -> str:
        return f"<Node {self._task.settings.name or self._task.family + '(…)'}>"

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        for slot, value in state[1].items():
            setattr(self, slot, value)
        LATEST_SERIAL[0] = next(_SERIALS)

    if TYPE_CHECKING:
        __iter__: None  # Or `__getitem__` would make it seem iterable.
    else:  # A type checker reports these mistakes itself, if it is not told of the methods.

        def _misused(self, *_: object) -> NoReturn:
            raise TypeError(_not_a_value(self))

        __bool__ = __len__ = __contains__ = __call__ = __await__ = _misused
        __int__ = __float__ = __index__ = __fspath__ = __format__ = __neg__ = _misused
        __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __sub__ = __rsub__ = _misused
        __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __pow__ = _misused
        __hash__ = object.__hash__

        def __iter__(self):
            raise TypeError(f"{_not_a_value(self)}. To split it, write a, b = node.unpack(2)")

        def __eq__(self, other):
            return self._misused() if isinstance(other, str | bytes | int | float) else self is other

        def __getattr__(self, name):
            raise AttributeError(name if name.startswith("_") else f"no '{name}': {_not_a_value(self)}")


class Branch(NamedTuple):
    """One way that a node can end, for `when=` and `needs=`."""

    node: Node[Any]
    name: str


def _not_a_value(node: Node[Any]) -> str:
    return (
        f"{node!r} is a call that has not run, not its value. Pass it as an argument to a task (also inside a "
        "list, tuple or dict), return it from one, or read result[node] after longpole.run(node)"
    )
