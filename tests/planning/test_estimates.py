"""Estimates from history, the range of a plan, and plans on CPUs that run out."""

from math import exp
from random import Random

import pytest
from planning.graphs import graph_of, plan_of, random_tasks, times

from longpole.core.graph import Graph
from longpole.core.traits import Traits
from longpole.planning.costs import Estimator, TaskFacts, Timing
from longpole.planning.plan import Plan
from longpole.store.history import timing_of
from longpole.views.terminal.plan_text import render_plan


class Facts(TaskFacts):
    def __init__(self, sizes=(), version=b"old"):
        self.sizes, self.version = dict(sizes), version

    def has_version(self, name, version):
        return version == self.version

    def input_size(self, name):
        return self.sizes.get(name)


def plan_with(names, history, facts, jobs=1):
    graph = Graph(dict.fromkeys(names, ()))
    return Plan(graph, Estimator(graph, history, facts).estimates(), jobs=jobs)


def test_an_edited_task_keeps_its_duration_as_a_guess():
    history = {"a": Timing(7, version=b"old"), "b": Timing(1, version=b"new"), "imported": Timing(3)}
    plan = plan_with(history, history, Facts(version=b"new"))
    assert (plan.costs, plan.guesses) == ({"a": 7, "b": 1, "imported": 3}, ["a"])


@pytest.mark.parametrize(
    ("seconds", "large", "tiny"),
    [
        ([3, 5, 7, 9], 101, 1.5),  # A second to start, and two for each hundred bytes.
        ([4, 9, 3, 5], 4.5, 4.5),  # Size tells nothing.
        ([9, 7, 5, 3], 6, 6),
        ([3, 5], 4, 4),  # Two points always lie on a line.
    ],
)
def test_a_new_instance_is_estimated_from_its_size_where_size_has_predicted_time(seconds, large, tiny):
    history = {f"t@{n}": Timing(each, size=100 * n) for n, each in enumerate(seconds, 1)} | {
        "other": Timing(99)
    }
    plan = plan_with(["t@large", "t@tiny"], history, Facts({"t@large": 5000, "t@tiny": 1}))
    assert plan.costs == pytest.approx({"t@large": large, "t@tiny": tiny})


@pytest.mark.parametrize("history", [{}, {"t@old": Timing(5)}])
def test_with_nothing_known_larger_inputs_go_first(history):
    sizes = {"t@a": 10, "t@b": 3000, "t@c": 200}
    assert list(times(plan_with(sizes, history, Facts(sizes)))) == ["t@b", "t@c", "t@a"]


def test_a_new_instance_is_expected_to_use_what_its_family_does():
    history = {f"t@{n}": Timing(1, cpu=n / 10, memory=n << 20) for n in (1, 2, 9)}
    estimator = Estimator(Graph({"t@new": [], "t@1": [], "other": []}), history)
    estimates = estimator.estimates()
    assert (estimates.cpu, estimates.memory) == ({0: 0.2, 1: 0.1}, {0: 9 << 20, 1: 1 << 20})
    assert (estimator.usage("t@later"), estimator.usage("other")) == ((0.2, 9 << 20), (None, None))


def plan_after(graph, recent):
    history = {graph.names[task]: timing_of(durations) for task, durations in recent.items()}
    return plan_of(graph, 4, history, policy="critical-path", recent=recent)


def test_the_range_holds_four_runs_in_five_when_durations_move_together():
    graph, random, held = Graph({f"t{n}": [] for n in range(12)}), Random(0), 0
    for _ in range(300):
        runs = [exp(random.gauss(0, 0.3)) for _ in range(5)]
        *past, real = ([pace * exp(random.gauss(0, 0.05)) for _ in graph.names] for pace in runs)
        low, high = plan_after(graph, dict(enumerate(zip(*past, strict=True)))).range
        held += (
            low <= plan_after(graph, {task: [seconds] for task, seconds in enumerate(real)}).makespan <= high
        )
    assert 0.74 < held / 300 < 0.86


def test_a_range_needs_two_timings_of_most_of_the_work_and_no_guess():
    graph = Graph({"a": [], "b": []})
    assert plan_after(graph, {0: [9, 11], 1: [1]}).range is not None
    assert plan_after(graph, {0: [9, 11], 1: [10]}).range is None
    assert plan_after(graph, {0: [9, 11]}).range is None


def test_measured_use_is_held_to_the_cpus_that_exist():
    history = {name: Timing(10, cpu=1) for name in "abcd"} | {"sleep": Timing(12, cpu=0)}
    plan = plan_of(Graph(dict.fromkeys(history, ())), 5, history, cpus=2)
    assert times(plan) == dict.fromkeys("abcd", (0, 20)) | {"sleep": (0, 12)}
    assert (plan.lower_bound, plan.recommended_jobs) == (20, 3)


def test_a_task_speeds_up_again_when_it_has_a_cpu_to_itself():
    history = {"long": Timing(10, cpu=1), "short": Timing(2, cpu=1)}
    assert times(plan_of(Graph(dict.fromkeys(history, ())), 2, history, cpus=1)) == {
        "long": (0, 12),
        "short": (0, 4),
    }


def test_sharing_cpus_neither_beats_the_bound_nor_does_worse_than_one_job():
    for seed in range(100):
        tasks, random = random_tasks(seed), Random(seed)
        history = {
            name: Timing(cost, cpu=random.choice([0.05, 0.5, 1, 2])) for name, (cost, _) in tasks.items()
        }
        plan = plan_of(graph_of(tasks), 6, history, cpus=2, policy="critical-path")
        assert plan.lower_bound - 1e-6 <= plan.makespan <= plan.total_cost + 1e-6


def test_with_no_job_count_waiting_tasks_run_beside_computing_ones():
    history = {f"wait@{n}": Timing(10, cpu=0.01) for n in range(8)} | {
        name: Timing(5, cpu=1) for name in "abcd"
    }
    plan = plan_of(Graph(dict.fromkeys(history, ())), 2, history, cpus=2, by_use=True)
    assert plan.lower_bound <= plan.makespan == pytest.approx(10.4, abs=0.1)
    assert plan.curve[2] == pytest.approx(50) and "There is no need for -j." in render_plan(plan)


def test_learnt_memory_is_reserved_in_a_plan():
    history = {name: Timing(1, memory=400) for name in "abcd"}
    assert plan_of(Graph(dict.fromkeys(history, ())), 4, history, resources={"memory": 1000}).makespan == 2


def test_a_rate_spaces_starts_out():
    tasks = {f"t{n}": (0.25, "") for n in range(12)}
    plan = plan_of(
        graph_of(tasks, **dict.fromkeys(tasks, Traits(resources={"api": 1}))), 8, resources={"api": "5/s"}
    )
    assert [entry.start for entry in plan.schedule] == [0] * 5 + [1] * 5 + [2] * 2
    assert (plan.makespan, plan.lower_bound) == (2.25, 2)


def test_the_search_never_loses_to_critical_path_when_tasks_are_counted_by_use():
    for seed in range(25):
        tasks, random = random_tasks(seed), Random(seed)
        history = {
            name: Timing(
                cost, cpu=random.choice([None, 0.05, 0.5, 1, 2]), memory=random.choice([None, 300, 600])
            )
            for name, (cost, _) in tasks.items()
        }
        plan = plan_of(graph_of(tasks), 2, history, cpus=2, by_use=True, resources={"memory": 1000})
        assert plan.lower_bound - 1e-6 <= plan.makespan <= plan.compare["critical-path"].makespan
