"""What a step may yet bring into the run, and so what must not go ahead of it.

The instances of a family can name tasks that are not selected until the items are known. What is to come
after such a task waits for a *hold*: a gate behind the step, which gains the tasks that the step does select.
Likewise a clean-up waits for the steps whose instances may turn out to descend from its task.
"""

from collections.abc import Iterable, Iterator

from longpole.core.topology import reachable
from longpole.frontends.pipeline.catalog import Catalog
from longpole.frontends.pipeline.instance import Instance
from longpole.frontends.pipeline.links import Links
from longpole.frontends.pipeline.selection import Selection


class Prospects:
    """A *key* is the name that a task or family is declared under."""

    def __init__(self, catalog: Catalog, selection: Selection) -> None:
        self.followers: dict[str, dict[str, None]] = {}  # By key, the steps whose tasks may come after it.
        self.selectors: dict[str, list[str]] = {}  # By key, the steps that may yet select it or more of it.
        self.holds: dict[str, dict[str, str]] = {}  # By step and key, those that something waits for.
        self._catalog = catalog
        self._selection = selection
        self._keys_before: dict[str, list[str]] = {}

    def add_step(self, step: str, links: Links) -> None:
        selection, upstream = self._selection, self._selection.linker.upstream_keys
        for key in upstream([*links.may_select, *links.may_follow], ordering=True) - {step}:
            self.followers.setdefault(key, {})[step] = None
        for key in upstream(links.may_select, ordering=False) - {step}:
            if not (key in selection.whole if key in self._catalog.families else selection.has(key)):
                self.selectors.setdefault(key, []).append(step)
        self._keys_before.clear()

    def end_step(self, step: str) -> dict[str, str]:
        """Its holds, which are now to be declared again."""
        self.selectors = {
            key: others
            for key, steps in self.selectors.items()
            if (others := [s for s in steps if s != step])
        }
        return self.holds.pop(step, {})

    def holds_on(self, keys: Iterable[str], waiter: str, waiters_key: str) -> list[str]:
        return [
            self.holds.setdefault(step, {}).setdefault(key, f"({key}, as far as {step} selects it)")
            for key in dict.fromkeys(keys)
            for step in self.selectors.get(key, ())
            if step != waiter and key != waiters_key
        ]

    def keys_before(self, instance: Instance, links: Links, phase: str | None) -> Iterator[str]:
        """The keys that a task comes after without selecting them."""
        catalog = self._catalog
        for text in instance.task.after:
            name = instance.reference(text, "after", text)
            family = catalog.family_of(name)
            yield family.name if family else name
        for writers in links.reads:
            yield from map(catalog.key_of, writers.names)
        if phase is not None:
            if phase not in self._keys_before:
                phases, tasks = catalog.scope.pipeline.phases, catalog.scope.pipeline.tasks
                earlier = reachable(phases[phase], phases.__getitem__)
                self._keys_before[phase] = [key for key in self.selectors if tasks[key].phase in earlier]
            yield from self._keys_before[phase]
