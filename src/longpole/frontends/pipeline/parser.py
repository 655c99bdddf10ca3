"""Reads a pipeline file key by key. Checks that cross keys or tasks are the compiler's."""

import marshal
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from longpole.core.collector import PausedCollector
from longpole.core.resources import parse_rate
from longpole.core.units import parse_duration, parse_size
from longpole.frontends.pipeline import scalars
from longpole.frontends.pipeline.declarations import Axis, KeyPath, Pipeline, Setting
from longpole.frontends.pipeline.keys import IGNORED_PREFIX, TASK_KEYS, TOP_KEYS, VARIABLE_NAME, Key
from longpole.frontends.pipeline.problems import Problems
from longpole.frontends.pipeline.reader import (
    Mistake,
    Reader,
    check_printable,
    converted,
    name,
    shown,
    text,
    wrong_kind,
)
from longpole.frontends.pipeline.yaml_mistakes import NO_BREAK
from longpole.frontends.pipeline.yaml_tree import compose, is_empty

_Read = Callable[[Node, KeyPath], Any]

_VARIABLE_NAME: Final = re.compile(VARIABLE_NAME)
_DURATION: Final = "a duration, such as 90s"


def parse_pipeline(data: bytes, path: str, *, is_root: bool = True) -> Pipeline:
    """Raises `GraphError` with every mistake in the file, one a line."""
    problems = Problems(path)
    with PausedCollector():
        reader = _PipelineReader(problems)
        keys = reader.top_level(compose(data, path, problems))
        pipeline = Pipeline(path, keys, marshal.dumps(reader.places))
        if problems:
            from longpole.frontends.pipeline.checks import check_remains

            check_remains(pipeline, reader.places, problems, is_root=is_root)
        problems.check()
        return pipeline


