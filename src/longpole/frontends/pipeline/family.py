"""A task with `foreach`: where its items come from, and the instances that they make."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from typing import Final

from longpole.core.errors import UsageError
from longpole.files import paths
from longpole.files.walk import glob
from longpole.frontends.pipeline.declarations import Declaration
from longpole.frontends.pipeline.fan_out import (
    BadFanOut,
    Choices,
    ForEach,
    Row,
    choices_of,
    lines_of,
    listed_choices,
    named_rows,
    width_of,
    with_params,
)
from longpole.frontends.pipeline.instance import Instance
from longpole.frontends.pipeline.scope import Scope
from longpole.frontends.pipeline.variables import Text, Unknown, is_known
from longpole.model.spec import Values

UNKNOWN_ITEM: Final = "?"
_ANY_ITEM: Final = ("", Unknown("*"), "")
_TABLE: Final = "rows"  # Its key in `foreach`.


class Family:
    """If its items come during the run it has a *step*: a task of its name, which adds the instances."""

    def __init__(self, name: str, task: Declaration, foreach: ForEach, scope: Scope) -> None:
        params = scope.environment.params
        self.name = name
        self.task = task
        self.foreach = foreach = with_params(foreach, params) if params else foreach
        self.has_step = False
        self.assumed = False  # Its items are a guess, since the program is only studied.
        self.lists: dict[str, Text] = {}  # By variable, the task whose value lists its items.
        self.globs: dict[str, list[str]] = {}  # By variable. These and `table` are patterns from the root.
        self.table: str | None = None
        self._scope = scope
        self._axes = foreach if isinstance(foreach, dict) else {}
        self._by: Sequence[str] = ()
        self._columns: frozenset[str] | None = frozenset()  # Those that name no instance. None if not known.
        row: dict[str, Text] = dict.fromkeys(
            foreach[0] if isinstance(foreach, list) and foreach else (), _ANY_ITEM
        )
        for variable, (kind, texts) in self._axes.items():
            names = texts[1:] if kind == "rows" else [variable, *[f"{variable}_stem"] * (kind == "glob")]
            row |= dict.fromkeys(names, _ANY_ITEM)
        keys = {key: value for key, value in vars(task).items() if key in ("package", "env", "dotenv")}
        outside = Instance(name, name, Declaration(keys), dict(row), scope)
        for variable, (kind, texts) in self._axes.items():
            if kind == "from":
                self.lists[variable] = outside.reference(texts[0], "foreach", variable)
            elif kind == "glob":
                self.globs[variable] = outside.patterns("foreach", texts)
                included = [pattern for pattern, _ in paths.includes(self.globs[variable])]
                like = (
                    self._from_here(included[0], paths.escape(task.package)) if len(included) == 1 else "**/*"
                )
                row[variable] = "", Unknown(like.rstrip("/")), ""
            elif kind == "rows":
                self.table = paths.escape(paths.literal([*outside.patterns("foreach", texts[:1]), "."][0]))
                texts, self._by, self._columns = texts[:1], texts[1:], None
            if kind != "list" and not all(
                is_known(outside.filled(text, "foreach", variable)) for text in texts
            ):
                outside.fault(
                    ("foreach", variable), f"'{variable}' cannot depend on another variable of foreach"
                )
        self.prototype = Instance(name, name, task, row, scope, _ANY_ITEM if self.table else None)
        self.prototype.faults = [*outside.faults, *self.prototype.faults]

    @property
    def is_listed(self) -> bool:
        """Whether the file itself has all its items."""
        return not (self.lists or self.globs or self.table)

    def instances(self, found: Mapping[str, Choices]) -> list[Instance]:
        """`found` has the choices of each key that is not a list. Raises `BadFanOut`."""
        axes = [listed_choices(self.foreach)] if isinstance(self.foreach, list) else []
        for variable, (_, listed) in self._axes.items():
            axes.append(found[variable] if variable in found else choices_of(variable, listed))
        unread = UNKNOWN_ITEM if self._columns is None else None
        return [
            Instance(name, self.name, self.task, row, self._scope, unread, self._columns or ())
            for name, row in named_rows(self.name, axes).items()
        ]

    def choices_now(self, values: Values) -> dict[str, Choices]:
        """From the disk as it is, and from the values of the tasks that list its items. Raises `BadFanOut`."""
        found = {variable: self._matches(variable) for variable in self.globs}
        for variable, source in self.lists.items():
            found[variable] = choices_of(variable, lines_of(self._scope.value_of(source, values) or ""))
        return found | ({_TABLE: self._read_table()} if self.table else {})

    def choices_to_assume(self, last: Sequence[Row] | None) -> tuple[dict[str, Choices], str]:
        """From the disk as it is, or else as in the last run; and words that say which."""
        found, source = (
            {variable: self._matches(variable) for variable in self.globs},
            "as its glob matches now",
        )
        if self.table and os.path.exists(os.path.join(self._scope.root, paths.literal(self.table))):
            found[_TABLE], source = self._read_table(), "as its table is now"
        for variable, axis in self._axes.items():
            if axis[0] == "list" or found.get(variable):
                continue
            names = self._by if axis[0] == "rows" else [variable]
            if last is not None and names and all(name in row for row in last for name in names):
                chosen, source = last, "as in its last run"
            else:
                chosen, source = [dict.fromkeys(names, UNKNOWN_ITEM)], "since it has not fanned out yet"
            found[variable] = self._choices(variable, chosen)
        return found, source

    def choices_for(self, name: str) -> dict[str, Choices] | None:
        """Those that would make this one instance, if the family could have it."""
        items, found = list(self._scope.id(self.name, name).items), {}
        for variable, axis in self._axes.items():
            names = (self._by or [""]) if axis[0] == "rows" else [variable]
            own, items = items[: width_of(axis)], items[width_of(axis) :]
            if len(own) < width_of(axis) or (axis[0] == "list" and own[0] not in axis[1]):
                return None
            found[variable] = self._choices(variable, [dict(zip(names, own, strict=False))])
        return None if items else found

    def outputs_for(self, row: Row) -> Sequence[str]:
        unread = _ANY_ITEM if self.table else None
        trial = Instance(self.name, self.name, self.task, {**self.prototype.row, **row}, self._scope, unread)
        return trial.files.outputs if trial.files else ()

    def _choices(self, variable: str, rows: Sequence[Row]) -> Choices:
        """Those of one key of `foreach` that these rows are made of."""
        if self._axes[variable][0] != "rows":
            return choices_of(variable, [row[variable] for row in rows], are_files=variable in self.globs)
        others = {*self._axes, *(f"{name}_stem" for name in self.globs), ""}
        blank = dict.fromkeys(self._columns or (), UNKNOWN_ITEM)
        return {
            tuple([row.get(name, UNKNOWN_ITEM) for name in self._by or [""]]): blank
            | {name: cell for name, cell in row.items() if name not in others}
            for row in rows
        }

    def _matches(self, variable: str) -> Choices:
        """What a glob matches now, less the family's own outputs from an earlier run."""
        found = {
            self._from_here(path, self.task.package): path
            for path in glob(self._scope.root, self.globs[variable])
        }
        choices = choices_of(variable, list(found), are_files=True)
        outputs = self.prototype.files.outputs if self.prototype.files else ()
        if not (outputs and any(paths.matches(outputs, path) for path in found.values())):
            return choices
        made: set[str] = set()
        for (item,), row in choices.items():
            made |= {paths.literal(output) for output in self.outputs_for(row) if paths.is_plain(output)} - {
                found[item]
            }
        return {items: row for items, row in choices.items() if found[items[0]] not in made}

    @staticmethod
    def _from_here(path: str, package: str) -> str:
        """A command runs in its package's folder, so that is where its items start."""
        return posixpath.relpath(f"/{path}", f"/{package}") if package and path[0] != "/" else path

    def _read_table(self) -> Choices:
        from longpole.frontends.pipeline.tables import read_table

        path = paths.literal(self.table or "")
        try:
            table = read_table(os.path.join(self._scope.root, path), path, self._axes[_TABLE][1][1:])
        except UsageError as error:
            raise BadFanOut(f"cannot use its table: {error}") from None
        for column in (self._axes.keys() - {_TABLE}) & {*table.columns}:
            raise BadFanOut(f"has the variable '{column}', which is also a column of {path}; rename one")
        self._by, self._columns = table.by, frozenset(table.columns).difference(table.by)
        return {tuple([row[name] for name in table.by]): row for row in table.rows}
