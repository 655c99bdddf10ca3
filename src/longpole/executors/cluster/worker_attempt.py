"""Lets the ordinary executors run on a worker: the attempt and host that they expect, and its prints."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, Final, TextIO, cast

from longpole.core.retry import RetryPolicy
from longpole.executors.cluster import messages
from longpole.executors.cluster.messages import Header
from longpole.executors.protocol import Attempt, Grants, Host
from longpole.executors.python.context import CURRENT_ATTEMPT
from longpole.model.spec import Call, Command, TaskSpec

_LONGEST_HELD_TEXT: Final = 64 << 10
_NOT_LOADED: Final = TaskSpec(Command(""))


class _Host:
    def __init__(self, root: str, grants: Grants, send_output: Callable[[int, Any, int], None]) -> None:
        self.root = root
        self.values: dict[str, Any] = {}
        self.send_output = send_output
        self._grants = grants

    def grants(self, _: Attempt) -> Grants:
        return self._grants

    def need_values(self, _: Attempt) -> dict[str, Any]:
        return dict(self.values)

    def output(self, _: Attempt, lines: bytes) -> None:
        self.send_output(messages.OUTPUT, lines, len(lines))


class WorkerAttempt(Attempt):
    """`send_output` takes an event's kind, detail and size."""

    def __init__(
        self, header: Header, serial: int, root: str, send_output: Callable[[int, Any, int], None]
    ) -> None:
        self._host = _Host(root, header.grants, send_output)
        self._retry = RetryPolicy(header.retries)
        super().__init__(cast(Host, self._host), serial, header.name, _NOT_LOADED)
        self.number, self.root, self.env = header.number, header.root, header.env
        self._unsent = {False: "", True: ""}

    def load(self, body: Any, variables: Mapping[str, str | None]) -> None:
        """A command's own variables go over these."""
        work, needs = body
        action = work._replace(env={**variables, **work.env}) if isinstance(work, Command) else Call(*work)
        self.job, self._host.values = TaskSpec(action, retry=self._retry), needs

    def unload(self) -> None:
        """Frees the arguments, since the attempt lives on while its background processes write."""
        self.job, self._host.values = _NOT_LOADED, {}

    def print(self, is_error: bool, text: str) -> None:
        self._unsent[is_error] += text
        if "\n" in text or len(self._unsent[is_error]) > _LONGEST_HELD_TEXT:
            self.flush()

    def flush(self) -> None:
        for is_error, text in self._unsent.items():
            if text:
                self._unsent[is_error] = ""
                self._host.send_output(messages.PRINTED, (is_error, text), len(text))


class _Router:
    """Sends what tasks print to the coordinator, and all else to the worker's own stream."""

    def __init__(self, stream: TextIO, is_error: bool) -> None:
        self.stream = stream
        self._is_error = is_error

    def write(self, text: str) -> int:
        attempt = CURRENT_ATTEMPT.get(None)
        if not isinstance(attempt, WorkerAttempt):
            return self.stream.write(text)
        attempt.print(self._is_error, text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def route_prints(is_on: bool) -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if isinstance(stream, _Router) != is_on:
            setattr(sys, name, _Router(stream, name == "stderr") if is_on else stream.stream)
