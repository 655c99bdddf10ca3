"""What a run will do, worked out without running anything."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from math import inf, isfinite
from typing import Any, Final

from longpole.core.collector import PausedCollector
from longpole.core.errors import UsageError
from longpole.core.graph import Graph
from longpole.core.machine import Machine
from longpole.core.order import POLICIES, TICKS_PER_SECOND, Order, check_policy, remaining_paths
from longpole.core.resources import Capacities, check_demand, totals
from longpole.core.topology import longest_lead_ups
from longpole.core.traits import Kind
from longpole.core.units import format_duration
from longpole.planning.amdahl import amdahl
from longpole.planning.assumptions import assume
from longpole.planning.bounds import Bounds, cpu_bound, cpu_ticks
from longpole.planning.budget import simulation_steps, slowdown
from longpole.planning.choice import choose_order
from longpole.planning.costs import Estimates, ticks_or_defaults
from longpole.planning.curve import Curve
from longpole.planning.figures import Amdahl, ConflictLike, PolicyTimes, Saving, ScheduledTask
from longpole.planning.ranges import makespan_range
from longpole.planning.savings import MOST_CANDIDATES, savings
from longpole.planning.simulation import NEVER, Scenario, Schedule, simulate

DEFAULT_CAP: Final = 16
_LARGEST_CAP: Final = 100_000


class Plan:
    """Every figure is computed when it is first read. Times are seconds.

    `jobs=None` takes `recommended_jobs`. With `by_use`, `jobs` is the number of CPUs, and tasks are counted by
    how much of one they use. `first`, `targets` and `hits` are task indexes. `branches` has the
    deciders' last choices, and `assumptions` sentences on what else was taken for granted. `startup` and
    `per_task` are time outside any task, which counts only in `wall_time`. `recent` has tasks' latest
    durations, for `range`.
    """

    def __init__(
        self,
        graph: Graph,
        estimates: Estimates,
        *,
        jobs: int | None,
        policy: str = "auto",
        resources: Capacities | None = None,
        first: Collection[int] = (),
        targets: Collection[int] = (),
        hits: Collection[int] = (),
        branches: Mapping[str, str] | None = None,
        assumptions: Sequence[str] = (),
        conflicts: Sequence[ConflictLike] = (),
        startup: float = 0.0,
        per_task: float = 0.0,
        min_gain: float = 0.05,
        cap: int = DEFAULT_CAP,
        cpus: int | None = None,
        by_use: bool = False,
        label: Callable[[str], str] = lambda name: "",
        recent: Mapping[int, Sequence[float]] | None = None,
    ) -> None:
        check_policy(policy)
        _check_settings(jobs, min_gain, cap)
        available = totals(resources or {})
        for task, rule in graph.rules.items():
            check_demand(graph.names[task], rule.traits.resources, available)
        self.graph = graph
        self.policy = policy
        self.conflicts = list(conflicts)
        self._startup = startup
        self._per_task = per_task
        self._estimates = estimates
        self._jobs = jobs
        self.resources = resources or {}
        self._first = first
        self._awaited = first or targets
        self._hits = hits
        self._last_branches = branches or {}
        self._other_assumptions = assumptions
        self._min_gain = min_gain
        self._cap = cap
        self._recent = recent or {}
        self.cpus = cpus
        self.by_use = by_use
        self.label = label
        self.most_jobs = max(cap, cpus or 1) if cap == DEFAULT_CAP else cap

    def __repr__(self) -> str:
        length = f"{format_duration(self.makespan)} on {self.jobs} job{'s' * (self.jobs != 1)}"
        return f"<Plan of {len(self.graph):,} task{'s' * (len(self.graph) != 1)}: {length}>"

    def as_dict(self, *, compare: bool = False) -> dict[str, Any]:
        """What `plan --json` prints."""
        ceiling = self.amdahl.ceiling
        figures = {
            "waves": self.waves,
            "critical_path": self.critical_path,
            "critical_cost": self.critical_cost,
            "total_cost": self.total_cost,
            "parallel_fraction": self.parallel_fraction,
            "amdahl": {**self.amdahl._asdict(), "ceiling": ceiling if isfinite(ceiling) else None},
            "jobs": self.jobs,
            "policy": self.policy,
            "makespan": self.makespan,
            "range": self.range and list(self.range),
            "lower_bound": self.lower_bound,
            "recommended_jobs": self.recommended_jobs,
            "schedule": [entry._asdict() for entry in self.schedule],
            "conflicts": [{"tasks": list(each.tasks), "path": each.path} for each in self.conflicts],
            "wall_time": self.wall_time,
            "slack": self.slack,
            "curve": {str(jobs): makespan for jobs, makespan in self.curve.items()},
            "savings": [saving._asdict() for saving in self.savings],
            "guesses": self.guesses,
            "cached": self.cached,
            "pruned": self.pruned,
            "branches": self.branches,
            "assumptions": self.assumptions,
        }
        if compare:
            figures["compare"] = {policy: outcome._asdict() for policy, outcome in self.compare.items()}
        return figures

    # Structure

    @cached_property
    def waves(self) -> list[list[str]]:
        """Kahn levels, each sorted by name."""
        graph = self.graph
        levels = graph.waves()
        waves: list[list[str]] = [[] for _ in range(max(levels, default=0) + 2)]
        for task in graph.hidden:
            levels[task] = -1
        with PausedCollector():
            for name, level in zip(graph.names, levels, strict=True):
                waves[level].append(name)
            for wave in waves:
                try:
                    wave.sort()
                except TypeError:  # As in `graphlib`, a name can be anything hashable.
                    wave.sort(key=str)
        return [wave for wave in waves[:-1] if wave]

    @cached_property
    def critical_path(self) -> list[str]:
        return [self.graph.names[task] for task in self._path]

    @cached_property
    def critical_cost(self) -> float:
        return self._critical_ticks / TICKS_PER_SECOND

    @cached_property
    def total_cost(self) -> float:
        return sum(self._scenario.ticks) / TICKS_PER_SECOND

    @cached_property
    def cpu_cost(self) -> float:
        """The CPU time of the tasks whose use has been measured."""
        return cpu_ticks(self._scenario) / TICKS_PER_SECOND

    @cached_property
    def costs(self) -> dict[str, float]:
        """Each task's expected duration, which is nothing for a cache hit or a pruned task."""
        return self._seconds_by_name(self._scenario.ticks)

    @cached_property
    def slack(self) -> dict[str, float]:
        """How long each task could be delayed without lengthening the critical path."""
        heads = longest_lead_ups(self.graph.order, self.graph.dependents, self._scenario.ticks)
        paths = zip(heads, self._remaining, strict=True)
        critical = self._critical_ticks
        return self._seconds_by_name([critical - head - remaining for head, remaining in paths])

    @cached_property
    def parallel_fraction(self) -> float:
        total = sum(self._scenario.ticks)
        return (total - self._critical_ticks) / total if total else 0.0

    @cached_property
    def amdahl(self) -> Amdahl:
        """Workers are added while each adds at least `min_gain` to the speed-up."""
        p, most, jobs = self.parallel_fraction, min(self._cap, max(map(len, self.waves), default=0)), 1
        while jobs < most and amdahl(p, jobs + 1) - amdahl(p, jobs) >= self._min_gain:
            jobs += 1
        return Amdahl(amdahl(p, jobs), amdahl(p, inf), jobs)

    # Simulation

    @cached_property
    def jobs(self) -> int:
        return self._jobs or self.recommended_jobs

    @cached_property
    def order(self) -> Order:
        """The order that a run with the same inputs follows."""
        return self._choose(self.policy)

    @cached_property
    def makespan(self) -> float:
        return self._simulated.makespan / TICKS_PER_SECOND

    @cached_property
    def range(self) -> tuple[float, float] | None:
        """The makespan of four runs in five lies between these. None without enough history."""
        if self.guesses:
            return None
        found = makespan_range(
            self._scenario.ticks,
            self._recent,
            lambda ticks: simulate(self._scenario._replace(ticks=ticks), self.order, self.jobs).makespan,
        )
        return found and (
            min(found[0] / TICKS_PER_SECOND, self.makespan),
            max(found[1] / TICKS_PER_SECOND, self.makespan),
        )

    @property
    def wall_time(self) -> float:
        return self.makespan + self.overhead

    @cached_property
    def overhead(self) -> float:
        """Starting up, and the gaps between the tasks of the busiest slot."""
        if not self._per_task:
            return self._startup
        working = {entry.task for entry in self.schedule if entry.end > entry.start}
        gaps = max(len(working.intersection(self.critical_path)), len(working) / self.jobs)
        return self._startup + self._per_task * gaps

    @cached_property
    def lower_bound(self) -> float:
        """No order ends sooner on this many jobs, and perhaps none so soon."""
        return self._bounds.on(self.jobs) / TICKS_PER_SECOND

    @cached_property
    def resource_bounds(self) -> dict[str, float]:
        """The least time that each resource allows, other than job slots and CPUs."""
        bounds = self._bounds.by_resource(self.jobs)
        return {name: ticks / TICKS_PER_SECOND for name, ticks in bounds.items() if name != "cpu"}

    @cached_property
    def schedule(self) -> list[ScheduledTask]:
        """In order of starting. Cache hits and groups take no time, and pruned tasks are left out."""
        graph, ticks, (_, ends, started, _) = self.graph, self._scenario.ticks, self._simulated
        starts = [self._simulated.start_of(task, ticks) for task in range(len(ends))]
        in_slots = set(started)
        tasks = [task for task in graph.order if task not in in_slots and ends[task] != NEVER] + started
        tasks.sort(key=starts.__getitem__)
        with PausedCollector():
            return [
                ScheduledTask(
                    graph.names[task], starts[task] / TICKS_PER_SECOND, ends[task] / TICKS_PER_SECOND
                )
                for task in tasks
                if task not in graph.hidden
            ]

    @cached_property
    def recommended_jobs(self) -> int:
        """Guesses alone are no reason to run more tasks than there are CPUs."""
        best = self._curve.recommended()
        return min(best, self.cpus) if self.cpus and self.is_guesswork else best

    @cached_property
    def curve(self) -> dict[int, float]:
        """The makespan by number of jobs. The counts other than `jobs` share one budget for search."""
        return {jobs: self.makespan_on(jobs) for jobs in self.curve_counts}

    @cached_property
    def curve_counts(self) -> list[int]:
        return sorted({*self._curve.counts(), self.jobs})

    def makespan_on(self, jobs: int) -> float:
        """One point of the curve."""
        is_own = jobs == self.jobs and not self.counts_by_use
        return self.makespan if is_own else self._curve.on(jobs) / TICKS_PER_SECOND

    @cached_property
    def compare(self) -> dict[str, PolicyTimes]:
        """Every policy on this many jobs."""
        outcomes = {}
        for policy in POLICIES:
            schedule = (
                self._simulated
                if policy == self.policy
                else simulate(self._scenario, self._choose(policy), self.jobs)
            )
            reached = schedule.end_of(self._awaited) if self._awaited else schedule.makespan
            outcomes[policy] = PolicyTimes(schedule.makespan / TICKS_PER_SECOND, reached / TICKS_PER_SECOND)
        return outcomes

    @cached_property
    def savings(self) -> list[Saving]:
        """The tasks and families that would shorten the run most by taking half as long."""
        return savings(
            self._scenario,
            self._path,
            self._estimates.guessed,
            self._simulated.makespan,
            self._steps_each,
            self._makespan_if_halved,
        )

    @cached_property
    def held(self) -> dict[int, Mapping[str, float]]:
        """By task index, the resources that each task is counted as using while it runs."""
        held: dict[int, Mapping[str, float]] = {}

        def note(machine: Machine, task: int) -> None:
            held[task] = machine.slots.held(task) or {"cpu": 1}

        simulate(self._scenario, self.order, self.jobs, note)
        return held

    @property
    def counts_by_use(self) -> bool:
        """Whether the plan differs from one on `jobs` jobs."""
        return self.by_use and bool(self._estimates.cpu)

    # What the figures rest on

    @cached_property
    def awaited(self) -> list[str]:
        """The tasks that `compare` times: those put first, or else the targets."""
        return [self.graph.names[task] for task in self.graph.visible(self._awaited)]

    @cached_property
    def guesses(self) -> list[str]:
        """Tasks that will run and have no history or cost of their own."""
        free = {*self._scenario.pruned, *self._hits}
        guessed = (task for task in self._estimates.guessed if task not in free)
        return self._names([task for task in guessed if self.graph.traits(task).kind is Kind.WORK])

    @cached_property
    def is_guesswork(self) -> bool:
        """Whether there is work to do and every cost of it is a guess, so that no advice can be given."""
        return 0 < len(self.guesses) >= sum(map(bool, self.costs.values()))

    @cached_property
    def cached(self) -> list[str]:
        return self._names(set(self._hits) - self._scenario.pruned)

    @cached_property
    def pruned(self) -> list[str]:
        return self._names(self._scenario.pruned)

    @cached_property
    def branches(self) -> dict[str, str]:
        """The branch assumed for each decider that is reached."""
        return {self.graph.names[task]: branch for task, branch in self._scenario.branches.items()}

    @cached_property
    def assumptions(self) -> list[str]:
        """Sentences on the branches and fan-out sizes assumed."""
        sentences = []
        for name, branch in self.branches.items():
            why = "as it did last time" if self._last_branches.get(name) == branch else "its longest branch"
            sentences.append(f"'{name}' chooses '{branch}', {why}")
        return [*sentences, *self._other_assumptions]

    # In ticks and indexes

    @cached_property
    def _scenario(self) -> Scenario:
        scenario = Scenario.of(self.graph, self._estimates, self.resources, self.cpus, self.by_use)
        return assume(scenario, self._hits, self._last_branches)

    @cached_property
    def _remaining(self) -> list[int]:
        return remaining_paths(self.graph, self._scenario.ticks)

    @cached_property
    def _critical_ticks(self) -> int:
        return max(self._remaining, default=0)

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds(self._scenario)

    @cached_property
    def _path(self) -> list[int]:
        graph, remaining, pruned = self.graph, self._remaining, self._scenario.pruned
        path = []
        choices = [task for task, count in enumerate(graph.wait_counts) if not count]
        while choices:
            task = max(choices, key=lambda task: (remaining[task], task not in pruned, -task))
            if task not in graph.hidden and task not in pruned:
                path.append(task)
            choices = graph.dependents[task]
        return path

    @cached_property
    def _simulated(self) -> Schedule:
        return simulate(self._scenario, self.order, self.jobs)

    @cached_property
    def _curve(self) -> Curve:
        graph, ticks = self.graph, self._scenario.ticks
        slotless = [task for task, rule in graph.rules.items() if rule.traits.resources.get("cpu") == 0]
        work = sum(ticks) - sum(map(ticks.__getitem__, slotless))
        least = max(self._critical_ticks, cpu_bound(self._scenario))
        on_fixed_jobs = self._scenario._replace(by_use=False)

        def ticks_on(jobs: int) -> int:
            return simulate(
                on_fixed_jobs, self._choose(self.policy, 1 / self.most_jobs, jobs=jobs), jobs
            ).makespan

        return Curve(ticks_on, lambda jobs: max(least, work // jobs), self.most_jobs, self._steps_each)

    @cached_property
    def _steps_each(self) -> int:
        """What it costs to choose an order and simulate it."""
        return 2 * simulation_steps(self.graph) * slowdown(self._estimates)

    def _choose(
        self, policy: str, effort: float = 1, estimates: Estimates | None = None, jobs: int | None = None
    ) -> Order:
        """With `jobs`, for that fixed number instead of the plan's own."""
        return choose_order(
            self.graph,
            estimates or self._estimates,
            policy,
            jobs or self.jobs,
            self.resources,
            self._first,
            branches=self._last_branches,
            hits=lambda: self._hits,
            effort=effort,
            cpus=self.cpus,
            by_use=self.by_use and jobs is None,
        )

    def _makespan_if_halved(self, tasks: list[int]) -> int:
        ticks = list(self._scenario.ticks)
        estimated = list(ticks_or_defaults(self.graph, self._estimates))
        for task in tasks:
            ticks[task] = estimated[task] = ticks[task] // 2
        estimates = self._estimates._replace(ticks=estimated)
        adapted = self._choose(self.policy, 0.25 / MOST_CANDIDATES, estimates)
        scenario = self._scenario._replace(ticks=ticks)
        return min(simulate(scenario, order, self.jobs).makespan for order in (adapted, self.order))

    def _names(self, tasks: Collection[int]) -> list[str]:
        return [self.graph.names[task] for task in sorted(tasks) if task not in self.graph.hidden]

    def _seconds_by_name(self, ticks: Sequence[int]) -> dict[str, float]:
        names, hidden = self.graph.names, self.graph.hidden
        return {names[task]: own / TICKS_PER_SECOND for task, own in enumerate(ticks) if task not in hidden}


def _check_settings(jobs: int | None, min_gain: float, cap: int) -> None:
    if jobs is not None and not (isinstance(jobs, int) and jobs >= 1):
        raise UsageError(f"jobs must be a whole number, 1 or more, not {jobs!r}")
    if not (isinstance(cap, int) and 1 <= cap <= _LARGEST_CAP):
        raise UsageError(f"cap must be a whole number from 1 to {_LARGEST_CAP:,}, not {cap!r}")
    if not (isinstance(min_gain, int | float) and min_gain >= 0):
        raise UsageError(f"min_gain must be a number, 0 or more, not {min_gain!r}")
