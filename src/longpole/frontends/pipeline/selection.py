"""Which tasks a run takes: its targets, all that they need, and their handlers. It widens as a run grows."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from longpole.core.traits import FAILED_BRANCH, PLAIN
from longpole.frontends.pipeline.catalog import Catalog, Matches, Target, name_of
from longpole.frontends.pipeline.family import Family
from longpole.frontends.pipeline.instance import Instance
from longpole.frontends.pipeline.links import Links, Resolver
from longpole.frontends.pipeline.variables import Text
from longpole.model.builder import Makers

_FAILED = f".{FAILED_BRANCH}"


class TaskSelection:
    def __init__(self, catalog: Catalog) -> None:
        self.resolver = Resolver(catalog)
        self.earlier: Collection[str] = ()  # What the graph has already.
        self.batch: dict[str, tuple[Instance, Links]] = {}  # What it has yet to be given.
        self.whole: set[str] = set()  # Families of which every instance is selected.
        self.touched: set[str] = set()  # Those of which anything is.
        self._catalog = catalog
        self._handlers: dict[str, list[Target]] = {}  # By the task or family that they watch.
        self._coming_along: list[Target] = []
        self._came_along: set[str] = set()
        self._readers: list[tuple[Instance, Links]] = []  # Those with globs that have yet to be followed.
        self._followed: dict[
            tuple[Makers, str], list[str]
        ] = {}  # By reader's key, the steps among the makers.
        # By the keys of a reader and of a maker that is not cacheable: a reader, and its key at fault.
        self._unselected: dict[tuple[str, str], tuple[str, str]] = {}
        self.note_handlers(catalog.everything())

    def has(self, name: Target) -> bool:
        return name in self.batch or name in self.earlier

    def select(self, targets: Iterable[Target]) -> None:
        self._select(targets)
        while self._readers:
            instance, links = self._readers.pop()
            for makers, place in links.wants:
                if (makers, instance.key) not in self._followed:
                    self._followed[makers, instance.key] = self._follow(instance, makers, place)
                links.after = [*links.after, *self._followed[makers, instance.key]]

    def refuse_unselected_makers(self) -> None:
        """Gives a fault to each task in the batch whose inputs would be left stale."""
        for (_, maker), (name, place) in self._left_out():
            if place == "inputs" and name in self.batch:
                instance, links = self.batch[name]
                typed = maker.removeprefix(f"{instance.task.package}:")
                fix = (
                    f"add `needs: {typed}` to have it run first, or `after: {typed}` to take them as they are"
                )
                problem = (
                    f"task '{name}' reads outputs of '{maker}', which is not cacheable and not in this run"
                )
                links.fault(instance, (place,), f"{problem}; {fix}")

    def cacheable_makers(self, reader: Instance, makers: Makers) -> set[str]:
        """The keys of those that selecting the reader would select."""
        tasks = {maker.key: maker for maker in map(self._catalog.instance, makers.names)}
        return {
            key
            for key, one in tasks.items()
            if one.spec(PLAIN).cacheable and self._should_precede(one, reader)
        }

    def unlisted_makers(self) -> list[tuple[str, str]]:
        """Each family whose glob matches the outputs of a task that is left out, and that task."""
        return [keys for keys, (_, place) in self._left_out() if place == "foreach"]

    def take(self, instance: Instance) -> list[Target]:
        """Puts a task in the batch, afresh if the graph has it. Returns what must be selected with it."""
        links = self.resolver.links(instance)
        self.batch[instance.name] = instance, links
        if instance.task.foreach is not None:
            self.touched.add(instance.key)
        if links.wants:
            self._readers.append((instance, links))
        selected = links.selected()
        if self._handlers:
            for name in {instance.name, instance.key}:
                self._coming_along += self._handlers.pop(name, ())
        if instance.key in self._came_along:  # It watches those instances of a family that run anyway.
            watched = [target for target, branch in (*links.when, *links.needs) if branch == FAILED_BRANCH]
            partial = [one for one in watched if isinstance(one, Family) and one.name in self.touched]
            selected = [target for target in selected if target not in partial]
        return selected

    def note_handlers(self, instances: Iterable[Instance]) -> None:
        catalog = self._catalog
        for instance in instances:
            for name in watched_by(instance, catalog):
                handler: Target = instance.name
                if not isinstance(name, str):
                    # Its step finds out which of its instances have something to watch.
                    family = catalog.family_of(str(name[0]))
                    name = family.name if family else ""
                elif instance.is_prototype:
                    handler = catalog.families[instance.key]
                if name in self.touched or self.has(name):
                    self._coming_along.append(handler)
                else:
                    self._handlers.setdefault(name, []).append(handler)

    def _select(self, targets: Iterable[Target]) -> None:
        todo, batch, earlier = list(targets)[::-1], self.batch, self.earlier
        while todo or self._coming_along:
            target = todo.pop() if todo else self._next_handler()
            if isinstance(target, str):
                if target not in batch and target not in earlier:
                    todo += self.take(self._catalog.instance(target))
            elif target.name not in self.whole:
                self.whole.add(target.name)
                todo += reversed(target.targets if isinstance(target, Matches) else self._parts(target))

    def _follow(self, reader: Instance, makers: Makers, place: str) -> list[str]:
        """Selects the cacheable makers of what a glob or folder names. Returns the steps that may add more."""
        catalog, steps = self._catalog, []
        for name in makers.names:
            is_step = catalog.is_awaited(name) and name not in self.whole
            if not is_step and (self.has(name) or name not in catalog.instances):
                continue
            if not self._should_precede(maker := catalog.instance(name), reader):
                continue
            if maker.spec(PLAIN).cacheable:
                self._select([catalog.families[name] if is_step and place == "foreach" else name])
                steps += [name] * (is_step and place != "foreach")
            else:
                self._unselected.setdefault((reader.key, maker.key), (reader.name, place))
        return steps

    def _should_precede(self, maker: Instance, reader: Instance) -> bool:
        """Not if it only edits files, handles a failure, or itself comes after the reader."""
        if not maker.task.outputs or watched_by(maker, self._catalog):
            return False
        if reader.key in self._catalog.before_phase(maker.task.phase):
            return False
        return reader.key not in self.resolver.upstream_keys([maker.key], ordering=True, globs=False)

    def _left_out(self) -> Iterator[tuple[tuple[str, str], tuple[str, str]]]:
        """The makers that are not cacheable, that nothing has selected, and that their reader does not name."""
        catalog = self._catalog
        coming = (
            {key for _, links in self.batch.values() for key in links.may_select} if self._unselected else ()
        )
        for (key, maker), said in self._unselected.items():
            reader = catalog.instance(said[0])
            names = (reader.reference(text, "after", text) for text in reader.task.after)
            is_named = any(maker in catalog.keys_like(name) for name in names)
            if not (is_named or self.has(maker) or maker in self.touched or maker in coming):
                yield (key, maker), said

    def _next_handler(self) -> Target:
        handler = self._coming_along.pop()
        name = name_of(handler)
        if not self.has(name):
            self._came_along.add(self._catalog.key_of(name))
        return handler

    def _parts(self, family: Family) -> list[Target]:
        members: Sequence[Target] = self._catalog.members.get(family.name, ())
        if not family.has_step:
            return [*members] or [family.name]
        # An earlier stage over the same items is needed whole, and can start before this one has its list.
        stages = self.resolver.links(family.prototype).stages
        return [family.name, *members, *(stage for stage in stages if stage.foreach == family.foreach)]


def watched_by(instance: Instance, catalog: Catalog) -> list[Text]:
    """The tasks whose failure it handles."""
    task, found = instance.task, []
    for key, texts in (("when", task.when), ("needs", task.needs)):
        for text in texts:
            if text.endswith(_FAILED) and (
                key == "when" or instance.reference(text, key, text) not in catalog.instances
            ):
                found.append(instance.reference(text.removesuffix(_FAILED), key, text))
    return found
