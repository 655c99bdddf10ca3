"""What a running Python task can learn about itself."""

from contextvars import ContextVar
from typing import Any, Final

from longpole.executors.protocol import Attempt, Grants

CURRENT_ATTEMPT: Final[ContextVar[Attempt]] = ContextVar("longpole_attempt")


class Context:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    @property
    def name(self) -> str:
        return self._attempt.name

    @property
    def attempt(self) -> int:
        """Which try this is, from 1."""
        return self._attempt.number

    @property
    def resources(self) -> Grants:
        """What the task holds: an amount of each resource, or the names of its units."""
        return self._attempt.host.grants(self._attempt)

    @property
    def needs(self) -> dict[str, Any]:
        """The values of the task's live needs, by name."""
        return self._attempt.host.need_values(self._attempt)

    @property
    def cancelled(self) -> bool:
        """Whether the task has timed out or the run is stopping. A long task on a thread should look often."""
        return self._attempt.stopping is not None

    def __repr__(self) -> str:
        return f"<Context of '{self.name}', attempt {self.attempt}>"


def context() -> Context:
    """The context of the task that calls this."""
    try:
        return Context(CURRENT_ATTEMPT.get())
    except LookupError:
        raise RuntimeError("longpole.context() works only inside a running task") from None