class _PipelineReader(Reader):
    def __init__(self, problems: Problems) -> None:
        super().__init__(problems)

        def scalar(convert: Callable[[str], Any], wanted: str) -> _Read:
            return lambda node, _: converted(node, convert, wanted)

        def map_of(read: _Read, example: str) -> _Read:
            return partial(self.mapping, read=read, wanted=f"a map, such as {example}")

        readers: dict[str, _Read] = {
            "text": lambda node, _: text(node),
            "command": _command,
            "names": partial(self.listing, read=name),
            "flag": scalar(scalars.flag, "true or false"),
            "count": scalar(scalars.count, "a whole number"),
            "duration": scalar(parse_duration, _DURATION),
            "time_limit": scalar(scalars.time_limit, _DURATION),
            "join": scalar(scalars.join, "any or all"),
            "retry_on": partial(self.listing, read=_retry_cause),
            "variables": map_of(_variable, "{NAME: value}"),
            "settings": map_of(_setting, "{NAME: value}"),
            "foreach": self._foreach,
            "amounts": map_of(_amount, "{cpu: 4, db: 1}"),
            "capacities": map_of(self._capacity, "{db: 1, gpu: [0, 1]}"),
            "phases": map_of(self._phase, "{build: [], verify: [build]}"),
            "tasks": map_of(self._task, "{build: {run: make}}"),
        }
        self._top_key = self._key_reader(TOP_KEYS, readers)
        self._task_key = self._key_reader(TASK_KEYS, readers)

    def top_level(self, root: Node | None) -> dict[str, Any]:
        def read(node: Node, place: KeyPath) -> Any:
            return None if place[0].startswith(IGNORED_PREFIX) else self._top_key(node, place)

        if root is not None and not is_empty(root):
            try:
                return self.mapping(root, (), read, "a map with the key `tasks`")
            except Mistake as mistake:
                self.report((), mistake, root)
        return {}

    def _key_reader(self, keys: Mapping[str, Key], readers: Mapping[str, _Read]) -> _Read:
        by_word = {word: readers[key.form] for word, key in keys.items()}

        def read(node: Node, place: KeyPath) -> Any:
            word = place[-1]
            if word not in keys:
                raise Mistake(f"unknown key{self._advice(word, node, keys)}")
            if not is_empty(node):
                return by_word[word](node, place)
            if keys[word].needs_value:
                raise Mistake("has no value; write [] for none, or remove the key")
            return None

        return read

    def _advice(self, word: str, value: Node, keys: Mapping[str, Key]) -> str:
        if "\xa0" in word:
            return f"; {NO_BREAK}"
        plain = word.lower().replace("-", "_")
        for known, key in keys.items():
            if plain == known or plain in key.elsewhere.split():
                return f"; did you mean '{known}'?"
        if keys is TOP_KEYS and word in TASK_KEYS:
            return "; it belongs inside a task"
        if keys is TASK_KEYS and word in TOP_KEYS:
            return "; it belongs at the top level"
        if type(value) is MappingNode and any(key.value in ("run", "needs") for key, _ in value.value):
            return "; if it is a task, indent it one level under `tasks`"
        if near := self.problems.suggest(word[:80], keys):
            return near
        if keys is TOP_KEYS:
            return f"; the keys are {', '.join(keys)}, and any that starts with {IGNORED_PREFIX} is ignored"
        return "; `longpole schema` lists the keys"

    def _task(self, node: Node, place: KeyPath) -> dict[str, Any]:
        task = place[-1]
        check_printable(task)
        if type(node) is MappingNode:
            return self.mapping(node, place, self._task_key, "a map")
        if is_empty(node):
            return {}
        if task in TASK_KEYS:
            advice = f"indent it under its task, or for a task of this name write `{task}: {{run: COMMAND}}`"
            raise Mistake(f"this is a key of a task; {advice}")
        if type(node) is SequenceNode:
            raise wrong_kind(node, "a command, or a map such as {needs: [a, b]}")
        word, colon, _ = (command := text(node)).partition(":")
        if colon and word in TASK_KEYS:
            raise Mistake(f"put a space after `{word}:`", node)
        return {"run": command}

    def _phase(self, node: Node, place: KeyPath) -> list[str]:
        check_printable(place[-1])
        return [] if is_empty(node) else self.listing(node, place, name)

    def _capacity(self, node: Node, place: KeyPath) -> int | str | list[str]:
        if place[-1] == "cpu":
            raise Mistake("the number of cpu is not set in the file; use -j, as in `longpole run -j 4`")
        if type(node) is ScalarNode and "/" in node.value:
            _check_resource(place[-1])
            converted(node, lambda rate: parse_rate(str(place[-1]), rate), "a rate")
            return str(node.value)
        if type(node) is not SequenceNode or place[-1] == "memory":
            return _amount(node, place)
        _check_resource(place[-1])
        units: set[str] = set()

        def read_unit(item: Node) -> str:
            check_printable(unit := text(item))
            if "," in unit:
                raise Mistake("a unit's name cannot hold a comma, which separates units in a grant")
            if unit in units:
                raise Mistake(f"unit {shown(unit)} is listed twice")
            units.add(unit)
            return unit

        return self.listing(node, place, read_unit)

    def _foreach(self, node: Node, place: KeyPath) -> dict[str, Axis] | list[dict[str, str]]:
        if type(node) is SequenceNode:
            return self._rows(node, place)
        if type(node) is MappingNode and not node.value:
            raise Mistake("needs a variable, as in {suite: [unit, integration]}")
        wanted = "a map, such as {suite: [unit, integration]}"
        keys = {str(key.value): value for key, value in node.value} if type(node) is MappingNode else {}
        if type(table := keys.get("rows")) is not ScalarNode or table.value.isdigit():
            return self.mapping(node, place, self._axis, wanted)

        def read(value: Node, at: KeyPath) -> Axis:
            if at[-1] in ("rows", "by"):
                return "rows", [name(value)] if at[-1] == "rows" else self.listing(value, at, name)
            return self._axis(value, at)

        axes = self.mapping(node, place, read, wanted)
        _, by = axes.pop("by", ("", ()))
        return axes | {"rows": ("rows", [*axes["rows"][1], *by])} if "rows" in axes else axes

    def _axis(self, node: Node, place: KeyPath) -> Axis:
        variable = _variable_name(place)
        if type(node) is MappingNode:
            source, value = _source(node, ("from", "glob"), "a list, {from: TASK} or {glob: PATTERN}")
            return source, [name(value)] if source == "from" else self.listing(value, place, name)
        if is_empty(node):
            raise Mistake("has no value; write a list, or [] for no instances")
        if variable in ("from", "glob") and type(node) is ScalarNode:
            raise Mistake(f"name a variable first, as in {{item: {{{variable}: {shown(node.value)}}}}}")
        if type(node) is ScalarNode and "*" in node.value:
            raise Mistake("write {glob: PATTERN} for matching files, or a list for this very text")
        return "list", self.listing(node, place, text)

    def _rows(self, node: Node, place: KeyPath) -> list[dict[str, str]]:
        columns: dict[str, None] = {}

        def read_row(item: Node) -> dict[str, str]:
            if type(item) is not MappingNode or not item.value:
                raise Mistake("name the variable, as in {suite: [unit, integration]}, or give a list of maps")
            row = self.mapping(item, place, _variable, "a map")
            if len(row) < len(item.value):  # A mistake in it has been reported.
                return row
            if not columns:
                columns.update(dict.fromkeys(row))
            if row.keys() != columns.keys():
                odd = next(key for key in [*columns, *row] if (key in row) != (key in columns))
                fault = "has" if odd in row else "lacks"
                raise Mistake(f"every row needs the same keys as the first, but this one {fault} '{odd}'")
            return {column: row[column] for column in columns}

        return self.listing(node, place, read_row)


