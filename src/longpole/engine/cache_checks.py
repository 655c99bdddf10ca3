"""Work that takes no job slot: steps, cache checks and restores."""

from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from typing import Final

from longpole.cache.protocol import Busy, Keeper, TooSlow
from longpole.core.errors import TaskError
from longpole.core.machine import Machine
from longpole.core.traits import Kind
from longpole.engine.results import Results
from longpole.engine.retries import Retries
from longpole.engine.workers import Workers
from longpole.executors.protocol import Attempt, Host
from longpole.model.program import Program

_RESTORE_THREADS: Final = 4


class CacheChecks:
    """Takes the tasks that the scheduler sets aside, best first. Slow checks go to threads of their own."""

    def __init__(
        self,
        program: Program,
        machine: Machine,
        host: Host,
        keeper: Keeper | None,
        results: Results,
        retries: Retries,
        post: Callable[[Callable[[], object]], None],
    ) -> None:
        self.waiting: list[tuple[int, int]] = []
        self._program = program
        self._machine = machine
        self._host = host
        self._keeper = keeper
        self._results = results
        self._retries = retries
        self._post = post
        self._threads = Workers("longpole-restore", self._check_on_thread)
        self._on_threads = 0

    def gather(self) -> None:
        machine = self._machine
        for task in machine.aside:
            heappush(self.waiting, (machine.key(task), task))
        machine.aside.clear()

    def work(self, most: int) -> int:
        """Sees to up to `most` tasks, and says how many."""
        count = min(most, len(self.waiting))
        for _ in range(count):
            self._see_to(heappop(self.waiting)[1])
        return count

    def close(self) -> None:
        self._threads.close(some_are_stuck=bool(self._on_threads))

    def _see_to(self, task: int) -> None:
        machine, job = self._machine, self._program.jobs[task]
        assert job
        if machine.halt and machine.is_halted(task):
            machine.admit(task)
            return
        attempt = Attempt(self._host, task, machine.graph.names[task], job)
        if task in machine.graph.rules and machine.graph.traits(task).kind is Kind.STEP:
            self._do_step(attempt)
            return
        self._check(attempt, quick=True)
        if isinstance(attempt.error, TooSlow):
            attempt.error = None
            self._on_threads += 1
            self._threads.submit(attempt, min(self._on_threads, _RESTORE_THREADS))
        else:
            self._act_on_check(attempt)

    def _do_step(self, attempt: Attempt) -> None:
        try:
            function, args, kwargs = attempt.job.call(attempt.name, self._host.values)
            attempt.value = function(*args, **kwargs)
            self._results.accept(attempt)
        except Exception as error:
            self._results.fail(attempt.task, error)

    def _check(self, attempt: Attempt, *, quick: bool) -> None:
        assert self._keeper
        try:
            if reused := self._keeper.check(attempt.task, quick=quick):
                attempt.value, attempt.reused = reused
        except Exception as error:
            attempt.error = error

    def _check_on_thread(self, attempt: Attempt) -> None:
        if not self._machine.is_halted(attempt.task):
            self._check(attempt, quick=False)
        self._post(partial(self._back_from_thread, attempt))

    def _back_from_thread(self, attempt: Attempt) -> None:
        self._on_threads -= 1
        self._act_on_check(attempt)

    def _act_on_check(self, attempt: Attempt) -> None:
        if isinstance(attempt.error, Busy):
            self._retries.wait_for_other_run(attempt.task, attempt.error)
        elif attempt.error is not None:
            self._results.fail(attempt.task, attempt.error)
        elif attempt.reused is None:
            self._machine.admit(attempt.task)
        else:
            try:
                self._results.accept(attempt)
            except TaskError:  # Its branches were edited since, say. Running it gives the truth.
                self._machine.admit(attempt.task)
