"""The links that a task's inputs imply, in a pipeline file where some makers of files are yet to be known."""

from collections.abc import Iterator, Sequence
from posixpath import normpath

from longpole.core.topology import reachable
from longpole.files import paths
from longpole.files.walk import describe_missing
from longpole.frontends.pipeline.catalog import Catalog, Family, Pending
from longpole.frontends.pipeline.instance import Instance
from longpole.frontends.pipeline.links import Linker, Links, name_of
from longpole.frontends.pipeline.variables import LATER_ITEM
from longpole.model.declared import Writers
from longpole.model.implied import Disk, without_siblings


class FileLinker:
    def __init__(self, catalog: Catalog, linker: Linker) -> None:
        self._catalog = catalog
        self._linker = linker
        self._disk = Disk(catalog.scope.root)
        self._upstream: dict[str, set[str]] = {}
        self._members: dict[int, tuple[Writers, set[str]]] = {}  # Each keeps the object of its key alive.
        self._unrelated: dict[tuple[int, str], Writers] = {}

    def imply_stages(self, family: Family, links: Links) -> None:
        """For inputs that depend on the item. A family over the same items that makes one is an earlier stage."""
        catalog, prototype = self._catalog, family.prototype
        spellings = _item_paths(prototype, "inputs", family.task.inputs or ())
        for spelling, text in spellings.items():
            is_exact = paths.is_plain("_".join(spelling.split(LATER_ITEM)[::2]))
            for pattern, excluded in paths.includes(prototype.patterns("inputs", [text])):
                makers, writers = catalog.producers.reading(pattern, excluded)
                names = [*makers, *(name for group in writers if group.surely for name in group.names)]
                keys = dict.fromkeys(map(catalog.key_of, names))
                if is_exact:
                    links.may_select = [*links.may_select, *keys]
                else:
                    links.may_follow = [*links.may_follow, *keys]
        for other in catalog.families.values() if spellings else ():
            is_alike = other.has_step and other is not family and other.foreach == family.foreach
            if (
                is_alike
                and spellings.keys() & _item_paths(other.prototype, "outputs", other.task.outputs).keys()
            ):
                links.stages, links.requires = [*links.stages, other], [*links.requires, other.name]

    def imply(self, instance: Instance, links: Links, texts: Sequence[str], guess_makers: bool) -> None:
        catalog = self._catalog
        assert instance.files
        patterns = instance.files.inputs or ()
        if instance.task.foreach is not None and instance.is_prototype:
            shared = [text for text in texts if LATER_ITEM not in instance.filled(text, "inputs", text)]
            patterns = instance.patterns("inputs", shared)
        for pattern, excluded in paths.includes(patterns):
            makers, writers = catalog.producers.reading(pattern, excluded)
            if writers:
                links.reads = [*links.reads, *(self._for_reader(group, instance) for group in writers)]
            if instance.name in makers and not instance.is_prototype:
                continue
            if known := makers and [name for name in makers if name in catalog.instances]:
                if len(known) == 1:
                    links.requires = [*links.requires, *known]
                else:  # They may be on different branches.
                    links.needs = [*links.needs, *((name, None) for name in known)]
            elif guess_makers:
                is_awaited = makers and self._await_makers(instance, links, makers, pattern)
                if not is_awaited and self._disk.lacks(pattern) and not self._has_instances(writers):
                    self._note_missing(instance, links, texts, pattern)

    def _await_makers(self, instance: Instance, links: Links, names: Sequence[str], pattern: str) -> bool:
        catalog = self._catalog
        families = [
            catalog.families[name]
            for name in names
            if catalog.is_open(name) and self._upstream_of(name).isdisjoint((instance.name, instance.key))
        ]
        for family in families:
            # A file that is there, and that the family has not made before, is more likely a source.
            is_source = not self._disk.lacks(pattern) and not catalog.made_last_time(family, pattern)
            if family.assumed:
                links.reads = [*links.reads, *([] if is_source else [Writers((family.name,), True)])]
            elif is_source:
                links.after = [*links.after, Pending(family, "")]
            else:
                links.requires = [*links.requires, Pending(family, paths.literal(pattern))]
        return bool(families)

    def _has_instances(self, writers: Sequence[Writers]) -> bool:
        catalog = self._catalog
        return any(
            name in catalog.instances or catalog.is_open(name)
            for group in writers
            if group.surely
            for name in group.names
        )

    def _note_missing(self, instance: Instance, links: Links, texts: Sequence[str], pattern: str) -> None:
        family = self._catalog.families.get(instance.key)
        is_guess = family and family.assumed and not instance.is_prototype
        if is_guess or self._catalog.producers.editors(pattern):
            return
        if not paths.is_plain(pattern):
            links.absent = [*links.absent, paths.folder_of(pattern)]
            return
        text = next((text for text in texts if instance.patterns("inputs", [text]) == [pattern]), "")
        problem = describe_missing(self._disk.root, paths.literal(pattern), was_typed="$" not in text)
        links.fault(instance, ("inputs", text), f"task '{instance.name}': {problem}")

    def _for_reader(self, writers: Writers, reader: Instance) -> Writers:
        """Instances of a family get the same answer, and so share it."""
        if id(writers) not in self._members:
            self._members[id(writers)] = writers, set(writers.names)
        if self._members[id(writers)][1].isdisjoint((reader.name, reader.key)):
            return writers
        if (key := (id(writers), reader.key)) not in self._unrelated:
            self._unrelated[key] = without_siblings(writers, reader.name, self._catalog.key_of)
        return self._unrelated[key]

    def _upstream_of(self, family: str) -> set[str]:
        """A family cannot make the input of a task that it waits for, whatever its outputs look like."""
        catalog = self._catalog

        def earlier(name: str) -> Iterator[str]:
            instance = catalog.instances.get(name) or catalog.families[name].prototype
            links = self._linker.links(instance, guess_makers=False)
            for target in (*links.selected(), *links.after):
                if isinstance(target, Family):
                    yield from (member.name for member in catalog.members.get(target.name, ()))
                yield name_of(target)

        if family not in self._upstream:
            self._upstream[family] = reachable([family], earlier)
        return self._upstream[family]


def _item_paths(prototype: Instance, key: str, texts: Sequence[str]) -> dict[str, str]:
    """Of the paths that depend on the item, each one's tidy spelling and its text."""
    filled = {normpath(prototype.filled(text, key, text)): text for text in texts if not text.startswith("!")}
    return {spelling: text for spelling, text in filled.items() if LATER_ITEM in spelling}
