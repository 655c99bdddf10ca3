"""Tasks by name, on their way to a graph or an addition."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from longpole.core.errors import CycleError
from longpole.core.graph import Graph
from longpole.core.ids import Role, TaskId
from longpole.core.topology import reachable
from longpole.core.traits import GATE, PLAIN, Traits
from longpole.model.spec import TaskSpec

if TYPE_CHECKING:
    from longpole.core.growth import Addition


class Writers(NamedTuple):
    """Tasks that may write what a glob or folder names."""

    names: tuple[str, ...]
    surely: bool  # Otherwise only if a folder of theirs happens to hold a match.


_Reads = Mapping[str, list[Writers]]


class _Without:
    """Leaves names out of a group. Equal questions get one answer, so that their readers still share a gate."""

    def __init__(self) -> None:
        self._answers: dict[tuple[int, frozenset[str]], Writers] = {}

    def __call__(self, group: Writers, names: Iterable[str]) -> Writers:
        if not (left_out := frozenset(names)):
            return group
        if (key := (id(group), left_out)) not in self._answers:
            self._answers[key] = group._replace(names=tuple(n for n in group.names if n not in left_out))
        return self._answers[key]


class Declarations:
    def __init__(self) -> None:
        self.needs: dict[str, Sequence[str]] = {}
        self.costs: dict[str, float] = {}
        self.traits: dict[str, Traits] = {}
        self.jobs: dict[str, TaskSpec] = {}
        self.ids: dict[str, TaskId] = {}
        self.reads: dict[str, list[Writers]] = {}

    def add_cleanup(self, owner: TaskId, spec: TaskSpec) -> str:
        """Declares the clean-up of a task that has one, and returns its name."""
        own, undo = owner.cleanup(), spec.cleanup_spec(owner.name)
        self.needs[own.name], self.traits[own.name] = (), undo.traits._replace(undoes=owner.name)
        self.ids[own.name], self.jobs[own.name] = own, undo
        return own.name

    def graph(self, *, needs_are_values: bool = False) -> Graph:
        def build(reads: _Reads) -> Graph:
            needs, traits = self._ordered(reads)
            return Graph(needs, self.costs, traits=traits, needs_are_values=needs_are_values, ids=self.ids)

        try:
            return build(self.reads)
        except CycleError:
            if not self.reads:
                raise
        return build(self._yielding())

    def addition(self, graph: Graph, adder: str) -> "Addition":
        """Tasks that the graph has already are revised."""
        from longpole.core.growth import Addition

        self._spare_descendants(graph, adder)
        needs, traits = self._ordered(
            self._yielding() if self.reads and self._is_cyclic(self.reads) else self.reads
        )
        return Addition(
            needs, self.costs, traits, {name for name in self.needs if name in graph.index}, ids=self.ids
        )

    def _yielding(self) -> _Reads:
        """A glob yields to the edges that were written down, so only globs that surely match can make a cycle."""
        follows = _followers(self._skeleton({}), self.reads)
        suspects = {
            key: [name for name in group.names if follows.get(name)] for key, group in self._groups().items()
        }
        without = _Without()
        reads = {
            reader: [
                without(group, [n for n in suspects[id(group)] if follows[n] >> bit & 1]) for group in groups
            ]
            for bit, (reader, groups) in enumerate(self.reads.items())
        }
        if not self._is_cyclic(reads):
            return reads
        sure = {reader: [group for group in groups if group.surely] for reader, groups in reads.items()}
        graph = self._skeleton(sure)
        rank = {graph.names[task]: position for position, task in enumerate(graph.order)}
        for reader, groups in reads.items():
            doubtful = (group for group in groups if not group.surely)
            sure[reader] += [
                without(g, [n for n in g.names if rank.get(n, -1) > rank[reader]]) for g in doubtful
            ]
        return sure

    def _is_cyclic(self, reads: _Reads) -> bool:
        try:
            self._skeleton(reads)
        except CycleError:
            return True
        return False

    def _skeleton(self, reads: _Reads) -> Graph:
        """Just the edges among these tasks."""
        needs, traits = self._ordered(reads)
        edges = {}
        for name, own in needs.items():
            said = traits.get(name, PLAIN)
            ports = (*own, *said.when, *said.after, *(said.requires or ()))
            heads = (port if port in needs else port.rpartition(".")[0] for port in ports)
            edges[name] = [head for head in heads if head in needs and head != name]
        return Graph(edges, traits={name: GATE for name, said in traits.items() if said.hidden})

    def _groups(self) -> dict[int, Writers]:
        return {id(group): group for groups in self.reads.values() for group in groups}

    def _spare_descendants(self, graph: Graph, adder: str) -> None:
        """The glob of an added task does not wait for what waits for the task that adds it."""
        groups = self._groups()
        if not any(name in graph.index for group in groups.values() for name in group.names):
            return
        later = {graph.names[task] for task in reachable([graph.index[adder]], graph.dependents.__getitem__)}
        later -= self.needs.keys()
        without = _Without()
        spared = {key: without(group, later.intersection(group.names)) for key, group in groups.items()}
        self.reads = {reader: [spared[id(group)] for group in own] for reader, own in self.reads.items()}

    def _ordered(self, reads: _Reads) -> tuple[Mapping[str, Sequence[str]], Mapping[str, Traits]]:
        """Needs and traits with each reader after its writers. Readers of the same writers share a gate."""
        if not reads:
            return self.needs, self.traits
        needs, traits = dict(self.needs), dict(self.traits)
        gates: dict[int, str] = {}
        for reader, groups in reads.items():
            earlier: list[str] = []
            for group in groups:
                if len(group.names) > 1 and id(group) not in gates:
                    gates[id(group)] = gate = f"(writers {len(gates)} for {reader})"
                    self.ids[gate] = TaskId(gate, gate, role=Role.GATE)
                    needs[gate], traits[gate] = (), GATE._replace(after=group.names)
                earlier += [gates[id(group)]] if len(group.names) > 1 else group.names
            if earlier:
                own = traits.get(reader, PLAIN)
                traits[reader] = own._replace(after=[*own.after, *earlier])
        return needs, traits


def _followers(graph: Graph, tasks: Iterable[str]) -> dict[str, int]:
    """For every task, a bit for each of `tasks` that it is or waits for."""
    masks = [0] * len(graph.names)
    for bit, name in enumerate(tasks):
        masks[graph.index[name]] = 1 << bit
    for task in graph.order:
        if mask := masks[task]:
            for later in graph.dependents[task]:
                masks[later] |= mask
    return dict(zip(graph.names, masks, strict=True))
