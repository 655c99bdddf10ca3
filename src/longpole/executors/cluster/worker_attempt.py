"""Lets the ordinary executors run on a worker: the attempt and host that they expect, and its prints."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, Final, TextIO, cast

from longpole.executors.cluster import messages
from longpole.executors.cluster.messages import Header
from longpole.executors.protocol import Attempt, Host
from longpole.executors.python.context import CURRENT_ATTEMPT
from longpole.executors.standalone import StandaloneHost
from longpole.model.spec import Call, Command, TaskSpec

_LONGEST_HELD_TEXT: Final = 64 << 10
_NOT_LOADED: Final = TaskSpec(Command(""))


class WorkerAttempt(Attempt):
    """`send_output` takes an event's kind, detail and size."""

    def __init__(
        self, header: Header, serial: int, root: str, send_output: Callable[[int, Any, int], None]
    ) -> None:
        self._host = StandaloneHost(
            root,
            header.grants,
            lambda lines: send_output(messages.OUTPUT, lines, len(lines)),
            lambda text: send_output(messages.NOTICE, text, 0),
        )
        self._send_output = send_output
        super().__init__(cast(Host, self._host), serial, header.name, _NOT_LOADED)
        self.number, self.root, self.env = header.number, header.root, header.env
        self.observed = header.observed
        self._unsent = {False: "", True: ""}

    def load(self, body: Any, variables: Mapping[bool, Mapping[str, str | None]]) -> None:
        """`variables` are what a command inherits, by whether it is cacheable."""
        work, self._host.values = body
        if isinstance(work, TaskSpec):
            own = work.command(self.name, {}).env
            inherited = {name: text for name, text in variables[work.cacheable].items() if name not in own}
            self.job, self.env = work, {**inherited, **(self.env or {})}
        else:
            self.job = TaskSpec(Call(*work))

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
                self._send_output(messages.PRINTED, (is_error, text), len(text))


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
