"""Keeps each service up for as long as it is needed.

To the scheduler a service has ended once it is ready, which frees its slot and starts its dependents. It is then
*live*: it keeps its named resources, and clean-ups that would pull the ground from under it wait. It is stopped
when its *users* have ended: the tasks that wait for it, and those that need them, however indirectly.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from longpole.core import events
from longpole.core.errors import TaskError, some_names
from longpole.core.states import SUCCEEDED
from longpole.core.topology import reachable
from longpole.core.traits import Kind
from longpole.engine.attempts import RunContext
from longpole.engine.endings import Endings
from longpole.engine.tracking import TrackedAttempt
from longpole.executors.protocol import LiveService, Stop


class _Live(NamedTuple):
    attempt: TrackedAttempt
    service: LiveService
    cleanups: Sequence[int]  # That wait for it.
    users: list[int]  # Less some that are known to have ended.
    is_target: bool


class Services:
    """Every method is for the driving thread. `stop_doomed` stops the attempts that the scheduler has halted."""

    def __init__(
        self,
        run: RunContext,
        results: Endings,
        targets: Collection[str],
        post: Callable[[Callable[[], object]], None],
        stop_doomed: Callable[[], None],
    ) -> None:
        self.live: dict[int, _Live] = {}
        self.is_idle = False  # All that the run has left to do is to keep its targets up.
        self._run, self._machine = run, run.machine
        self._results = results
        self._targets = set(targets)
        self._post = post
        self._stop_doomed = stop_doomed
        self._leaving: set[int] = set()
        self._outlasting: set[int] = set()  # Services that stay up after the run.

    def add(self, attempt: TrackedAttempt) -> None:
        """The service is ready, and the scheduler is about to be told."""
        machine, graph, task = self._machine, self._machine.graph, attempt.task
        service: LiveService = attempt.handle
        below = reachable([task], graph.waits_for.__getitem__) - self._outlasting
        cleanups = {rule.undoes: other for other, rule in graph.rules.items() if rule.undoes in below}
        # It cannot outlast the run if what it needs is cleaned up then.
        if service.may_be_kept and cleanups.keys() <= {task}:
            service.keep(self._run.program.specs[cleanups.pop(task)] if cleanups else None)
            machine.skip_cleanup(task)
            self._outlasting.add(task)
        else:
            machine.set_aside(task, keep_named=True)
        users = self._users(task)
        is_target = not service.may_be_kept and self._is_target(task, users)
        self.live[task] = _Live(attempt, service, list(cleanups.values()), users, is_target)
        machine.block(cleanups.values())
        service.on_exit(partial(self._post, partial(self._remove, task)))

    def review(self, *, hurried: bool) -> None:
        """Stops those that are no longer needed."""
        for task, live in self.live.items():
            if hurried:
                live.service.stop(Stop.KILL)
            elif (
                task in self._leaving or (live.is_target and not self._machine.halt) or self._is_in_use(task)
            ):
                continue
            elif task in self._outlasting:
                self._post(partial(self._remove, task))
            else:
                live.service.stop(Stop.TERMINATE)
            self._leaving.add(task)

    def break_stall(self) -> bool:
        """With nothing running: fails the tasks that wait for what services hold. Says whether there were any."""
        machine = self._machine
        if self._leaving or machine.aside_count or machine.slots.pool.awaits_refill():
            return False
        names = [live.attempt.name for live in self.live.values()]
        blocked = machine.evict_ready()
        for task in blocked:
            error = TaskError(
                f"needs resources that a service holds until it is stopped ({some_names(names)})"
            )
            self._results.fail(self._run.new_attempt(task), error)
        if not blocked and not self.is_idle:
            self.is_idle = True
            self._run.reporter.notice(f"keeping {some_names(names)} up; Ctrl-C ends the run")
        return bool(blocked)

    def _remove(self, task: int) -> None:
        """The service has exited, or is left to the next run."""
        if (live := self.live.pop(task, None)) is None:
            return
        self._leaving.discard(task)
        live.service.on_exit(None)
        if error := live.service.failure():
            self.is_idle = False
            self._results.note_failure(live.attempt, error)
            self._machine.fail_after_end(task, self._users(task))
            self._stop_doomed()
        else:
            self._run.reporter.send(events.TaskSucceeded(live.attempt.name, live.attempt.duration))
        self._machine.slots.pool.give_back(task)
        self._machine.unblock(live.cleanups)

    def _is_in_use(self, task: int) -> bool:
        def is_over(user: int) -> bool:
            return self._machine.states[user] >= SUCCEEDED and user not in self.live

        users = self.live[task].users
        while users and is_over(users[-1]):
            users.pop()
        if not users:  # The graph may have grown.
            users += [user for user in self._users(task) if not is_over(user)]
        return bool(users)

    def _users(self, service: int) -> list[int]:
        graph = self._machine.graph
        needs: dict[int, set[int]] = {}

        def needs_it(later: int, task: int) -> bool:
            if (rule := graph.rules.get(later)) is None:
                return True
            if later not in needs:
                needs[later] = {*(need for need, _ in rule.needs), *rule.when, *rule.requires}
            is_teardown = rule.undoes is not None or later in graph.cleanup_gates
            return task in needs[later] or (task == service and not is_teardown)

        found = reachable(
            [service], lambda task: [each for each in graph.dependents[task] if needs_it(each, task)]
        )
        return [task for task in found if task != service]

    def _is_target(self, task: int, users: Sequence[int]) -> bool:
        """A target with no `run` stands for the services that nothing else in it uses."""
        graph = self._machine.graph
        groups = users if all(graph.traits(user).kind is Kind.GROUP for user in users) else ()
        ids = map(graph.id, (task, *groups))
        return any(name in self._targets for own in ids for name in (own.name, *own.prefixes()))
