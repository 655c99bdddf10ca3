"""Tasks that could be at work on the same files at the same time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Final, NamedTuple

from longpole.core.errors import GraphError
from longpole.core.graph import Graph
from longpole.core.resources import Capacities
from longpole.core.traits import PLAIN, Traits
from longpole.files import paths
from longpole.files.path_index import Entry, PathIndex
from longpole.model.concurrent_pairs import Demand, Locks, Rivals
from longpole.model.program import Files, Growth, Job, Program
from longpole.planning.costs import family_of

_MOST_FOUND: Final = 1000
_MOST_SHOWN: Final = 10
_NEAR: Final = 64  # A search this short finds the usual path between two tasks, and spares the full one.


class Conflict(NamedTuple):
    tasks: tuple[str, str]
    path: str
    message: str


class _Clash(NamedTuple):
    """Each of `changers` against each of `others`."""

    changers: Sequence[str]
    others: Sequence[str]
    path: str
    others_read: bool


class Claims:
    """The paths that tasks have declared, to which more can be added as a graph grows."""

    def __init__(self) -> None:
        self._changes: PathIndex[str] = PathIndex()
        self._edits: PathIndex[str] = PathIndex()
        self._reads: PathIndex[str] = PathIndex()
        self._unindexed: list[tuple[str, Files]] = []  # Inputs matter only once some task has `writes`.

    def add(self, jobs: Iterable[tuple[str, Job | None]]) -> list[_Clash]:
        """Returns the overlaps that these tasks have a part in."""
        changes: PathIndex[str] = PathIndex() if self._changes.entries else self._changes
        edits: PathIndex[str] = PathIndex()
        added = [(name, job.files) for name, job in jobs if job and job.files]
        for name, files in added:
            for index in (changes,) if changes is self._changes else (changes, self._changes):
                index.add(files.outputs, name)
                index.add(files.edits, name)
            edits.add(files.edits, name)
        asking = changes.unsettled() if changes is self._changes else changes.entries.values()
        clashes = [_clash(*pair, False) for pair in _overlaps(asking, self._changes) if _involves_two(*pair)]
        self._unindexed += added
        if edits.entries or self._edits.entries:
            reads: PathIndex[str] = PathIndex()
            for name, files in added if self._edits.entries else ():
                reads.add(files.inputs or (), name)
            for name, files in self._unindexed:
                self._reads.add(files.inputs or (), name)
            self._unindexed.clear()
            clashes += [
                _clash(edit, read, True) for read, edit in _overlaps(reads.entries.values(), self._edits)
            ]
            clashes += [
                _clash(edit, read, True) for edit, read in _overlaps(edits.entries.values(), self._reads)
            ]
            for name, files in added:
                self._edits.add(files.edits, name)
        return clashes


def find_conflicts(program: Program, resources: Capacities | None = None) -> list[Conflict]:
    """`resources` are laid over the program's. The search stops at a thousand."""
    program.claims = Claims()
    program.shared_resources = {**program.resources, **(resources or {})}
    clashes = program.claims.add(zip(program.graph.names, program.jobs, strict=True))
    clashes = _not_locked(clashes, Locks(program.shared_resources), partial(_traits, program.graph, {}))
    return _unordered(clashes, program.graph, program.shared_resources) if clashes else []


def check_growth(program: Program, growth: Growth) -> None:
    from longpole.core.growth import grow

    if program.claims is None:
        find_conflicts(program, program.shared_resources)
    assert program.claims
    resources, traits = (
        program.shared_resources or {},
        partial(_traits, program.graph, growth.addition.traits),
    )
    if clashes := _not_locked(program.claims.add(growth.jobs.items()), Locks(resources), traits):
        graph = program.graph.growable_copy()
        grow(graph, growth.addition, bytes(len(graph.names)), None)
        if conflicts := _unordered(clashes, graph, resources):
            raise refusal(conflicts)


