"""What one task waits for: the names in its declaration, resolved, and what its inputs imply."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from longpole.core.errors import unknown_branch
from longpole.core.topology import reachable
from longpole.core.traits import FAILED_BRANCH
from longpole.files import paths
from longpole.frontends.pipeline.catalog import BadName, Catalog, Port, Target, name_of, parts_of
from longpole.frontends.pipeline.declarations import Fault, KeyPath
from longpole.frontends.pipeline.family import Family
from longpole.frontends.pipeline.instance import Instance
from longpole.frontends.pipeline.variables import Pieces, Text, is_known, joined
from longpole.model.builder import Makers
from longpole.model.implied import only_orders

VERBS = {"needs": "needs", "after": "comes after", "when": "waits for", "env": "uses", "foreach": "uses"}


class Links:
    """The defaults are on the class, since most tasks have few of these."""

    needs: Sequence[Port] = ()
    requires: Sequence[Target] = ()  # Needs whose values or files it cannot do without.
    when: Sequence[Port] = ()
    after: Sequence[Target] = ()
    selects: Sequence[Target] = ()  # Those that it only comes after, but that run whenever it does.
    reads: Sequence[Makers] = ()
    wants: Sequence[
        tuple[Makers, str]
    ] = ()  # Those of `reads` that should be in the run, with the key at fault.
    # For a prototype: the families whose instances its own will name; all the tasks and families that its
    # instances could need; and those that they could only come after.
    stages: Sequence[Family] = ()
    may_select: Sequence[str] = ()
    may_follow: Sequence[str] = ()
    steps: Sequence[str] = ()  # Once for each edge that it has only to learn the instances of a stage.
    faults: Sequence[Fault] = ()
    absent: Sequence[str] = ()  # Folders that its globs look in, and that do not exist.

    def fault(self, instance: Instance, place: KeyPath, message: str) -> None:
        self.faults = [*self.faults, (("tasks", instance.key, *place), message)]

    def selected(self) -> list[Target]:
        """All that must run, or be decided, for this task to be."""
        targets: list[Target] = [*self.requires, *self.selects]
        for target, _ in [*self.needs, *self.when] if self.when else self.needs:
            targets.append(target)
        return targets

    def may_name(self, keys: Iterable[str], *, selecting: bool) -> None:
        if selecting:
            self.may_select = [*self.may_select, *keys]
        else:
            self.may_follow = [*self.may_follow, *keys]


class Resolver:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._upstream: dict[str, set[str]] = {}
        self._earlier_keys: dict[tuple[str, bool, bool], set[str]] = {}

    def links(self, instance: Instance, *, guess_makers: bool = True) -> Links:
        """With `guess_makers`, an input also waits for a family that may turn out to make it."""
        task, links = instance.task, Links()
        family = self._catalog.families.get(instance.key)
        if task.needs:
            known = self._catalog.instances
            links.needs = [(name, None) for name in task.needs if name in known and "$" not in name]
            if len(links.needs) < len(task.needs) or task.package:
                links.needs = self._ports(instance, links, "needs", task.needs)
        if task.when:
            links.when = self._ports(instance, links, "when", task.when)
        if task.after:
            later = [target for target, _ in self._ports(instance, links, "after", task.after)]
            links.after = [*links.after, *later]
        if task.env or family:
            sources = [(name, ("env", var)) for var, (_, name) in instance.sources.items()]
            sources += [(name, ("foreach", var)) for var, name in family.lists.items()] if family else ()
            ports = (port for name, place in sources for port in self._named(instance, links, name, place))
            links.requires = [target for target, _ in ports]
        if family and not family.is_listed and (instance.is_prototype or family.assumed):
            self._link_items(family, links)
        if task.inputs and instance.files:
            inputs = instance.files.inputs or ()
            if family and instance.is_prototype:
                inputs = self._shared_inputs(family, links)
            self._link_inputs(instance, links, inputs, guess_makers)
        return links

    def upstream_keys(self, keys: Iterable[str], *, ordering: bool, globs: bool = True) -> set[str]:
        """These tasks and families, and all that any of their instances may need, or with `ordering` follow.

        With `globs`, that includes the makers of what their globs match.
        """
        catalog = self._catalog

        def earlier(key: str) -> set[str]:
            if (question := (key, ordering, globs)) not in self._earlier_keys:
                found = self._earlier_keys[question] = set()
                wanted: set[Makers] = set()
                for links in map(self.links, catalog.instances_of(key)):
                    found.update(catalog.keys_of([*links.selected(), *links.may_select]))
                    found.update(catalog.keys_of([*links.after, *links.may_follow] if ordering else ()))
                    wanted.update(makers for makers, _ in links.wants if globs)
                found.update(catalog.keys_of(name for makers in wanted for name in makers.names))
            return self._earlier_keys[question]

        return reachable(keys, earlier)

    def before_step(self, step: str) -> set[str]:
        """The tasks and families that the step itself may have to wait for, instances and all."""
        catalog, keys = self._catalog, set[str]()

        def stages(name: str) -> Sequence[str]:
            links = self.links(prototype := catalog.instance(name))
            direct = [
                *links.selected(),
                *links.after,
                *(maker for group in links.reads for maker in group.names),
            ]
            keys.update(Counter(catalog.keys_of(direct)) - Counter(links.steps))
            keys.update(catalog.before_phase(prototype.task.phase))
            return links.steps

        reachable([step], stages)
        return self.upstream_keys(keys, ordering=True)

    def _ports(self, instance: Instance, links: Links, key: str, texts: Sequence[str]) -> list[Port]:
        names = [(instance.reference(text, key, text), (key, text)) for text in texts]
        return [port for name, place in names for port in self._named(instance, links, name, place)]

    def _named(self, instance: Instance, links: Links, name: Text, place: tuple[str, str]) -> list[Port]:
        catalog, key = self._catalog, place[0]
        try:
            if isinstance(name, str) or is_known(name):
                return catalog.ports(name, key, instance.key) if name else []
            return self._stage(instance, links, name, key)
        except BadName as error:
            own = catalog.families.get(instance.key)
            if own and own.assumed:  # Its items are a guess, so the instance that it names is one too.
                other = catalog.family_of(joined(name))
                links.after = [*links.after, *([other] if other and other is not own else [])]
            else:
                links.fault(instance, place, f"task '{instance.name}' {VERBS[key]} {error}")
            return []

    def _stage(self, prototype: Instance, links: Links, name: Pieces, key: str) -> list[Port]:
        """For a name that depends on the item, the step of the family that it starts with, if that has one."""
        start, end = str(name[0]), str(name[-1])
        other, keys = self._catalog.family_of(start), self._catalog.keys_like(name)
        if not keys:
            raise BadName(self._catalog.unknown(start.partition("@")[0] if "@" in start else f"{start}…"))
        links.may_name(keys, selecting=key != "after")
        if other is None or other.name == prototype.key:
            return []
        branches = [*other.task.branches, FAILED_BRANCH]
        if key == "when" and end and not end.endswith((".", *(f".{branch}" for branch in branches))):
            raise BadName(unknown_branch(other.name, end.rpartition(".")[2], branches))
        if key != "after":
            links.stages = [*links.stages, other]
        if not (other.has_step and self._catalog.families[prototype.key].has_step):
            return []
        if key == "when":  # Each instance has its own condition, and the family has none.
            links.after, links.selects = [*links.after, other.name], [*links.selects, other.name]
            links.steps = [*links.steps, other.name, other.name]
            return []
        links.steps = [*links.steps, other.name]
        return [(other.name, None)]

    def _link_items(self, family: Family, links: Links) -> None:
        """The makers of its table and of what its globs match. No instance's result depends on all of that."""
        catalog = self._catalog
        links.reads = catalog.makers_of(family, family.globs.values())
        if not any(only_orders(glob[0], family.task.package) for glob in family.globs.values() if glob):
            links.wants = [(makers, "foreach") for makers in links.reads if makers.surely]
        for makers in catalog.table_makers(family):
            names = [name for name in makers.names if name in catalog.instances or catalog.is_open(name)]
            targets = [catalog.families.get(name, name) for name in names]
            links.after, links.selects = [*links.after, *targets], [*links.selects, *targets]

    def _shared_inputs(self, family: Family, links: Links) -> list[str]:
        """The inputs that do not depend on the item. A family over the same items that makes one of the
        others is an earlier stage.
        """
        catalog, prototype, shared = self._catalog, family.prototype, []
        for text in family.task.inputs or ():
            if isinstance(prototype.filled(text, "inputs", text), str):
                shared.append(text)
            elif family.has_step:
                for pattern, _ in paths.includes(prototype.patterns("inputs", [text])):
                    keys = dict.fromkeys(map(catalog.key_of, catalog.producers.sure_makers(pattern)))
                    links.may_name(keys, selecting=not only_orders(pattern, family.task.package))
                    for other in filter(None, map(catalog.families.get, keys)):
                        is_alike = other.has_step and other is not family and other.foreach == family.foreach
                        if is_alike and other.prototype.files and pattern in other.prototype.files.outputs:
                            links.stages = [*links.stages, other]
                            links.requires = [*links.requires, other.name]
                            links.steps = [*links.steps, other.name]
        return prototype.patterns("inputs", shared)

    def _link_inputs(self, instance: Instance, links: Links, inputs: Sequence[str], guess: bool) -> None:
        catalog = self._catalog
        found = catalog.producers.implied(instance.name, instance.key, inputs, instance.task.package)
        if found.requires or found.needs or found.reads:
            links.requires, links.reads = [*links.requires, *found.requires], [*links.reads, *found.reads]
            links.needs = [*links.needs, *((name, None) for name in found.needs)]
            links.wants = [*links.wants, *((makers, "inputs") for makers in found.wanted)]
        family = catalog.families.get(instance.key)
        is_guess = family and family.assumed and not instance.is_prototype
        for pattern, families in found.unmade if guess else ():
            if families and self._await_makers(instance, links, families, pattern):
                continue
            if is_guess or not catalog.producers.is_missing(pattern):
                continue
            if paths.is_plain(pattern):
                texts = instance.task.inputs or ()
                text = next((text for text in texts if pattern in instance.patterns("inputs", [text])), "")
                problem = catalog.producers.complaint(instance.name, pattern, was_typed="$" not in text)
                if self._is_in_cwd(instance, text):
                    problem = f"{problem.partition('; did you mean')[0]}; {instance.cwd_advice(text)}"
                links.fault(instance, ("inputs", text), problem)
            else:
                links.absent = [*links.absent, paths.folder_of(pattern)]

    def _is_in_cwd(self, instance: Instance, text: str) -> bool:
        if not (instance.task.cwd and isinstance(instance.folder, str)):
            return False
        producers, whole = (
            self._catalog.producers,
            f"{paths.escape(instance.folder)}/{instance.as_pattern(text)}",
        )
        pattern = paths.from_root(self._catalog.scope.root, whole)
        return producers.exists(pattern) or any(producers.sure_makers(pattern))

    def _await_makers(self, instance: Instance, links: Links, names: Sequence[str], pattern: str) -> bool:
        """For an exact input that the instances to come of these families could make."""
        catalog, own = self._catalog, (instance.name, instance.key)
        families = [catalog.families[name] for name in names if self._upstream_of(name).isdisjoint(own)]
        for family in families:
            # A file that is there, and that the family has not made before, is more likely a source.
            is_source = catalog.producers.exists(pattern) and not catalog.made_last_time(family, pattern)
            if family.assumed:
                links.reads = [*links.reads, *([] if is_source else [Makers((family.name,), True)])]
            elif is_source:
                links.after = [*links.after, family.name]
            else:
                links.requires = [*links.requires, family.name]
        return bool(families)

    def _upstream_of(self, family: str) -> set[str]:
        """A family cannot make the input of a task that it waits for, whatever its outputs look like."""
        catalog = self._catalog

        def earlier(name: str) -> Iterator[str]:
            links = self.links(catalog.instance(name), guess_makers=False)
            for target in parts_of((*links.selected(), *links.after)):
                if isinstance(target, Family):
                    yield from catalog.members.get(target.name, ())
                yield name_of(target)

        if family not in self._upstream:
            self._upstream[family] = reachable([family], earlier)
        return self._upstream[family]
