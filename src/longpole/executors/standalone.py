"""Runs an executor outside an engine: on a cluster's worker, or for a service that outlives its attempt."""

from collections.abc import Callable
from typing import Any

from longpole.executors.protocol import Attempt, Grants


class StandaloneHost:
    """The part of a `Host` that a task with no terminal and no deadline uses."""

    def __init__(
        self, root: str, grants: Grants, output: Callable[[bytes], object], notice: Callable[[str], None]
    ) -> None:
        self.notice = notice
        self.root = root
        self.values: dict[str, Any] = {}
        self._grants = grants
        self._output = output

    def grants(self, _: Attempt) -> Grants:
        return self._grants

    def need_values(self, _: Attempt) -> dict[str, Any]:
        return dict(self.values)

    def output(self, _: Attempt, lines: bytes) -> None:
        self._output(lines)