def refusal(conflicts: Sequence[Conflict]) -> GraphError:
    lines = [conflict.message for conflict in conflicts[:_MOST_SHOWN]]
    if (more := len(conflicts) - _MOST_SHOWN) > 0:
        lines.append(f"and {more:,}{' or' * (len(conflicts) == _MOST_FOUND)} more conflicts")
    return GraphError("\n".join(lines))


def _traits(graph: Graph, added: Mapping[str, Traits], name: str) -> Traits:
    return added.get(name) or (graph.traits(graph.index[name]) if name in graph.index else PLAIN)


def _overlaps(asking: Iterable[Entry[str]], index: PathIndex[str]) -> Iterator[tuple[Entry[str], Entry[str]]]:
    for entry in asking:
        for other, _ in index.overlapping(entry.pattern, entry.excluded):
            yield entry, other


def _involves_two(one: Entry[str], other: Entry[str]) -> bool:
    return len(one.owners) > 1 or one.owners != other.owners


def _clash(one: Entry[str], other: Entry[str], others_read: bool) -> _Clash:
    """Of the two patterns, the narrower one says best where they meet."""
    path = max(
        one.pattern, other.pattern, key=lambda text: (len(paths.split(text)), paths.is_plain(text), text)
    )
    return _Clash(one.owners, other.owners, paths.unescape(path), others_read)


def _unordered(clashes: Sequence[_Clash], graph: Graph, resources: Capacities) -> list[Conflict]:
    sides: dict[int, list[int]] = {}  # Many clashes may share one long side.
    for names in (names for clash in clashes for names in clash[:2] if id(names) not in sides):
        sides[id(names)] = [graph.index[name] for name in names if name in graph.index]
    doubtful = [
        (clash, ones, others)
        for clash in clashes
        for ones, others in [(sides[id(clash.changers)], sides[id(clash.others)])]
        if len(ones) * len(others) > _NEAR or not all(_are_near(graph, a, b) for a in ones for b in others)
    ]
    if not doubtful:
        return []
    involved = {id(side): side for _, *both in doubtful for side in both}.values()
    rivals = Rivals(graph, set().union(*involved), Locks(resources))
    found: dict[tuple[int, int], Conflict] = {}
    for clash, ones, others in doubtful:
        for one, other in rivals.pairs(ones, others):
            if (pair := (min(one, other), max(one, other))) not in found:
                found[pair] = _conflict(graph.names[one], graph.names[other], clash, one < other)
            if len(found) == _MOST_FOUND:
                return [found[pair] for pair in sorted(found)]
    return [found[pair] for pair in sorted(found)]


def _not_locked(clashes: Iterable[_Clash], locks: Locks, traits: Callable[[str], Traits]) -> list[_Clash]:
    """Leaves out the clashes in which resources keep every pair apart, without a look at the graph."""
    demands: dict[int, set[Demand]] = {}

    def of(names: Sequence[str]) -> set[Demand]:
        if id(names) not in demands:
            demands[id(names)] = {locks.demand(traits(name)) for name in names}
        return demands[id(names)]

    return [
        clash
        for clash in clashes
        if not all(locks.keep_apart(one, other) for one in of(clash.changers) for other in of(clash.others))
    ]


def _are_near(graph: Graph, one: int, other: int) -> bool:
    for start, goal in ((one, other), (other, one)):
        reached = [start]
        for task in islice(reached, _NEAR):
            if task == goal:
                return True
            reached += graph.waits_for[task][:_NEAR]
    return False


def _conflict(changer: str, other: str, clash: _Clash, in_order: bool) -> Conflict:
    first, second = (changer, other) if in_order else (other, changer)
    if clash.others_read:
        what, order = f"'{changer}' writes '{clash.path}' while '{other}' may be reading it", (other, changer)
    else:
        what, order = f"'{first}' and '{second}' may both write '{clash.path}' at once", (second, first)
    are_siblings = family_of(first) == family_of(second)
    fix = "put the item in the path" if are_siblings else f"give '{order[0]}' `after: [{order[1]}]`"
    other_fixes = "have both hold a resource of which there is one, isolate the writer, or use -j 1"
    message = f"conflict: {what}; {fix}, {other_fixes}"
    return Conflict((first, second), clash.path, message)