def _command(node: Node, _: KeyPath) -> str:
    if type(node) is SequenceNode:  # It could be lines, the words of one command, or a test like `[ -f x ]`.
        advice = "write several commands as lines under `|`, and put one that starts with [ in quotes"
        raise Mistake(f"expected a command, but found a list; {advice}", node)
    return text(node)


def _retry_cause(node: Node) -> int | str:
    return converted(node, scalars.retry_cause, "an exit code or `timeout`")


def _variable_name(place: KeyPath) -> str:
    if not _VARIABLE_NAME.fullmatch(place[-1]):
        raise Mistake("a variable's name takes only ASCII letters, digits and _, and no digit first")
    return place[-1]


def _variable(node: Node, place: KeyPath) -> str:
    _variable_name(place)
    if type(node) is MappingNode and any(key.value in ("from", "outputs") for key, _ in node.value):
        raise Mistake("only a task's own `env` can take something from a task", node)
    return text(node)


def _setting(node: Node, place: KeyPath) -> Setting:
    _variable_name(place)
    if type(node) is not MappingNode:
        return text(node)
    source, task = _source(node, ("from", "outputs"), "text, {from: TASK} or {outputs: TASK}")
    return source, name(task)


def _source(node: Node, sources: tuple[str, ...], wanted: str) -> tuple[str, Node]:
    """The one key of a map such as `{from: TASK}`, and its value."""
    if len(node.value) != 1:
        raise Mistake(f"expected {wanted}, but found a map with {len(node.value)} keys", node)
    key, value = node.value[0]
    if (source := text(key)) not in sources:
        raise Mistake(f"unknown key {shown(source)}; expected {wanted}", key)
    return source, value


def _check_resource(resource: str) -> None:
    check_printable(resource)
    if "=" in resource:
        raise Mistake("a resource's name cannot hold =, since a grant arrives in a variable of that name")


def _amount(node: Node, place: KeyPath) -> int:
    _check_resource(place[-1])
    if place[-1] == "memory":
        return converted(node, parse_size, "a size, such as 8GiB")
    return converted(node, scalars.count, "a whole number")
