"""What one task waits for: the names in its declaration, resolved, and what its inputs imply."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from longpole.core.errors import unknown_branch
from longpole.core.topology import reachable
from longpole.core.traits import FAILED_BRANCH
from longpole.frontends.pipeline.catalog import BadName, Catalog, Family, Target
from longpole.frontends.pipeline.declarations import KeyPath
from longpole.frontends.pipeline.instance import Fault, Instance
from longpole.frontends.pipeline.variables import LATER_ITEM
from longpole.model.declared import Writers

if TYPE_CHECKING:
    from longpole.frontends.pipeline.file_links import FileLinker

Port = tuple[Target, str | None]

VERBS = {"needs": "needs", "after": "comes after", "when": "waits for", "env": "uses", "foreach": "uses"}


class Links:
    """A target that is text and a family's name is that family's step. Most tasks have few of these."""

    needs: Sequence[Port] = ()
    requires: Sequence[Target] = ()
    when: Sequence[Port] = ()
    after: Sequence[Target] = ()
    reads: Sequence[Writers] = ()
    # For a prototype: the families whose instances its own will name, and the steps that it must select; then
    # the tasks and families that its instances could need, and those that they could only come after.
    stages: Sequence[Family] = ()
    selects: Sequence[str] = ()
    may_select: Sequence[str] = ()
    may_follow: Sequence[str] = ()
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


class Linker:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def links(self, instance: Instance, *, guess_makers: bool = True) -> Links:
        """With `guess_makers`, an input also waits for a family that may turn out to make it."""
        task, links = instance.task, Links()
        family = self._catalog.families.get(instance.key)
        if task.needs:
            known = self._catalog.instances
            links.needs = [(name, None) for name in task.needs if name in known and "$" not in name]
            if len(links.needs) < len(task.needs):
                links.needs = self._ports(instance, links, "needs", task.needs)
        if task.when:
            links.when = self._ports(instance, links, "when", task.when)
        if task.after:
            later = [target for target, _ in self._ports(instance, links, "after", task.after)]
            links.after = [*links.after, *later]
        if task.env or family:
            sources = [(name, ("env", var)) for var, (_, name) in instance.sources.items()]
            sources += [(name, ("foreach", var)) for var, name in family.lists.items()] if family else ()
            ports = [self._port(instance, links, name, place) for name, place in sources]
            links.requires = [port[0] for port in ports if port]
        if family and family.globs and (instance.is_prototype or family.assumed):
            links.reads = self._catalog.glob_writers(family)
        if family and family.has_step and instance.is_prototype and task.inputs:
            self._files.imply_stages(family, links)
        if task.cwd:
            instance.filled(task.cwd, "cwd")  # For its faults.
        if task.inputs:
            self._files.imply(instance, links, task.inputs, guess_makers)
        return links

    @cached_property
    def _files(self) -> "FileLinker":
        from longpole.frontends.pipeline.file_links import FileLinker

        return FileLinker(self._catalog, self)

    def _ports(self, instance: Instance, links: Links, key: str, texts: Sequence[str]) -> list[Port]:
        ports = (
            self._port(instance, links, instance.reference(text, key, text), (key, text)) for text in texts
        )
        return [port for port in ports if port]

    def _port(self, instance: Instance, links: Links, name: str, place: tuple[str, str]) -> Port | None:
        catalog, key = self._catalog, place[0]
        if not name:
            return None
        try:
            if LATER_ITEM in name:
                return self._stage(instance, links, name, key)
            return catalog.port(name, key)
        except BadName as error:
            own = catalog.families.get(instance.key)
            if own and own.assumed:  # Its items are a guess, so the instance that it names is one too.
                other = catalog.family_of(name)
                links.after = [*links.after, *([other] if other and other is not own else [])]
            else:
                links.fault(instance, place, f"task '{instance.name}' {VERBS[key]} {error}")
            return None

    def _stage(self, prototype: Instance, links: Links, name: str, key: str) -> Port | None:
        """For a name that depends on the item, the step of the family that it starts with, if that has one."""
        start, *_, end = name.split(LATER_ITEM)
        other, keys = self._catalog.family_of(start), self._catalog.keys_like(start)
        if not keys:
            raise BadName(self._catalog.unknown(start.partition("@")[0] if "@" in start else f"{start}…"))
        if key == "after":
            links.may_follow = [*links.may_follow, *keys]
        else:
            links.may_select = [*links.may_select, *keys]
        if other is None or other.name == prototype.key:
            return None
        branches = [*other.task.branches, FAILED_BRANCH]
        if key == "when" and end and not end.endswith((".", *(f".{branch}" for branch in branches))):
            raise BadName(unknown_branch(other.name, end.rpartition(".")[2], branches))
        if key != "after":
            links.stages = [*links.stages, other]
        if not (other.has_step and self._catalog.families[prototype.key].has_step):
            return None
        if key == "when":
            links.after, links.selects = [*links.after, other.name], [*links.selects, other.name]
            return None
        return other.name, None

    def upstream_keys(self, keys: Iterable[str], *, ordering: bool) -> set[str]:
        """These tasks and families, and all that any of their instances may need, or with `ordering` follow."""
        catalog = self._catalog

        def earlier(key: str) -> Iterator[str]:
            family = catalog.families.get(key)
            for instance in catalog.members.get(key) or [
                family.prototype if family else catalog.instances[key]
            ]:
                links = self.links(instance)
                yield from map(catalog.key_of, map(name_of, links.selected()))
                yield from links.may_select
                if ordering:
                    yield from (*map(catalog.key_of, map(name_of, links.after)), *links.may_follow)

        return reachable(keys, earlier)


def name_of(target: Target) -> str:
    """A pending instance goes by the name of its family's step."""
    if isinstance(target, str):
        return target
    return target.name if isinstance(target, Family) else target.family.name
