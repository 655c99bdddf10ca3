"""Counting tasks by what they use, and rates, on the bare scheduler: no clock, no process."""

import random
from types import SimpleNamespace

import pytest

from longpole import Graph, GraphError, Scheduler, UsageError
from longpole.core.machine import Machine
from longpole.core.order import Order
from longpole.core.states import RUNNING

GB = 10**9


def machine_of(*tasks, cpus=2, resources=None, by_use=True):
    """Independent tasks, which go in the order given. Each is a dict of `use`, `peak` and resources."""
    asked = [{key: task[key] for key in task.keys() - {"use", "peak"}} for task in tasks]
    graph = Graph.of([SimpleNamespace(id=f"t{n}", needs=[], resources=each) for n, each in enumerate(asked)])
    known = [(task.get("use"), task.get("peak")) for task in tasks]
    expected = known.__getitem__ if any(each != (None, None) for each in known) else None
    order = Order("count", [0] * len(tasks))
    return Machine(graph, order, cpus, resources, expected=expected, by_use=by_use)


def start(machine):
    return list(iter(machine.take, -1))


def running(machine):
    return [task for task, state in enumerate(machine.states) if state == RUNNING]


def test_new_tasks_start_one_to_a_cpu_and_are_added_to_while_they_wait_up_to_four():
    machine = machine_of(*[{}] * 20)
    assert start(machine) == [0, 1]
    machine.measured({0: 1, 1: 0.95}, is_crowded=False)
    assert start(machine) == []
    for _ in range(10):
        machine.measured(dict.fromkeys(running(machine), 0), is_crowded=False)
        assert len(start(machine)) <= 2
    assert running(machine) == [*range(8)]


def test_a_new_task_that_turns_out_to_run_many_threads_keeps_others_from_starting():
    machine = machine_of(*[{}] * 9, cpus=4)
    assert start(machine) == [0, 1, 2, 3]
    machine.measured({0: 4}, is_crowded=False)
    for task in (1, 2, 3):
        machine.end(task)
    assert start(machine) == []
    machine.end(0)
    assert start(machine) == [4, 5, 6, 7]


@pytest.mark.parametrize(
    ("task", "cpus", "at_once"),
    [
        ({"use": 0.0}, 2, 16),
        ({"use": 0.5}, 2, 4),
        ({"use": 0.9}, 2, 2),
        ({"use": 0.97}, 64, 64),
        ({"use": 3.9}, 8, 2),
        ({"use": 30}, 2, 1),
        ({"use": 0.0, "cpu": 1}, 2, 2),
        ({"use": 4, "cpu": 1}, 2, 2),
        ({"use": 0.0, "peak": 3 * GB}, 2, 3),
        ({"use": 0.0, "peak": 3 * GB, "memory": GB}, 2, 10),
        ({"use": 0.0, "peak": 11 * GB}, 2, 1),
    ],
)
def test_known_tasks_are_counted_by_use_unless_they_declare(task, cpus, at_once):
    assert len(start(machine_of(*[task] * 100, cpus=cpus, resources={"memory": 10 * GB}))) == at_once


def test_a_stated_count_ignores_use_but_reserves_learnt_memory():
    assert len(start(machine_of(*[{"use": 0.0}] * 9, cpus=3, by_use=False))) == 3
    assert len(start(machine_of(*[{"use": 4.0}] * 9, cpus=3, by_use=False))) == 3
    machine = machine_of(*[{"peak": 4 * GB}] * 9, cpus=3, resources={"memory": 10 * GB}, by_use=False)
    assert start(machine) == [0, 1]
    assert machine.slots.held(0) == {"cpu": 1, "memory": 4 * GB} and machine.slots.grants(0) == {"cpu": 1}


@pytest.mark.parametrize("computing", [{"use": 1.0}, {"cpu": 1}, {}])
def test_tasks_that_wait_and_tasks_that_compute_run_side_by_side_whichever_come_first(computing):
    machine = machine_of(*[computing] * 5, *[{"use": 0.01}] * 30)
    assert start(machine) == [0, 1, *range(5, 19)]
    machine = machine_of(*[{"use": 0.005}] * 30, *[computing] * 5)
    assert sorted(start(machine)) == [*range(14), 30, 31]
    machine.end(30)
    assert start(machine) == [32]


def test_a_task_that_uses_every_cpu_is_not_passed_by_smaller_ones_and_then_keeps_them_waiting():
    machine = machine_of(
        {"use": 1.0, "db": 1}, {"use": 2.0, "db": 1}, *[{"use": 1.0}] * 9, resources={"db": 1}
    )
    assert start(machine) == [0, 2]
    machine.end(0)
    assert start(machine) == [1]
    machine.end(2)
    assert start(machine) == []


