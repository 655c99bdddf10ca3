"""In a prediction, each family has the instances that it had last time. This says whether that will hold."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from longpole.cache.overlay import PredictedNeeds
from longpole.model.program import Program, items_in
from longpole.model.reasons import Reason, Why


class InstanceGuess(NamedTuple):
    doubt: Reason | None = None  # Why the instance may not exist.
    is_gone: bool = False
    has_unknown_siblings: bool = False
    may_differ: bool = False  # Its variables are not known yet, so it is no sure hit either.


class Guesses:
    def __init__(self, program: Program, needs: PredictedNeeds, values: Mapping[str, Any]) -> None:
        self._program = program
        self._needs = needs
        self._values = values
        self._lists: dict[str, Collection[str] | None] = {}
        self._assumed: dict[tuple[str, str], set[str]] = {}
        self._is_short: dict[tuple[str, str], bool] = {}
        for task, name in enumerate(program.graph.names):
            for variable, item, *_ in program.late_items(name):
                self._assumed.setdefault((program.graph.id(task).family, variable), set()).add(item)

    def about(self, task: int) -> InstanceGuess:
        """For a task whose predecessors have been walked."""
        own, guess = self._program.graph.id(task), InstanceGuess()
        doubt: Reason | None
        for variable, item, source, table_makers in self._program.late_items(own.name):
            if maker := next(filter(self._will_write, table_makers), None):
                doubt = Reason(Why.AWAITS, f"its row in the table that '{maker}' makes")
                guess = InstanceGuess(doubt, has_unknown_siblings=True, may_differ=True)
            elif source is None and (changes := self._needs.changes(task)):
                is_restored = all(change.writer is None for change in changes) and self._needs.restored
                doubt = None if is_restored else Reason(Why.AWAITS, "what its glob matches by then")
                guess = guess._replace(doubt=doubt, has_unknown_siblings=True)
            elif source is not None:
                if (items := self._items(source)) is None:
                    guess = guess._replace(
                        doubt=Reason(Why.AWAITS, f"what '{source}' lists"), has_unknown_siblings=True
                    )
                    continue
                if (axis := (own.family, variable)) not in self._is_short:
                    self._is_short[axis] = not self._assumed[axis].issuperset(items)
                if item not in items:
                    return InstanceGuess(Reason(Why.NOT_LISTED, source), True, True)
                if self._is_short[axis]:
                    guess = guess._replace(has_unknown_siblings=True)
        return guess

    def may_list_items(self, task: int) -> bool:
        items = self._items(self._program.graph.names[task])
        return items is None or bool(items)

    def _will_write(self, name: str) -> bool:
        task = self._program.graph.index.get(name)
        return task in self._needs.pending or task in self._needs.restored

    def _items(self, source: str) -> Collection[str] | None:
        """None if they are not known yet."""
        if source not in self._lists:
            graph = self._program.graph
            task = graph.index[source]
            givers = [need for need, _ in graph.rules[task].needs] if task in graph.hidden else [task]
            self._lists[source] = None
            if self._needs.pending.isdisjoint([task, *givers]):
                text = "\n".join(self._values.get(graph.names[giver]) or "" for giver in givers)
                self._lists[source] = set(items_in(text))
        return self._lists[source]
