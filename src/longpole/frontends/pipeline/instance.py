"""One task of a pipeline file, or one instance of a family, with its variables filled in."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Final

from longpole.core.errors import TaskError, suggest
from longpole.core.ids import TaskId
from longpole.core.traits import Traits
from longpole.files import paths
from longpole.files.walk import walk
from longpole.frontends.pipeline.declarations import Declaration, Fault, KeyPath, Pipeline
from longpole.frontends.pipeline.fan_out import quoted_item
from longpole.frontends.pipeline.variables import (
    BadVariable,
    Text,
    Unknown,
    expand,
    expand_all,
    from_home,
    joined,
    known,
    mentioned,
)
from longpole.model.options import FILE_KEYS
from longpole.model.spec import Binder, Command, Files, TaskSpec, Values

_VALUE: Final = Unknown()


class Scope:
    """What all the tasks of one run share."""

    def __init__(
        self, pipeline: Pipeline, root: str, params: Mapping[str, str], environ: Mapping[str, str]
    ) -> None:
        self.pipeline = pipeline
        self.root = root
        self.params = params
        self.environ = environ
        self.env = known(expand_all(pipeline.env, lambda name: params.get(name, environ.get(name))))
        self.variables = {**params, **self.env}
        self.dotenv = list(map(paths.literal, self.patterns(pipeline.dotenv)))
        self.args: Sequence[str] = ()
        # Each of these two holds names of tasks, instances and families.
        self.given_args: set[str] = set()
        self.captured: set[str] = set()
        self.instances: dict[str, Instance] = {}
        self.members: dict[str, list[Instance]] = {}  # Of each family whose items are known.

    def patterns(self, texts: Sequence[str]) -> list[str]:
        """Paths at the top level. A variable that is not set is empty, as it is in `env`."""

        def lookup(name: str) -> str:
            return self.variables.get(name, self.environ.get(name, ""))

        filled = [joined(expand(from_home(text), lookup, paths.escape)) for text in texts]
        return list(Files(outputs=[text for text in filled if text]).tidied(self.root).outputs)

    def is_matrix(self, family: Text) -> bool:
        task = self.pipeline.tasks.get(joined(family))
        return task is not None and isinstance(task.foreach, dict) and len(task.foreach) > 1

    def live(self, source: Text, values: Values) -> "list[Instance] | None":
        """The instances behind a name that have a value. A family with no items has one, and it is empty."""
        name = joined(source)
        instances = [self.instances[name]] if name in self.instances else self.members.get(name)
        return instances and ([instance for instance in instances if instance.name in values] or None)

    def value_of(self, source: Text, values: Values) -> str | None:
        live = self.live(source, values)
        return None if live is None else "\n".join(values[instance.name] or "" for instance in live)

    def outputs_of(self, source: Text, values: Values, cwd: str) -> str | None:
        """The paths lead from `cwd`, so that the command can open them."""
        if (live := self.live(source, values)) is None:
            return None
        found: list[str] = []
        for instance in live:
            outputs = instance.files.outputs if instance.files else ()
            exclusions = [pattern for pattern in outputs if pattern.startswith("!")]
            for pattern in outputs:
                if paths.is_plain(pattern):
                    found.append(paths.literal(pattern))
                elif pattern not in exclusions:
                    found += sorted(stat.path for stat in walk(self.root, [pattern, *exclusions]))
        if cwd:
            start, root = os.path.realpath(os.path.join(self.root, cwd)), os.path.realpath(self.root)
            found = [os.path.relpath(os.path.join(root, path), start) for path in found]
        return "\n".join(dict.fromkeys(found))


class Instance(Binder):
    """`key` is the name that it is declared under. Its `faults` count only if it is selected.

    A family's *prototype* is an instance with the family's name, whose `row` holds unknown items.
    """

    files: Files | None = None
    faults: Sequence[Fault] = ()
    _dotenv: Sequence[str] = ()

    def __init__(self, name: str, key: str, task: Declaration, row: Mapping[str, Text], scope: Scope) -> None:
        self.name = name
        self.key = key
        self.task = task
        self.row = row
        self.is_prototype = task.foreach is not None and name == key
        self._scope = scope
        if task.dotenv:
            self._dotenv = [*scope.dotenv, *map(paths.literal, self.patterns("dotenv", task.dotenv))]
        if not FILE_KEYS.isdisjoint(task.__dict__):
            self.files = Files(
                task.inputs and self.patterns("inputs", task.inputs),
                task.outputs and self.patterns("outputs", task.outputs),
                task.writes and self.patterns("writes", task.writes),
                task.isolated,
            )
            if not self.is_prototype and (fault := self.files.fault(scope.root)):
                self.fault(fault[:1], f"task '{name}' {fault[1]}")

    @property
    def id(self) -> TaskId:
        return TaskId(self.name, self.key, tuple(self.name[len(self.key) :].split("@")[1:]))

    def spec(self, traits: Traits) -> TaskSpec:
        action = Command(self.task.run or "", shell=self.task.shell, interactive=self.task.interactive)
        return self.task.spec(action, self, self.files, traits, self._dotenv or self._scope.dotenv)

    def command(self, name: str, values: Values) -> Command:
        task, scope = self.task, self._scope
        env: Mapping[str, str | None] = scope.variables
        cwd, shared = task.cwd, scope.variables
        if task.env or self.row or task.params is not None or cwd:
            try:
                env, cwd = self._environment(values)
            except BadVariable as error:
                raise TaskError(f"its env {error}") from None
            own = {*task.env, *self.row, *(task.params or ())}
            shared = {name: value for name, value in shared.items() if name in env and name not in own}
        args = scope.args if name in scope.given_args or self.key in scope.given_args else ()
        captured = name in scope.captured or self.key in scope.captured or bool(task.branches)
        return Command(task.run or "", cwd, env, args, task.shell, captured, task.interactive, shared)

    def reference(self, text: str, *place: str) -> Text:
        """The name of another task. It is empty if it cannot be worked out."""
        if "$" not in text:
            return text
        in_matrix = self._scope.is_matrix(self.filled(text.partition("@")[0], *place))
        return self.filled(text, *place, quote=quoted_item if in_matrix else str)

    def filled(self, text: str, *place: str, quote: Callable[[str], str] = str) -> Text:
        try:
            result = expand(text, self._variable, quote)
            if place[0] != "cwd" and not isinstance(result, str) and _VALUE in result:
                raise BadVariable("uses a value that is known only during the run; use a glob, or foreach")
        except BadVariable as error:
            self.fault(place, f"'{text}' {error}")
            return ""
        return result

    def patterns(self, key: str, texts: Sequence[str]) -> list[str]:
        patterns = []
        for text in texts:
            if "$" not in text and "~" not in text and paths.is_bare(text):
                patterns.append(text)
            elif pattern := self._pattern(key, text):
                patterns.append(pattern)
        return patterns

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

    def _pattern(self, key: str, text: str) -> str:
        sign = "!" if text.startswith("!") else ""
        pattern = joined(self.filled(from_home(text.removeprefix("!")), key, text, quote=paths.escape))
        for name in mentioned(text) if key == "outputs" else ():
            if self._lookup(name) == "":
                self.fault((key, text), f"output '{text}' has the empty variable ${name} in it")
        if not pattern or paths.is_bare(pattern):
            return pattern and sign + pattern
        tidy = sign + paths.from_root(self._scope.root, pattern)
        return f"{tidy}/" if key == "foreach" and pattern.endswith("/") else tidy

    def _variable(self, name: str) -> Text:
        if (value := self._lookup(name)) is None:
            names = [*self.row, *self.task.env, *self._scope.variables]
            starts = [other for other in names if name.startswith(f"{other}_")]
            hint = f"; did you mean '${{{starts[0]}}}{name[len(starts[0]) :]}'?" if starts else ""
            hint = hint or suggest(name, names) or "; write $$ for a dollar sign"
            raise BadVariable(f"uses ${name}, which is not set{hint}")
        return value

    def _lookup(self, name: str) -> Text | None:
        return self._early_env[name] if name in self.task.env else self._outer(name)

    def _outer(self, name: str) -> Text | None:
        if name in self.row:
            return self.row[name]
        scope = self._scope
        return scope.variables[name] if name in scope.variables else scope.environ.get(name)

    @cached_property
    def _early_env(self) -> Mapping[str, Text]:
        """The task's `env` before any other task has run."""
        later = {name: ("", _VALUE, "") for name, said in self.task.env.items() if not isinstance(said, str)}
        return self._own_env(later) | later

    def _own_env(self, given: Mapping[str, Text | None]) -> dict[str, Text]:
        texts = {name: setting for name, setting in self.task.env.items() if isinstance(setting, str)}
        return expand_all(texts, lambda name: given[name] if name in given else self._outer(name))

    def _environment(self, values: Values) -> tuple[dict[str, str | None], str]:
        task, scope = self.task, self._scope
        params = scope.params if task.params is None else {name: scope.params[name] for name in task.params}
        env: dict[str, str | None] = {**params, **scope.env, **known(self.row)}

        def folder() -> str:
            return joined(expand(from_home(task.cwd), lambda name: env.get(name, self._outer(name)) or ""))

        if task.env:
            sources = self.sources.items()
            given = {name: scope.value_of(of, values) for name, (kind, of) in sources if kind == "from"}
            env |= given | known(self._own_env(given))
            if made := {name: of for name, (kind, of) in sources if kind == "outputs"}:
                given |= {name: scope.outputs_of(of, values, folder()) for name, of in made.items()}
                env |= given | known(self._own_env(given))
        return env, folder()
