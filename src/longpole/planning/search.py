"""The search behind `auto`: tries the policies, refines the best of them, and checks that the gain is real."""

from collections.abc import Collection, Iterator, Mapping
from math import sqrt
from random import Random
from typing import Final, NamedTuple

from longpole.core.order import TIE_BITS, Order, order_by
from longpole.planning.bounds import Bounds
from longpole.planning.budget import lookahead_steps, search_steps, simulation_steps, steps_in
from longpole.planning.refinement import Refiner
from longpole.planning.simulation import Scenario, Schedule, simulate

_SET_UP_SIMULATIONS: Final = 4  # The first simulation and the lower bound.
_LEAST_GAIN: Final = 0.0002
_FEWEST_SAMPLES: Final = 6
_MOST_SAMPLES: Final = 40
_MOST_FINALISTS: Final = 3
_STANDARD_ERRORS: Final = 2.5


class _Candidate(NamedTuple):
    order: Order
    schedule: Schedule


def search(
    scenario: Scenario,
    baseline: Order,
    jobs: int,
    spreads: Mapping[int, float],
    first: Collection[int],
    effort: float,
) -> Order:
    """An order that beats `baseline`, the critical-path order, and ends `first` no later; else `baseline`."""
    start = _Candidate(baseline, simulate(scenario, baseline, jobs))
    each = simulation_steps(scenario.graph)
    steps = round(search_steps(start.schedule.makespan) * effort) - _SET_UP_SIMULATIONS * each
    if steps < each:
        return baseline
    bound = Bounds(scenario).on(jobs)
    if start.schedule.makespan <= bound:
        return baseline
    sampling_steps = min(steps // 2, _MOST_SAMPLES * (_MOST_FINALISTS + 2) * each) if spreads else 0
    if spreads and sampling_steps < _FEWEST_SAMPLES * 3 * each:
        return baseline
    steps -= sampling_steps

    def is_allowed(schedule: Schedule) -> bool:
        return schedule.end_of(first) <= start.schedule.end_of(first)

    candidates = [start]
    for order, cost in _other_policies(scenario, baseline, jobs):
        if cost <= steps:
            steps -= cost
            candidate = _Candidate(order, simulate(scenario, order, jobs))
            if is_allowed(candidate.schedule):
                candidates.append(candidate)
    seeds = sorted((candidate.schedule for candidate in candidates), key=lambda seed: seed.makespan)
    # `auto` never leaves a slot idle, so `waves` is only something to refine.
    candidates = [candidate for candidate in candidates if candidate.order.policy != "waves"]
    shortest = min(candidate.schedule.makespan for candidate in candidates)
    goal = bound + round(bound * _gain_too_small(scenario, spreads))
    steps = min(steps, steps_in(shortest - bound))  # Searching for longer than it could save is a loss.
    if shortest > goal and steps >= 4 * each:
        refiner = Refiner(scenario, jobs, baseline.first, start.schedule.started)
        refined = refiner.improve(seeds, steps // each - 2, goal, is_allowed)
        candidates += [_Candidate(_order_of(scenario, baseline, schedule), schedule) for schedule in refined]

    better = [one for one in candidates if one.schedule.makespan < start.schedule.makespan]
    orders = [one.order for one in sorted(better, key=lambda one: one.schedule.makespan)]
    if spreads and orders:
        return _most_robust(scenario, jobs, spreads, baseline, orders, sampling_steps)
    return orders[0] if orders else baseline


def _gain_too_small(scenario: Scenario, spreads: Mapping[int, float]) -> float:
    """The share of the makespan that is not worth refining for. Spread in durations drowns a small gain."""
    ticks = scenario.ticks
    mean_spread = sum(ticks[task] * spread for task, spread in spreads.items()) / sum(ticks)
    return max(_LEAST_GAIN, mean_spread / 10)


def _other_policies(scenario: Scenario, baseline: Order, jobs: int) -> Iterator[tuple[Order, int]]:
    """Each with the steps that it takes to simulate."""
    graph = scenario.graph
    counts = [weight & (1 << TIE_BITS) - 1 for weight in baseline.weights]
    for policy in ("count", "fifo"):
        yield order_by(graph, policy, counts=counts)._replace(first=baseline.first), simulation_steps(graph)
    yield baseline._replace(policy="lookahead"), lookahead_steps(graph, jobs)
    yield Order("waves", counts, first=baseline.first), 4 * simulation_steps(graph)


def _order_of(scenario: Scenario, baseline: Order, schedule: Schedule) -> Order:
    """Weights that replay the schedule. Like remaining paths, they are the time from a task's start to the end.

    A task that took no slot may need one after all, so it weighs its own cost more than what follows it.
    """
    weights = [0] * len(scenario.ticks)
    for later_starts, task in enumerate(reversed(schedule.started), 1):
        to_end = schedule.makespan - schedule.ends[task] + scenario.ticks[task]
        weights[task] = to_end << TIE_BITS | later_starts
    for task in reversed(scenario.graph.order):
        if not weights[task]:
            heaviest = max(map(weights.__getitem__, scenario.graph.dependents[task]), default=0)
            weights[task] = heaviest + (baseline.ticks[task] << TIE_BITS)
    return baseline._replace(weights=weights)


def _most_robust(
    scenario: Scenario,
    jobs: int,
    spreads: Mapping[int, float],
    baseline: Order,
    orders: list[Order],
    steps: int,
) -> Order:
    """A tuned order can be brittle, so it must also clearly beat the baseline on sampled durations."""
    graph = scenario.graph
    each = simulation_steps(graph)
    per_sample = 2 * each  # Drawing the durations, and the baseline.
    finalists: list[Order] = []
    for order in orders:
        cost = lookahead_steps(graph, jobs) if order.policy == "lookahead" else each
        if len(finalists) < _MOST_FINALISTS and (per_sample + cost) * _FEWEST_SAMPLES <= steps:
            finalists.append(order)
            per_sample += cost
    random = Random(0)
    gains: list[list[float]] = [[] for _ in finalists]
    for _ in range(min(steps // per_sample, _MOST_SAMPLES) if finalists else 0):
        ticks = list(scenario.ticks)
        for task, spread in spreads.items():
            ticks[task] = ticks[task] * round(random.lognormvariate(0, min(spread, 3)) * 1024) >> 10
        sample = scenario._replace(ticks=ticks)
        to_beat = simulate(sample, baseline, jobs).makespan or 1
        for order, sampled in zip(finalists, gains, strict=True):
            sampled.append(1 - simulate(sample, order, jobs).makespan / to_beat)
    assured = [0.0, *map(_assured_gain, gains)]
    return [baseline, *finalists][assured.index(max(assured))]


def _assured_gain(gains: list[float]) -> float:
    """The mean, less what luck could explain."""
    mean = sum(gains) / len(gains)
    variance = sum((gain - mean) ** 2 for gain in gains) / (len(gains) - 1)
    return mean - _STANDARD_ERRORS * sqrt(variance / len(gains))
