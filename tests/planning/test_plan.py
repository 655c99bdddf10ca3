"""The figures in a plan."""

import json
from graphlib import TopologicalSorter
from math import inf

import networkx
import pytest
from planning.graphs import RELEASE, graph_of, plan_of, random_tasks, times

from longpole.core.errors import UsageError
from longpole.core.graph import Graph
from longpole.core.traits import GATE, Kind, Traits
from longpole.planning.amdahl import amdahl
from longpole.planning.costs import Estimator, Timing
from longpole.planning.curve import Curve
from longpole.planning.plan import Plan
from longpole.planning.what_if import with_costs


def test_structure_agrees_with_graphlib_and_networkx():
    for seed in range(100):
        tasks = random_tasks(seed, most=30, least_cost=0)
        needs = {name: needs.split() for name, (_, needs) in tasks.items()}
        plan = plan_of(graph_of(tasks))

        sorter, waves = TopologicalSorter(needs), []
        sorter.prepare()
        while wave := sorted(sorter.get_ready()):
            waves.append(wave)
            sorter.done(*wave)
        assert plan.waves == waves

        graph = networkx.DiGraph()
        for name, (cost, _) in tasks.items():
            graph.add_weighted_edges_from((need, name, cost) for need in ["start", *needs[name]])
        assert plan.critical_cost == networkx.dag_longest_path_length(graph)
        assert networkx.path_weight(graph, ["start", *plan.critical_path], "weight") == plan.critical_cost
        for name in tasks:
            before = networkx.dag_longest_path_length(
                graph.subgraph({name, *networkx.ancestors(graph, name)})
            )
            after = networkx.dag_longest_path_length(
                graph.subgraph({name, *networkx.descendants(graph, name)})
            )
            assert plan.slack[name] == plan.critical_cost - before - after


def test_json_and_attributes_agree():
    plan = plan_of(graph_of(RELEASE), startup=0.5)
    figures = json.loads(json.dumps(plan.as_dict(compare=True), allow_nan=False))
    assert figures["critical_path"] == ["fetch", "build", "pack", "smoke", "ship"]
    assert (figures["makespan"], figures["wall_time"], figures["total_cost"]) == (10, 10.5, 14)
    assert figures["amdahl"] == pytest.approx({"speedup": 21 / 17, "ceiling": 1.4, "jobs": 3})
    assert figures["schedule"][0] == {"task": "fetch", "start": 0, "end": 1}
    assert figures["compare"]["fifo"] == {"makespan": 11, "time_to_target": 11}
    assert plan.schedule[0].end == plan.schedule[0]["end"] == plan.schedule[0][2] == 1
    assert repr(plan) == "<Plan of 8 tasks: 10s on 2 jobs>"


def test_an_empty_graph_plans_to_zero():
    plan = plan_of(Graph({}), jobs=None)
    assert (plan.makespan, plan.lower_bound, plan.critical_cost, plan.parallel_fraction) == (0, 0, 0, 0)
    assert plan.as_dict(compare=True)["waves"] == plan.schedule == plan.critical_path == []


def test_equal_sums_of_fractions_tie():
    assert plan_of(graph_of({"a": (0.1, ""), "b": (0.2, "a")})).makespan == 0.3


def test_a_long_chain_needs_no_recursion():
    plan = plan_of(Graph({str(n): [str(n - 1)] if n else [] for n in range(5000)}), jobs=None)
    assert (plan.makespan, plan.jobs, len(plan.critical_path)) == (5000, 1, 5000)


def test_costs_come_from_history_then_cost_then_family_then_all():
    tasks = {"t@1": (9, ""), "t@2": (4, ""), "t@3": (None, ""), "big": (50, ""), "new": (None, "")}
    plan = plan_of(graph_of(tasks), history={"t@1": Timing(2)})
    assert plan.costs == {"t@1": 2, "t@2": 4, "t@3": 3, "big": 50, "new": 4}
    assert plan.guesses == ["t@3", "new"]
    assert plan_of(Graph({"a": []})).costs == {"a": 1}


def test_hidden_tasks_never_show():
    tasks = {"a": (1, ""), "gate": (None, "a"), "step": (None, "gate"), "b": (2, "step"), "all": (None, "b")}
    step, group = Traits(kind=Kind.STEP, hidden=True), Traits(kind=Kind.GROUP)
    plan = plan_of(graph_of(tasks, gate=GATE, step=step, all=group), 1)
    assert plan.waves == [["a"], ["b"], ["all"]]
    assert plan.critical_path == list(plan.slack) == ["a", "b", "all"]
    assert plan.schedule == [("a", 0, 1), ("b", 1, 3), ("all", 3, 3)]


def test_a_hit_takes_no_time_and_no_slot_but_waits_for_its_needs():
    graph = graph_of({"a": (1, ""), "hit": (7, "a"), "b": (1, "hit"), "other": (5, "")})
    plan = plan_of(graph, 1, hits=[graph.find("hit")])
    assert times(plan)["hit"] == (1, 1)
    assert (plan.makespan, plan.total_cost, plan.cached) == (7, 7, ["hit"])


def test_a_hit_needs_no_cleanup():
    graph = graph_of({"db": (2, ""), "test": (3, "db"), "stop": (4, "")}, stop=Traits(undoes="db"))
    assert plan_of(graph).makespan == 9
    plan = plan_of(graph, hits=[graph.find("db")])
    assert plan.makespan == plan.lower_bound == 3


