"""`task`, `shell` and `merge`: the ways to make nodes."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import cache, update_wrapper
from itertools import islice
from types import MethodType
from typing import Any, Final, Generic, ParamSpec, Protocol, Self, TypeVar, Unpack, overload
from weakref import WeakValueDictionary

from longpole.core.traits import FAILED_BRANCH, Kind, Traits
from longpole.executors.protocol import Remote
from longpole.frontends.python.arguments import ATOMS, lift_argument
from longpole.frontends.python.nodes import Branch, Maker, Node
from longpole.frontends.python.options import Options, ShellOptions, convert, settle
from longpole.model.functions import is_async

P = ParamSpec("P")
T = TypeVar("T")
K = TypeVar("K")
R_co = TypeVar("R_co", covariant=True)


class Task(Maker, Generic[P, R_co]):
    """A function whose calls make nodes. `fn` is the plain function."""

    def __init__(self, fn: Callable[P, R_co], options: Mapping[str, Any], script: str | None = None) -> None:
        if not callable(fn):
            raise TypeError(f"longpole.task takes a function, and options by keyword, not {fn!r}")
        update_wrapper(self, fn, updated=())
        self.fn: Callable[P, R_co] = fn
        self.family = str(getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__)).strip("<>")
        self._natural_executor = "async" if is_async(fn) else "thread"
        self._options = convert(self.family, options, for_command=script is not None)
        self.settings = settle(self.family, self._options, self._natural_executor, script)
        self._valid_calls: set[object] = set()

    def options(self, **options: Unpack[Options]) -> Self:
        """The same task with these options changed."""
        twin = self._twin()
        twin._options = self._options | convert(self.family, options)
        twin.settings = settle(self.family, twin._options, self._natural_executor)
        return twin

    # Any argument may be a node or hold nodes, which types cannot express. So calls are checked as they are made.
    @overload
    def __call__(
        self: "Task[..., Coroutine[Any, Any, list[Node[T]]]]", /, *a: Any, **k: Any
    ) -> Node[list[T]]: ...
    @overload
    def __call__(self: "Task[..., Coroutine[Any, Any, Node[T]]]", /, *a: Any, **k: Any) -> Node[T]: ...
    @overload
    def __call__(self: "Task[..., Coroutine[Any, Any, Node[T] | T]]", /, *a: Any, **k: Any) -> Node[T]: ...
    @overload
    def __call__(self: "Task[..., list[Node[T]]]", /, *a: Any, **k: Any) -> Node[list[T]]: ...
    @overload
    def __call__(self: "Task[..., dict[K, Node[T]]]", /, *a: Any, **k: Any) -> Node[dict[K, T]]: ...
    @overload
    def __call__(self: "Task[..., Node[T]]", /, *a: Any, **k: Any) -> Node[T]: ...
    @overload
    def __call__(self: "Task[..., Node[T] | T]", /, *a: Any, **k: Any) -> Node[T]: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Node[Any]:
        shape = (len(args), *kwargs) if kwargs else len(args)
        if shape not in self._valid_calls:
            self._check_call(args, kwargs)
            self._valid_calls.add(shape)
        inputs: list[Node[Any]] = []
        lifted: Sequence[Any] = args
        for argument in args:
            if type(argument) is Node:
                inputs.append(argument)
            elif type(argument) not in ATOMS:
                inputs.clear()
                lifted = tuple([lift_argument(argument, inputs) for argument in args])
                break
        keywords = (
            {key: lift_argument(value, inputs) for key, value in kwargs.items()} if kwargs else _NO_KEYWORDS
        )
        node: Node[Any] = Node(self, lifted, keywords, inputs)
        if not self.settings.is_plain:
            for edge in (*self.settings.when, *self.settings.needs):
                if isinstance(edge, Branch) and edge.name == FAILED_BRANCH:
                    edge.node._handlers += (node,)
        return node

    def part(self, whole: Node[Any], key: object) -> Node[Any]:
        """The same part is the same node, so that `result[pair[0]]` finds what `run(pair[0])` made."""
        if type(key) not in (int, str):
            return _step(_part)(whole, key)
        if (node := _PARTS.get((id(whole), key))) is None:
            node = _PARTS[id(whole), key] = _step(_part)(whole, key)
        return node

    def unpacked(self, whole: Node[Any], count: int) -> Node[Any]:
        return _step(_unpack)(whole, count)

    def __get__(self, instance: object, owner: type | None = None) -> "Task[..., R_co]":
        if instance is None:
            return self
        bound: Task[..., R_co] = self._twin()
        bound.fn, bound._valid_calls = MethodType(self.fn, instance), set()
        return bound

    def __repr__(self) -> str:
        return f"<Task {self.family}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The state comes second, since a recursive task's function refers back to the task.
        return _blank_task, (), vars(self)

    def _twin(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _check_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        from inspect import signature

        try:
            # A decorator may supply arguments itself, so only the outermost function is asked.
            expected = signature(self.fn, follow_wrapped=False)
        except ValueError:  # Some built-in functions do not say.
            return
        try:
            expected.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.family}{expected}: {error}") from None


_NO_KEYWORDS: Final[dict[str, Any]] = {}
# By the id of the whole, which its part keeps alive, and the key.
_PARTS: Final[WeakValueDictionary[tuple[int, object], Node[Any]]] = WeakValueDictionary()


def _blank_task() -> Task[..., Any]:
    return object.__new__(Task)


class _Decorator(Protocol):
    def __call__(self, fn: Callable[P, T], /) -> Task[P, T]: ...


@overload
def task(fn: Callable[P, T], /, **options: Unpack[Options]) -> Task[P, T]: ...
@overload
def task(**options: Unpack[Options]) -> _Decorator: ...
def task(fn: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Makes a function a task: calling it then gives a `Node`, and runs nothing."""
    return (lambda fn: Task(fn, options)) if fn is None else Task(fn, options)


