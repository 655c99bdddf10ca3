"""Turns selected tasks into what the core takes: edges by name, with gates, steps and clean-ups.

Most families have their items before the run, and are expanded at once. For the others there is one rule:

    A family whose items are not known is a single task, its *step*. Whatever depends on how the family turns
    out waits for the step, and is declared again when the step ends and adds the instances.

A *gate* is a hidden task that stands for the selected instances of a family, or for a phase. Take this file:

    list:  ./list-samples
    fetch: {foreach: {s: {from: list}}, run: …}
    first: {needs: fetch@a, run: …}
    total: {needs: fetch, run: …}

    At the start                                  Once `list` has printed a and b

    list -> fetch -> fetch (instances) -> total   list -> fetch -> fetch@b -> fetch (instances) -> total
                 `-> first                                     `-> fetch@a -'
                                                                          `-> first

The gate and `first` waited for the step, so both were declared again; `total` never had to be. If the step
is skipped, they stay as they were, and are skipped with it.

An instance can also need a task that nothing else has selected, as with `needs: deploy@$s`. So a task that
only comes after `deploy` waits for the step too, unless the step waits for it. For the same reason, the
clean-up of `deploy` waits for the step.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NoReturn

from longpole.core.errors import TaskError
from longpole.core.ids import Role, TaskId
from longpole.core.traits import FAILED_BRANCH, PLAIN, Kind, Traits
from longpole.frontends.pipeline.catalog import Catalog, Matches, Port, Target, name_of
from longpole.frontends.pipeline.family import Family
from longpole.frontends.pipeline.instance import Instance
from longpole.frontends.pipeline.links import Links
from longpole.frontends.pipeline.problems import Problems
from longpole.frontends.pipeline.selection import TaskSelection
from longpole.model.builder import GraphBuilder, Makers, refuse_taken
from longpole.model.spec import Call, TaskSpec

_STEP: Final = TaskSpec(Call(str))  # It has nothing to do but end, which is when the program grows.


class Declarer:
    """A *key* is the name that a task or family is declared under."""

    def __init__(self, catalog: Catalog, selection: TaskSelection) -> None:
        self.waiters: dict[str, dict[str, None]] = {}  # By step that has not ended: tasks and gates.
        self.selectors: dict[str, set[str]] = {}  # By key, the steps that may select it, or more of it.
        self._followers: dict[str, list[str]] = {}  # By key, the steps whose instances may come after it.
        self._before_step: dict[str, set[str]] = {}
        self._catalog = catalog
        self._selection = selection
        self._gates: dict[str, tuple[str, list[str]]] = {}  # By family, its latest gate and their instances.
        self._in_phase: dict[str, list[str]] = {}
        self._round = 0
        self._begin()

    def declare(self, names: Iterable[str], gates: Iterable[TaskId] = ()) -> GraphBuilder:
        """Declares the selection's batch in this order, and empties it. `gates` are declared again."""
        batch = self._selection.batch
        for name, (instance, links) in batch.items():
            if instance.is_prototype and self._catalog.is_awaited(name) and name not in self.waiters:
                self._note_step(name, links)
        for again in gates:
            self._declare_gate(self._catalog.families[again.family], again.name)
        for name in names:
            self._declare_task(*batch[name])
        for phase, earlier in self._catalog.scope.pipeline.phases.items() if self._has_phases else ():
            gate, after = self._phase_gate(phase), self._in_phase.get(phase, [])
            self._add_gate(TaskId(gate, gate, role=Role.GATE), (), [*map(self._phase_gate, earlier), *after])
            self._in_phase[phase] = [gate]
        declared = self._declared
        batch.clear()
        self._begin()
        return declared

    def _begin(self) -> None:
        self._declared = GraphBuilder()
        self._round += 1
        self._has_phases = False
        self._current_gates: dict[str, str] = {}
        self._selected_writers: dict[Makers, Makers] = {}

    def _note_step(self, step: str, links: Links) -> None:
        selection, upstream = self._selection, self._selection.resolver.upstream_keys
        self.waiters[step] = {}
        for key in upstream([*links.may_select, *links.may_follow], ordering=True) - {step}:
            self._followers.setdefault(key, []).append(step)
        for key in upstream(links.may_select, ordering=False) - {step}:
            if not (key in selection.whole if key in self._catalog.families else selection.has(key)):
                self.selectors.setdefault(key, set()).add(step)

    def _declare_task(self, instance: Instance, links: Links) -> None:
        declared, name, task = self._declared, instance.name, instance.task
        traits = task.own_traits() if task.run is not None else task.own_traits()._replace(kind=Kind.GROUP)
        spec, family = instance.spec(traits), self._catalog.families.get(instance.key)
        declared.needs[name] = [self._port(port, name) for port in links.needs] if links.needs else ()
        if family or task.package or "@" in name:
            declared.ids[name] = instance.id
        if family or links.requires or links.when or links.after or task.phase:
            traits = self._with_edges(traits, instance, links, family)
        if links.reads:
            declared.reads[name] = [self._selected(writers) for writers in links.reads]
        if self.selectors and (task.after or task.phase or links.reads):
            self._await_selectors(
                name, instance.key, set(self._keys_before(instance, links)) - {instance.key}
            )
        if task.cleanup is not None and not instance.is_prototype and name not in self._selection.earlier:
            refuse_taken(instance.id.cleanup().name, self._catalog.instances)
            steps = [step for step in self._followers.get(instance.key, ()) if step in self.waiters]
            declared.add_cleanup(instance.id, spec, steps)
        if family and instance.is_prototype:
            spec, traits = _STEP, self._as_family(traits, family, links)
        if problem := self._problem(instance, links):
            spec, traits = TaskSpec(Call(_fail, [problem])), traits._replace(kind=Kind.STEP, resources={})
        if traits.kind is not Kind.GROUP:
            declared.specs[name] = spec
            if task.cost is not None:
                declared.costs[name] = task.cost
        if traits is not PLAIN:
            declared.traits[name] = traits

    def _problem(self, instance: Instance, links: Links) -> str:
        """A task that is added with a mistake in it fails by itself, in its turn."""
        if instance.faults or links.faults:
            problems = Problems((pipeline := self._catalog.scope.pipeline).path)
            problems.add_faults(pipeline, [*instance.faults, *links.faults])
            return str(problems)
        for decider, _ in links.when:  # It gets this far only if the step fails.
            if decider in self.waiters:
                return f"its `when` names an instance of '{decider}', which could not be added"
        return ""

    def _with_edges(self, traits: Traits, instance: Instance, links: Links, family: Family | None) -> Traits:
        name = instance.name
        after = [self._port((target, None), name) for target in links.after if self._is_selected(target)]
        if family and family.has_step and not instance.is_prototype:
            after.append(family.name)
        if phase := _phase_of(instance, links):
            self._has_phases = True
            after += map(self._phase_gate, self._catalog.scope.pipeline.phases[phase])
            self._in_phase.setdefault(phase, []).append(
                self._gate(family) if family and name in self.waiters else name
            )
        # No instance chooses a branch if its step is skipped, and a skipped step has not failed either.
        when = [
            f"{self._port(port, name)}.{FAILED_BRANCH}" if port[0] in self.waiters else self._port(port, name)
            for port in links.when
        ]
        requires = [self._port((target, None), name) for target in links.requires]
        return (
            traits._replace(after=after, when=when, requires=requires)
            if after or when or requires
            else traits
        )

    def _as_family(self, traits: Traits, family: Family, links: Links) -> Traits:
        """A family with no instances is a group. One that is to get them is a step."""
        traits = traits._replace(branches=(), allow_failure=False, resources={})
        if not family.has_step:
            return traits._replace(kind=Kind.GROUP)
        self._gate(family)  # Clean-ups of what the step needs wait for the instances through it.
        if traits.join == "any" and not all(stage.has_step for stage in links.stages):
            # Its instances have needs that it has not, and may run on those alone.
            needs = self._declared.needs
            needs[family.name] = [port for port in needs[family.name] if port.endswith(f".{FAILED_BRANCH}")]
            heads = [self._port((target, None), family.name) for target, _ in links.needs]
            traits = traits._replace(after=[*traits.after, *heads])
        return traits._replace(kind=Kind.STEP)

    def _port(self, port: Port, waiter: str) -> str:
        target, branch = port
        if isinstance(target, Family):
            target = self._gate(target)
        elif isinstance(target, Matches):
            if target.name not in self._declared.needs and target.name not in self._selection.earlier:
                needs = [self._port((part, None), waiter) for part in target.targets]
                self._add_gate(TaskId(target.name, target.pattern, role=Role.INSTANCES), needs, ())
            return target.name
        elif target in self.waiters:
            self.waiters[target][waiter] = None
            return target
        return f"{target}.{branch}" if branch else target

    def _is_selected(self, target: Target) -> bool:
        return self._selection.has(target) or name_of(target) in self._selection.touched

    def _selected(self, writers: Makers) -> Makers:
        if writers not in self._selected_writers:
            catalog, names = self._catalog, []
            for name in writers.names:
                if name in catalog.instances and self._selection.has(name):
                    names.append(name)
                elif catalog.is_open(name) and name in self._selection.touched:
                    names.append(self._gate(catalog.families[name]))
            self._selected_writers[writers] = Makers(names, writers.surely)
        return self._selected_writers[writers]

    def _gate(self, family: Family) -> str:
        """A gate from an earlier round may have ended, so there is a new one if more instances are selected."""
        if not (family.has_step or self._catalog.members[family.name]):
            return family.name
        if family.name not in self._current_gates:
            name, members = self._gates.get(family.name, ("", None))
            if members != self._members(family):
                first = f"{family.name} (instances)" if family.has_step else family.name
                self._declare_gate(family, f"{family.name} (instances {self._round})" if name else first)
            self._current_gates[family.name] = self._gates[family.name][0]
        return self._current_gates[family.name]

    def _members(self, family: Family) -> list[str]:
        return list(filter(self._selection.has, self._catalog.members.get(family.name, ())))

    def _declare_gate(self, family: Family, name: str) -> None:
        members = self._members(family)
        step = [self._port((family.name, None), name)] if family.has_step else []
        self._gates[family.name] = name, members
        self._add_gate(
            TaskId(name, family.name, (), family.task.package, Role.INSTANCES), members or step, step
        )
        if family.name not in self._selection.whole:
            self._await_selectors(name, family.name, [family.name])

    def _add_gate(self, gate: TaskId, needs: Sequence[str], after: Sequence[str]) -> None:
        if gate.name != gate.family or gate.role is Role.GATE:
            refuse_taken(gate.name, self._catalog.scope.pipeline.tasks)
        self._declared.add_gate(gate, needs, after)

    def _phase_gate(self, phase: str) -> str:
        return f"(end of phase {phase}{f', {self._round}' if self._round > 1 else ''})"

    def _await_selectors(self, waiter: str, own: str, keys: Iterable[str]) -> None:
        """The edge is as weak as that of a glob: it is left out if the step itself waits for the task.

        So it is if the step waits for instances to come that may turn out to wait for the task.
        """
        steps = {step for key in keys for step in self.selectors.get(key, ()) if step in self.waiters}
        followers = {step for step in self._followers.get(own, ()) if step in self.waiters}
        for step in sorted(steps - {waiter}):
            if followers - {step} and step not in self._before_step:
                self._before_step[step] = self._selection.resolver.before_step(step)
            if (followers - {step}).isdisjoint(self._before_step.get(step, ())):
                self._declared.reads.setdefault(waiter, []).append(Makers((step,), False))
                self.waiters[step][waiter] = None

    def _keys_before(self, instance: Instance, links: Links) -> Iterator[str]:
        """The keys that a task comes after without selecting them."""
        catalog = self._catalog
        for text in instance.task.after:
            yield from catalog.keys_like(instance.reference(text, "after", text))
        for writers in links.reads:
            yield from map(catalog.key_of, writers.names)
        yield from catalog.before_phase(_phase_of(instance, links)) & self.selectors.keys()


def _phase_of(instance: Instance, links: Links) -> str | None:
    is_handler = any(branch == FAILED_BRANCH for _, branch in (*links.when, *links.needs))
    return None if is_handler else instance.task.phase


def _fail(problem: str) -> NoReturn:
    raise TaskError(problem)
