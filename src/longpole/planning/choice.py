"""The order in which a run starts its tasks."""

from collections.abc import Callable, Collection, Mapping
from typing import Final

from longpole.core.graph import Graph
from longpole.core.order import TIE_BITS, Order, check_policy, descendant_counts, order_by
from longpole.core.resources import Capacities, rates
from longpole.core.traits import Kind
from longpole.planning.budget import search_steps, simulation_steps, slowdown
from longpole.planning.costs import Estimates, ticks_or_defaults

_FEWEST_SIMULATIONS: Final = 6  # Setting a search up costs about four.


def choose_order(
    graph: Graph,
    estimates: Estimates,
    policy: str,
    jobs: int,
    resources: Capacities,
    first: Collection[int] = (),
    *,
    branches: Mapping[str, str] | None = None,
    hits: Callable[[], Collection[int]] = tuple,
    effort: float = 1.0,
    cpus: int | None = None,
    by_use: bool = False,
) -> Order:
    """The order of a policy. The keywords matter only to `auto`.

    `branches` are the deciders' last choices. `hits` lists the expected cache hits, and is called only if the
    run is long enough for a search. `effort` scales the search's budget. `cpus` and `by_use` are as in
    `Scenario`.
    """
    check_policy(policy)
    ties = _ties(graph, estimates.sizes) if estimates.sizes and policy != "fifo" else None
    if policy != "auto":
        return order_by(graph, policy, ticks_or_defaults(graph, estimates), estimates.guessed, first, ties)
    if _knows_nothing(graph, estimates):
        return order_by(graph, "count", first=first, counts=ties)
    order = order_by(graph, "critical-path", estimates.ticks, estimates.guessed, first, ties)
    effort /= slowdown(estimates)
    # Under a rate, starts wait for the clock and not for each other, which is all that the search can change.
    if rates(resources) or not _is_worth_searching(graph, estimates, order, jobs, effort):
        return order
    from longpole.planning.assumptions import assume
    from longpole.planning.search import search
    from longpole.planning.simulation import Scenario

    scenario = assume(Scenario.of(graph, estimates, resources, cpus, by_use), hits(), branches or {})
    return search(scenario, order, jobs, estimates.spreads, first, effort)


def _ties(graph: Graph, sizes: Mapping[int, int]) -> list[int]:
    """Stands in for the counts of descendants, so that of tasks with as many, the larger input goes first."""
    pairs = [(count, sizes.get(task, 0)) for task, count in enumerate(descendant_counts(graph))]
    ranks = {pair: rank for rank, pair in enumerate(sorted(set(pairs)))}
    return [ranks[pair] for pair in pairs]


def _knows_nothing(graph: Graph, estimates: Estimates) -> bool:
    """The history of other tasks gives every task the same guess, which says nothing about order."""
    ticks, guessed = estimates.ticks, estimates.guessed
    if not ticks:
        return True
    workless = sum(rule.traits.kind is not Kind.WORK for rule in graph.rules.values())
    return len(guessed) + workless == len(ticks) and len({ticks[task] for task in guessed}) == 1


def _is_worth_searching(graph: Graph, estimates: Estimates, order: Order, jobs: int, effort: float) -> bool:
    """Judged without a simulation, so that a short run does not even load the search."""
    total, critical = sum(order.ticks), max(order.weights) >> TIE_BITS
    if total == critical:
        return False
    if estimates.memory or any(rule.traits.resources for rule in graph.rules.values()):
        longest = total
    elif 1 < jobs < len(graph):
        longest = critical + (total - critical) // jobs  # Graham's bound on any order that never idles.
    else:
        return False
    return search_steps(longest) * effort >= _FEWEST_SIMULATIONS * simulation_steps(graph)
