"""The options of a Python task. They are checked where they are written."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import isfinite
from typing import Any, Final, Literal, TypedDict

from longpole.core.errors import GraphError, suggest
from longpole.core.retry import RetryOn
from longpole.core.units import parse_duration, parse_size
from longpole.frontends.python.nodes import Branch, Node, Settled
from longpole.model.spec import Command

Duration = float | str
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Options(TypedDict, total=False):
    name: str
    description: str
    executor: Literal["thread", "async", "process"]
    needs: Node[Any] | Branch | Iterable[Node[Any] | Branch]
    after: Node[Any] | Iterable[Node[Any]]
    when: Branch | Iterable[Branch]
    branches: Sequence[str]
    join: Literal["any", "all"]
    always: bool
    allow_failure: bool
    cleanup: str | Callable[[], object]
    cost: Duration
    resources: Mapping[str, int | str]
    retries: int
    retry_delay: Duration
    retry_on: RetryOn | Iterable[RetryOn]
    timeout: Duration | None
    cache: bool
    observe: bool
    incremental: bool
    ignore: str | Iterable[str]
    inputs: Paths
    outputs: Paths
    writes: Paths


class ShellOptions(Options, total=False):
    cwd: str | os.PathLike[str]
    env: Mapping[str, object]
    shell: str
    interactive: bool
    isolated: bool
    ready: str
    dotenv: Paths


def seconds(value: Any) -> float:
    if isinstance(value, str):
        return parse_duration(value)
    value = value.total_seconds() if hasattr(value, "total_seconds") else value
    if isinstance(value, bool) or not hasattr(value, "__float__") or not isfinite(value) or value < 0:
        raise ValueError(f"must be seconds, 0 or more, or text like '90s', not {value!r}")
    return float(value)


def amounts(value: Any) -> dict[str, Any]:
    """Resources, with a size such as `8GiB` turned into bytes. A rate such as `10/s` stays as it is."""
    if not isinstance(value, Mapping):
        raise ValueError(f"must map names to amounts, not {value!r}")
    sizes = {
        name: parse_size(text) for name, text in value.items() if isinstance(text, str) and "/" not in text
    }
    return {**value, **sizes}


def _one(kinds: Any, what: str) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if not isinstance(value, kinds):
            raise ValueError(f"must be {what}, not {value!r}")
        return value

    return convert


def _many(kinds: Any, what: str) -> Callable[[Any], tuple[Any, ...]]:
    def convert(value: Any) -> tuple[Any, ...]:
        single = isinstance(value, Node | Branch | str) or not isinstance(value, Iterable)
        return tuple(map(_one(kinds, what), (value,) if single else value))

    return convert


def _choice(*choices: str) -> Callable[[Any], str]:
    def convert(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"must be {' or '.join(map(repr, choices))}, not {value!r}")
        return str(value)

    return convert


def _count(value: Any) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"must be a whole number, 0 or more, not {value!r}")
    return value


def _timeout(value: Any) -> float:
    if not (limit := seconds(value)):
        raise ValueError("must be more than 0; leave it out for no limit")
    return limit


def _paths(value: Any) -> tuple[str, ...]:
    return tuple(map(os.fspath, _many(str | os.PathLike, "paths")(value)))


def _retry_on(value: Any) -> tuple[RetryOn, ...]:
    entries = _many(object, "")(value)
    for entry in entries:
        is_class = isinstance(entry, type) and issubclass(entry, BaseException)
        if not (is_class or isinstance(entry, int) or entry == "timeout"):
            raise ValueError(f"takes exception classes, exit codes and 'timeout', not {entry!r}")
    return entries


_text: Final = _one(str, "text")
_flag: Final = _one(bool, "True or False")
_CONVERTERS: Final[Mapping[str, Callable[[Any], Any]]] = {
    "name": _text,
    "description": _text,
    "executor": _choice("thread", "async", "process"),
    "needs": _many(Node | Branch, "nodes, or branches of nodes"),
    "after": _many(Node, "nodes"),
    "when": _many(Branch, "like pick.branch('prod') or deploy.failed"),
    "branches": _many(str, "names"),
    "join": _choice("any", "all"),
    "always": _flag,
    "allow_failure": _flag,
    "cleanup": _one(str | Callable, "a command, or a function that takes no arguments"),
    "cost": seconds,
    "resources": amounts,
    "retries": _count,
    "retry_delay": seconds,
    "retry_on": _retry_on,
    "timeout": _timeout,
    "cache": _flag,
    "observe": _flag,
    "incremental": _flag,
    "ready": _text,
    "dotenv": _paths,
    "ignore": _many(str, "names of variables or parameters"),
    "inputs": _paths,
    "outputs": _paths,
    "writes": _paths,
    "cwd": lambda value: os.fspath(_one(str | os.PathLike, "a path")(value)),
    "env": _one(Mapping, "a map from names to values"),
    "shell": _text,
    "interactive": _flag,
    "isolated": _flag,
}
_FOR_COMMANDS_ONLY: Final = ShellOptions.__optional_keys__ - Options.__optional_keys__
_PLAIN_KEYS: Final = frozenset(
    {"name", "executor", "retries", "retry_delay", "retry_on", "timeout", "cache", "ignore"}
)


def convert(task: str, options: Mapping[str, Any], *, for_command: bool = False) -> dict[str, Any]:
    """Checks each option by itself. None stands for the default."""
    converted: dict[str, Any] = {}
    for key, value in options.items():
        if key in _FOR_COMMANDS_ONLY and not for_command:
            raise TypeError(f"task '{task}': '{key}' is an option of longpole.shell only")
        if key not in _CONVERTERS or (key in ("executor", "ignore") and for_command):
            raise TypeError(
                f"task '{task}': unknown option '{key}'{suggest(key, _CONVERTERS.keys() - {key})}"
            )
        try:
            converted[key] = None if value is None else _CONVERTERS[key](value)
        except ValueError as error:
            raise GraphError(f"task '{task}': {key} {error}", task) from None
    return converted


def settle(
    task: str, converted: Mapping[str, Any], natural_executor: str, script: str | None = None
) -> Settled:
    """Puts converted options together."""
    said = Settled({key: value for key, value in converted.items() if value is not None})
    said.is_plain = _PLAIN_KEYS.issuperset(vars(said))
    if vars(said).setdefault("executor", natural_executor) == "async":
        if natural_executor != "async":
            raise GraphError(f"task '{task}': executor='async' needs an `async def` function", task)
        said.resources, said.is_plain = {"cpu": 0, "io": 1, **said.resources}, False
    if script is not None:
        said.command = Command(script, said.cwd, shell=said.shell, interactive=said.interactive)
    for _, fault in said.faults():
        raise GraphError(f"task '{task}' {fault}", task)
    said.traits = said.own_traits()
    return said
