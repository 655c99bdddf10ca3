"""Work that takes no job slot: steps, cache checks and restores."""

from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush

from longpole.cache.protocol import Busy
from longpole.core.errors import TaskError
from longpole.core.priority import INDEX_MASK
from longpole.core.traits import Kind
from longpole.engine.attempts import RunContext
from longpole.engine.endings import Endings
from longpole.engine.retries import Retries
from longpole.engine.tracking import TrackedAttempt
from longpole.engine.workers import Workers
from longpole.executors.protocol import Execution
from longpole.files.effort import Interrupted, Quickly, TooSlow, Until


class CacheChecks:
    """Takes the tasks that the scheduler sets aside, best first. Slow checks go to threads of their own."""

    def __init__(
        self,
        run: RunContext,
        results: Endings,
        retries: Retries,
        post: Callable[..., None],
        is_signalled: Callable[[], bool],
    ) -> None:
        self.waiting: list[int] = []  # A heap of keys.
        self._machine, self._rebuilder, self._new_attempt = run.machine, run.rebuilder, run.new_attempt
        self._results = results
        self._retries = retries
        self._post = post
        self._is_signalled = is_signalled
        self._threads = Workers("longpole-check", self._check_on_thread)
        self._on_threads = 0

    def gather(self) -> None:
        machine = self._machine
        for task in machine.aside:
            heappush(self.waiting, machine.priority.key(task))
        machine.aside.clear()

    def work(self, most: int) -> int:
        """Sees to up to `most` tasks, and says how many."""
        count = min(most, len(self.waiting))
        for _ in range(count):
            self._see_to(heappop(self.waiting) & INDEX_MASK)
        return count

    def close(self) -> None:
        self._threads.close(some_are_stuck=bool(self._on_threads))

    def _see_to(self, task: int) -> None:
        machine = self._machine
        if machine.halt and machine.is_halted(task):
            machine.admit(task)
            return
        attempt = self._new_attempt(task)
        if task in machine.graph.rules and machine.graph.traits(task).kind is Kind.STEP:
            self._do_step(attempt)
            return
        with Quickly():
            error = self._check(attempt)
        if isinstance(error, TooSlow):
            assert self._rebuilder
            self._on_threads += 1
            self._threads.submit(attempt, min(self._on_threads, self._rebuilder.checks_at_once))
        else:
            self._act_on_check(attempt, error)

    def _do_step(self, attempt: TrackedAttempt) -> None:
        try:
            with Until(self._is_signalled):  # While a glob is walked here, the scheduler hears of nothing.
                function, args, kwargs = attempt.job.call(attempt.name, attempt.host.values)
                attempt.execution = Execution(function(*args, **kwargs))
                self._results.accept(attempt)
        except Interrupted:
            self._results.cancel(attempt)
        except Exception as error:
            self._results.fail(attempt, error)

    def _check(self, attempt: TrackedAttempt) -> Exception | None:
        assert self._rebuilder
        try:
            attempt.reused = self._rebuilder.check(attempt.task)
        except Exception as error:
            return error
        return None

    def _check_on_thread(self, attempt: TrackedAttempt) -> None:
        is_halted = partial(self._machine.is_halted, attempt.task)
        with Until(is_halted):
            error = None if is_halted() else self._check(attempt)
        self._post(partial(self._back_from_thread, attempt, error))

    def _back_from_thread(self, attempt: TrackedAttempt, error: Exception | None) -> None:
        self._on_threads -= 1
        self._act_on_check(attempt, error)

    def _act_on_check(self, attempt: TrackedAttempt, error: Exception | None) -> None:
        if isinstance(error, Busy):
            self._retries.wait_for_other_run(attempt.task, error)
        elif error is not None and not isinstance(error, Interrupted):
            self._results.fail(attempt, error)
        elif attempt.reused is None:
            self._machine.admit(attempt.task)
        else:
            try:
                attempt.execution = Execution(attempt.reused.value)
                self._results.accept(attempt)
            except TaskError:  # Its branches were edited since, say. Running it gives the truth.
                self._machine.admit(attempt.task)
