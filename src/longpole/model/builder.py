"""Tasks by name, on their way to a graph or an addition."""

from collections.abc import Container, Iterable, Mapping, Sequence

from longpole.core.errors import CycleError, GraphError
from longpole.core.graph import Graph
from longpole.core.ids import Role, TaskId
from longpole.core.topology import reachable
from longpole.core.traits import GATE, PLAIN, Traits
from longpole.model.program import Growth, Program
from longpole.model.spec import TaskSpec


class Makers:
    """Tasks that may write what a glob or folder names. Those that read the same object share a gate."""

    def __init__(self, names: Iterable[str], surely: bool) -> None:
        self.names = dict.fromkeys(names)
        self.surely = surely  # Otherwise only if a folder of theirs happens to hold a match.
        self._parts: dict[frozenset[str], Makers] = {frozenset(): self}

    def without(self, names: Iterable[str]) -> "Makers":
        if (left_out := frozenset(names)) not in self._parts:
            self._parts[left_out] = Makers((name for name in self.names if name not in left_out), self.surely)
        return self._parts[left_out]


_Reads = Mapping[str, list[Makers]]


class GraphBuilder:
    def __init__(self) -> None:
        self.needs: dict[str, Sequence[str]] = {}
        self.costs: dict[str, float] = {}
        self.traits: dict[str, Traits] = {}
        self.specs: dict[str, TaskSpec] = {}
        self.ids: dict[str, TaskId] = {}
        self.reads: dict[str, list[Makers]] = {}
        self._standing: dict[str, Sequence[str]] = {}  # Edges of the graph that is being added to.
        self._since = ""  # Keeps the names of gates apart from those of earlier additions.

    def add_cleanup(self, owner: TaskId, spec: TaskSpec, after: Sequence[str] = ()) -> None:
        """It waits for the descendants of its task, and for those of each task in `after`."""
        own, undo = owner.cleanup(), spec.cleanup_spec(owner.name)
        self.needs[own.name], self.traits[own.name] = (), undo.traits._replace(undoes=owner.name, after=after)
        self.ids[own.name], self.specs[own.name] = own, undo

    def add_gate(self, gate: TaskId, needs: Sequence[str], after: Sequence[str]) -> None:
        self.ids[gate.name], self.needs[gate.name] = gate, needs
        self.traits[gate.name] = GATE._replace(after=after)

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

    def growth(self, program: Program, adder: str, rows: Sequence[Mapping[str, str]] | None = None) -> Growth:
        """Tasks that the program has already are declared again. Raises `GraphError` for a conflict."""
        from longpole.core.growth import Addition

        self._since = f" after {adder}"
        self._note_descendants(program.graph, adder)
        needs, traits = self._ordered(
            self._yielding() if self.reads and self._is_cyclic(self.reads) else self.reads
        )
        revised = {name for name in self.needs if name in program.graph.index}
        growth = Growth(Addition(needs, self.costs, traits, revised, ids=self.ids), self.specs, rows)
        if program.parallel and any(spec.files for spec in self.specs.values()):
            from longpole.model.conflicts import check_growth

            check_growth(program, growth)
        return growth

    def _yielding(self) -> _Reads:
        """A glob yields to the edges that were written down, so only globs that surely match can make a cycle."""
        follows = _followers(self._skeleton({}), self.reads)
        suspects = {group: [name for name in group.names if follows.get(name)] for group in self._groups()}
        reads = {
            reader: [group.without(n for n in suspects[group] if follows[n] >> bit & 1) for group in groups]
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
                g.without(n for n in g.names if rank.get(n, -1) > rank[reader]) for g in doubtful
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
        edges: dict[str, list[str]] = {name: [] for name in (*needs, *self._standing)}
        for name in edges:
            said = traits.get(name, PLAIN)
            ports = (
                *needs.get(name, ()),
                *said.when,
                *said.after,
                *(said.requires or ()),
                *self._standing.get(name, ()),
            )
            heads = (port if port in edges else port.rpartition(".")[0] for port in ports)
            edges[name] += [head for head in heads if head in edges and head != name]
        return Graph(edges, traits={name: GATE for name, said in traits.items() if said.hidden})

    def _groups(self) -> set[Makers]:
        return {group for groups in self.reads.values() for group in groups}

    def _note_descendants(self, graph: Graph, adder: str) -> None:
        """A glob also yields to the edges that the graph has. Only those behind the adder can close a loop."""
        names = (*self.reads, *(name for group in self._groups() for name in group.names))
        if any(name in graph.index for name in names):
            for task in reachable([graph.index[adder]], graph.dependents.__getitem__):
                self._standing[graph.names[task]] = [
                    graph.names[earlier] for earlier in graph.waits_for[task]
                ]

    def _ordered(self, reads: _Reads) -> tuple[Mapping[str, Sequence[str]], Mapping[str, Traits]]:
        """Needs and traits with each reader after its writers. Readers of the same writers share a gate."""
        if not reads:
            return self.needs, self.traits
        needs, traits = dict(self.needs), dict(self.traits)
        gates: dict[Makers, str] = {}
        for reader, groups in reads.items():
            earlier: list[str] = []
            for group in groups:
                if len(group.names) > 1 and group not in gates:
                    gates[group] = gate = f"(writers {len(gates)} for {reader}{self._since})"
                    self.ids[gate] = TaskId(gate, gate, role=Role.GATE)
                    needs[gate], traits[gate] = (), GATE._replace(after=list(group.names))
                earlier += [gates[group]] if len(group.names) > 1 else group.names
            if earlier:
                own = traits.get(reader, PLAIN)
                traits[reader] = own._replace(after=[*own.after, *earlier])
        return needs, traits


def refuse_taken(name: str, taken: Container[str]) -> None:
    if name in taken:
        raise GraphError(f"the name '{name}' is taken by a task that Longpole adds; choose another", name)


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