def test_a_crowded_machine_gets_one_task_a_cpu():
    machine = machine_of(*[{"use": 0.0}] * 20)
    machine.measured({}, is_crowded=True)
    assert start(machine) == [0, 1]
    machine.measured({}, is_crowded=False)
    assert len(start(machine)) == 14
    machine.measured({}, is_crowded=True)
    for task in range(15):
        assert start(machine) == []
        machine.end(task)
    assert start(machine) == [16]


@pytest.mark.parametrize("by_use", [True, False])
def test_a_task_gets_the_memory_that_it_asked_for_even_when_it_has_the_machine(by_use):
    machine = machine_of({"cpu": 8, "memory": GB}, {"use": 0.0}, resources={"memory": 10 * GB}, by_use=by_use)
    assert start(machine) == [0]
    assert machine.slots.grants(0) == {"cpu": 2, "memory": GB}


def test_a_task_that_must_be_alone_waits_even_for_those_that_only_wait():
    machine = machine_of({}, {"use": 0.0}, {"use": 0.0, "db": 1}, {"use": 0.0, "db": 1}, resources={"db": 1})
    assert start(machine) == [0, 1, 2]
    machine.set_aside(0)
    assert machine.slots.run_alone(0) and not machine.slots.run_alone(0)
    machine.admit(0)
    machine.end(1)
    assert start(machine) == []
    machine.end(2)
    assert start(machine) == [0]
    machine.end(0)
    assert start(machine) == [3]


@pytest.mark.parametrize("seed", range(40))
def test_no_measurements_break_a_limit_or_stall_a_run(seed):
    rng = random.Random(seed)
    kinds = [{}, {}, {"cpu": 1}, {"cpu": 2}, {"cpu": 9}, *({"use": use} for use in (0, 0.05, 0.3, 1, 2.6))]
    tasks = [rng.choice(kinds) | {"peak": rng.choice([None, GB, 4 * GB])} for _ in range(120)]
    cpus = rng.randint(1, 4)
    machine = machine_of(*tasks, cpus=cpus, resources={"memory": rng.choice([8, 80]) * GB})
    while not machine.finished:
        is_crowded = rng.random() < 0.2
        measurable = [task for task in running(machine) if "cpu" not in tasks[task]]
        machine.measured({task: rng.choice([0, 0, 0.4, 1, 5]) for task in measurable}, is_crowded=is_crowded)
        started = start(machine)
        now = [tasks[task] for task in running(machine)]
        assert 0 < len(now) <= (cpus if is_crowded and started else 8 * cpus)
        assert sum(not task.keys() - {"peak"} for task in now) <= 4 * cpus
        assert sum(task["peak"] or 0 for task in now) <= machine.slots.memory
        assert len(now) == 1 or all(task.get("cpu", 0) <= cpus for task in now)
        machine.end(rng.choice(running(machine)))
    machine.measured({}, is_crowded=False)
    assert (machine.slots.taken, machine.slots.free) == (0, cpus)


def test_a_rate_comes_back_with_time_and_not_when_a_task_ends():
    machine = machine_of(*[{"api": 1}] * 5, {}, cpus=9, resources={"api": "2/s"}, by_use=False)
    assert start(machine) == [0, 1, 5]
    assert machine.slots.spent == [("api", 1)] * 2 and machine.slots.grants(0) == {"cpu": 1, "api": 1}
    machine.end(0)
    assert start(machine) == [] and machine.slots.pool.awaits_refill()
    machine.slots.pool.refill("api", 1)
    assert start(machine) == [2]


def test_a_rate_is_paused_until_every_pause_is_lifted():
    machine = machine_of({"api": 1}, {}, resources={"api": "9/m"})
    machine.slots.pool.pause("api", True)
    machine.slots.pool.pause("api", True)
    machine.slots.pool.pause("api", False)
    assert start(machine) == [1] and machine.slots.pool.awaits_refill()
    machine.slots.pool.pause("api", False)
    assert start(machine) == [0]


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"api": "0/s"}, "'0/s' is not a rate"),
        ({"api": "1.5/s"}, "whole number above 0 and /s, /m or /h"),
        ({"api": "3/day"}, "'3/day' is not a rate"),
        ({"api": "9/s", "memory": "3/s"}, "'memory' cannot be a rate"),
        ({"api": "2/s"}, "asks for 3 of 'api', but 2 exist"),
    ],
)
def test_a_bad_rate_is_refused(resources, message):
    with pytest.raises(GraphError, match=message):
        machine_of({"api": 3}, resources=resources)


def test_a_scheduler_driven_by_hand_has_no_clock_for_a_rate():
    with pytest.raises(UsageError, match="'api' is a rate"):
        Scheduler(Graph({"a": []}), resources={"api": "10/s"})
