"""Every task, family and known instance of a pipeline, whether selected or not, and what a name stands for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Final

from longpole.core.errors import GraphError, some_names, unknown_branch
from longpole.core.graph import MOST_TASKS
from longpole.core.topology import reachable
from longpole.core.traits import FAILED_BRANCH
from longpole.files import paths
from longpole.frontends.pipeline.family import Family
from longpole.frontends.pipeline.fan_out import MOST_INSTANCES, BadFanOut, Choices, Row, listed_count
from longpole.frontends.pipeline.instance import Instance
from longpole.frontends.pipeline.names import full_name
from longpole.frontends.pipeline.problems import Problems, placed
from longpole.frontends.pipeline.scope import Scope
from longpole.frontends.pipeline.variables import Pieces, Text, is_known, joined
from longpole.model.builder import Makers
from longpole.model.implied import Producers
from longpole.model.spec import Files

LastRows = Mapping[str, Sequence[Row]]

_MOST_LISTED: Final = 5


class BadName(Exception):
    """The message is a noun phrase, such as "unknown task 'x'"."""


class Matches:
    """What a pattern names. Like a family, it is live if any of it is."""

    def __init__(self, name: str, pattern: str, targets: "Sequence[str | Family]") -> None:
        self.name = name
        self.pattern = pattern
        self.targets = targets


# Text names a task, an instance or the step of a family. A `Family` stands for all its instances.
Target = str | Family | Matches
Port = tuple[Target, str | None]  # With the branch that it names, if any.


def name_of(target: Target) -> str:
    return target if isinstance(target, str) else target.name


def parts_of(targets: Iterable[Target]) -> Iterator[str | Family]:
    for target in targets:
        yield from target.targets if isinstance(target, Matches) else (target,)


class Catalog:
    """With `assume`, every family is expanded at once, as it was last time."""

    def __init__(
        self, scope: Scope, last_rows: Callable[[], LastRows], problems: Problems, *, assume: bool
    ) -> None:
        self.scope = scope
        self.members = scope.members
        self.instances: dict[str, Instance] = {}
        self.families: dict[str, Family] = {}
        self.assumptions: dict[str, str] = {}
        self._problems = problems
        self._last_rows = cache(last_rows)
        self._last_outputs: dict[str, Producers] = {}
        self._before_phase: dict[str | None, set[str]] = {}
        self._matches: dict[tuple[Pieces, str], Matches] = {}
        for name, task in scope.pipeline.tasks.items():
            if task.foreach is None:
                self._add(Instance(name, name, task, {}, scope))
            else:
                self.families[name] = Family(name, task, task.foreach, scope)
        listed = [family for family in self.families.values() if family.is_listed]
        self._refuse_too_many(listed)
        for family in listed:
            self._expand_at_once(family)
        for family in self.families.values():
            if family.name in self.members:
                continue
            if not self._must_wait(family):
                self._expand_at_once(family)
            elif assume:
                self._assume(family)
            else:
                family.has_step = True
        if len(listed) < len(self.families):
            vars(self).pop(
                "producers", None
            )  # The globs of prototypes that are done with would slow every search.

    @cached_property
    def producers(self) -> Producers:
        producers = Producers(self.scope.root, self.is_open)
        for name, instance in self.instances.items():
            if instance.files:
                producers.add(name, instance.key, instance.files)
        for name, family in self.families.items():
            if self.is_open(name) and family.prototype.files:
                producers.add(name, None, family.prototype.files)
        return producers

    def instance(self, name: str) -> Instance:
        """For a family, its prototype."""
        return self.instances.get(name) or self.families[name].prototype

    def instances_of(self, key: str) -> list[Instance]:
        """A prototype stands for a family that has no instances."""
        return [*map(self.instances.__getitem__, self.members.get(key, ()))] or [self.instance(key)]

    def everything(self) -> Iterable[Instance]:
        """In order of declaration."""
        if not self.families:
            return self.instances.values()
        return (instance for key in self.scope.pipeline.tasks for instance in self.instances_of(key))

    def is_awaited(self, name: Target) -> bool:
        """Whether it is a family whose step has yet to add its instances."""
        return name in self.families and name not in self.members

    def is_open(self, name: str) -> bool:
        """Whether it is a family that may have instances other than those known."""
        return name in self.families and (name not in self.members or self.families[name].assumed)

    def makers_of(self, family: Family, patterns: Iterable[Sequence[str]]) -> list[Makers]:
        """The other tasks that could write where a family looks for its items."""
        found = []
        for group in patterns:
            for pattern, excluded in paths.includes([pattern.rstrip("/") for pattern in group]):
                exact, others = self.producers.makers(pattern, excluded)
                for makers in (Makers(exact, True), *others, *self.producers.editors(pattern)):
                    found.append(
                        makers.without(name for name in makers.names if self.key_of(name) == family.name)
                    )
        return [makers for makers in found if makers.names]

    def table_makers(self, family: Family) -> list[Makers]:
        """A file that a family's outputs only look like is taken for a source, unless it is missing."""
        if family.table is None:
            return []
        found = [makers for makers in self.makers_of(family, [[family.table]]) if makers.surely]
        if self.producers.exists(family.table):
            found = [makers.without(makers.names.keys() - self.instances.keys()) for makers in found]
        return [makers for makers in found if makers.names]

    def expand(self, family: Family, found: Mapping[str, Choices]) -> list[Instance]:
        """Adds the instances that are not there yet, and returns them. Raises `BadFanOut`."""
        made = family.instances(found)
        if len(self.instances) + len(made) > MOST_TASKS:
            raise BadFanOut(f"would take the pipeline past the limit of {MOST_TASKS:,} tasks")
        for name in (instance.name for instance in made):
            if (name in self.instances or name in self.families) and self.key_of(name) != family.name:
                raise BadFanOut(f"has an instance '{name}', and another task has that name")
        added = [instance for instance in made if instance.name not in self.instances]
        self.members.setdefault(family.name, []).extend(instance.name for instance in added)
        for instance in added:
            self._add(instance)
        if "index" in vars(self.scope):
            self.scope.index.forget(family.name)
        return added

    def made_last_time(self, family: Family, pattern: str) -> bool:
        if family.name not in self._last_outputs:
            self._last_outputs[family.name] = made = Producers(self.scope.root)
            for row in self._last_rows().get(family.name, ()):
                made.add(family.name, None, Files(outputs=family.outputs_for(row)))
        return bool(self._last_outputs[family.name].makers(pattern)[0])

    def key_of(self, name: str) -> str:
        return self.instances[name].key if name in self.instances else name

    def keys_of(self, targets: Iterable[Target]) -> Iterator[str]:
        return map(self.key_of, map(name_of, parts_of(targets)))

    def family_of(self, name: str) -> Family | None:
        while name := name.rpartition("@")[0]:
            if name in self.families:
                return self.families[name]
        return None

    def keys_like(self, name: Text) -> list[str]:
        """The tasks and families that a name could belong to, although parts of it are not known."""
        start = name if isinstance(name, str) else str(name[0])
        if family := self.family_of(start):
            return [family.name]
        if isinstance(name, str) or is_known(name):
            return [name] if isinstance(name, str) else [match.key for match in self.scope.matches(name)]
        # An item may hold a whole name, a branch and all, unless it stands for part of a folder.
        _, colon, local = joined(name[1:], "@").partition(":")
        inner = colon + local.replace(".", "@").partition("@")[0]
        return [key for key in self.scope.pipeline.tasks if key.startswith(start) and inner in key]

    def before_phase(self, phase: str | None) -> set[str]:
        """The tasks and families of the phases before this one."""
        if phase not in self._before_phase:
            phases, tasks = self.scope.pipeline.phases, self.scope.pipeline.tasks
            earlier = reachable(phases.get(phase or "", ()), lambda other: phases.get(other, ()))
            self._before_phase[phase] = {key for key in tasks if tasks[key].phase in earlier}
        return self._before_phase[phase]

    def ports(self, name: Text, key: str = "", own: str = "") -> list[Port]:
        """What a name or pattern stands for under this key of the task `own`. Raises `BadName`."""
        if isinstance(name, str) or self._find(joined(name)):
            return [self._port(joined(name), key)]
        if key == "when":
            raise BadName(f"the pattern '{joined(name)}', but `when` takes only whole names")
        if key in ("", "after"):
            return [(target, None) for target in self._matching(name, own)]
        # Tasks share the gate of a pattern, unless it would have matched one of themselves.
        if (shared := (name, own if own in self.keys_like(name) else "")) not in self._matches:
            targets = self._matching(name, own)
            if any(map(self.is_awaited, targets)) or (isinstance(targets[0], Family) and not targets[1:]):
                return [(target, None) for target in targets]
            self._matches[shared] = Matches(
                f"{joined(name)} (pattern {len(self._matches)})", joined(name), targets
            )
        return [(self._matches[shared], None)]

    def unknown(self, name: str) -> str:
        if (family := self.family_of(name)) is None:
            tasks = self.scope.pipeline.tasks
            return (
                f"unknown task '{name}'{self._in_other_packages(name) or self._problems.suggest(name, tasks)}"
            )
        return f"unknown instance '{name}'{self._among_instances(family, name)}"

    def _in_other_packages(self, name: str) -> str:
        """A hint for a name that is right, but for its folder."""
        pipeline = self.scope.pipeline
        bare = name.rpartition(":")[2]
        found = [
            full for package in pipeline.packages if (full := full_name(package, bare)) in pipeline.tasks
        ]
        if len(found) > 1:
            return f"; there are {some_names(found)}"
        return f"; did you mean '{found[0]}'?" if found and ":" in found[0] else ""

    def _among_instances(self, family: Family, typed: str) -> str:
        names = self.members.get(family.name, [])
        listed = some_names(names, _MOST_LISTED) or "none"
        return self._problems.suggest(typed, names) or f"; '{family.name}' has {listed}"

    def _matching(self, pattern: Pieces, own: str) -> list[str | Family]:
        targets: list[str | Family] = []
        for key, is_whole, names in self.scope.matches(pattern):
            family = self.families.get(key)
            if is_whole:
                targets += [] if key == own else [family or key]
            elif self.is_awaited(key):
                targets.append(key)
            else:  # A guess at its items says nothing about which it will have.
                targets += names or ([family] if family and family.assumed else [])
        if not targets:
            family = self.family_of(str(pattern[0]))
            hint = self._among_instances(family, "") if family else ""
            raise BadName(f"unknown tasks '{joined(pattern)}', which matches nothing{hint}")
        return targets

    def _port(self, name: str, key: str) -> Port:
        """The step of a family stands for an instance that it may turn out to have."""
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
            if (plain or taken) and (choices := family.choices_for(head)):
                self._expand_at_once(family, choices)
                if head in self.instances:
                    return head, taken
        if deciders:
            raise BadName(self._unknown_branch(*deciders[0]))
        if self._find(name) is not None:
            raise BadName(f"'{name}' with no branch; write '{name}.BRANCH' or '{name}.failed', or use needs")
        raise BadName(self.unknown(name if plain or not splits else splits[0][0]))

    def _add(self, instance: Instance) -> None:
        self.instances[instance.name] = instance
        if instance.files:
            self.scope.outputs[instance.name] = instance.files.outputs
            if not instance.faults and "producers" in vars(self):
                self.producers.add(instance.name, instance.key, instance.files)

    def _find(self, name: str) -> str | Family | None:
        return name if name in self.instances else self.families.get(name)

    def _branches(self, decider: str | Family) -> list[str]:
        own = () if isinstance(decider, Family) else self.instances[decider].task.branches
        return [*own, FAILED_BRANCH]

    def _unknown_branch(self, decider: str | Family, branch: str) -> str:
        name, known = name_of(decider), self._branches(decider)
        if isinstance(decider, Family) and branch in decider.task.branches:
            return f"a branch of the family '{name}'; each instance chooses, so write '{name}@ITEM.{branch}'"
        return unknown_branch(name, branch, known)

    def _must_wait(self, family: Family) -> bool:
        """Whether its items are known only once other tasks have run."""
        if family.lists or self.table_makers(family) or self.makers_of(family, family.globs.values()):
            return True
        if not family.globs:
            return False
        # The tasks that come first may write anywhere.
        task, files = family.task, family.prototype.files or Files()
        has_sources = any(not isinstance(setting, str) for setting in task.env.values())
        if task.needs or task.after or task.when or task.phase or has_sources:
            return True
        implied = self.producers.implied(family.name, family.name, files.inputs or ())
        others = any(set(makers) - {family.name} for _, makers in implied.unmade)
        return bool(implied.requires or implied.needs or implied.reads or others)

    def _refuse_too_many(self, listed: Sequence[Family]) -> None:
        """Before any is made, since a few lines can ask for more than memory holds."""
        counts = {family.name: listed_count(family.foreach) for family in listed}
        if (total := sum(counts.values())) > MOST_INSTANCES:
            error = GraphError(f"the file lists {total:,} instances, past the limit of {MOST_INSTANCES:,}")
            largest = max(counts, key=counts.__getitem__)
            raise placed(error, self.scope.pipeline, ("tasks", largest, "foreach"))

    def _expand_at_once(self, family: Family, found: Mapping[str, Choices] | None = None) -> None:
        try:
            self.expand(family, family.choices_now({}) if found is None else found)
        except BadFanOut as error:
            self._give_up(family, error)

    def _give_up(self, family: Family, error: BadFanOut) -> None:
        family.prototype.fault(("foreach",), f"task '{family.name}' {error}")
        self.members.setdefault(family.name, [])

    def _assume(self, family: Family) -> None:
        family.assumed = True
        try:
            found, source = family.choices_to_assume(self._last_rows().get(family.name))
            count = len(self.expand(family, found))
        except BadFanOut as error:
            self._give_up(family, error)
        else:
            self.assumptions[family.name] = (
                f"{family.name} has {count:,} instance{'s' * (count != 1)}, {source}"
            )