def _shell(env: Mapping[str, object]) -> dict[str, str | None]:
    return {name: None if value is None else str(value) for name, value in env.items()}


_shell.__name__ = "shell"


def shell(command: str, /, **options: Unpack[ShellOptions]) -> Node[str]:
    """A command as a node, whose value is its standard output. Values in `env` may be nodes."""
    if not isinstance(command, str):
        raise TypeError(f"a command is text, not {command!r}; pass values to it through env={{…}}")
    maker: Task[..., Any] = Task(_shell, options, command)
    return maker(dict(maker._options.get("env") or {}))


def _part(whole: Any, key: Any) -> Any:
    return _here(whole)[_here(key)]


def _unpack(whole: Any, count: int) -> tuple[Any, ...]:
    items = tuple(islice(_here(whole), count + 1))
    if len(items) != count:
        found = "more" if len(items) > count else len(items)
        raise ValueError(f"expected {count} items to unpack, and got {found}")
    return items


def _here(value: Any) -> Any:
    return value.fetch() if isinstance(value, Remote) else value


@cache
def _step(function: Callable[..., Any]) -> Task[..., Any]:
    """A task so brief that it takes no slot."""
    maker: Task[..., Any] = Task(function, {})
    maker.family = function.__name__.strip("_")
    maker.settings.traits, maker.settings.is_plain = Traits(kind=Kind.STEP), False
    return maker


def _merge(*values: Any) -> list[Any]:
    return list(values)


_merge.__name__ = "merge"
MERGE_TRAITS: Final = Traits(kind=Kind.STEP, join="any", requires=())


def merge(*nodes: Node[T], name: str | None = None) -> Node[list[T]]:
    """The join: a node whose value is the list of the values of those `nodes` that have one."""
    for node in nodes:
        if type(node) is not Node:
            raise TypeError(f"merge takes nodes, not {type(node).__name__}; for a list, write merge(*nodes)")
    maker: Task[..., Any] = Task(_merge, {"name": name})
    maker.settings.traits, maker.settings.is_plain = MERGE_TRAITS, False
    return Node(maker, nodes, _NO_KEYWORDS, list(nodes))
