"""The plan as text."""

from types import SimpleNamespace

import pytest
from planning.graphs import RELEASE, graph_of, plan_of

from longpole.core.graph import Graph
from longpole.core.traits import Traits
from longpole.planning.costs import Timing
from longpole.views.terminal.plan_text import render_plan


def test_the_answer_comes_first():
    lines = render_plan(plan_of(graph_of(RELEASE), startup=0.5)).splitlines()
    assert lines[0] == "About 10.5s on 2 jobs for 8 tasks."
    assert (
        lines[2] == "Long pole    10s critical path: fetch 1s -> build 4s -> pack 1s -> smoke 3s -> ship 1s"
    )
    assert "Speed up     Halving build saves 2s (19%)." in lines
    assert not any("guess" in line for line in lines)


def test_guesses_are_owned_up_to():
    assert "Every cost is a guess" in render_plan(plan_of(Graph({"a": [], "b": []})))
    assert "a guess for b." in render_plan(plan_of(Graph({"a": [], "b": []}, {"a": 1})))


def test_no_advice_rests_on_guesses_alone():
    plan = plan_of(Graph({name: [] for name in "abcdefgh"}), cpus=2)
    assert [line[:13].strip() for line in render_plan(plan).splitlines()[2:]] == [
        "Guesses",
        "Long pole",
        "Shape",
    ]
    assert (plan.savings, plan.range, plan.recommended_jobs) == ([], None, 2)
    assert [saving.task for saving in plan_of(Graph({"a": [], "b": ["a"]}, {"a": 1})).savings] == ["a"]


@pytest.mark.parametrize(
    ("asked", "timing", "cause"),
    [
        ({"db": 1}, Timing(1), "The resource db sets"),
        ({"api": 1}, Timing(1), "The resource api sets"),
        ({}, Timing(1, memory=600), "The resource memory sets"),
        ({}, Timing(1, cpu=1), "The CPUs set"),
        ({}, Timing(1), "The number of jobs sets"),
    ],
)
def test_the_limit_is_named(asked, timing, cause):
    names = [f"t{n}" for n in range(12)]
    graph = Graph(dict.fromkeys(names, ()), traits=dict.fromkeys(names, Traits(resources=asked)))
    plan = plan_of(
        graph, 4, dict.fromkeys(names, timing), cpus=2, resources={"db": 1, "api": "2/m", "memory": 1000}
    )
    assert f"Limit        {cause} the time; no order" in render_plan(plan)


def test_assumptions_and_conflicts_are_stated():
    graph = graph_of({"pick": (1, ""), "go": (2, "pick.yes")}, pick=Traits(branches=["no", "yes"]))
    conflict = SimpleNamespace(tasks=("a", "b"), path="src", message="'a' and 'b' both write src; add after")
    text = render_plan(plan_of(graph, assumptions=["'shard' has 3 items"], conflicts=[conflict] * 5))
    for part in ("'pick' chooses 'yes'", "'shard' has 3 items", conflict.message, "2 more"):
        assert part in text


def test_compare_lists_every_policy_and_the_time_to_the_target():
    graph = graph_of(RELEASE)
    rows = render_plan(plan_of(graph, first=[graph.find("docs")]), compare=True).splitlines()[-7:]
    assert rows[0].endswith("time to docs")
    assert rows[4].split() == ["fifo", "11s", "2s"]


@pytest.mark.parametrize("width", [60, 80, 120])
@pytest.mark.parametrize("step", [1, 50, 1000])
def test_any_graph_fits_a_screen(width, step):
    names = [f"{'very-' * 20}long\x1b[2J\n@{n}" for n in range(1000)]
    graph = Graph({name: [names[n - step]] if n >= step else [] for n, name in enumerate(names)})
    lines = render_plan(plan_of(graph, policy="count"), width=width).split("\n")
    assert len(lines) <= 24
    assert all(len(line) <= width and line.isprintable() for line in lines)


@pytest.mark.parametrize("tasks", [{}, {"a": (0, "")}])
def test_nothing_to_do(tasks):
    assert "0s" in render_plan(plan_of(graph_of(tasks)), compare=True).splitlines()[0]
