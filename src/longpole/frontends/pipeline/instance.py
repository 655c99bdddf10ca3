"""One task of a pipeline file, or one instance of a family, with its variables filled in."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import zip_longest
from typing import Final

from longpole.core.errors import TaskError, suggest
from longpole.core.ids import TaskId
from longpole.core.traits import Traits
from longpole.files import paths
from longpole.frontends.pipeline.declarations import Declaration, Fault, KeyPath
from longpole.frontends.pipeline.environment import Surroundings, from_package
from longpole.frontends.pipeline.fan_out import quoted_item
from longpole.frontends.pipeline.names import qualified
from longpole.frontends.pipeline.scope import Scope
from longpole.frontends.pipeline.variables import (
    BadVariable,
    Text,
    Unknown,
    concatenated,
    expand,
    expand_all,
    from_home,
    joined,
    known,
    mentioned,
    with_wildcards,
)
from longpole.model.options import FILE_KEYS
from longpole.model.spec import Binder, Command, Files, TaskSpec, Values

_VALUE: Final = Unknown()

Cells = Mapping[str, str] | None


class Instance(Binder):
    """`key` is the name that it is declared under. Its `faults` count only if it is selected.

    A family's *prototype* is an instance with the family's name, whose `row` holds unknown items. Before a
    table is read, any variable that is not set may be one of its columns, and stands for `unread`.
    `columns` are the variables of `row` that are cells of a table, and do not name the instance.
    """

    files: Files | None = None
    faults: Sequence[Fault] = ()
    _dotenv: tuple[str, ...] = ()

    def __init__(
        self,
        name: str,
        key: str,
        task: Declaration,
        row: Mapping[str, Text],
        scope: Scope,
        unread: Text | None = None,
        columns: Collection[str] = (),
    ) -> None:
        self.name = name
        self.key = key
        self.task = task
        self.row = row
        self.columns = columns
        self.is_prototype = task.foreach is not None and name == key
        self._scope = scope
        self._unread = unread
        self._around = scope.environment.around(task.package)
        if task.dotenv:
            self._dotenv = tuple(map(paths.literal, self.patterns("dotenv", task.dotenv)))
            self._move_to("")
        if task.cwd:
            self._move_to(self.filled(from_home(task.cwd), "cwd"))
        if not FILE_KEYS.isdisjoint(task.__dict__):
            self.files = Files(
                task.inputs and self.patterns("inputs", task.inputs),
                task.outputs and self.patterns("outputs", task.outputs),
                task.writes and self.patterns("writes", task.writes),
                task.isolated,
            )
            if not self.is_prototype and (fault := self.files.fault(scope.root, task.package)):
                self.fault(fault[:1], f"task '{name}' {fault[1]}")

    @property
    def id(self) -> TaskId:
        return self._scope.id(self.key, self.name)

    @property
    def folder(self) -> Text:
        """Where its command runs."""
        return self._around.variables["PWD"]

    def spec(self, traits: Traits) -> TaskSpec:
        action = Command(self.task.run or "", shell=self.task.shell, interactive=self.task.interactive)
        return self.task.spec(action, self, self.files, traits, self._around.dotenv)

    def command(self, name: str, values: Values) -> Command:
        return self.command_in(name, values, "")

    def command_in(self, name: str, values: Values, copy: str) -> Command:
        task, scope = self.task, self._scope
        env: Mapping[str, str | None] = self._around.exported
        shared: Collection[str] = env
        cwd = task.package
        if task.env or self.row or task.params is not None or task.cwd or copy:
            try:
                env, cwd = self._environment(values, copy)
            except BadVariable as error:
                raise TaskError(f"its env {error}") from None
            shared = env.keys() - {*task.env, *(self.row.keys() - self.columns), *(task.params or ())}
        args = scope.args if name in scope.given_args or self.key in scope.given_args else ()
        is_secret = self.key in scope.secret_values
        captured = is_secret or name in scope.captured or self.key in scope.captured or bool(task.branches)
        return Command(
            task.run or "", cwd, env, args, task.shell, captured, task.interactive, shared, is_secret
        )

    def reference(self, text: str, *place: str) -> Text:
        """The full name of another task, or a pattern. It is empty if it cannot be worked out."""
        if "$" not in text:
            return with_wildcards(self._qualified(text).split("*"))
        head, items = _head_and_items(text)
        start = self._start_of_name(head, place) if "$" in head or "*" in head else self._qualified(head)
        if not (start and items):
            return start
        quote = quoted_item if start in self._scope.matrices else str
        rest = with_wildcards([self.filled(part, *place, quote=quote) for part in items.split("*")])
        return (
            start + rest if isinstance(start, str) and isinstance(rest, str) else concatenated([start, rest])
        )

    def filled(self, text: str, *place: str, quote: Callable[[str], str] = str, cells: Cells = None) -> Text:
        """`cells` take the place of the variables of the same names."""
        lookup = (lambda name: cells[name] if name in cells else self._variable(name)) if cells else None
        try:
            result = expand(text, lookup or self._variable, quote)
            if place[0] != "cwd" and not isinstance(result, str) and _VALUE in result:
                raise BadVariable("uses a value that is known only during the run; use a glob, or foreach")
        except BadVariable as error:
            self.fault(place, f"'{text}' {error}")
            return ""
        return result

    def patterns(self, key: str, texts: Sequence[str]) -> list[str]:
        """From the root, however the file spells them."""
        patterns = []
        for text in texts:
            if "$" not in text and "~" not in text and paths.is_bare(text) and not self.task.package:
                patterns.append(text)
            elif self.columns and (rows := self._rows_of_group(text)):
                patterns += filter(None, dict.fromkeys(self._pattern(key, text, cells) for cells in rows))
            elif pattern := self._pattern(key, text):
                patterns.append(pattern)
        return patterns

    def as_pattern(self, text: str, key: str = "inputs", cells: Cells = None) -> str:
        """With its variables filled in, but still from wherever it starts."""
        return joined(
            self.filled(from_home(text.removeprefix("!")), key, text, quote=paths.escape, cells=cells)
        )

    def cwd_advice(self, text: str) -> str:
        return f"paths start at the folder of the file, so write '{os.path.join(self.task.cwd, text)}'"

    def fault(self, place: KeyPath, message: str) -> None:
        self.faults = [*self.faults, (("tasks", self.key, *place), message)]

    @cached_property
    def sources(self) -> dict[str, tuple[str, Text]]:
        """For each variable that comes from another task: "from" or "outputs", and that task."""
        return {
            name: (setting[0], self.reference(setting[1], "env", name))
            for name, setting in self.task.env.items()
            if not isinstance(setting, str)
        }

    def known_env(self) -> Mapping[str, str]:
        """As much of the task's own `env` as can be told before any task has run."""
        try:
            return {name: text for name, text in self._early_env.items() if isinstance(text, str)}
        except BadVariable:  # That is reported if the task is selected.
            return {}

    def _move_to(self, cwd: Text) -> None:
        self._around = self._scope.environment.around(self.task.package, cwd, self._dotenv)
        vars(self).pop("_early_env", None)

    def _qualified(self, name: str) -> str:
        return qualified(name, self.task.package, self._scope.pipeline.packages)

    def _start_of_name(self, text: str, place: Sequence[str]) -> Text:
        """Only a `*` that was typed is a wildcard."""
        start = with_wildcards([self.filled(part, *place) for part in text.split("*")])
        if isinstance(start, str):
            return start and self._qualified(start)
        first, *pieces = start
        if ":" not in str(first) and ":" in joined(start, ""):  # The folder is not all known.
            return self._qualified(f"{first}*:").removesuffix("*:"), *pieces
        return self._qualified(str(first)), *pieces

    def _rows_of_group(self, text: str) -> list[Cells]:
        """Each row's cells in those columns of a path where the rows differ. The path is one for each row."""
        columns = {
            name: lines.split("\n")
            for name in mentioned(text)
            if name in self.columns and isinstance(lines := self._lookup(name), str) and "\n" in lines
        }
        return [dict(zip(columns, row, strict=True)) for row in zip_longest(*columns.values(), fillvalue="")]

    def _pattern(self, key: str, text: str, cells: Cells = None) -> str:
        sign, package = "!" if text.startswith("!") else "", self.task.package
        pattern = self.as_pattern(text, key, cells)
        for name in mentioned(text) if key == "outputs" else ():
            if (cells[name] if cells and name in cells else self._lookup(name)) == "":
                self.fault((key, text), f"output '{text}' has the empty variable ${name} in it")
        if not pattern or (paths.is_bare(pattern) and not package):
            return pattern and sign + pattern
        tidy = sign + from_package(self._scope.root, package, pattern)
        return f"{tidy}/" if key == "foreach" and pattern.endswith("/") else tidy

    def _variable(self, name: str) -> Text:
        if (value := self._lookup(name)) is None:
            names = [*self.row, *self.task.env, *self._around.exported]
            starts = [other for other in names if name.startswith(f"{other}_")]
            hint = f"; did you mean '${{{starts[0]}}}{name[len(starts[0]) :]}'?" if starts else ""
            hint = hint or suggest(name, names) or "; write $$ for a dollar sign"
            raise BadVariable(f"uses ${name}, which is not set{hint}")
        return value

    def _lookup(self, name: str) -> Text | None:
        return self._early_env[name] if name in self.task.env else self._outer(name, self._around)

    def _outer(self, name: str, around: Surroundings) -> Text | None:
        return self.row[name] if name in self.row else around.variables.get(name, self._unread)

    @cached_property
    def _early_env(self) -> Mapping[str, Text | None]:
        """The task's `env` before any other task has run."""
        later = {name: ("", _VALUE, "") for name, said in self.task.env.items() if not isinstance(said, str)}
        return self._own_env(later, self._around) | later

    def _own_env(self, given: Mapping[str, Text | None], around: Surroundings) -> dict[str, Text]:
        texts = {name: setting for name, setting in self.task.env.items() if isinstance(setting, str)}
        return expand_all(texts, lambda name: given[name] if name in given else self._outer(name, around))

    def _cwd(self, given: Mapping[str, str | None]) -> str:
        """As typed, from the package's folder, which is what `$PWD` means in it."""
        if not self.task.cwd:
            return ""
        around = self._scope.environment.around(self.task.package, "", self._dotenv)
        env = {**given, **self._own_env(given, around)}
        cwd = joined(
            expand(from_home(self.task.cwd), lambda name: env.get(name, self._outer(name, around)) or "")
        )
        if f"{cwd}/".startswith(
            f"{self._scope.root}/"
        ):  # So it is the same in a clone, and in an isolated copy.
            return os.path.relpath(cwd, os.path.join(self._scope.root, self.task.package))
        return cwd

    def _environment(self, values: Values, copy: str) -> tuple[dict[str, str | None], str]:
        task, scope = self.task, self._scope
        sources = self.sources.items() if task.env else ()
        given = {name: scope.value_of(of, values) for name, (kind, of) in sources if kind == "from"}
        if made := {name: of for name, (kind, of) in sources if kind == "outputs"}:
            folder = os.path.join(task.package, self._cwd(given))
            given |= {name: scope.outputs_of(of, values, folder) for name, of in made.items()}
        cwd = self._cwd(given)
        environment, where = scope.environment, (task.package, cwd, self._dotenv)
        around = environment.in_copy(copy, *where) if copy else environment.around(*where)
        env: dict[str, str | None] = {**around.exported}
        if task.params is not None:
            for name in environment.params.keys() - {*task.params, *around.env}:
                del env[name]
        env |= known(self.row)
        if task.env:
            env |= given | known(self._own_env(given, around))
        return env, os.path.join(task.package, cwd) if cwd else task.package


@lru_cache(maxsize=4096)
def _head_and_items(name: str) -> list[str]:
    """Splits a name before its first item. A folder may start with an @, as those of npm do."""
    return re.split(r"^((?:(?:[^@:]*/)?@[^:]*:)?[^@]*)", name, maxsplit=1)[1:]
