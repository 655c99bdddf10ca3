"""The monitor and the scheduler together, on a machine and a clock that are only modelled."""

from types import SimpleNamespace

import pytest

from longpole import Graph
from longpole.core.machine import Machine
from longpole.core.order import Order
from longpole.engine import monitor, timers
from longpole.engine.monitor import Monitor
from longpole.engine.tracking import TrackedAttempt

STEP = 0.005
GB = 10**9


class Model:
    """Two CPUs, shared equally by all threads that want one. Every task runs `threads` and never ends."""

    def __init__(
        self, patch, threads, *, learnt=None, others=0, size=0, total=64 * GB, limit=None, is_call=False
    ):
        self.now = self.used = self.own = 0.0
        self.idle = []
        self.threads, self.others, self.size, self.total, self.is_call = threads, others, size, total, is_call
        for module in (monitor, timers):
            patch.setattr(module, "monotonic", lambda: self.now)
        patch.setattr(monitor, "process_time", lambda: self.own)
        graph, order = Graph({f"t{n}": [] for n in range(900)}), Order("count", [0] * 900)
        expected = None if learnt is None else lambda _: (learnt, None)
        self.machine = Machine(graph, order, 2, {"memory": limit or total}, expected=expected, by_use=True)
        self.running, self.timers, self.looks = {}, timers.Timers(lambda: None), 0
        self.monitor = Monitor(self.machine, self.running, self.timers, self, lambda _: 1.0)

    def idle_cpus(self):
        steps, self.idle = self.idle, []
        return sum(steps) / (len(steps) or 1)

    def memory(self):
        return [(self.total - self.size * len(self.running), self.total)]

    def sample(self):
        self.looks += 1
        return True

    def cpu_seconds(self):
        return self.used

    def run_for(self, seconds):
        """Returns how many tasks are running then."""
        for _ in range(round(seconds / STEP)):
            for action in self.timers.take_due():
                action()
            for task in iter(self.machine.take, -1):
                self.running[task] = attempt = TrackedAttempt(None, task, f"t{task}", None)
                attempt.executor = SimpleNamespace(kills=not self.is_call)
                if not self.is_call:
                    attempt.probe = SimpleNamespace(meter=self, memory=self.size, ran=0, runnable=None)
                if self.monitor.is_dozing:
                    self.monitor.wake()
            self._step()
        return len(self.running)

    def _step(self):
        self.now += STEP
        ours = min(self.threads, 1) if self.is_call else self.threads * len(self.running)
        self.idle.append(max(2 - self.others - ours, 0))
        if self.is_call:
            self.own += STEP * min(self.threads, 1)
            return
        speed = 2 / max(self.threads * len(self.running) + self.others, 2)
        for attempt in self.running.values():
            attempt.probe.runnable = self.threads
            attempt.probe.ran += STEP * speed * self.threads * 1e9
            self.used += STEP * speed * self.threads


@pytest.mark.parametrize("is_call", [False, True])
def test_tasks_are_added_within_a_moment_only_if_those_running_wait(monkeypatch, is_call):
    assert Model(monkeypatch, 0, is_call=is_call).run_for(0.3) == 8
    assert Model(monkeypatch, 1, is_call=is_call).run_for(5) == 2


@pytest.mark.parametrize(("learnt", "most"), [(None, 8), (0.01, 16)])
def test_nothing_is_added_while_other_programs_keep_the_cpus_busy(monkeypatch, learnt, most):
    model = Model(monkeypatch, 0, learnt=learnt, others=2)
    assert model.run_for(3) == 2
    model.others = 1
    assert model.run_for(1) == most


def test_a_task_that_others_starve_is_not_taken_for_one_that_waits(monkeypatch):
    model = Model(monkeypatch, 1, others=30)
    assert model.run_for(3) == 2
    model.others = 0
    assert model.run_for(3) == 2


@pytest.mark.parametrize("limits", [{"total": 6 * GB}, {"limit": 6 * GB}])
def test_adding_stops_when_memory_is_short(monkeypatch, limits):
    model = Model(monkeypatch, 0, size=GB, **limits)
    assert 2 < model.run_for(3) <= 7


def test_a_task_that_has_outgrown_its_history_is_counted_as_it_is_now(monkeypatch):
    model = Model(monkeypatch, 1, learnt=0.02)
    model.run_for(3)
    assert all(model.machine.slots.admission.charge_of(task) == 1 for task in model.running)


@pytest.mark.parametrize(("threads", "most"), [(0, 8), (1, 2)])
def test_tasks_too_brief_to_sample_are_added_to_while_cpus_are_idle(monkeypatch, threads, most):
    model = Model(monkeypatch, threads)
    model.sample = lambda: False
    counts = []
    for _ in range(50):
        counts.append(model.run_for(0.01))
        while model.running:
            model.machine.end(model.running.popitem()[0])
        model.run_for(STEP)
    assert max(counts) == most


def test_long_tasks_are_looked_at_seldom(monkeypatch):
    model = Model(monkeypatch, 1)
    model.run_for(10)
    assert model.looks < 60
