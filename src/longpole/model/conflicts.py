"""Tasks that could be at work on the same files at the same time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Final, NamedTuple

from longpole.core.errors import GraphError
from longpole.core.graph import Graph
from longpole.core.growth import grow
from longpole.core.ids import TaskId
from longpole.core.resources import Capacities
from longpole.core.traits import PLAIN, Traits
from longpole.model.concurrent_pairs import ConcurrentPairs, Demand, Locks
from longpole.model.overlaps import Collision, DeclaredPaths
from longpole.model.program import Growth, Program

_MOST_FOUND: Final = 1000
_MOST_SHOWN: Final = 10
# A search this short finds the usual path between two tasks. The full one takes a bit for every pair.
_NEAR: Final = 64


class Conflict(NamedTuple):
    tasks: tuple[str, str]
    path: str
    message: str


def find_conflicts(program: Program, resources: Capacities | None = None) -> list[Conflict]:
    """`resources` are laid over the program's. The search stops at a thousand."""
    program.declared_paths = DeclaredPaths()
    program.shared_resources = {**program.resources, **(resources or {})}
    collisions = program.declared_paths.add(zip(program.graph.names, program.specs, strict=True))
    collisions = _not_locked(collisions, Locks(program.shared_resources), partial(_traits, program.graph, {}))
    return _unordered(collisions, program.graph, program.shared_resources) if collisions else []


def check_growth(program: Program, growth: Growth) -> None:
    """Raises `GraphError` if added tasks could be at work on the same files as others."""
    if program.declared_paths is None:
        find_conflicts(program, program.shared_resources)
    assert program.declared_paths
    resources = program.shared_resources or {}
    traits = partial(_traits, program.graph, growth.addition.traits)
    if collisions := _not_locked(program.declared_paths.add(growth.specs.items()), Locks(resources), traits):
        graph = program.graph.growable_copy()
        grow(graph, growth.addition, bytes(len(graph.names)), None)
        if conflicts := _unordered(collisions, graph, resources):
            raise refusal(conflicts)


def refusal(conflicts: Sequence[Conflict]) -> GraphError:
    lines = [conflict.message for conflict in conflicts[:_MOST_SHOWN]]
    if (more := len(conflicts) - _MOST_SHOWN) > 0:
        lines.append(f"and {more:,}{' or' * (len(conflicts) == _MOST_FOUND)} more conflicts")
    return GraphError("\n".join(lines))


def _traits(graph: Graph, added: Mapping[str, Traits], name: str) -> Traits:
    return added.get(name) or (graph.traits(graph.index[name]) if name in graph.index else PLAIN)


def _unordered(collisions: Sequence[Collision], graph: Graph, resources: Capacities) -> list[Conflict]:
    sides: dict[int, list[int]] = {}  # Many collisions may share one long side.
    for names in (names for collision in collisions for names in collision[:2] if id(names) not in sides):
        sides[id(names)] = [graph.index[name] for name in names if name in graph.index]
    doubtful = [
        (collision, ones, others)
        for collision in collisions
        for ones, others in [(sides[id(collision.changers)], sides[id(collision.others)])]
        if len(ones) * len(others) > _NEAR or not all(_are_near(graph, a, b) for a in ones for b in others)
    ]
    if not doubtful:
        return []
    involved = {id(side): side for _, *both in doubtful for side in both}.values()
    concurrent = ConcurrentPairs(graph, set().union(*involved), Locks(resources))
    found: dict[tuple[int, int], Conflict] = {}
    for collision, ones, others in doubtful:
        for one, other in concurrent.pairs(ones, others):
            if (pair := (min(one, other), max(one, other))) not in found:
                found[pair] = _conflict(graph.id(one), graph.id(other), collision, one < other)
            if len(found) == _MOST_FOUND:
                return [found[pair] for pair in sorted(found)]
    return [found[pair] for pair in sorted(found)]


def _not_locked(
    collisions: Iterable[Collision], locks: Locks, traits: Callable[[str], Traits]
) -> list[Collision]:
    """Leaves out the collisions in which resources keep every pair apart, without a look at the graph."""
    demands: dict[int, set[Demand]] = {}

    def of(names: Sequence[str]) -> set[Demand]:
        if id(names) not in demands:
            demands[id(names)] = {locks.demand(traits(name)) for name in names}
        return demands[id(names)]

    return [
        collision
        for collision in collisions
        if not all(
            locks.keep_apart(one, other) for one in of(collision.changers) for other in of(collision.others)
        )
    ]


def _are_near(graph: Graph, one: int, other: int) -> bool:
    for start, goal in ((one, other), (other, one)):
        reached = [start]
        for task in islice(reached, _NEAR):
            if task == goal:
                return True
            reached += graph.waits_for[task][:_NEAR]
    return False


def _conflict(one: TaskId, two: TaskId, collision: Collision, in_order: bool) -> Conflict:
    changer, other = one.name, two.name
    first, second = (changer, other) if in_order else (other, changer)
    if collision.others_read:
        what, order = (
            f"'{changer}' writes '{collision.path}' while '{other}' may be reading it",
            (other, changer),
        )
    else:
        what, order = f"'{first}' and '{second}' may both write '{collision.path}' at once", (second, first)
    fix = (
        "put the item in the path" if one.family == two.family else f"give '{order[0]}' `after: [{order[1]}]`"
    )
    other_fixes = "have both hold a resource of which there is one, isolate the writer, or use -j 1"
    message = f"conflict: {what}; {fix}, {other_fixes}"
    return Conflict((first, second), collision.path, message)