@pytest.mark.parametrize(
    ("last", "assumed", "makespan", "why"),
    [
        ({}, {"pick": "prod", "inner": "y"}, 13, "its longest branch"),
        ({"pick": "renamed"}, {"pick": "prod", "inner": "y"}, 13, "its longest branch"),
        ({"pick": "dev", "inner": "y"}, {"pick": "dev"}, 3, "as it did last time"),
    ],
)
def test_branches_are_assumed_and_what_is_pruned_is_free(last, assumed, makespan, why):
    tasks = {"pick": (1, ""), "dev": (2, ""), "inner": (3, ""), "y": (9, "inner.y"), "undo": (99, "")}
    traits = {
        "pick": Traits(branches=["dev", "prod"]),
        "dev": Traits(when=["pick.dev"]),
        "inner": Traits(when=["pick.prod"], branches=["x", "y"]),
        "undo": Traits(when=["y.failed"]),
    }
    plan = plan_of(graph_of(tasks, **traits), branches=last, assumptions=["3 shards"])
    assert plan.branches == assumed
    assert plan.makespan == plan.total_cost == plan.critical_cost == makespan
    assert plan.assumptions[0].endswith(why) and plan.assumptions[-1] == "3 shards"
    assert "undo" in plan.pruned
    assert not set(plan.pruned) & {*times(plan), *plan.critical_path}


def test_recommended_jobs_is_the_least_within_two_percent_of_the_best():
    for seed in range(40):
        graph = graph_of(random_tasks(seed, most=25))
        makespans = {jobs: plan_of(graph, jobs, policy="fifo").makespan for jobs in range(1, 17)}
        plan = plan_of(graph, None, policy="fifo")
        assert plan.curve == makespans
        assert plan.jobs == min(j for j, time in makespans.items() if time <= 1.02 * min(makespans.values()))


@pytest.mark.parametrize(("settings", "jobs"), [({}, 14), ({"cpus": 64}, 40), ({"cap": 4, "cpus": 64}, 4)])
def test_the_cap(settings, jobs):
    assert plan_of(graph_of({f"t{n}": (1, "") for n in range(40)}), None, **settings).jobs == jobs


def test_the_curve_of_a_huge_graph_takes_few_simulations():
    simulated = []

    def makespan_on(jobs):
        simulated.append(jobs)
        return max(6000 // jobs, 1000)

    curve = Curve(makespan_on, lambda jobs: 0, cap=256, steps_each=10**8)
    assert curve.recommended() == 6
    assert {jobs: curve.on(jobs) for jobs in curve.counts()} == {6: 1000, 256: 1000}
    assert len(simulated) <= 9


def test_savings_name_only_what_would_shorten_the_run():
    tasks = {"left": (10, ""), "right": (10, ""), "join": (4, "left right"), "idle": (3, "")}
    assert plan_of(graph_of(tasks), 3).savings == [("join", 1, 2)]
    assert plan_of(graph_of({f"t@{n}": (2, "") for n in range(8)}), 4).savings == [("t", 8, 2)]


def test_what_if_takes_tasks_and_families():
    graph = Graph({"t@a@1": [], "t@a@2": [], "t@b@1": [], "tt": []})
    estimates = with_costs(graph, Estimator(graph).estimates(), {"t@a@2": 5, "t@a": 4, "t": 3})
    plan = Plan(graph, estimates, jobs=1)
    assert plan.costs == {"t@a@1": 4, "t@a@2": 5, "t@b@1": 3, "tt": 1}
    assert plan.guesses == ["tt"]


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ({"biuld": 1}, "unknown task 'biuld'; did you mean 'build'"),
        ({"ship": 1}, "'ship' runs nothing"),
        *(({"build": cost}, "task 'build': cost must be") for cost in (-1, inf, float("nan"), None, "1")),
    ],
)
def test_a_bad_what_if_is_refused(costs, message):
    graph = graph_of(RELEASE, ship=Traits(kind=Kind.GROUP))
    with pytest.raises(UsageError, match=message):
        with_costs(graph, Estimator(graph).estimates(), costs)


@pytest.mark.parametrize("setting", [{"jobs": 0}, {"jobs": 1.5}, {"cap": 0}, {"min_gain": float("nan")}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        plan_of(graph_of(RELEASE), **setting)


@pytest.mark.parametrize(
    ("p", "n", "speedup"),
    [(0.5, 2, 4 / 3), (2, 8, 8), (-1, 8, 1), (0.9, 0, 0), (0.9, inf, 10), (1, inf, inf)],
)
def test_amdahl(p, n, speedup):
    assert amdahl(p, n) == pytest.approx(speedup)


def test_amdahl_workers_stop_at_the_gain_the_cap_or_the_widest_wave():
    wide = Graph({str(n): [] for n in range(100)})
    assert plan_of(wide).amdahl.jobs == 16
    assert plan_of(wide, cap=200).amdahl.jobs == 100
    assert plan_of(graph_of(RELEASE), min_gain=0.1).amdahl.jobs == 2


def test_wall_time_counts_the_gaps_in_the_busiest_slot():
    graph = Graph({f"t{n}": [] for n in range(8)}, {f"t{n}": 1 for n in range(8)})
    assert plan_of(graph, jobs=2, startup=0.5, per_task=0.25).wall_time == 4 + 0.5 + 4 * 0.25
