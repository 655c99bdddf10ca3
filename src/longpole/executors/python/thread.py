"""Runs a function on the engine's worker thread."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from types import CoroutineType
from typing import Any

from longpole.executors.protocol import NOTHING, Attempt, Execution
from longpole.executors.python.context import CURRENT_ATTEMPT


def make_call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], observed_root: str | None
) -> Execution:
    """With `observed_root`, the project's folder, it also reports what the call used."""
    if observed_root is not None:
        from longpole.executors.python.observation import observing

        with observing(function, args, kwargs, observed_root) as recorder:
            value = make_call(function, args, kwargs, None).value
        return Execution(value, accesses=recorder.accesses())
    value = function(*args, **kwargs)
    return Execution(_awaited(value) if type(value) is CoroutineType else value)


def _awaited(coroutine: Any) -> Any:
    """The function was async, by the user's choice or behind a decorator."""
    from asyncio import run

    return run(coroutine)


class ThreadExecutor:
    def __init__(self) -> None:
        self.kills = self.awaits = False
        # Each task gets a copy, so it sees the caller's context variables and leaks none to the next task.
        self._callers_context = copy_context()

    def run(self, attempt: Attempt) -> Execution:
        function, args, kwargs = (attempt.job.binder or attempt.job).call(attempt.name, attempt.host.values)
        context = self._callers_context.copy()
        context.run(CURRENT_ATTEMPT.set, attempt)
        if attempt.observed:
            return context.run(make_call, function, args, kwargs, attempt.host.root)
        value = context.run(function, *args, **kwargs)
        if value is None:
            return NOTHING
        return Execution(context.run(_awaited, value) if type(value) is CoroutineType else value)

    def stop(self, attempt: Attempt) -> None:
        """A thread can only be told, which `attempt.stopping` has done."""

    def close(self, hurried: Callable[[], bool]) -> None:
        """The threads are the engine's."""
