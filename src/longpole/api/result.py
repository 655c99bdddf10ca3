"""What a run gives back."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload

from longpole.core.errors import TaskError, suggest
from longpole.core.states import State
from longpole.engine.engine import Outcome

if TYPE_CHECKING:
    from longpole.frontends.python.nodes import Node

T = TypeVar("T")


class Result:
    """`result[node]` is the value of a node that was asked for. After `run_graph`, `result[name]` is a task's."""

    def __init__(self, outcome: Outcome, asked_for: Mapping[Any, str] | None) -> None:
        self.status = outcome.status
        self.states: Mapping[str, State] = outcome.states
        self.errors: Mapping[str, BaseException] = outcome.errors  # Allowed failures too.
        self._asked_for = asked_for
        values = outcome.values
        self._values = (
            values if asked_for is None else {n: values[n] for n in asked_for.values() if n in values}
        )

    @overload
    def __getitem__(self, key: "Node[T]") -> T: ...
    @overload
    def __getitem__(self, key: str) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        name = self._name(key)
        if name in self._values:
            return self._values[name]
        if name in self.states and self.states[name] not in (State.SUCCEEDED, State.CACHED):
            hint = "; to join branches, use longpole.merge" * (self.states[name] is State.SKIPPED)
            raise KeyError(f"'{name}' has no value: its state is {self.states[name]}{hint}")
        if self._asked_for is None:
            raise KeyError(f"there is no task '{name}'{suggest(name, self.states)}")
        raise KeyError(f"{key!r} was not asked for, so its value was not kept; pass its node to run(…)")

    def __contains__(self, key: object) -> bool:
        """Whether this node or task has a value here."""
        return self._name(key) in self._values

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {state}" for state, count in Counter(self.states.values()).items())
        return f"<Result {self.status}: {counts}>"

    def _repr_html_(self) -> str:
        from longpole.views.notebook import result_html

        return result_html(self.states, self.errors, {})

    def _name(self, key: Any) -> Any:
        return self._asked_for.get(key, key) if self._asked_for else key


class RunFailed(Exception):
    """A task failed. It is chained to the first failure, and `result` has what the rest of the run made."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result

    def post_mortem(self, task: str | None = None) -> None:
        """Opens `pdb` where the first failure was raised, or that of the task with this name."""
        import pdb

        error = self.__cause__ if task is None else self.result.errors[task]
        traceback = None if error is None else error.__traceback__
        while traceback and traceback.tb_frame.f_globals.get("__name__", "").startswith("longpole."):
            traceback = traceback.tb_next
        if traceback is None:
            raise ValueError(f"no Python code raised this failure: {error or self}")
        pdb.post_mortem(traceback)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)


def result_of(outcome: Outcome, asked_for: Mapping[Any, str] | None) -> Result:
    """Raises `RunFailed` unless the run succeeded."""
    result = Result(outcome, asked_for)
    if outcome.aborted:
        raise RunFailed(outcome.aborted, result)
    if (name := outcome.first_failure) is None:
        return result
    error = outcome.errors[name]
    cause = str(error) if isinstance(error, TaskError) else f"{type(error).__name__}: {error}"
    others = len(outcome.errors) - 1
    more = f" (and {others:,} more; see .result.errors)" if others else ""
    raise RunFailed(f"task '{name}' failed: {cause}{more}", result) from error
