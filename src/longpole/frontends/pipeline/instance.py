"""One task of a pipeline file, or one instance of a family, with its variables filled in."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Final

from longpole.core.errors import TaskError, suggest
from longpole.core.ids import TaskId
from longpole.core.retry import NO_RETRY, RetryPolicy
from longpole.core.traits import Traits
from longpole.files import paths
from longpole.files.walk import walk
from longpole.frontends.pipeline.declarations import KeyPath, Pipeline, Task
from longpole.frontends.pipeline.fan_out import Row, quoted_item
from longpole.frontends.pipeline.variables import (
    LATER_ITEM,
    LATER_VALUE,
    BadVariable,
    expand,
    expand_all,
    from_home,
    mentioned,
)
from longpole.model.spec import Binder, Command, Files, TaskSpec, Values

Fault = tuple[KeyPath, str]

_FILE_KEYS: Final = frozenset({"inputs", "outputs", "writes", "isolated"})


class Scope:
    """What all the tasks of one run share."""

    def __init__(
        self, pipeline: Pipeline, root: str, params: Mapping[str, str], environ: Mapping[str, str]
    ) -> None:
        self.pipeline = pipeline
        self.root = root
        self.params = params
        self.environ = environ
        self.env = expand_all(pipeline.env, lambda name: params.get(name, environ.get(name)))
        self.variables = {**params, **self.env}
        self.args: Sequence[str] = ()
        # Each of these two holds names of tasks, instances and families.
        self.given_args: set[str] = set()
        self.captured: set[str] = set()
        self.instances: dict[str, Instance] = {}
        self.members: dict[str, list[Instance]] = {}  # Of each family whose items are known.

    def is_matrix(self, family: str) -> bool:
        task = self.pipeline.tasks.get(family)
        return task is not None and isinstance(task.foreach, dict) and len(task.foreach) > 1


class Instance(Binder):
    """`key` is the name that it is declared under. Its `faults` count only if it is selected."""

    files: Files | None = None
    faults: Sequence[Fault] = ()

    def __init__(self, name: str, key: str, task: Task, row: Row, scope: Scope) -> None:
        self.name = name
        self.key = key
        self.task = task
        self.row = row
        self._scope = scope
        if not _FILE_KEYS.isdisjoint(task.__dict__):
            inputs = task.inputs and self.patterns("inputs", task.inputs)
            outputs = task.outputs and self.patterns("outputs", task.outputs)
            self.files = Files(
                inputs, outputs, task.writes and self.patterns("writes", task.writes), task.isolated
            )

    @property
    def is_prototype(self) -> bool:
        """Whether it stands for a family whose items are not known."""
        return self.name == self.key and self.task.foreach is not None

    @property
    def id(self) -> TaskId:
        return TaskId(self.name, self.key, tuple(self.name[len(self.key) :].split("@")[1:]))

    def spec(self, traits: Traits) -> TaskSpec:
        task, retry = self.task, NO_RETRY
        if task.retries:
            retry = RetryPolicy(
                task.retries, task.retry_delay, None if task.retry_on is None else tuple(task.retry_on)
            )
        return TaskSpec(
            Command(
                task.run or "", shell=task.shell or self._scope.pipeline.shell, interactive=task.interactive
            ),
            self,
            files=self.files,
            traits=traits,
            retry=retry,
            timeout=task.timeout,
            cleanup=task.cleanup,
        )

    def command(self, name: str, values: Values) -> Command:
        task, scope = self.task, self._scope
        env: Mapping[str, str | None] = scope.variables
        cwd = task.cwd
        if task.env or self.row or task.params is not None or cwd:
            try:
                env, cwd = self._environment(values)
            except BadVariable as error:
                raise TaskError(f"its env {error}") from None
        return Command(
            task.run or "",
            cwd,
            env,
            scope.args if name in scope.given_args or self.key in scope.given_args else (),
            task.shell or scope.pipeline.shell,
            name in scope.captured or self.key in scope.captured or bool(task.branches),
            task.interactive,
            scope.variables
            if env is scope.variables
            else scope.variables.keys() - {*task.env, *self.row, *(task.params or ())},
        )

    def reference(self, text: str, *place: str) -> str:
        """The name of another task. It is empty if it cannot be worked out."""
        if "$" not in text:
            return text
        in_matrix = self._scope.is_matrix(self.filled(text.partition("@")[0], *place))
        return self.filled(text, *place, quote=quoted_item if in_matrix else str)

    def filled(self, text: str, *place: str, quote: Callable[[str], str] = str) -> str:
        try:
            result = expand(text, lambda name: quote(self._variable(name)))
        except BadVariable as error:
            self.fault(place, f"'{text}' {error}")
            return ""
        if LATER_VALUE in result and place[0] != "cwd":
            self.fault(
                place, f"'{text}' uses a value that is known only during the run; use a glob, or foreach"
            )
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

    def _pattern(self, key: str, text: str) -> str:
        root, sign = self._scope.root, "!" if text.startswith("!") else ""
        pattern = self.filled(from_home(text.removeprefix("!")), key, text, quote=_as_pattern)
        if key == "outputs":
            self._check_variables_of_output(text)
        if not pattern or paths.is_bare(pattern):
            return pattern and sign + pattern
        tidy = sign + paths.from_root(root, pattern)
        if key == "outputs" and paths.holds_root(root, tidy) and not self.is_prototype:
            self.fault((key, text), f"output '{text}' covers the whole project folder")
        return f"{tidy}/" if key == "foreach" and pattern.endswith("/") else tidy

    def _check_variables_of_output(self, text: str) -> None:
        for name in mentioned(text):
            if self._lookup(name) == "":
                self.fault(("outputs", text), f"output '{text}' has the empty variable ${name} in it")

    def _variable(self, name: str) -> str:
        if (value := self._lookup(name)) is None:
            known = [*self.row, *self.task.env, *self._scope.variables]
            starts = [other for other in known if name.startswith(f"{other}_")]
            hint = f"; did you mean '${{{starts[0]}}}{name[len(starts[0]) :]}'?" if starts else ""
            hint = hint or suggest(name, known) or "; write $$ for a dollar sign"
            raise BadVariable(f"uses ${name}, which is not set{hint}")
        return value

    def _lookup(self, name: str) -> str | None:
        return self._early_env[name] if name in self.task.env else self._outer(name)

    def _outer(self, name: str) -> str | None:
        if name in self.row:
            return self.row[name]
        scope = self._scope
        return scope.variables[name] if name in scope.variables else scope.environ.get(name)

    @cached_property
    def _early_env(self) -> Mapping[str, str]:
        later = {name: LATER_VALUE for name, setting in self.task.env.items() if not isinstance(setting, str)}
        return self._own_env(later) | later

    def _own_env(self, given: Mapping[str, str | None]) -> dict[str, str]:
        texts = {name: setting for name, setting in self.task.env.items() if isinstance(setting, str)}
        return expand_all(texts, lambda name: given[name] if name in given else self._outer(name))

    @cached_property
    def sources(self) -> dict[str, tuple[str, str]]:
        """For each variable that comes from another task: "from" or "outputs", and that task."""
        return {
            name: (setting[0], self.reference(setting[1], "env", name))
            for name, setting in self.task.env.items()
            if not isinstance(setting, str)
        }

    def _environment(self, values: Values) -> tuple[dict[str, str | None], str]:
        task, scope = self.task, self._scope
        params = scope.params if task.params is None else {name: scope.params[name] for name in task.params}
        env: dict[str, str | None] = {**params, **scope.env, **self.row}

        def folder() -> str:
            return expand(from_home(task.cwd), lambda name: env.get(name, self._outer(name)) or "")

        if task.env:
            sources = self.sources.items()
            given = {
                name: value_of(scope, source, values) for name, (kind, source) in sources if kind == "from"
            }
            env |= given | self._own_env(given)
            if made := {name: source for name, (kind, source) in sources if kind == "outputs"}:
                given |= {name: _outputs_of(scope, source, values, folder()) for name, source in made.items()}
                env |= given | self._own_env(given)
        return env, folder()


def _as_pattern(value: str) -> str:
    if LATER_ITEM not in value:
        return paths.escape(value)
    return "".join(part if at % 2 else paths.escape(part) for at, part in enumerate(value.split(LATER_ITEM)))


def value_of(scope: Scope, source: str, values: Values) -> str | None:
    live = _live(scope, source, values)
    return None if live is None else "\n".join(values[instance.name] or "" for instance in live)


def _outputs_of(scope: Scope, source: str, values: Values, cwd: str) -> str | None:
    """The paths lead from `cwd`, so that the command can open them."""
    if (live := _live(scope, source, values)) is None:
        return None
    found: list[str] = []
    for instance in live:
        outputs = instance.files.outputs if instance.files else ()
        exclusions = [pattern for pattern in outputs if pattern.startswith("!")]
        for pattern in outputs:
            if paths.is_plain(pattern):
                found.append(paths.literal(pattern))
            elif pattern not in exclusions:
                found += sorted(stat.path for stat in walk(scope.root, [pattern, *exclusions]))
    if cwd:
        start = os.path.realpath(os.path.join(scope.root, cwd))
        found = [os.path.relpath(os.path.join(os.path.realpath(scope.root), path), start) for path in found]
    return "\n".join(dict.fromkeys(found))


def _live(scope: Scope, source: str, values: Values) -> list[Instance] | None:
    """The instances behind a name that have a value. A family with no items has one, and it is empty."""
    instances = [scope.instances[source]] if source in scope.instances else scope.members.get(source)
    if not instances:
        return instances
    return [instance for instance in instances if instance.name in values] or None
