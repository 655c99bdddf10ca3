"""Turns selected tasks into what the core takes: edges by name, with gates, steps and clean-ups.

A gate stands for the selected instances of a family, or for a phase. A task that names an instance that does not
exist yet starts as a step after that instance's family, and is then declared again. So is an added task with a
mistake in it, which then fails by itself.
"""

from collections.abc import Iterable, Sequence
from typing import Final

from longpole.core.errors import GraphError
from longpole.core.ids import Role, TaskId
from longpole.core.traits import FAILED_BRANCH, GATE, PLAIN, Kind, Traits
from longpole.frontends.pipeline.catalog import Catalog, Family, Pending, Target
from longpole.frontends.pipeline.instance import Instance
from longpole.frontends.pipeline.links import Links, Port, name_of
from longpole.frontends.pipeline.pending_selections import Prospects
from longpole.frontends.pipeline.selection import Selection
from longpole.model.declared import Declarations, Writers
from longpole.model.program import TERMINAL
from longpole.model.spec import Call, TaskSpec

_TRAIT_KEYS: Final = frozenset({"branches", "join", "always", "allow_failure", "resources", "interactive"})

_STEP: Final = TaskSpec(Call(str))  # It has nothing to do but end, which is when the program grows.


class Declarer:
    def __init__(self, catalog: Catalog, selection: Selection) -> None:
        self.steps: dict[str, Instance] = {}
        self.unbound: set[str] = set()  # The steps that are to be declared again.
        self._catalog = catalog
        self._selection = selection
        self._shared_traits: dict[str, Traits] = {}
        self._awaited: dict[str, set[str]] = {}  # By task, the families that it has waited for.
        self.prospects = Prospects(catalog, selection)
        self._held_gates: dict[
            str, list[Family]
        ] = {}  # By step, the families whose gates wait for its holds.
        self._covered: set[str] = set()  # Families whose gate stands for every instance.
        self._begin()

    def declare(self, names: Iterable[str], *, expanded: Family | None = None) -> Declarations:
        """Declares the batch in this order, and empties it. The gate of `expanded` is declared again."""
        batch, prospects = self._selection.batch, self.prospects
        self._begin()
        for name, family in self._catalog.families.items():
            if family.has_step and name in batch and name not in self._selection.earlier:
                prospects.add_step(name, batch[name][1])
        for name in names:
            self._declare_task(*batch[name])
        if expanded:
            self._declare_selected_by(expanded)
        if not self._selection.earlier:
            self._declare_phases()
        for family in list(self._gated.values()):
            self._declare_gate(family)
        for step, holds in prospects.holds.items():
            for hold in (hold for hold in holds.values() if hold not in self._selection.earlier):
                self._declare_extra(hold, (), GATE._replace(after=[step]))
        self._hold_cleanups()
        batch.clear()
        return self._declared

    def _begin(self) -> None:
        self._declared = Declarations()
        self._gated: dict[str, Family] = {}
        self._cleanups: dict[str, str] = {}
        self._in_phase: dict[str, list[str]] = {}
        self._selected_writers: dict[int, tuple[Writers, Writers]] = {}

    def _declare_task(self, instance: Instance, links: Links) -> None:
        declared, name, task = self._declared, instance.name, instance.task
        traits = self._shared_traits.get(instance.key) or self._traits_of(instance)
        spec = instance.spec(traits)
        if instance.row or "@" in name:
            declared.ids[name] = instance.id
        pending: list[Family] = []
        declared.needs[name] = [self._port(port, pending) for port in links.needs] if links.needs else ()
        family = self._catalog.families.get(instance.key)
        if family or links.requires or links.when or links.after or task.phase:
            traits = self._with_edges(traits, instance, links, family, pending)
        if links.reads:
            declared.reads[name] = [self._selected(writers) for writers in links.reads]
        if self.prospects.selectors and (task.after or task.phase or links.reads):
            self._hold(
                name, instance.key, self.prospects.keys_before(instance, links, _phase_of(instance, links))
            )
        if task.cleanup is not None and not instance.is_prototype and name not in self._selection.earlier:
            self._refuse_taken(instance.id.cleanup().name)
            self._cleanups[name] = declared.add_cleanup(instance.id, spec)
        if family and instance.is_prototype:
            traits = self._as_family(traits, family, links)
        if (pending and self._must_wait(name, pending)) or instance.faults or links.faults:
            self.unbound.add(name)
            traits = traits._replace(kind=Kind.STEP, resources={})
        elif links.when and pending:  # Its family was skipped, so the condition is not met.
            unmet = [
                f"{name_of(target)}.{FAILED_BRANCH}" for target, _ in links.when if type(target) is Pending
            ]
            traits = traits._replace(when=[*traits.when, *unmet])
        if traits.kind is Kind.STEP:
            self.steps[name], declared.jobs[name] = instance, _STEP
        elif traits.kind is Kind.WORK:
            declared.jobs[name] = spec
        if task.cost is not None and traits.kind is not Kind.GROUP:
            declared.costs[name] = task.cost
        if traits is not PLAIN:
            declared.traits[name] = traits

    def _traits_of(self, instance: Instance) -> Traits:
        task, traits = instance.task, PLAIN
        if task.run is None or not _TRAIT_KEYS.isdisjoint(task.__dict__):
            traits = Traits(
                branches=task.branches,
                join=task.join,
                always=task.always,
                allow_failure=task.allow_failure,
                resources={**task.resources, TERMINAL: 1} if task.interactive else task.resources,
                kind=Kind.GROUP if task.run is None else Kind.WORK,
            )
        if task.foreach is not None:
            self._shared_traits[instance.key] = traits
        return traits

    def _with_edges(
        self, traits: Traits, instance: Instance, links: Links, family: Family | None, pending: list[Family]
    ) -> Traits:
        selection = self._selection
        ordering = [target for target in links.after if self._is_selected(target)]
        ordering += [target for target, _ in links.when if isinstance(target, Pending)]
        after = [self._port((target, None), pending) for target in ordering]
        if family and family.has_step and not instance.is_prototype:
            after.append(family.name)
        if phase := _phase_of(instance, links):
            after += map(_phase_gate, self._catalog.scope.pipeline.phases[phase])
            if not selection.earlier:
                self._in_phase.setdefault(phase, []).append(
                    family.gate if family and family.has_step else instance.name
                )
        when = [self._port(port, pending) for port in links.when if not isinstance(port[0], Pending)]
        requires = [self._port((target, None), pending) for target in links.requires]
        if after or when or requires:
            return traits._replace(after=after, when=when, requires=requires)
        return traits

    def _as_family(self, traits: Traits, family: Family, links: Links) -> Traits:
        """A family with no instances is a group. One that is to get them is a step."""
        traits = traits._replace(branches=(), allow_failure=False, resources={})
        if not family.has_step:
            return traits._replace(kind=Kind.GROUP)
        if family.gate not in self._selection.earlier:
            self._gated[family.name] = family
        if traits.join == "any" and not all(stage.has_step for stage in links.stages):
            # Its instances have needs that it has not, and may run on those alone.
            needs = self._declared.needs
            needs[family.name] = [port for port in needs[family.name] if port.endswith(f".{FAILED_BRANCH}")]
            heads = [self._port((target, None), []) for target, _ in links.needs]
            traits = traits._replace(after=[*traits.after, *heads])
        return traits._replace(kind=Kind.STEP)

    def _must_wait(self, name: str, families: Sequence[Family]) -> bool:
        """A family that is still not expanded after the wait was skipped, and its step stands in for good."""
        awaited = self._awaited.setdefault(name, set())
        fresh = {family.name for family in families} - awaited
        awaited |= fresh
        for family in fresh:
            self.prospects.followers.setdefault(family, {})[name] = None
        return bool(fresh)

    def _port(self, port: Port, pending: list[Family]) -> str:
        target, branch = port
        if branch is None and type(target) is str:
            return target
        if isinstance(target, Pending):
            pending.append(target.family)
            return target.family.name
        return f"{self._node(target)}.{branch}" if branch else self._node(target)

    def _node(self, target: str | Family) -> str:
        if isinstance(target, str):
            return target
        name, selection = target.name, self._selection
        if not target.has_step and not self._catalog.members[name]:
            return name
        is_settled = name in self._catalog.members and name not in self._gated
        if target.gate in selection.earlier and is_settled and name in selection.whole - self._covered:
            target.gate = f"{name} (all instances)"
        if target.gate not in selection.earlier:
            self._gated[name] = target
        return target.gate

    def _is_selected(self, target: Target) -> bool:
        if isinstance(target, str):
            return self._selection.has(target)
        return name_of(target) in self._selection.touched

    def _selected(self, writers: Writers) -> Writers:
        if (known := self._selected_writers.get(id(writers))) is None:
            catalog, names = self._catalog, []
            for name in writers.names:
                if name in catalog.instances and self._selection.has(name):
                    names.append(name)
                elif catalog.is_open(name) and name in self._selection.touched:
                    names.append(self._node(catalog.families[name]))
            known = self._selected_writers[id(writers)] = writers, writers._replace(names=tuple(names))
        return known[1]

    def _declare_gate(self, family: Family) -> None:
        members = self._catalog.members.get(family.name)
        needs = [member.name for member in members or () if self._selection.has(member.name)]
        if members is not None and family.name in self._selection.whole:
            self._covered.add(family.name)
        if family.name not in self._selection.whole and self._hold(family.gate, "", [family.name]):
            for step in self.prospects.selectors[family.name]:
                self._held_gates.setdefault(step, []).append(family)
        if family.has_step:
            self._declare_extra(family.gate, needs or [family.name], GATE._replace(after=[family.name]))
        else:
            self._declared.needs[family.gate], self._declared.traits[family.gate] = needs, GATE
        self._declared.ids[family.gate] = TaskId(family.gate, family.name, role=Role.INSTANCES)

    def _declare_phases(self) -> None:
        for phase, earlier in self._catalog.scope.pipeline.phases.items():
            after = [*map(_phase_gate, earlier), *self._in_phase.get(phase, ())]
            self._declare_extra(_phase_gate(phase), (), GATE._replace(after=after))

    def _refuse_taken(self, name: str) -> None:
        if name in self._catalog.instances or name in self._catalog.families:
            raise GraphError(f"the name '{name}' is taken by a task that Longpole adds; choose another", name)

    def _declare_extra(self, name: str, needs: Sequence[str], traits: Traits) -> None:
        self._refuse_taken(name)
        self._declared.ids[name] = TaskId(name, name, role=Role.GATE)
        self._declared.needs[name], self._declared.traits[name] = needs, traits

    def _hold(self, name: str, key: str, earlier_keys: Iterable[str]) -> bool:
        """A hold yields, as a glob does, where the step itself waits for the task."""
        holds = self.prospects.holds_on(earlier_keys, name, key)
        if holds:
            self._declared.reads.setdefault(name, []).extend(Writers((hold,), False) for hold in holds)
        return bool(holds)

    def _declare_selected_by(self, expanded: Family) -> None:
        """The family's own gate and its step's holds gain what it has selected."""
        catalog, selection = self._catalog, self._selection
        self._gated[expanded.name] = expanded
        selected: dict[str, list[str]] = {}
        for name, (instance, _) in selection.batch.items():
            is_step = name in catalog.families and catalog.families[name].has_step
            selected.setdefault(instance.key, []).append(catalog.families[name].gate if is_step else name)
        holds = self.prospects.end_step(expanded.name)
        for key, hold in holds.items():
            self._declare_extra(hold, (), GATE._replace(after=[expanded.name, *selected.get(key, ())]))
        for family in self._held_gates.pop(expanded.name, ()):
            if family.name in selected and self._is_held(family.gate, holds[family.name]):
                self._gated[family.name] = family

    def _is_held(self, gate: str, hold: str) -> bool:
        graph = self._selection.graph
        return (
            graph is not None
            and gate in graph.index
            and graph.index[hold] in graph.waits_for[graph.index[gate]]
        )

    def _hold_cleanups(self) -> None:
        """A step whose tasks may come after a task counts as its descendant, although no edge says so yet."""
        traits = self._declared.traits
        for owner, cleanup in self._cleanups.items() if self.prospects.followers else ():
            steps = self.prospects.followers.get(self._catalog.key_of(owner), ())
            traits[cleanup] = traits[cleanup]._replace(after=[step for step in steps if step in self.steps])


def _phase_of(instance: Instance, links: Links) -> str | None:
    is_handler = any(branch == FAILED_BRANCH for _, branch in (*links.when, *links.needs))
    return None if is_handler else instance.task.phase


def _phase_gate(phase: str) -> str:
    return f"(end of phase {phase})"
