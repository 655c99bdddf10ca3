"""The time left in a run that is under way."""

import pytest
from planning.graphs import graph_of, plan_of, random_tasks, times

from longpole.core.growth import Addition
from longpole.core.machine import Machine
from longpole.core.states import FAILED, PENDING, RUNNING, SUCCEEDED
from longpole.core.traits import Traits
from longpole.planning.choice import choose_order
from longpole.planning.costs import Estimator
from longpole.planning.forecast import time_left
from longpole.planning.snapshot import Snapshot


class Run:
    def __init__(self, graph, jobs=1, policy="auto"):
        self.estimates = Estimator(graph).estimates()
        self.order = choose_order(graph, self.estimates, policy, jobs, {})
        self.machine = Machine(graph, self.order, jobs)

    def left(self, elapsed=None, states=None):
        snapshot = Snapshot.of(self.machine, self.estimates, {})
        return time_left(snapshot._replace(states=bytes(states or snapshot.states)), elapsed or {})


@pytest.mark.parametrize("policy", ["auto", "critical-path", "count", "waves"])
def test_a_run_that_keeps_to_plan_ends_when_planned(policy):
    for seed in range(20):
        graph = graph_of(random_tasks(seed))
        plan, run = plan_of(graph, 3, policy=policy), Run(graph, 3, policy)
        spans = [times(plan)[name] for name in graph.names]
        for now in range(0, int(plan.makespan) + 1, 3):
            states = [
                SUCCEEDED if end <= now else RUNNING if start < now else PENDING for start, end in spans
            ]
            elapsed = {task: now - start for task, (start, _) in enumerate(spans)}
            assert run.left(elapsed, states) == plan.makespan - now


def test_an_overdue_task_is_about_to_end_and_a_failure_drops_its_dependents():
    run = Run(graph_of({"a": (5, ""), "b": (7, "a"), "c": (1, "")}))
    task = run.machine.take()
    assert run.left({task: 60}) == 8
    run.machine.end(task, FAILED)
    assert run.left() == 1


def test_the_branch_chosen_replaces_the_one_assumed():
    traits = {"pick": Traits(branches=["a", "b"]), "a": Traits(when=["pick.a"]), "b": Traits(when=["pick.b"])}
    run = Run(graph_of({"pick": (1, ""), "a": (2, ""), "b": (9, "")}, **traits))
    assert run.left() == 10
    run.machine.choose(task := run.machine.take(), "a")
    run.machine.end(task)
    assert run.left() == 2


def test_added_tasks_count():
    run = Run(graph_of({"t@1": (4, "")}))
    run.machine.add(Addition({"t@2": [], "late": ["t@2"]}, {"t@2": 4, "late": 10}))
    assert run.left() == 18
