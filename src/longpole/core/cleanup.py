"""Orders each clean-up after all the descendants of the task that it undoes.

An edge from every descendant would be quadratic. Instead each task gets a *last*: one task that ends only
after it and all its descendants have. That is the task itself at a sink, its dependent's last along a chain,
a gate at a fork, and its clean-up if it has one, so that clean-ups run in reverse order of setting up.
"""

from collections.abc import Sequence

from longpole.core.edges import Edges
from longpole.core.topology import post_order, reachable


def order_cleanups(graph: Edges, cleanups: Sequence[int]) -> list[tuple[int, int]]:
    """Adds the edges and gates that these new clean-ups need, and returns the edges."""
    cleanup_of = {rule.undoes: task for task, rule in graph.rules.items() if rule.undoes is not None}
    new = set(cleanups)
    edges: list[tuple[int, int]] = []

    def is_teardown(task: int) -> bool:
        return graph.traits(task).undoes is not None or task in graph.cleanup_gates

    def followers(task: int) -> list[int]:
        later = [other for other in graph.dependents[task] if not is_teardown(other)]
        if cleanup_of.get(task) in new:
            later += [other for other in graph.waits_for[cleanup_of[task]] if other != task]
        return later

    def gate_after(tasks: Sequence[int]) -> int:
        if len(tasks) == 1:
            return tasks[0]
        gate = graph.add_gate()
        edges.extend((task, gate) for task in tasks)
        return gate

    owners = [owner for owner, cleanup in cleanup_of.items() if cleanup in new]
    last: dict[int, int] = {}
    for task in post_order(owners, followers):  # A follower that leads back to the task is passed over.
        ends = list(dict.fromkeys(last[other] for other in followers(task) if other in last))
        if task in cleanup_of:
            last[task] = cleanup_of[task]
            if last[task] in new:
                edges += [(end, last[task]) for end in ends]
        else:
            last[task] = gate_after(ends or [task])

    if len(cleanup_of) > len(new):  # The graph grew: earlier set-ups must outlast the new ones.
        upstream = reachable(owners, graph.waits_for.__getitem__)
        if outer := [
            cleanup for owner, cleanup in cleanup_of.items() if owner in upstream and owner not in last
        ]:
            inner = gate_after(cleanups)
            edges += [(inner, cleanup) for cleanup in outer]

    for earlier, later in edges:
        graph.add_edge(earlier, later)
    return edges
