"""Every task, family and known instance of a pipeline, whether selected or not, and what a name stands for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Final

from longpole.core.errors import GraphError, some_names, unknown_branch
from longpole.core.graph import MOST_TASKS
from longpole.core.traits import FAILED_BRANCH
from longpole.files import paths
from longpole.files.walk import glob
from longpole.frontends.pipeline.declarations import Declaration
from longpole.frontends.pipeline.fan_out import (
    MOST_INSTANCES,
    BadFanOut,
    ForEach,
    Row,
    listed_count,
    named_rows,
    variables_of,
    with_params,
)
from longpole.frontends.pipeline.instance import Instance, Scope
from longpole.frontends.pipeline.problems import Problems, placed
from longpole.frontends.pipeline.variables import Text, Unknown, joined
from longpole.model.builder import Makers
from longpole.model.implied import Producers
from longpole.model.spec import Files

LastRows = Mapping[str, Sequence[Row]]

UNKNOWN_ITEM: Final = "?"


class BadName(Exception):
    """The message is a noun phrase, such as "unknown task 'x'"."""


class Family:
    """If its items come during the run it has a *step*: a task of its name, which adds the instances."""

    def __init__(self, name: str, task: Declaration, foreach: ForEach, scope: Scope) -> None:
        self.name = name
        self.task = task
        self.foreach = foreach = with_params(foreach, scope.params) if scope.params else foreach
        self.has_step = False
        self.assumed = False  # Its items are a guess, since the program is only studied.
        row: dict[str, Text] = dict.fromkeys(variables_of(foreach), ("", Unknown("*"), ""))
        first = Instance(name, name, task, row, scope)
        self.lists: dict[str, str] = {}  # By variable, the task whose value lists its items.
        self.globs: dict[str, list[str]] = {}
        for var, (kind, texts) in foreach.items() if isinstance(foreach, dict) else ():
            if kind == "from":
                self.lists[var] = joined(first.reference(texts[0], "foreach", var))
            elif kind == "glob":
                self.globs[var] = first.patterns("foreach", texts)
                included = [pattern for pattern, _ in paths.includes(self.globs[var])]
                row[var] = "", Unknown(included[0].rstrip("/") if len(included) == 1 else "**/*"), ""
            if kind != "list" and not all(
                isinstance(first.filled(text, "foreach", var), str) for text in texts
            ):
                first.fault(("foreach", var), f"'{var}' cannot depend on another variable of foreach")
        self.prototype = Instance(name, name, task, row, scope) if self.globs else first
        self.prototype.faults = first.faults


# Text names a task, an instance or the step of a family. A `Family` stands for all its instances.
Target = str | Family


def name_of(target: Target) -> str:
    return target if isinstance(target, str) else target.name


class Catalog:
    """With `assume`, every family is expanded at once, as it was last time."""

    def __init__(
        self, scope: Scope, last_rows: Callable[[], LastRows], problems: Problems, *, assume: bool
    ) -> None:
        self._problems = problems
        self._last_rows = cache(last_rows)
        self._last_outputs: dict[str, Producers] = {}
        self.scope = scope
        self.instances = scope.instances
        self.members = scope.members
        self.families: dict[str, Family] = {}
        self.assumptions: dict[str, str] = {}
        for name, task in scope.pipeline.tasks.items():
            if task.foreach is None:
                self.instances[name] = Instance(name, name, task, {}, scope)
            else:
                self.families[name] = Family(name, task, task.foreach, scope)
        listed = [family for family in self.families.values() if not (family.lists or family.globs)]
        self._refuse_too_many(listed)
        for family in listed:
            self._expand_at_once(family, {})
        for family in self.families.values():
            if family.name in self.members:
                continue
            if not (family.lists or self._waits(family) or self.glob_writers(family)):
                self._expand_at_once(family, self.matches(family))
            elif assume:
                self._assume(family, self._last_rows().get(family.name))
            else:
                family.has_step = True

    @cached_property
    def producers(self) -> Producers:
        producers = Producers(self.scope.root, self.is_open)
        for name, instance in self.instances.items():
            if instance.files:
                producers.add(name, instance.key, instance.files)
        for name, family in self.families.items():
            if (family.lists or family.globs) and family.prototype.files:
                producers.add(name, None, family.prototype.files)
        return producers

    def instance(self, name: str) -> Instance:
        """For a family, its prototype."""
        return self.instances.get(name) or self.families[name].prototype

    def is_awaited(self, name: str) -> bool:
        """Whether it is a family whose step has yet to add its instances."""
        return name in self.families and name not in self.members

    def is_open(self, name: str) -> bool:
        """Whether it is a family that may have instances other than those known."""
        return name in self.families and (name not in self.members or self.families[name].assumed)

    def glob_writers(self, family: Family) -> list[Makers]:
        """The other tasks that could write where the family's globs look."""
        found = []
        for patterns in family.globs.values():
            for pattern, excluded in paths.includes([pattern.rstrip("/") for pattern in patterns]):
                makers, writers = self.producers.makers(pattern, excluded)
                for group in (Makers(makers, True), *writers, *self.producers.editors(pattern)):
                    found.append(
                        group.without(name for name in group.names if self.key_of(name) == family.name)
                    )
        return [group for group in found if group.names]

    def matches(self, family: Family) -> dict[str, list[str]]:
        """What the family's globs match now, less its own outputs from an earlier run."""
        items = {var: glob(self.scope.root, patterns) for var, patterns in family.globs.items()}
        outputs = family.prototype.files.outputs if family.prototype.files else ()
        for var, found in items.items():
            if outputs and any(paths.matches(outputs, path) for path in found):
                made = self._made_from_others(family, var, found)
                items[var] = [path for path in found if path not in made]
        return items

    def expand(self, family: Family, items: Mapping[str, Sequence[str]]) -> list[Instance]:
        """Adds the instances that are not there yet, and returns them. Raises `BadFanOut`."""
        rows = named_rows(family.name, family.foreach, items)
        if len(self.instances) + len(rows) > MOST_TASKS:
            raise BadFanOut(f"would take the pipeline past the limit of {MOST_TASKS:,} tasks")
        for name in rows:
            if (name in self.instances or name in self.families) and self.key_of(name) != family.name:
                raise BadFanOut(f"has an instance '{name}', and another task has that name")
        key, task, known = family.name, family.task, self.instances
        added = [
            Instance(name, key, task, row, self.scope) for name, row in rows.items() if name not in known
        ]
        self.members.setdefault(key, []).extend(added)
        for instance in added:
            known[instance.name] = instance
            if instance.files and not instance.faults and "producers" in vars(self):
                self.producers.add(instance.name, key, instance.files)
        return added

    def made_last_time(self, family: Family, pattern: str) -> bool:
        if family.name not in self._last_outputs:
            self._last_outputs[family.name] = made = Producers(self.scope.root)
            for row in self._last_rows().get(family.name, ()):
                made.add(family.name, None, Files(outputs=self._outputs_for(family, row)))
        return bool(self._last_outputs[family.name].makers(pattern)[0])

    def key_of(self, name: str) -> str:
        return self.instances[name].key if name in self.instances else name

    def family_of(self, name: str) -> Family | None:
        while name := name.rpartition("@")[0]:
            if name in self.families:
                return self.families[name]
        return None

    def everything(self) -> Iterator[Instance]:
        """In order of declaration. A prototype stands for a family that has no instances."""
        if not self.families:
            yield from self.instances.values()
            return
        for name in self.scope.pipeline.tasks:
            if name in self.families:
                yield from self.members.get(name) or [self.families[name].prototype]
            else:
                yield self.instances[name]

    def keys_like(self, start: str) -> list[str]:
        """The tasks and families that a name could belong to, if only its start is known."""
        if family := self.family_of(start):
            return [family.name]
        return [key for key in self.scope.pipeline.tasks if key.startswith(start)]

    def port(self, name: str, key: str = "") -> tuple[Target, str | None]:
        """What a name stands for under this key of a task, which may take `task.branch`. Raises `BadName`.

        The step of a family stands for an instance that it may turn out to have.
        """
        plain, branch = key != "when", key in ("needs", "when")
        if plain and (target := self._find(name)) is not None:
            return target, None
        splits = [(name[:at], name[at + 1 :]) for at in range(len(name) - 1, 0, -1) if name[at] == "."]
        splits = splits if branch else []
        deciders = [(found, chosen) for head, chosen in splits if (found := self._find(head)) is not None]
        for decider, chosen in deciders:
            if chosen in self._branches(decider):
                return decider, chosen
        if (family := self.family_of(name)) and self.is_open(family.name):
            branches = (*family.task.branches, FAILED_BRANCH)
            head, taken = next((split for split in splits if split[1] in branches), (name, None))
            if (plain or taken) and not family.assumed:
                return family.name, taken
            if (plain or taken) and self._assume_instance(family, head):
                return head, taken
        if deciders:
            raise BadName(self._unknown_branch(*deciders[0]))
        if self._find(name) is not None:
            raise BadName(f"'{name}' with no branch; write '{name}.BRANCH' or '{name}.failed', or use needs")
        raise BadName(self.unknown(name if plain or not splits else splits[0][0]))

    def unknown(self, name: str) -> str:
        family = self.family_of(name)
        known = self.members.get(family.name, []) if family else ()
        names = [instance.name for instance in known] if family else self.scope.pipeline.tasks
        hint = self._problems.suggest(name, names)
        if family is None:
            return f"unknown task '{name}'{hint}"
        listed = some_names([instance.name for instance in known[:5]])
        return f"unknown instance '{name}'" + (hint or f"; '{family.name}' has {listed or 'none'}")

    def _find(self, name: str) -> str | Family | None:
        return name if name in self.instances else self.families.get(name)

    def _branches(self, decider: str | Family) -> list[str]:
        own = () if isinstance(decider, Family) else self.instances[decider].task.branches
        return [*own, FAILED_BRANCH]

    def _unknown_branch(self, decider: str | Family, branch: str) -> str:
        name, known = decider.name if isinstance(decider, Family) else decider, self._branches(decider)
        if isinstance(decider, Family) and branch in decider.task.branches:
            return f"a branch of the family '{name}'; each instance chooses, so write '{name}@ITEM.{branch}'"
        return unknown_branch(name, branch, known)

    def _waits(self, family: Family) -> bool:
        """Whether other tasks, which may write anywhere, come first."""
        task, files = family.task, family.prototype.files or Files()
        has_sources = any(not isinstance(setting, str) for setting in task.env.values())
        if task.needs or task.after or task.when or task.phase or has_sources:
            return True
        requires, needs, reads, unmade = self.producers.implied(family.name, family.name, files.inputs or ())
        return bool(requires or needs or reads or any(set(makers) - {family.name} for _, makers in unmade))

    def _made_from_others(self, family: Family, var: str, found: Sequence[str]) -> set[str]:
        made: set[str] = set()
        for row in named_rows(family.name, {var: ("glob", found)}, {}).values():
            outputs = self._outputs_for(family, row)
            made.update({paths.literal(output) for output in outputs if paths.is_plain(output)} - {row[var]})
        return made

    def _outputs_for(self, family: Family, row: Row) -> Sequence[str]:
        trial = Instance(family.name, family.name, family.task, {**family.prototype.row, **row}, self.scope)
        return trial.files.outputs if trial.files else ()

    def _refuse_too_many(self, listed: Sequence[Family]) -> None:
        """Before any is made, since a few lines can ask for more than memory holds."""
        counts = {family.name: listed_count(family.foreach) for family in listed}
        if (total := sum(counts.values())) > MOST_INSTANCES:
            error = GraphError(f"the file lists {total:,} instances, past the limit of {MOST_INSTANCES:,}")
            raise placed(
                error, self.scope.pipeline, ("tasks", max(counts, key=counts.__getitem__), "foreach")
            )

    def _expand_at_once(self, family: Family, items: Mapping[str, Sequence[str]]) -> None:
        try:
            self.expand(family, items)
        except BadFanOut as error:
            family.prototype.fault(("foreach",), f"task '{family.name}' {error}")
            self.members[family.name] = []

    def _assume(self, family: Family, last: Sequence[Row] | None) -> None:
        items, source = self.matches(family), "as its glob matches now"
        for var in [*family.lists, *(var for var, found in items.items() if not found)]:
            if last is not None and all(var in row for row in last):
                items[var], source = [row[var] for row in last], "as in its last run"
            else:
                items[var], source = [UNKNOWN_ITEM], "since it has not fanned out yet"
        family.assumed = True
        self._expand_at_once(family, items)
        count = len(self.members[family.name])
        plural = "" if count == 1 else "s"
        self.assumptions[family.name] = f"{family.name} has {count:,} instance{plural}, {source}"

    def _assume_instance(self, family: Family, name: str) -> bool:
        assert isinstance(family.foreach, dict)
        chosen = name[len(family.name) + 1 :].split("@", len(family.foreach) - 1)
        items = {var: [item] for var, item in zip(family.foreach, chosen, strict=False)}
        is_possible = len(chosen) == len(family.foreach) and all(
            kind != "list" or items[var][0] in listed for var, (kind, listed) in family.foreach.items()
        )
        if is_possible:
            self._expand_at_once(family, items)
        return name in self.instances
