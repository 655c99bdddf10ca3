"""Which tasks a run takes: its targets, all that they need, and their handlers. It widens as a run grows."""

from collections.abc import Collection, Iterable, Sequence

from longpole.core.traits import FAILED_BRANCH
from longpole.frontends.pipeline.catalog import Catalog, Family, Target, name_of
from longpole.frontends.pipeline.instance import Instance
from longpole.frontends.pipeline.links import Links, Resolver
from longpole.frontends.pipeline.variables import Text

_FAILED = f".{FAILED_BRANCH}"


class Selection:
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
        self.note_handlers(catalog.everything())

    def has(self, name: Target) -> bool:
        return name in self.batch or name in self.earlier

    def select(self, targets: Iterable[Target]) -> None:
        todo, batch, earlier = list(targets)[::-1], self.batch, self.earlier
        while todo or self._coming_along:
            target = todo.pop() if todo else self._next_handler()
            if isinstance(target, str):
                if target not in batch and target not in earlier:
                    todo += self.take(self._catalog.instance(target))
            elif target.name not in self.whole:
                self.whole.add(target.name)
                todo += self._parts(target)[::-1]

    def take(self, instance: Instance) -> list[Target]:
        """Puts a task in the batch, afresh if the graph has it. Returns what must be selected with it."""
        links = self.resolver.links(instance)
        self.batch[instance.name] = instance, links
        if instance.task.foreach is not None:
            self.touched.add(instance.key)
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
                if not isinstance(
                    name, str
                ):  # Its step finds out which of its instances have something to watch.
                    family = catalog.family_of(str(name[0]))
                    name = family.name if family else ""
                elif instance.is_prototype:
                    handler = catalog.families[instance.key]
                if name in self.touched or self.has(name):
                    self._coming_along.append(handler)
                else:
                    self._handlers.setdefault(name, []).append(handler)

    def _next_handler(self) -> Target:
        handler = self._coming_along.pop()
        name = name_of(handler)
        if not self.has(name):
            self._came_along.add(self._catalog.key_of(name))
        return handler

    def _parts(self, family: Family) -> list[Target]:
        members: Sequence[Target] = [member.name for member in self._catalog.members.get(family.name, ())]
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
            if text.endswith(_FAILED) and (key == "when" or text not in catalog.scope.pipeline.tasks):
                found.append(instance.reference(text.removesuffix(_FAILED), key, text))
    return found
