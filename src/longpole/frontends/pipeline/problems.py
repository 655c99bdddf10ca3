"""Collects the mistakes in a file, so that one pass reports them all."""

from collections.abc import Iterable
from typing import Final

from longpole.core.errors import CycleError, GraphError, suggest
from longpole.frontends.pipeline.declarations import Fault, KeyPath, Pipeline

_MOST_SHOWN: Final = 50


class Problems:
    def __init__(self, path: str) -> None:
        self._path = path
        self._found: dict[tuple[str, int, int], list[str]] = {}
        self._searches = 0

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, position: tuple[int, int], message: str) -> None:
        self._add((self._path, *position), message)

    def _add(self, position: tuple[str, int, int], message: str) -> None:
        """Instances share their family's place, so only the first few mistakes at one place are kept."""
        here = self._found.setdefault(position, [])
        if message not in here and len(here) < 3:
            here.append(message)

    def add_faults(self, pipeline: Pipeline, faults: Iterable[Fault]) -> None:
        """Leaves out those at a place that has been reported, since they are most likely the same mistake."""
        reported = set(self._found)
        for place, message in faults:
            if (position := pipeline.locate(place)) not in reported:
                self._add(position, message)

    def suggest(self, typed: str, known: Iterable[str]) -> str:
        """The search for a near word is slow, so it stops once there is more than enough to fix."""
        self._searches += 1
        return suggest(typed, known) if self._searches < _MOST_SHOWN else ""

    def check(self) -> None:
        if self._found:
            raise GraphError(str(self))

    def __str__(self) -> str:
        """All that was found, in the order of the file."""
        lines = [
            f"{path}:{line}:{column}: {message}"
            for (path, line, column), messages in sorted(self._found.items())
            for message in messages
        ]
        if len(lines) > _MOST_SHOWN:
            lines[_MOST_SHOWN:] = [f"{self._path}: and {len(lines) - _MOST_SHOWN:,} more"]
        return "\n".join(lines)


def placed(error: GraphError, pipeline: Pipeline, place: KeyPath, hint: str = "") -> GraphError:
    """The same kind of error, with its place in front."""
    message = f"{pipeline.where(place)}: {error}{hint}"
    return (
        CycleError(error.cycle, message) if isinstance(error, CycleError) else GraphError(message, error.task)
    )
