import graphlib
import pickle
import random
from itertools import pairwise
from types import SimpleNamespace

import pytest

from longpole import CycleError, Graph, GraphError


def step(name, needs="", **traits):
    return SimpleNamespace(id=name, needs=needs.split(), **traits)


def test_cycles_are_found_exactly_when_graphlib_finds_one_and_are_real_loops():
    cyclic = 0
    for seed in range(300):
        rng = random.Random(seed)
        names = [f"t{number}" for number in range(rng.randint(1, 12))]
        needs = {name: [other for other in names if rng.random() < 0.1] for name in names}
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError:
            cyclic += 1
            with pytest.raises(CycleError) as caught:
                Graph(needs)
            loop = caught.value.cycle
            assert loop[0] == loop[-1] and len(set(loop)) == len(loop) - 1
            assert all(earlier in needs[later] for earlier, later in pairwise(loop))
        else:
            graph = Graph(needs)
            order = [graph.names[task] for task in graph.order]
            assert all(order.index(need) < order.index(name) for name in names for need in needs[name])
    assert 50 < cyclic < 250


def test_a_cycle_error_leaves_out_bystanders_and_survives_pickling():
    with pytest.raises(CycleError) as caught:
        Graph({"late": ["a"], "a": ["c", "early"], "b": ["a"], "c": ["b"], "early": []})
    assert str(caught.value) == "dependency cycle: a -> b -> c -> a"
    assert pickle.loads(pickle.dumps(caught.value)).cycle == ["a", "b", "c", "a"]


@pytest.mark.parametrize(
    ("needs", "costs", "message"),
    [
        (
            {"clean": [], "b": ["clean", "claen"]},
            None,
            "'b' needs unknown task 'claen'; did you mean 'clean'?",
        ),
        ({"a": 3}, None, "needs must be a list of names"),
        ({"a": [["b"]]}, None, "unknown task"),
        ({"a": []}, {"a": -1}, "cost must be a finite number"),
        ({"a": [], "b": []}, {"a": 1, "b": float("nan")}, "'b': cost must be a finite number"),
        ({"a": []}, {"a": float("inf")}, "cost must be a finite number"),
        ({"a": []}, {"a": None}, "cost must be a finite number"),
        ({"a": []}, {"a": "soon"}, "cost must be a finite number"),
        ({"a": []}, {"b": 1}, "unknown task 'b'"),
        (["a"], None, "Graph.of"),
    ],
)
def test_mistakes_are_named(needs, costs, message):
    with pytest.raises(GraphError) as caught:
        Graph(needs, costs)
    assert message in str(caught.value)


def test_needs_can_be_one_name_none_a_set_or_a_generator():
    graph = Graph({"a": None, "b": (), "ab": {"a"}, "c": "ab", "d": (name for name in "ab")})
    assert graph.waits_for == [[], [], [0], [2], [0, 1]]


def test_an_exact_name_wins_over_a_branch():
    graph = Graph.of([step("pick", branches=["a", "b"]), step("pick.a"), step("x", "pick.a")])
    assert graph.waits_for[2] == [1]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([step("a"), step("a")], "two tasks are named 'a'"),
        ([step("p", branches=["left"]), step("x", when="p.lfet")], "did you mean 'left'"),
        ([step("p"), step("x", when="p")], "when takes 'task.branch'"),
        ([step("p", branches=["failed"])], "reserved"),
        ([step("p", branches=["a"], allow_failure=True)], "cannot have allow_failure"),
        ([step("p", join="some")], "join must be"),
        ([object()], ".id and .needs"),
    ],
)
def test_bad_steps_are_refused(steps, message):
    with pytest.raises(GraphError, match=message):
        Graph.of(steps)


FORKS = [
    step("build"),
    step("pick", branches=["a", "b"]),
    step("a", when="pick.a"),
    step("b", when="pick.b"),
    step("inner", when="pick.b", branches=["c", "d"]),
    step("c", when="inner.c"),
    step("d", when="inner.d"),
    step("other", branches=["e", "f"]),
    step("e", when="other.e"),
    step("joined", "a b"),
]


@pytest.mark.parametrize(
    "needs", ["a b", "build a b", "build a c d", "build joined", "a e", "build a pick.b"]
)
def test_a_join_with_one_meaning_is_accepted(needs):
    assert "join" in Graph.of([*FORKS, step("join", needs)])


@pytest.mark.parametrize("needs", ["build a", "build a c", "build c d", "a b e", "joined e", "build pick.a"])
def test_an_ambiguous_join_is_refused_until_it_says_which(needs):
    with pytest.raises(GraphError, match="join: any"):
        Graph.of([*FORKS, step("join", needs)])
    assert "join" in Graph.of([*FORKS, step("join", needs, join="all")])


def test_a_need_that_the_tasks_own_condition_guarantees_is_not_ambiguous():
    assert "join" in Graph.of([*FORKS, step("join", "build a", when="pick.a")])


def test_exclusive_branches():
    graph = Graph.of(FORKS)
    pairs = {"a b": True, "a c": True, "c d": True, "b c": False, "a e": False, "build a": False}
    assert {pair: graph.exclusive(*map(graph.find, pair.split())) for pair in pairs} == pairs


def test_deeply_nested_and_tangled_deciders_do_not_blow_up():
    steps = [step("d0", branches=["go", "stop"])]
    steps += [step(f"d{n}", when=f"d{n - 1}.go", branches=["go", "stop"]) for n in range(1, 3000)]
    steps += [step(f"p{n}", branches=["x", "y"]) for n in range(60)]
    steps += [step(f"early{n}", when=f"p{n}.x") for n in range(60)]
    steps += [step(f"both{n}", when=[f"p{n}.x", f"p{n + 30}.x"]) for n in range(30)]
    steps.append(step("end", " ".join(f"both{n}" for n in range(30))))
    assert len(Graph.of(steps)) == len(steps)


def test_a_graph_past_the_limit_is_refused_before_it_is_read():
    class Huge(dict):
        def __len__(self):
            return 5_000_001

    with pytest.raises(GraphError, match="past the limit of 5,000,000"):
        Graph(Huge())
